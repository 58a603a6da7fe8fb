#include "terminal.h"

#include "check.h"

#include <fcntl.h>
#include <sys/ioctl.h>

enum {
    N_ROWS = 1000
};

typedef struct {
    char cells[N_ROWS][TERMINAL_COLUMNS];
    int row, column;
} grid;

void terminal_open(int fds[2])
{
    fds[0] = posix_openpt(O_RDWR | O_NOCTTY);
    require(fds[0] >= 0 && unlockpt(fds[0]) == 0, "no pseudo-terminal\n");
    fds[1] = open(ptsname(fds[0]), O_RDWR | O_NOCTTY);
    struct winsize size = {.ws_row = 24, .ws_col = TERMINAL_COLUMNS};
    assert_int_equal(ioctl(fds[1], TIOCSWINSZ, &size), 0);
}

/* Follows what comes after "ESC [", and returns its last byte. */
static const char *follow(grid *g, const char *at)
{
    int n = (int)strtol(at, NULL, 10);
    at += strspn(at, "0123456789;?");
    require(strchr("AJKmhl", *at) && (n == 0 || !strchr("JK", *at)), "unknown: %d%c\n", n, *at);
    if (*at == 'A')
        g->row -= n > 0 ? n : 1;
    if (*at == 'K' || *at == 'J')
        memset(g->cells[g->row] + g->column, ' ', (size_t)(TERMINAL_COLUMNS - g->column));
    for (int row = g->row + 1; *at == 'J' && row < N_ROWS; row++)
        memset(g->cells[row], ' ', TERMINAL_COLUMNS);
    return at;
}

static void play(grid *g, const char *at)
{
    for (; *at; at++) {
        if (*at == '\033') {
            at = follow(g, at + 2);
        } else if (*at == '\r' || *at == '\n') {
            g->column = 0;
            g->row += *at == '\n';
        } else {
            g->row += g->column / TERMINAL_COLUMNS;
            g->column %= TERMINAL_COLUMNS;
            g->cells[g->row][g->column++] = *at;
        }
        require(g->row >= 0 && g->row + 1 < N_ROWS, "the cursor went to row %d\n", g->row);
    }
}

const char *terminal_picture(const text *written)
{
    static grid g;
    static char picture[N_ROWS * (TERMINAL_COLUMNS + 1) + 1];
    memset(g.cells, ' ', sizeof g.cells);
    g.row = g.column = 0;
    play(&g, text_view(written));
    size_t n_bytes = 0, n_kept = 0;
    for (int row = 0; row < N_ROWS; row++) {
        size_t n_columns = TERMINAL_COLUMNS;
        while (n_columns > 0 && g.cells[row][n_columns - 1] == ' ')
            n_columns--;
        memcpy(picture + n_bytes, g.cells[row], n_columns);
        n_bytes += n_columns;
        picture[n_bytes++] = '\n';
        n_kept = n_columns > 0 ? n_bytes : n_kept;
    }
    picture[n_kept] = '\0';
    return picture;
}

/* The input is what some ranks write: a byte below N_RANKS changes the writer, and SHOW and END act
 * on its line. Each rank's digits are made its own number, so that they can be followed. None is
 * lost, and no line of a file holds those of two ranks. */
#include "fuzz.h"

#include <ctype.h>
#include <fcntl.h>
#include <unistd.h>

#include "console/lines.h"

enum {
    N_RANKS = 3,
    SHOW = N_RANKS,
    END,
};

/* Counts the digits that are no part of a move of the cursor. */
static void play(const uint8_t *data, size_t n_bytes, screen *s, bool is_labelled,
                 size_t n_digits[N_RANKS])
{
    lines ranks[N_RANKS] = {0};
    for (int i = 0; is_labelled && i < N_RANKS; i++)
        snprintf(ranks[i].row.label, sizeof ranks[i].row.label, "[%d] ", i);
    int rank = 0;
    for (size_t i = 0; i < n_bytes; i++) {
        lines *l = &ranks[rank];
        char byte = (char)(isdigit(data[i]) ? '0' + rank : data[i]);
        if (data[i] < N_RANKS)
            rank = data[i];
        else if (data[i] == END)
            lines_end(l, s);
        else if (data[i] != SHOW)
            lines_take(l, s, &byte, 1);
        else if (l->row.n_shown < l->row.held.n_bytes)
            screen_show(s, &l->row);
        n_digits[rank] += isdigit(data[i]) && l->n_escape == 0;
        screen_restore(s);
    }
    for (int i = 0; i < N_RANKS; i++)
        lines_end(&ranks[i], s);
    HOLDS(!s->open && LIST_EMPTY(&s->live));
}

static void check_unmixed(const text *out, bool is_labelled)
{
    char owner = 0;
    for (size_t i = 0; i < out->n_bytes; i++) {
        char byte = out->bytes[i];
        if (is_labelled && (i == 0 || out->bytes[i - 1] == '\n'))
            HOLDS(out->bytes[i + (byte == '\r')] == '[');
        if (isdigit((unsigned char)byte)) {
            HOLDS(!owner || owner == byte);
            owner = byte;
        }
        if (byte == '\n')
            owner = 0;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
    /* It stands for a terminal of unknown width, and keeps a real one from being asked. */
    static int nothing = -1;
    if (nothing < 0)
        nothing = dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
    if (n_bytes == 0)
        return 0;
    bool is_terminal = data[0] & 1, is_labelled = data[0] & 2;
    screen s = {.terminal_fd = is_terminal ? nothing : -1};
    size_t n_sent[N_RANKS] = {0}, n_written[256] = {0};
    play(data + 1, n_bytes - 1, &s, is_labelled, n_sent);
    for (size_t i = 0; i < s.out.n_bytes; i++)
        n_written[(unsigned char)s.out.bytes[i]]++;
    for (int i = 0; i < N_RANKS; i++)
        HOLDS(n_written['0' + i] >= n_sent[i]);
    if (!is_terminal)
        check_unmixed(&s.out, is_labelled);
    screen_clear(&s);
    return 0;
}

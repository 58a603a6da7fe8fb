#include "console/screen.h"

#include <limits.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/utf8.h"

#define ERASE_DOWN "\r\033[J"

/* The length of the escape sequence that starts the bytes. */
static size_t skip_escape(const char *bytes, size_t n_bytes)
{
    size_t i = 2;
    if (n_bytes < 2 || bytes[1] != '[')
        return 1;
    while (i < n_bytes && (bytes[i] < '@' || bytes[i] > '~'))
        i++;
    return i < n_bytes ? i + 1 : i;
}

/* When in doubt, two: a line wrongly thought to wrap is only left standing. The narrow ranges are
 * those that bars and spinners are drawn with. */
static int character_width(uint32_t code)
{
    bool is_narrow = code < 0x1100 || (code >= 0x2000 && code < 0x2300) ||
                     (code >= 0x2500 && code < 0x25FD) || (code >= 0x2800 && code < 0x2900);
    return is_narrow ? 1 : 2;
}

static int count_columns(const row *r)
{
    int n_columns = (int)strlen(r->label);
    for (size_t i = 0; i < r->held.n_bytes;) {
        const char *at = r->held.bytes + i;
        uint32_t code = '?';
        size_t n_left = r->held.n_bytes - i;
        size_t n_bytes = *at == '\033' ? skip_escape(at, n_left) : utf8_decode(at, n_left, &code);
        if (*at == '\t')
            n_columns += 8 - n_columns % 8;
        else if ((unsigned char)*at >= ' ')
            n_columns += character_width(code);
        i += n_bytes > 0 ? n_bytes : 1;
    }
    return n_columns;
}

bool row_is_blank(const row *r)
{
    size_t i = 0;
    while (i < r->held.n_bytes && (r->held.bytes[i] == ' ' || r->held.bytes[i] == '\033'))
        i += r->held.bytes[i] == ' ' ? 1 : skip_escape(r->held.bytes + i, r->held.n_bytes - i);
    return i == r->held.n_bytes;
}

/* Whether the open row is on a terminal, and has not wrapped. */
static bool is_erasable(const screen *s)
{
    struct winsize size = {0};
    if (s->terminal_fd < 0 || s->open->is_spilled)
        return false;
    ioctl(s->terminal_fd, TIOCGWINSZ, &size);
    return size.ws_col == 0 || s->n_columns <= size.ws_col;
}

static bool is_written(const row *r)
{
    return r->is_settled && r->n_shown == r->held.n_bytes;
}

static void unlist(row *r)
{
    if (r->is_live)
        LIST_REMOVE(r, link);
    r->is_live = false;
}

static void empty(screen *s, row *r)
{
    unlist(r);
    if (s->prompt == r)
        s->prompt = NULL;
    r->held.n_bytes = 0;
    r->n_shown = 0;
    r->is_frame = r->is_settled = r->is_spilled = false;
}

/* Leaves the cursor at the start of a line that `next`, which may be NULL, can have. */
static void make_way(screen *s, const row *next)
{
    row *r = s->open;
    if (s->owes_newline) {
        text_add(&s->out, "\n");
    } else if (r && !is_erasable(s)) {
        text_add(&s->out, "\n");
        s->author = NULL;
        r->is_settled = (r->n_shown > 0 || r->is_spilled) && r->n_shown == r->held.n_bytes;
        r->is_spilled = false;
        unlist(r);
    } else if (r || (s->has_rows_below && (!next || next != s->author))) {
        text_add(&s->out, ERASE_DOWN);
        s->has_rows_below = false;
    }
    s->open = NULL;
    s->owes_newline = false;
}

static void draw(screen *s, row *r)
{
    /* A Return that nobody has read may have moved the cursor, so a prompt is drawn anew. */
    bool is_afresh =
        s->open == r && !r->is_spilled && (r->n_shown == 0 || (s->prompt == r && is_erasable(s)));
    if (s->open != r || is_afresh) {
        if (!is_afresh)
            make_way(s, r);
        if (is_afresh || r->is_frame)
            text_add(&s->out, "\r");
        text_add(&s->out, r->label);
        r->n_shown = 0;
    }
    text_append(&s->out, text_view(&r->held) + r->n_shown, r->held.n_bytes - r->n_shown);
    r->n_shown = r->held.n_bytes;
    s->open = r;
}

void screen_show(screen *s, row *r)
{
    draw(s, r);
    r->is_settled = false;
    if (!r->is_frame)
        s->prompt = typing_expect(&s->typing) ? r : NULL;
    if (s->terminal_fd < 0)
        return;
    s->n_columns = count_columns(r);
    unlist(r);
    r->is_live = !row_is_blank(r);
    if (r->is_live)
        LIST_INSERT_HEAD(&s->live, r, link);
}

void screen_spill(screen *s, row *r)
{
    draw(s, r);
    empty(s, r);
    r->is_spilled = true;
}

void screen_finish(screen *s, row *r, const char *ending)
{
    if (!is_written(r)) {
        draw(s, r);
        text_add(&s->out, ending);
        s->open = NULL;
        s->n_above = s->author == r && s->n_above < INT_MAX ? s->n_above + 1 : 1;
        s->author = r;
    }
    empty(s, r);
}

void screen_retire(screen *s, row *r)
{
    if (r->is_spilled || (r->held.n_bytes > 0 && (s->terminal_fd < 0 || !row_is_blank(r)))) {
        bool is_left_open = s->terminal_fd < 0 && !r->label[0] && !is_written(r);
        screen_finish(s, r, is_left_open ? "" : "\n");
        s->owes_newline |= is_left_open;
        return;
    }
    /* It may give the cursor or the colours back. */
    if (r->n_shown < r->held.n_bytes)
        screen_show(s, r);
    if (s->open == r)
        make_way(s, NULL);
    empty(s, r);
}

void screen_rewind(screen *s, row *r, int n_up)
{
    if (r->n_shown < r->held.n_bytes)
        screen_show(s, r);
    if (n_up > 0 && s->open != r)
        make_way(s, r);
    if (n_up > 0 && s->author == r && n_up <= s->n_above) {
        text_format(&s->out, "\033[%dA", n_up);
        s->n_above -= n_up;
        s->has_rows_below = true;
        s->open = r;
        s->n_columns = 0;
    } else if (n_up > 0) {
        make_way(s, r);
    }
    empty(s, r);
    r->is_frame = true;
}

void screen_say(screen *s, const char *lines)
{
    make_way(s, NULL);
    text_add(&s->out, lines);
    s->author = NULL;
}

void screen_begin(screen *s)
{
    row *r = s->prompt;
    if (!r || !typing_is_answered(&s->typing))
        return;
    /* The echo has ended the line on a terminal, but not in a pipe. */
    if (s->terminal_fd < 0)
        make_way(s, NULL);
    s->open = NULL;
    s->author = NULL;
    size_t n_unshown = r->held.n_bytes - r->n_shown;
    memmove(r->held.bytes, r->held.bytes + r->n_shown, n_unshown);
    empty(s, r);
    r->held.n_bytes = n_unshown;
}

void screen_restore(screen *s)
{
    row *r = LIST_FIRST(&s->live);
    if (r && !s->open && r->held.n_bytes <= SCREEN_MAX_UNFINISHED_BYTES)
        screen_show(s, r);
}

void screen_clear(screen *s)
{
    text_clear(&s->out);
    typing_clear(&s->typing);
}

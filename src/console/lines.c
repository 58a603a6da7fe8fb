#include "console/lines.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"

enum {
    MAX_UP = 10000
};

/* The last character is kept back, since the rest of it may be yet to come. */
static void spill(lines *l, screen *s)
{
    text *held = &l->row.held;
    char last[4];
    size_t n_last = 1, n_unshown = held->n_bytes - l->row.n_shown;
    while (n_last < sizeof last && n_last < n_unshown &&
           (held->bytes[held->n_bytes - n_last] & 0xC0) == 0x80)
        n_last++;
    held->n_bytes -= n_last;
    memcpy(last, held->bytes + held->n_bytes, n_last);
    screen_spill(s, &l->row);
    text_append(held, last, n_last);
}

static void add_text(lines *l, screen *s, const char *bytes, size_t n_bytes)
{
    text *held = &l->row.held;
    if (l->has_returned || l->n_up > 0)
        screen_rewind(s, &l->row, l->n_up);
    l->has_returned = false;
    l->n_up = 0;
    text_append(held, bytes, n_bytes);
    if (held->n_bytes > LINES_MAX_BYTES)
        spill(l, s);
}

/* One that follows another does nothing on a terminal, but a file keeps every byte. */
static void add_return(lines *l, screen *s)
{
    if (l->has_returned && s->terminal_fd < 0) {
        l->has_returned = false;
        add_text(l, s, "\r", 1);
    }
    l->has_returned = true;
}

static void add_newline(lines *l, screen *s)
{
    bool is_above = l->n_up > 0;
    if (is_above)
        l->n_up--;
    else
        screen_finish(s, &l->row, l->has_returned ? "\r\n" : "\n");
    l->has_returned = is_above;
}

/* Follows "ESC [ n command". Returns false if it is to be passed on as text. */
static bool follow(lines *l, screen *s, int n, char command)
{
    int n_lines = n > 0 ? n : 1;
    if (command == 'A' || command == 'F') {
        l->n_up = (int)min_i64(l->n_up + n_lines, MAX_UP);
    } else if ((command == 'B' || command == 'E') && n_lines <= l->n_up) {
        l->n_up -= n_lines;
        l->has_returned = true;
    } else if (command == 'G' && n <= 1) {
        l->has_returned = true;
    } else if (command == 'K' && n == 2) {
        /* It would erase the label too. */
        l->has_returned = true;
        add_text(l, s, "\033[K", 3);
    } else {
        return false;
    }
    return true;
}

static void give_up_escape(lines *l, screen *s)
{
    if (l->n_escape > 0)
        add_text(l, s, l->escape, l->n_escape);
    l->n_escape = 0;
}

/* Returns whether the byte belongs to the sequence under way. */
static bool add_to_escape(lines *l, screen *s, char byte)
{
    bool is_more = l->n_escape == 1 ? byte == '[' : byte >= '0' && byte <= '9';
    if (is_more && l->n_escape + 1 < sizeof l->escape) {
        l->escape[l->n_escape++] = byte;
        return true;
    }
    l->escape[l->n_escape] = '\0';
    if (l->n_escape > 1 && follow(l, s, (int)strtol(l->escape + 2, NULL, 10), byte)) {
        l->n_escape = 0;
        return true;
    }
    give_up_escape(l, s);
    return false;
}

/* Only a terminal's escape sequences mean anything. */
static size_t count_text(const char *bytes, size_t n_bytes, bool is_terminal)
{
    size_t i = 0;
    while (i < n_bytes &&
           ((unsigned char)bytes[i] >= ' ' ||
            (bytes[i] != '\n' && bytes[i] != '\r' && !(is_terminal && bytes[i] == '\033'))))
        i++;
    return i;
}

bool lines_take(lines *l, screen *s, const char *bytes, size_t n_bytes)
{
    bool has_finished = false;
    for (size_t i = 0; i < n_bytes; i++) {
        if (l->n_escape > 0 && add_to_escape(l, s, bytes[i]))
            continue;
        size_t n_text = count_text(bytes + i, n_bytes - i, s->terminal_fd >= 0);
        if (n_text > 0) {
            add_text(l, s, bytes + i, n_text);
            i += n_text - 1;
        } else if (bytes[i] == '\n') {
            add_newline(l, s);
            has_finished = true;
        } else if (bytes[i] == '\r') {
            add_return(l, s);
        } else {
            l->escape[l->n_escape++] = bytes[i];
        }
    }
    if (l->row.held.n_bytes == 0)
        text_clear(&l->row.held);
    return has_finished;
}

void lines_end(lines *l, screen *s)
{
    give_up_escape(l, s);
    if (!l->row.label[0])
        add_return(l, s); /* so that a last one is kept too */
    screen_retire(s, &l->row);
    text_clear(&l->row.held);
    l->has_returned = false;
    l->n_up = 0;
}

/* One terminal, file or pipe that many ranks write to. Finished lines go above; the last row may
 * hold one unfinished line, which is then open. Whatever else must be written first closes it: on a
 * terminal by erasing it, and elsewhere with a newline. Either way it is later written whole. */
#ifndef MUSTER_CONSOLE_SCREEN_H
#define MUSTER_CONSOLE_SCREEN_H

#include <sys/queue.h>

#include "base/text.h"
#include "console/typing.h"

enum {
    /* A longer line is no prompt or bar: it is not shown until it is finished. */
    SCREEN_MAX_UNFINISHED_BYTES = 4096
};

/* The line that one stream of one rank is writing. Zero-initialise it, and set the label. */
typedef struct row {
    char label[24];
    text held;
    size_t n_shown;  /* bytes of `held` */
    bool is_frame;   /* it follows a carriage return, as a bar does */
    bool is_settled; /* all of it stands above, ended by a newline of ours */
    bool is_spilled; /* it is open, and its start is no longer held */
    bool is_live;
    LIST_ENTRY(row) link;
} row;

/* Zero-initialise it, and set `terminal_fd`. The caller passes `out` on, and empties it. */
typedef struct {
    text out;
    int terminal_fd; /* -1 for a file or a pipe */
    row *open;
    int n_columns;     /* that the open row takes */
    bool owes_newline; /* a stream ended within a line, and nothing has followed */
    /* The n_above lines just above are all this row's, so it may move up to them. */
    const row *author;
    int n_above;
    bool has_rows_below;   /* which the author left when it moved up */
    LIST_HEAD(, row) live; /* unfinished rows that a terminal has shown, the latest first */
    row *prompt;           /* what the user may be answering */
    typing typing;
} screen;

/* Call it before each batch of the calls below: the user's typing may have moved the cursor. */
void screen_begin(screen *s);

/* Call it after each: it brings an erased line back. */
void screen_restore(screen *s);

/* Shows a row that is unfinished. */
void screen_show(screen *s, row *r);

/* Writes a row that is too long to hold, and forgets it. The line goes on, unless another comes
 * between. */
void screen_spill(screen *s, row *r);

/* Writes the row and its ending, and empties it. */
void screen_finish(screen *s, row *r, const char *ending);

/* The same for a row whose stream has ended. One with nothing to see leaves no line behind on a
 * terminal. Elsewhere, one with no label gets a newline only when more follows. */
void screen_retire(screen *s, row *r);

/* Empties the row for a frame that is drawn over it, or n_up lines higher on a terminal. If those
 * lines are not all its own, it stays where it is. */
void screen_rewind(screen *s, row *r, int n_up);

/* Writes whole lines that are nobody's. */
void screen_say(screen *s, const char *lines);

void screen_clear(screen *s);

/* Whether it holds only spaces and escape sequences. */
bool row_is_blank(const row *r);

#endif

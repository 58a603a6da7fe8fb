/* One stream of one rank, cut into lines and into the frames of progress bars.
 *
 * The label is written again wherever the rank returns to the start of a line. Moves of the cursor
 * are only counted until text follows: a nested bar that steps up and down again never leaves its
 * row, and so survives other ranks' lines. */
#ifndef MUSTER_CONSOLE_LINES_H
#define MUSTER_CONSOLE_LINES_H

#include "console/screen.h"

enum {
    LINES_MAX_BYTES = 1 << 20 /* held of one line; another's line may break a longer one */
};

/* Zero-initialise it, and set the row's label. */
typedef struct {
    row row;
    bool has_returned; /* the next text starts a frame, but a newline ends the line */
    int n_up;          /* how far above the row the rank believes the cursor to be */
    char escape[8];    /* the start of a sequence that may move the cursor */
    size_t n_escape;
} lines;

/* Writes the lines and frames that the bytes finish, and holds the rest in the row. Returns whether
 * they held a newline. */
bool lines_take(lines *l, screen *s, const char *bytes, size_t n_bytes);

/* Ends an unfinished line, and frees its memory. */
void lines_end(lines *l, screen *s);

#endif

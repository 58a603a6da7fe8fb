/* Whether the user has answered a prompt. The terminal echoes the answer and its newline by itself,
 * and a rank reads it, so the only sign here is that the terminal has been read. */
#ifndef MUSTER_CONSOLE_TYPING_H
#define MUSTER_CONSOLE_TYPING_H

#include <stdbool.h>

/* Zero-initialise one. */
typedef struct {
    bool is_open;
    int inotify_fd;
} typing;

/* Starts afresh. Returns false unless standard input is a terminal that echoes whole lines: a line
 * editor writes its own echo. */
bool typing_expect(typing *t);

/* Whether a line has been read since. Never, where inotify cannot be had. */
bool typing_is_answered(typing *t);

void typing_clear(typing *t);

#endif

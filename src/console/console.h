/* The ranks' output on this process's standard streams: whole lines, labelled by rank. */
#ifndef MUSTER_CONSOLE_CONSOLE_H
#define MUSTER_CONSOLE_CONSOLE_H

#include <stdbool.h>
#include <stddef.h>

typedef enum {
    STREAM_OUT,
    STREAM_ERR,
    N_STREAMS,
} stream;

typedef struct console console;

/* Starts a thread that writes, so that no call here waits for a slow reader: fork before, or only
 * to exec. Unlabelled, lines still stay whole, and a file or a pipe that only one rank writes to
 * gets its bytes unchanged. NULL, with errno set, on failure. */
console *console_open(int n_ranks, bool is_labelled);

/* The columns that the longest label takes. */
int console_label_width(int n_ranks);

/* Takes any bytes that a rank wrote. n_bytes of 0 means that the stream has ended; after a restart
 * it may go on. */
void console_take(console *c, int rank, stream s, const char *bytes, size_t n_bytes);

/* Writes whole lines of muster's own to standard error, after all that was taken. */
void console_say(console *c, const char *said);

/* Whether the reader is so far behind that the caller should hold the ranks back. */
bool console_is_full(const console *c);

/* A descriptor to poll for POLLIN, and what to call when it is ready. It is ready when an
 * unfinished line is due to be shown, when the console is no longer full, when a write fails, and
 * when a drain is complete. */
int console_fd(const console *c);
void console_serve(console *c);

/* The errno of the first write that failed, or 0. Output that cannot be written is dropped. */
int console_failure(const console *c);

/* Ends unfinished lines. Returns whether all has been written; if not, poll and call it again. */
bool console_drain(console *c);

/* Drops what is unwritten, without waiting for the reader. Accepts NULL. */
void console_close(console *c);

#endif

/* A thread that writes to the standard streams, in order, so that nobody else waits for a reader.
 * The streams are shared with other processes, so their flags are left as they are. */
#ifndef MUSTER_CONSOLE_WRITER_H
#define MUSTER_CONSOLE_WRITER_H

#include "console/console.h"

typedef struct writer writer;

/* NULL, with errno set, on failure. */
writer *writer_open(void);

/* Drops what is unwritten, without waiting for the reader. Accepts NULL. */
void writer_close(writer *w);

void writer_put(writer *w, stream s, const char *bytes, size_t n_bytes);

/* Ready for POLLIN, until writer_acknowledge(), once the answer to one of the three questions
 * below has changed by the thread's doing. */
int writer_fd(const writer *w);
void writer_acknowledge(writer *w);

bool writer_is_full(writer *w);
bool writer_is_done(writer *w);

/* The errno of the first failure, or 0. The other stream is still written. */
int writer_failure(writer *w);

#endif

/* From a log's bytes to its lines, in constant memory. It may be gzipped, and UTF-8 or UTF-16. */
#ifndef MUSTER_EXPLAIN_READER_H
#define MUSTER_EXPLAIN_READER_H

#include <stdint.h>
#include <stdio.h>

#include "muster.h"

/* `line` is terminated and not empty, and has no colours or ASCII control characters. `number`
 * counts newlines, as grep does: the redraws of a progress bar share one, and so do the
 * overlapping pieces of a very long line. */
typedef void reader_sink(void *context, const char *line, size_t n_bytes, int64_t number);

/* Fails if the log cannot be read to its end, or is not text. Lines may have been passed on. */
int reader_read(FILE *in, reader_sink *sink, void *context, muster_error *err);

#endif

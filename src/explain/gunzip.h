/* gzip (RFC 1951 and 1952) as a stream, so that the program needs no library but libc. */
#ifndef MUSTER_EXPLAIN_GUNZIP_H
#define MUSTER_EXPLAIN_GUNZIP_H

#include <stdio.h>

#include "muster.h"

typedef void gunzip_sink(void *context, const char *bytes, size_t n_bytes);

/* Passes on the contents of every member. The caller has read the first two bytes, 1F 8B. On
 * failure, all that came before the damage has been passed on. */
int gunzip(FILE *in, gunzip_sink *sink, void *context, muster_error *err);

#endif

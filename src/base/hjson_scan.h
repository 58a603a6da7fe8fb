/* The lower half of the Hjson reader: a cursor, and everything that has no members. */
#ifndef MUSTER_BASE_HJSON_SCAN_H
#define MUSTER_BASE_HJSON_SCAN_H

#include "base/hjson.h"

typedef struct {
    const char *next;  /* in a terminated source */
    hjson_position at; /* of `next`; after a failure, of the fault */
    /* The first quoteless string that took in a bracket, or line 0: the likely cause if the
     * brackets then fail to match. */
    hjson_position swallowed_at;
    muster_error *err;
} scanner;

void scan_advance(scanner *s, size_t n_bytes);

/* Skips white space and comments. */
int scan_blanks(scanner *s);

/* Reads a key and its colon. The caller frees *out, after a failure too. */
int scan_key(scanner *s, char **out);

/* Reads any value but an array or an object. */
int scan_scalar(scanner *s, hjson_value *out);

/* Fails with "found X, but expected `wanted`". */
int scan_fail(scanner *s, const char *wanted);

#endif

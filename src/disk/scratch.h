/* The state's file. It has no name, and neither a forked child nor a program run later keeps it
 * open, so its space is freed when this process ends, however it ends. Messages name its folder. */
#ifndef MUSTER_DISK_SCRATCH_H
#define MUSTER_DISK_SCRATCH_H

#include <stdbool.h>

#include "muster.h"

typedef struct scratch scratch;

/* Makes the folder and its parents, reserves n_bytes, a multiple of a page, and finds out whether
 * O_DIRECT works. On success the caller frees *out with scratch_free(). */
int scratch_create(const char *folder, int64_t n_bytes, bool is_buffered, scratch **out,
                   muster_error *err);

void scratch_free(scratch *s);

bool scratch_is_direct(const scratch *s);

/* Fails in the child of a fork(), where nothing but scratch_free() may be called. */
int scratch_check_owner(const scratch *s, muster_error *err);

/* The buffer, the length and the offset are multiples of a page. Safe from several threads, on
 * ranges that do not overlap. */
int scratch_read(scratch *s, void *buffer, int64_t n_bytes, int64_t offset, muster_error *err);
int scratch_write(scratch *s, void *buffer, int64_t n_bytes, int64_t offset, muster_error *err);

#endif

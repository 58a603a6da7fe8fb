/* The buffers through which the state passes, and the threads that fill and empty them.
 *
 * Each array has a ring of n buffers, and chunk k only ever lies in buffer k % n, so a chunk cannot
 * be read while its last write is still under way. The caller takes one chunk at a time. Every
 * other buffer is then written back, if it was changed, and refilled with the next chunk that
 * belongs in it. After the last chunk comes the first, which the next update will want.
 *
 * A chunk that was never changed is not in the file: it is made up, from its array's one value.
 * Arrays count from 0 here. After a failure nothing more is transferred, and every call fails. */
#ifndef MUSTER_DISK_WINDOW_H
#define MUSTER_DISK_WINDOW_H

#include "disk/packing.h"
#include "disk/scratch.h"

typedef struct window window;

/* The packing and the file outlive it. On success the caller frees *out with window_free(). */
int window_create(const packing *p, int64_t n_arrays, scratch *file, window **out,
                  muster_error *err);

void window_free(window *w);

/* Fails after a failure, and in the child of a fork(). It must pass before any call below. */
int window_check(window *w, muster_error *err);

/* Makes a failure of the caller's final too. Returns -1, with the lasting message in *err. */
int window_fail(window *w, const muster_error *cause, muster_error *err);

typedef enum {
    USE_NONE,
    USE_READ,
    USE_CHANGE,
} window_use;

/* Waits for a chunk of each array that has a use. The buffers are the caller's until its next
 * call. */
int window_take(window *w, int64_t chunk, const window_use uses[PACKING_MAX_ARRAYS],
                float *buffers[PACKING_MAX_ARRAYS], muster_error *err);

/* Goes on to every array's first chunk, without waiting for it. */
void window_rewind(window *w);

/* Spares the reading of chunks [first, stop), every element of which is about to be replaced. */
void window_forget(window *w, int64_t array, int64_t first, int64_t stop);

void window_fill(window *w, int64_t array, float value);

int window_drain(window *w, muster_error *err);

#endif

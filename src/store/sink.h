/* Writing a large file from start to end, at the disk's speed and in fixed memory.
 *
 * The caller fills one buffer while a thread writes the other. Writes bypass the page cache where
 * the file system allows; elsewhere each buffer is flushed and dropped from it in turn. Either way
 * a save does not fill its cgroup with dirty pages. Failures leave their cause in errno. */
#ifndef MUSTER_STORE_SINK_H
#define MUSTER_STORE_SINK_H

#include <stdint.h>

enum {
    SINK_BUFFER_BYTES = 8 << 20
};

typedef struct sink sink;

/* Makes a file that must not exist. NULL on failure. */
sink *sink_open(int folder, const char *name);

/* The failure may be that of an earlier write. */
int sink_write(sink *s, const void *bytes, int64_t n_bytes);

/* The last bytes written, if no multiple of SINK_BUFFER_BYTES lies strictly within them. */
const void *sink_recent(const sink *s, int64_t n_bytes);

/* Returns when the whole file is on disk. */
int sink_finish(sink *s);

/* Leaves the file, finished or not. Accepts NULL, and keeps errno. */
void sink_free(sink *s);

#endif

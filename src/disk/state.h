/* What a muster_disk holds. */
#ifndef MUSTER_DISK_STATE_H
#define MUSTER_DISK_STATE_H

#include "disk/disk.h"
#include "disk/window.h"

struct muster_disk {
    disk_options options;
    int64_t n_buckets, n_spans;
    int64_t *first_spans; /* of each bucket, and one past the last's */
    muster_span *spans;
    int64_t *starts; /* the position of each span, and of the last one's end */
    packing packing;
    scratch *file;
    window *window;
};

/* The window's number for DISK_MASTERS or a moment. */
static inline int64_t state_array_index(const muster_disk *disk, int64_t array)
{
    return array + disk->options.has_masters;
}

#endif

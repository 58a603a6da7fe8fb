/* Creating the state, and moving it to and from host memory. */
#include "disk/state.h"

#include <inttypes.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "kernel/validate.h"

/* The arrays in host memory are checked now, so that no update can find fault with them half-way.
 * Weights are checked as for plain SGD, which needs every array of a span but its state. */
static int check_spans(const muster_span *spans, int64_t n_spans, bool has_masters,
                       muster_error *err)
{
    for (int64_t i = 0; i < n_spans; i++) {
        const muster_span *s = &spans[i];
        if (validate_cast(s->grads, s->grad_type, s->copy ? s->copy : s->grads,
                          s->copy ? s->copy_type : s->grad_type, s->n_elems, err))
            return FAIL(err, "spans[%" PRId64 "], from grads to copy: %s", i,
                        err ? err->message : "");
    }
    muster_group sgd = {.rule = MUSTER_SGD, .step = 1};
    return has_masters ? 0 : validate_update(spans, n_spans, &sgd, 1, &(double){1}, err);
}

static int copy_buckets(muster_disk *disk, const int64_t *sizes, muster_error *err)
{
    if (disk->n_buckets < 0)
        return FAIL(err, "n_buckets is %" PRId64 "; use 0 or more", disk->n_buckets);
    if (!(disk->first_spans = array_create(disk->n_buckets + 1, sizeof *disk->first_spans)))
        return FAIL_MEMORY(err);
    for (int64_t i = 0; i < disk->n_buckets; i++) {
        if (sizes[i] < 0 || sizes[i] > PACKING_MAX_ELEMS - disk->first_spans[i])
            return FAIL(err, "bucket_sizes[%" PRId64 "] is %" PRId64 "; use a count of spans", i,
                        sizes[i]);
        disk->first_spans[i + 1] = disk->first_spans[i] + sizes[i];
    }
    return 0;
}

static int copy_spans(muster_disk *disk, const muster_span *spans, muster_error *err)
{
    int64_t n_spans = disk->n_spans = disk->first_spans[disk->n_buckets];
    disk->spans = array_create(n_spans, sizeof *disk->spans);
    disk->starts = array_create(n_spans + 1, sizeof *disk->starts);
    if (!disk->spans || !disk->starts)
        return FAIL_MEMORY(err);
    for (int64_t i = 0; i < n_spans; i++) {
        disk->spans[i] = spans[i];
        disk->spans[i].group = 0;
    }
    if (check_spans(disk->spans, n_spans, disk->options.has_masters, err))
        return -1;
    for (int64_t i = 0; i < n_spans; i++) {
        disk->spans[i].group = spans[i].group;
        disk->starts[i + 1] = disk->starts[i] + spans[i].n_elems;
        if (disk->starts[i + 1] > PACKING_MAX_ELEMS)
            return FAIL(err, "the spans have more than 2^50 elements; use more ranks");
    }
    disk->packing = packing_get(disk->starts[n_spans]);
    return 0;
}

static int open_file(muster_disk *disk, const char *folder, muster_error *err)
{
    int64_t n_arrays = disk->options.n_moments + disk->options.has_masters;
    int64_t n_bytes = muster_disk_file_bytes(disk->packing.n_elems, n_arrays);
    if (scratch_create(folder, n_bytes, disk->options.is_buffered, &disk->file, err))
        return -1;
    return window_create(&disk->packing, n_arrays, disk->file, &disk->window, err);
}

int muster_disk_create(const char *folder, const disk_options *options, const muster_span *spans,
                       const int64_t *bucket_sizes, int64_t n_buckets, muster_disk **out,
                       muster_error *err)
{
    if (options->n_moments < 0 || options->n_moments > 2)
        return FAIL(err, "n_moments is %" PRId64 "; use 0, 1 or 2", options->n_moments);
    muster_disk *disk = malloc(sizeof *disk);
    if (!disk)
        return FAIL_MEMORY(err);
    *disk = (muster_disk){.options = *options, .n_buckets = n_buckets};
    if (copy_buckets(disk, bucket_sizes, err) || copy_spans(disk, spans, err) ||
        open_file(disk, folder, err)) {
        muster_disk_free(disk);
        return -1;
    }
    *out = disk;
    return 0;
}

void muster_disk_free(muster_disk *disk)
{
    if (!disk)
        return;
    window_free(disk->window);
    scratch_free(disk->file);
    free(disk->starts);
    free(disk->spans);
    free(disk->first_spans);
    free(disk);
}

bool muster_disk_is_direct(const muster_disk *disk)
{
    return scratch_is_direct(disk->file);
}

int muster_disk_prefetch(muster_disk *disk, muster_error *err)
{
    if (window_check(disk->window, err))
        return -1;
    window_rewind(disk->window);
    return 0;
}

int muster_disk_drain(muster_disk *disk, muster_error *err)
{
    return window_check(disk->window, err) ? -1 : window_drain(disk->window, err);
}

static int check_array(const muster_disk *disk, int64_t array, muster_error *err)
{
    if (window_check(disk->window, err))
        return -1;
    if (array == DISK_MASTERS && !disk->options.has_masters)
        return FAIL(err, "the masters are not on disk; use the weights in host memory");
    if (array < DISK_MASTERS || array >= disk->options.n_moments)
        return FAIL(err, "array is %" PRId64 "; use a moment's index, below %" PRId64, array,
                    disk->options.n_moments);
    return 0;
}

/* Positions [start, stop) of one of the window's arrays. */
typedef struct {
    int64_t array, start, stop;
} stretch;

static int locate(const muster_disk *disk, int64_t span, int64_t array, int64_t start,
                  int64_t n_elems, stretch *out, muster_error *err)
{
    if (check_array(disk, array, err))
        return -1;
    if (span < 0 || span >= disk->n_spans)
        return FAIL(err, "span is %" PRId64 "; use an index below %" PRId64, span, disk->n_spans);
    int64_t length = disk->spans[span].n_elems;
    if (start < 0 || n_elems < 0 || n_elems > length - start)
        return FAIL(err,
                    "span %" PRId64 " has %" PRId64 " elements, and so not %" PRId64
                    " from element %" PRId64 " on",
                    span, length, n_elems, start);
    int64_t position = disk->starts[span] + start;
    *out = (stretch){state_array_index(disk, array), position, position + n_elems};
    return 0;
}

/* Takes the stretch's first part, as far as one chunk goes, and moves the stretch past it.
 * Returns its length, or -1. */
static int64_t take_part(muster_disk *disk, stretch *s, window_use use, float **part,
                         muster_error *err)
{
    window_use uses[PACKING_MAX_ARRAYS] = {USE_NONE};
    float *buffers[PACKING_MAX_ARRAYS];
    int64_t chunk_elems = disk->packing.chunk_elems;
    uses[s->array] = use;
    if (window_take(disk->window, s->start / chunk_elems, uses, buffers, err))
        return -1;
    int64_t place = s->start % chunk_elems;
    int64_t n_elems = min_i64(s->stop - s->start, chunk_elems - place);
    *part = buffers[s->array] + place;
    s->start += n_elems;
    return n_elems;
}

int muster_disk_read(muster_disk *disk, int64_t span, int64_t array, int64_t start, int64_t n_elems,
                     float *to, muster_error *err)
{
    stretch s;
    if (locate(disk, span, array, start, n_elems, &s, err))
        return -1;
    while (s.start < s.stop) {
        float *part;
        int64_t n = take_part(disk, &s, USE_READ, &part, err);
        if (n < 0)
            return -1;
        memcpy(to, part, (size_t)n * sizeof *to);
        to += n;
    }
    return 0;
}

int muster_disk_write(muster_disk *disk, int64_t span, int64_t array, int64_t start,
                      int64_t n_elems, const float *from, muster_error *err)
{
    stretch s;
    if (locate(disk, span, array, start, n_elems, &s, err))
        return -1;
    int64_t chunk_elems = disk->packing.chunk_elems;
    window_forget(disk->window, s.array, divide_up(s.start, chunk_elems), s.stop / chunk_elems);
    while (s.start < s.stop) {
        float *part;
        int64_t n = take_part(disk, &s, USE_CHANGE, &part, err);
        if (n < 0)
            return -1;
        memcpy(part, from, (size_t)n * sizeof *from);
        from += n;
    }
    return 0;
}

int muster_disk_fill(muster_disk *disk, int64_t array, double value, muster_error *err)
{
    if (check_array(disk, array, err))
        return -1;
    window_fill(disk->window, state_array_index(disk, array), (float)value);
    return 0;
}

#include "store/load.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "kernel/kernel.h"
#include "store/checkpoint.h"
#include "store/deepspeed.h"
#include "store/io.h"
#include "store/manifest_json.h"
#include "store/shard.h"

enum {
    MAX_OPEN_SHARDS = 64
};

struct muster_checkpoint {
    char *path;
    int folder;
    text json;
    manifest manifest;
    shard_index *indices;
    bool is_for_export;
    struct {
        int64_t rank;
        int fd;
    } files[MAX_OPEN_SHARDS];
    /* The blocks that were read last, which small tensors often share. */
    struct {
        int64_t rank, start, end;
        char bytes[SHARD_MAX_READ_BYTES];
    } window;
    /* A piece can start at any byte, and the kernels need aligned elements. */
    float aligned[SHARD_MAX_READ_BYTES / sizeof(float)];
};

static int read_manifest(muster_checkpoint *c, muster_error *err)
{
    muster_error cause;
    if (manifest_fetch(c->folder, NAME_MANIFEST, &c->json, &cause) == 0 &&
        manifest_parse(&c->json, &c->manifest, &cause) == 0) {
        if (manifest_complete(&c->manifest, &cause) == 0)
            return 0;
        error_format(&cause, "is not valid: %s", cause.message);
    }
    return FAIL(err, "%s %s", show_in(c->path, NAME_MANIFEST).string, cause.message);
}

static int fill(muster_checkpoint *c, const char *path, muster_error *err)
{
    for (int i = 0; i < MAX_OPEN_SHARDS; i++)
        c->files[i].fd = -1;
    c->folder = io_open_folder(AT_FDCWD, path, true);
    if (c->folder < 0)
        return FAIL(err, "cannot open %s: %s", show(path).string, strerror(errno));
    int is_deepspeeds = muster_deepspeed_recognise(path, err);
    if (is_deepspeeds < 0)
        return -1;
    if (is_deepspeeds)
        return FAIL(err,
                    "%s is a DeepSpeed checkpoint, which only Python reads: "
                    "engine.load_checkpoint(DIR) resumes from it, and muster.load_state_dict(DIR) "
                    "gives its weights",
                    show(path).string);
    c->path = strdup(path);
    if (!c->path)
        return FAIL_MEMORY(err);
    if (read_manifest(c, err))
        return -1;
    c->indices = array_create(c->manifest.n_shards, sizeof *c->indices);
    return c->indices ? 0 : FAIL_MEMORY(err);
}

int muster_checkpoint_open(const char *path, muster_checkpoint **out, muster_error *err)
{
    muster_checkpoint *c = calloc(1, sizeof *c);
    if (!c)
        return FAIL_MEMORY(err);
    if (fill(c, path, err)) {
        muster_checkpoint_free(c);
        return -1;
    }
    *out = c;
    return 0;
}

void muster_checkpoint_free(muster_checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    for (int i = 0; i < MAX_OPEN_SHARDS; i++)
        io_close(&checkpoint->files[i].fd);
    for (int64_t i = 0; checkpoint->indices && i < checkpoint->manifest.n_shards; i++)
        free(checkpoint->indices[i].places);
    free(checkpoint->indices);
    manifest_clear(&checkpoint->manifest);
    text_clear(&checkpoint->json);
    io_close(&checkpoint->folder);
    free(checkpoint->path);
    free(checkpoint);
}

const char *muster_checkpoint_manifest(const muster_checkpoint *checkpoint)
{
    return text_view(&checkpoint->json);
}

const manifest *checkpoint_get_manifest(const muster_checkpoint *c)
{
    return &c->manifest;
}

const char *checkpoint_get_path(const muster_checkpoint *c)
{
    return c->path;
}

void checkpoint_limit_to_export(muster_checkpoint *c)
{
    c->is_for_export = true;
}

static int blame(const muster_checkpoint *c, int64_t rank, const muster_error *cause,
                 muster_error *err)
{
    file_name name = name_shard(c->manifest.head.id, rank);
    return FAIL(err, "%s %s", show_in(c->path, name.string).string, cause->message);
}

/* Returns the shard's file, with its index read; or -1. */
static int open_shard(muster_checkpoint *c, int64_t rank, muster_error *cause)
{
    int64_t slot = rank % MAX_OPEN_SHARDS;
    int *fd = &c->files[slot].fd;
    if (*fd < 0 || c->files[slot].rank != rank) {
        io_close(fd);
        c->files[slot].rank = rank;
        *fd = io_open(c->folder, name_shard(c->manifest.head.id, rank).string);
        if (*fd < 0) {
            io_explain_open(cause);
            return -1;
        }
    }
    shard_index *index = &c->indices[rank];
    if (!index->places && shard_read_index(*fd, &c->manifest, rank, c->is_for_export, index, cause))
        return -1;
    return *fd;
}

int muster_checkpoint_survey(muster_checkpoint *checkpoint, int64_t rank, int64_t n_ranks,
                             muster_error *err)
{
    if (rank < 0 || rank >= n_ranks)
        return FAIL(err, "there is no rank %" PRId64 " of %" PRId64, rank, n_ranks);
    muster_error cause;
    for (int64_t i = rank; i < checkpoint->manifest.n_shards; i += n_ranks) {
        if (open_shard(checkpoint, i, &cause) < 0)
            return blame(checkpoint, i, &cause, err);
    }
    return 0;
}

/* Makes the window hold at least n_least bytes from the offset, and reads no block beyond the
 * n_wanted. Returns how many of those it holds, or -1. */
static int64_t fetch(muster_checkpoint *c, int64_t rank, int64_t offset, int64_t n_least,
                     int64_t n_wanted, muster_error *cause)
{
    if (c->window.rank != rank || offset < c->window.start || offset + n_least > c->window.end) {
        const shard_index *index = &c->indices[rank];
        int64_t start = offset - offset % SHARD_BLOCK_BYTES;
        int64_t end = min_i64(round_up(offset + n_wanted, SHARD_BLOCK_BYTES),
                              min_i64(start + SHARD_MAX_READ_BYTES, index->checksums_start));
        c->window.end = 0;
        int fd = open_shard(c, rank, cause);
        if (fd < 0 || shard_read_blocks(fd, index, start, end, c->window.bytes, cause))
            return -1;
        c->window.rank = rank;
        c->window.start = start;
        c->window.end = end;
    }
    return min_i64(n_wanted, c->window.end - offset);
}

/* The rest of a range that is being read. `out` is NULL if it is only being verified. */
typedef struct {
    const stored_tensor *tensor;
    int64_t start, n_elems;
    const dtype *type;
    char *out;
} request;

static int deliver(muster_checkpoint *c, request *r, const char *bytes, int64_t n_elems,
                   muster_error *err)
{
    char *out = r->out;
    r->start += n_elems;
    r->n_elems -= n_elems;
    if (!out)
        return 0;
    r->out += n_elems * dtype_bytes(r->type);
    const dtype *stored = r->tensor->type;
    memcpy(stored == r->type ? out : (char *)c->aligned, bytes,
           (size_t)(n_elems * dtype_bytes(stored)));
    muster_type from;
    muster_type to;
    if (stored == r->type || !dtype_is_castable(stored, &from) || !dtype_is_castable(r->type, &to))
        return 0;
    return muster_array_cast(c->aligned, from, out, to, n_elems, err);
}

static const piece_run *find_run(const stored_tensor *t, int64_t element)
{
    int64_t low = 0;
    for (int64_t high = t->n_runs; high - low > 1;) {
        int64_t middle = low + (high - low) / 2;
        if (t->runs[middle].start <= element)
            low = middle;
        else
            high = middle;
    }
    return &t->runs[low];
}

/* Serves what one piece has of the request. */
static int read_piece(muster_checkpoint *c, request *r, muster_error *err)
{
    const piece_run *run = find_run(r->tensor, r->start);
    int64_t place = (r->start - run->start) / run->n_elems;
    int64_t rank = run->rank + place;
    int64_t first = run->start + place * run->n_elems;
    int64_t width = dtype_bytes(r->tensor->type);
    muster_error cause;
    if (open_shard(c, rank, &cause) < 0)
        return blame(c, rank, &cause, err);
    int64_t base = shard_locate(&c->indices[rank], r->tensor, first, run->n_elems, &cause);
    if (base < 0)
        return blame(c, rank, &cause, err);
    for (int64_t end = min_i64(first + run->n_elems, r->start + r->n_elems); r->start < end;) {
        int64_t offset = base + (r->start - first) * width;
        int64_t n_bytes = fetch(c, rank, offset, width, (end - r->start) * width, &cause);
        if (n_bytes < 0)
            return blame(c, rank, &cause, err);
        if (deliver(c, r, c->window.bytes + (offset - c->window.start), n_bytes / width, err))
            return -1;
    }
    return 0;
}

static int serve(muster_checkpoint *c, int64_t tensor, request r, muster_error *err)
{
    if (tensor < 0 || tensor >= c->manifest.n_tensors)
        return FAIL(err, "%s has no tensor %" PRId64, show(c->path).string, tensor);
    const stored_tensor *t = r.tensor = &c->manifest.tensors[tensor];
    if (r.start < 0 || r.n_elems < 0 || r.n_elems > t->n_elems - r.start)
        return FAIL(err,
                    "%s in %s has %" PRId64 " elements, but %" PRId64
                    " are wanted from element %" PRId64 " on",
                    tensor_show(t).string, show(c->path).string, t->n_elems, r.n_elems, r.start);
    if (r.type && r.type != t->type &&
        !(dtype_is_castable(r.type, NULL) && dtype_is_castable(t->type, NULL)))
        return FAIL(err, "%s in %s is of type %s, and cannot be read as %s", tensor_show(t).string,
                    show(c->path).string, t->type->name, r.type->name);
    while (r.n_elems > 0) {
        if (read_piece(c, &r, err))
            return -1;
    }
    return 0;
}

int muster_checkpoint_verify(muster_checkpoint *checkpoint, int64_t tensor, int64_t start,
                             int64_t n_elems, muster_error *err)
{
    return serve(checkpoint, tensor, (request){.start = start, .n_elems = n_elems}, err);
}

int muster_checkpoint_read(muster_checkpoint *checkpoint, int64_t tensor, int64_t start,
                           int64_t n_elems, const char *type, void *out, muster_error *err)
{
    request r = {.start = start, .n_elems = n_elems, .type = dtype_find(type), .out = out};
    return r.type ? serve(checkpoint, tensor, r, err)
                  : FAIL(err, "there is no type %s", show(type).string);
}

static int check_pieces(const muster_checkpoint *c, int64_t rank, muster_error *cause)
{
    for (int64_t i = 0; i < c->manifest.n_tensors; i++) {
        const stored_tensor *t = &c->manifest.tensors[i];
        for (int64_t j = 0; j < t->n_runs; j++) {
            const piece_run *run = &t->runs[j];
            int64_t place = rank - run->rank;
            if (place >= 0 && place < run->n_ranks &&
                shard_locate(&c->indices[rank], t, run->start + place * run->n_elems, run->n_elems,
                             cause) < 0)
                return -1;
        }
    }
    return 0;
}

int checkpoint_verify_shard(muster_checkpoint *c, int64_t rank, muster_error *err)
{
    muster_error cause;
    shard_index *index = &c->indices[rank];
    bool failed = open_shard(c, rank, &cause) < 0 || check_pieces(c, rank, &cause);
    for (int64_t offset = 0; !failed && offset < index->checksums_start;) {
        int64_t n_bytes = fetch(c, rank, offset, 1, index->checksums_start - offset, &cause);
        failed = n_bytes < 0;
        offset += n_bytes;
    }
    free(index->places);
    *index = (shard_index){0};
    return failed ? blame(c, rank, &cause, err) : 0;
}

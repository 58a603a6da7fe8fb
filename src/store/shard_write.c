#include "store/shard.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "base/json.h"
#include "store/checksum.h"
#include "store/manifest_json.h"

_Static_assert(SINK_BUFFER_BYTES % SHARD_BLOCK_BYTES == 0, "a block lies within one buffer");

static void add_part(text *name, const char *part)
{
    text_add(name, "/");
    while (*part) {
        size_t n_plain = strcspn(part, "/%");
        text_append(name, part, n_plain);
        part += n_plain;
        if (*part)
            text_add(name, *part++ == '/' ? "%2F" : "%25");
    }
}

void shard_name_piece(text *name, const stored_tensor *t, int64_t start)
{
    text_add(name, role_name(t->role));
    add_part(name, t->name);
    if (*t->key)
        add_part(name, t->key);
    text_format(name, "@%" PRId64, start);
}

static int64_t add_flat(text *header, const char *name, const dtype *type, int64_t n_elems,
                        int64_t offset)
{
    safetensors_entry e = {name, type, 1, {n_elems}, n_elems, offset, n_elems * dtype_bytes(type)};
    safetensors_add(header, &e);
    return offset + e.n_bytes;
}

/* The header counts the checksums, which cover the header: so try until the count holds. */
static int end_header(const text *start, int64_t data_bytes, text *header, muster_error *err)
{
    for (int64_t n_blocks = 0;;) {
        text_clear(header);
        text_append(header, start->bytes, start->n_bytes);
        add_flat(header, SHARD_CHECKSUMS, dtype_find("U64"), n_blocks, data_bytes);
        if (safetensors_end(header, err))
            return -1;
        int64_t n_needed = divide_up((int64_t)header->n_bytes + data_bytes, SHARD_BLOCK_BYTES);
        if (n_needed == n_blocks)
            return 0;
        n_blocks = n_needed;
    }
}

int shard_make_header(const manifest *m, int64_t rank, const shard_piece *pieces, int64_t n_pieces,
                      text *header, muster_error *err)
{
    char digits[24];
    snprintf(digits, sizeof digits, "%" PRId64, rank);
    text start = {0};
    safetensors_begin(&start);
    json_add_string(&start, "format", MANIFEST_FORMAT);
    json_add_string(&start, "id", hex_show(m->head.id).digits);
    json_add_string(&start, "rank", digits);
    json_close_object(&start);
    int64_t offset = 0;
    for (int64_t i = 0; i < n_pieces && offset <= SAFETENSORS_MAX_SIZE; i++) {
        const stored_tensor *t = &m->tensors[pieces[i].tensor];
        text name = {0};
        shard_name_piece(&name, t, pieces[i].start);
        offset = add_flat(&start, text_view(&name), t->type, pieces[i].n_elems, offset);
        start.failed |= name.failed;
        text_clear(&name);
    }
    int status = start.failed ? FAIL_MEMORY(err) : end_header(&start, offset, header, err);
    text_clear(&start);
    return offset > SAFETENSORS_MAX_SIZE ? FAIL(err, "a shard cannot exceed 2^56 bytes") : status;
}

int shard_begin(shard_writer *w, int folder, const char *name, const text *header)
{
    *w = (shard_writer){.seed = checksum(header->bytes, (int64_t)header->n_bytes, 0)};
    w->out = sink_open(folder, name);
    return w->out ? shard_append(w, header->bytes, (int64_t)header->n_bytes) : -1;
}

/* Summed from the copy: it is what goes to the disk, and it is still in the processor's cache. */
static int end_block(shard_writer *w, int64_t n_bytes)
{
    uint64_t *checksums = array_extend(w->checksums, w->n_blocks, sizeof *checksums);
    if (!checksums)
        return -1;
    w->checksums = checksums;
    checksums[w->n_blocks++] = checksum(sink_recent(w->out, n_bytes), n_bytes, w->seed);
    return 0;
}

int shard_append(shard_writer *w, const void *bytes, int64_t n_bytes)
{
    for (int64_t done = 0; done < n_bytes;) {
        int64_t n = min_i64(n_bytes - done, SHARD_BLOCK_BYTES - w->n_bytes % SHARD_BLOCK_BYTES);
        if (sink_write(w->out, (const char *)bytes + done, n))
            return -1;
        done += n;
        w->n_bytes += n;
        if (w->n_bytes % SHARD_BLOCK_BYTES == 0 && end_block(w, SHARD_BLOCK_BYTES))
            return -1;
    }
    return 0;
}

int shard_end(shard_writer *w)
{
    int64_t n_left = w->n_bytes % SHARD_BLOCK_BYTES;
    if (n_left > 0 && end_block(w, n_left))
        return -1;
    int64_t n_bytes = w->n_blocks * (int64_t)sizeof *w->checksums;
    w->n_bytes += n_bytes;
    return sink_write(w->out, w->checksums, n_bytes) ? -1 : sink_finish(w->out);
}

void shard_writer_clear(shard_writer *w)
{
    sink_free(w->out);
    free(w->checksums);
    *w = (shard_writer){0};
}

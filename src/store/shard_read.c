#include "store/shard.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "store/checksum.h"
#include "store/io.h"

static uint64_t place_key(const char *name, const dtype *type, int64_t n_elems)
{
    uint64_t seed = checksum(type->name, (int64_t)strlen(type->name), (uint64_t)n_elems);
    return checksum(name, (int64_t)strlen(name), seed);
}

static int compare_places(const void *left, const void *right)
{
    const shard_place *a = left;
    const shard_place *b = right;
    return (a->key > b->key) - (a->key < b->key);
}

static int explain_stranger(const safetensors_header *h, const manifest *m, int64_t rank,
                            muster_error *err)
{
    const hjson_value *metadata = hjson_find(&h->tree, "__metadata__");
    const hjson_value *id = hjson_find(metadata, "id");
    const hjson_value *owner = hjson_find(metadata, "rank");
    uint64_t other;
    if (id && hex_parse(id->string, &other) && other != m->head.id)
        return FAIL(err, "belongs to another save: its id is %s, and the manifest's is %s",
                    id->string, hex_show(m->head.id).digits);
    if (owner && owner->string && strtoll(owner->string, NULL, 10) != rank)
        return FAIL(err, "is the shard of rank %s, not of rank %" PRId64,
                    show(owner->string).string, rank);
    return FAIL(err, "has been altered: its header does not match the manifest's checksum");
}

static bool is_exported(const char *name)
{
    static const tensor_role ROLES[] = {ROLE_WEIGHT, ROLE_FROZEN, ROLE_BUFFER, ROLE_FILE};
    for (size_t i = 0; i < ARRAY_LENGTH(ROLES); i++) {
        if (strncmp(name, role_name(ROLES[i]), strlen(role_name(ROLES[i]))) == 0)
            return true;
    }
    return false;
}

static int make_index(const safetensors_header *h, bool is_for_export, shard_index *index,
                      muster_error *err)
{
    const safetensors_entry *last = h->n_entries > 0 ? &h->entries[h->n_entries - 1] : NULL;
    if (!last || strcmp(last->name, SHARD_CHECKSUMS) != 0 ||
        last->n_bytes != 8 * divide_up(h->data_start + last->offset, SHARD_BLOCK_BYTES))
        return FAIL(err, "does not end with its checksums");
    index->checksums_start = h->data_start + last->offset;
    int64_t n_kept = 0;
    for (const safetensors_entry *e = h->entries; e < last; e++)
        n_kept += !is_for_export || is_exported(e->name);
    index->places = array_create(n_kept, sizeof *index->places);
    if (!index->places)
        return FAIL_MEMORY(err);
    for (const safetensors_entry *e = h->entries; e < last; e++) {
        if (!is_for_export || is_exported(e->name))
            index->places[index->n_places++] =
                (shard_place){place_key(e->name, e->type, e->n_elems), h->data_start + e->offset};
    }
    qsort(index->places, (size_t)n_kept, sizeof *index->places, compare_places);
    return 0;
}

int shard_read_index(int fd, const manifest *m, int64_t rank, bool is_for_export, shard_index *out,
                     muster_error *err)
{
    const stored_shard *listed = &m->shards[rank];
    safetensors_header h = {0};
    text bytes = {0};
    *out = (shard_index){.seed = listed->header_checksum};
    int status = safetensors_read_open(fd, &h, &bytes, err);
    if (status == 0) {
        bool is_own = checksum(bytes.bytes, h.data_start, 0) == listed->header_checksum &&
                      h.data_start + h.data_bytes == listed->n_bytes;
        status =
            is_own ? make_index(&h, is_for_export, out, err) : explain_stranger(&h, m, rank, err);
    }
    safetensors_clear(&h);
    text_clear(&bytes);
    return status;
}

int64_t shard_locate(const shard_index *index, const stored_tensor *t, int64_t start,
                     int64_t n_elems, muster_error *err)
{
    text name = {0};
    shard_name_piece(&name, t, start);
    shard_place wanted = {.key = place_key(text_view(&name), t->type, n_elems)};
    bool failed = name.failed;
    text_clear(&name);
    if (failed)
        return FAIL_MEMORY(err);
    const shard_place *found =
        bsearch(&wanted, index->places, (size_t)index->n_places, sizeof wanted, compare_places);
    if (!found || found->offset + n_elems * dtype_bytes(t->type) > index->checksums_start)
        return FAIL(err, "lacks the piece of %s that the manifest places in it",
                    tensor_show(t).string);
    return found->offset;
}

int shard_read_blocks(int fd, const shard_index *index, int64_t start, int64_t end, char *out,
                      muster_error *err)
{
    uint64_t sums[SHARD_MAX_READ_BYTES / SHARD_BLOCK_BYTES];
    int64_t n_blocks = divide_up(end - start, SHARD_BLOCK_BYTES);
    if (io_read(fd, out, end - start, start) ||
        io_read(fd, sums, 8 * n_blocks, index->checksums_start + 8 * (start / SHARD_BLOCK_BYTES)))
        return errno == ENODATA ? FAIL(err, "has been cut short")
                                : FAIL(err, "cannot be read: %s", strerror(errno));
    for (int64_t i = 0; i < n_blocks; i++) {
        int64_t first = start + i * SHARD_BLOCK_BYTES;
        int64_t n_bytes = min_i64(SHARD_BLOCK_BYTES, end - first);
        if (checksum(out + (first - start), n_bytes, index->seed) != sums[i])
            return FAIL(err,
                        "has been altered: bytes %" PRId64 " to %" PRId64
                        " do not match their checksum",
                        first, first + n_bytes - 1);
    }
    return 0;
}

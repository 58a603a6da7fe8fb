/* Any bytes, as a file or as its JSON alone, either fail with a printable message, or give tensors
 * that tile the data exactly, in a header that survives being written and read again. */
#include "fuzz.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/json.h"
#include "store/safetensors.h"

static void check_tiling(const safetensors_header *h)
{
    int64_t end = 0;
    for (const safetensors_entry *e = h->entries; e < h->entries + h->n_entries; e++) {
        uint64_t n_bits = (uint64_t)e->type->n_bits;
        for (int64_t i = 0; i < e->n_dims; i++)
            n_bits *= (uint64_t)e->shape[i];
        HOLDS(e->offset == end && e->n_bytes >= 0 && n_bits == 8 * (uint64_t)e->n_bytes);
        end += e->n_bytes;
    }
    HOLDS(end == h->data_bytes);
}

static void check_round_trip(const safetensors_header *h)
{
    text written = {0};
    safetensors_begin(&written);
    json_close_object(&written);
    for (int64_t i = 0; i < h->n_entries; i++)
        safetensors_add(&written, &h->entries[i]);
    HOLDS(safetensors_end(&written, NULL) == 0 && written.n_bytes % 8 == 0);
    safetensors_header again;
    text json = {.bytes = written.bytes + 8, .n_bytes = written.n_bytes - 8};
    HOLDS(safetensors_parse(&json, &again, NULL) == 0 && again.n_entries == h->n_entries);
    for (int64_t i = 0; i < h->n_entries; i++) {
        const safetensors_entry *a = &h->entries[i];
        const safetensors_entry *b = &again.entries[i];
        HOLDS(strcmp(a->name, b->name) == 0 && a->type == b->type && a->offset == b->offset);
        HOLDS(a->n_dims == b->n_dims && memcmp(a->shape, b->shape, sizeof a->shape) == 0);
    }
    safetensors_clear(&again);
    text_clear(&written);
}

static void check(int status, safetensors_header *h, const muster_error *err)
{
    if (status) {
        HOLDS(err->message[0] && is_safe_to_print(err->message, ""));
        return;
    }
    check_tiling(h);
    check_round_trip(h);
    safetensors_clear(h);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
    safetensors_header h;
    muster_error err;
    text bytes = {0};
    text_append(&bytes, (const char *)data, n_bytes);
    check(safetensors_parse(&bytes, &h, &err), &h, &err);
    text_clear(&bytes);

    int fd = memfd_create("input", 0);
    HOLDS(fd >= 0 && write(fd, data, n_bytes) == (ssize_t)n_bytes);
    int status = safetensors_read_open(fd, &h, &bytes, &err);
    HOLDS(status || h.data_start + h.data_bytes == (int64_t)n_bytes);
    check(status, &h, &err);
    text_clear(&bytes);
    close(fd);
    return 0;
}

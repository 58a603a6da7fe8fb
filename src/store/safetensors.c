#include "store/safetensors.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/array.h"
#include "base/error.h"
#include "base/json.h"
#include "base/utf8.h"
#include "store/io.h"
#include "store/shown.h"

enum {
    LENGTH_BYTES = 8
};

bool safetensors_count(const int64_t *shape, int64_t n_dims, int64_t *n_elems)
{
    if (n_dims < 0 || n_dims > SAFETENSORS_MAX_DIMS)
        return false;
    int64_t product = 1;
    for (int64_t i = 0; i < n_dims; i++) {
        if (shape[i] < 0 || __builtin_mul_overflow(product, shape[i], &product))
            return false;
    }
    *n_elems = product;
    return product <= SAFETENSORS_MAX_SIZE;
}

bool safetensors_parse_shape(const hjson_value *array, safetensors_entry *e)
{
    if (!array || array->kind != HJSON_ARRAY || array->n_items > SAFETENSORS_MAX_DIMS)
        return false;
    e->n_dims = (int64_t)array->n_items;
    for (size_t i = 0; i < array->n_items; i++)
        e->shape[i] = array->items[i].is_integer ? array->items[i].integer : -1;
    return safetensors_count(e->shape, e->n_dims, &e->n_elems);
}

static bool parse_place(const hjson_value *pair, safetensors_entry *e)
{
    if (!pair || pair->kind != HJSON_ARRAY || pair->n_items != 2 || !pair->items[0].is_integer ||
        !pair->items[1].is_integer)
        return false;
    int64_t start = pair->items[0].integer;
    int64_t end = pair->items[1].integer;
    if (start < 0 || end < start || end > SAFETENSORS_MAX_SIZE)
        return false;
    e->offset = start;
    e->n_bytes = end - start;
    return true;
}

/* Returns what is wrong, or NULL. */
static const char *parse_entry(const hjson_value *member, safetensors_entry *e)
{
    const hjson_value *type = hjson_find(member, "dtype");
    e->name = member->key;
    e->type = type ? dtype_find(type->string) : NULL;
    if (!e->type)
        return "no dtype that muster knows";
    if (!safetensors_parse_shape(hjson_find(member, "shape"), e))
        return "no shape of at most 16 sizes and 2^56 elements";
    if (!parse_place(hjson_find(member, "data_offsets"), e))
        return "no valid data_offsets";
    if (e->n_elems * e->type->n_bits != e->n_bytes * 8)
        return "data_offsets that do not fit its shape";
    return NULL;
}

static int compare_places(const void *left, const void *right)
{
    const safetensors_entry *a = left;
    const safetensors_entry *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    if (a->n_bytes != b->n_bytes)
        return a->n_bytes < b->n_bytes ? -1 : 1;
    return strcmp(a->name, b->name);
}

static int parse_entries(safetensors_header *h, muster_error *err)
{
    h->entries = array_create((int64_t)h->tree.n_items, sizeof *h->entries);
    if (!h->entries)
        return FAIL_MEMORY(err);
    for (size_t i = 0; i < h->tree.n_items; i++) {
        const hjson_value *member = &h->tree.items[i];
        if (strcmp(member->key, "__metadata__") == 0)
            continue;
        const char *fault = parse_entry(member, &h->entries[h->n_entries++]);
        if (fault)
            return FAIL(err, "has a damaged header: \"%s\" has %s", show(member->key).string,
                        fault);
    }
    qsort(h->entries, (size_t)h->n_entries, sizeof *h->entries, compare_places);
    for (const safetensors_entry *e = h->entries; e < h->entries + h->n_entries; e++) {
        if (e->offset != h->data_bytes)
            return FAIL(err,
                        "has a damaged header: \"%s\" starts at byte %" PRId64
                        ", but the tensors before it end at %" PRId64,
                        show(e->name).string, e->offset, h->data_bytes);
        h->data_bytes += e->n_bytes;
    }
    return 0;
}

int safetensors_parse(const text *json, safetensors_header *out, muster_error *err)
{
    const char *bytes = text_view(json);
    if (bytes[strspn(bytes, " \t\r\n")] != '{' || !utf8_is_valid(bytes, json->n_bytes))
        return FAIL(err, "has a damaged header, or is not a safetensors file: it holds no JSON");
    safetensors_header h = {.data_start = LENGTH_BYTES + (int64_t)json->n_bytes};
    hjson_position at;
    muster_error cause;
    if (hjson_parse(json, &h.tree, &at, &cause))
        return FAIL(err, "has a damaged header: at line %d, column %d, %s", at.line, at.column,
                    cause.message);
    if (parse_entries(&h, err)) {
        safetensors_clear(&h);
        return -1;
    }
    *out = h;
    return 0;
}

static int read_bytes(int fd, int64_t file_bytes, text *bytes, muster_error *err)
{
    char part[16384];
    uint64_t length;
    if (file_bytes < LENGTH_BYTES)
        return FAIL(err, "is cut short: it has %" PRId64 " bytes", file_bytes);
    if (io_read(fd, &length, LENGTH_BYTES, 0))
        return FAIL(err, "cannot be read: %s", strerror(errno));
    if (memcmp(&length, "version ", LENGTH_BYTES) == 0)
        return FAIL(err, "is a Git LFS pointer; fetch the file itself with 'git lfs pull'");
    if (length > SAFETENSORS_MAX_HEADER_BYTES)
        return FAIL(err,
                    "is damaged, or is not a safetensors file: it claims a header of %" PRIu64
                    " bytes, and the limit is %d",
                    length, SAFETENSORS_MAX_HEADER_BYTES);
    int64_t end = LENGTH_BYTES + (int64_t)length;
    if (end > file_bytes)
        return FAIL(err, "is cut short: it has %" PRId64 " bytes, and its header needs %" PRId64,
                    file_bytes, end);
    for (int64_t done = 0; done < end; done += (int64_t)sizeof part) {
        int64_t n_bytes = min_i64(sizeof part, end - done);
        if (io_read(fd, part, n_bytes, done))
            return FAIL(err, "cannot be read: %s", strerror(errno));
        text_append(bytes, part, (size_t)n_bytes);
    }
    return bytes->failed ? FAIL_MEMORY(err) : 0;
}

int safetensors_read_open(int fd, safetensors_header *out, text *bytes, muster_error *err)
{
    struct stat facts;
    if (fstat(fd, &facts) || !S_ISREG(facts.st_mode))
        return FAIL(err, "is not a regular file");
    if (read_bytes(fd, facts.st_size, bytes, err))
        return -1;
    text json = {.bytes = bytes->bytes + LENGTH_BYTES, .n_bytes = bytes->n_bytes - LENGTH_BYTES};
    safetensors_header h;
    if (safetensors_parse(&json, &h, err))
        return -1;
    int64_t n_bytes = h.data_start + h.data_bytes;
    if (n_bytes == facts.st_size) {
        *out = h;
        return 0;
    }
    safetensors_clear(&h);
    return FAIL(err, "is %s: it has %" PRId64 " bytes, but should have %" PRId64,
                facts.st_size < n_bytes ? "cut short" : "too long", (int64_t)facts.st_size,
                n_bytes);
}

int safetensors_read_header(const char *path, safetensors_header *out, muster_error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0)
        return FAIL(err, "cannot be opened: %s", strerror(errno));
    text bytes = {0};
    int status = safetensors_read_open(fd, out, &bytes, err);
    text_clear(&bytes);
    io_close(&fd);
    return status;
}

void safetensors_clear(safetensors_header *header)
{
    free(header->entries);
    hjson_clear(&header->tree);
    *header = (safetensors_header){0};
}

void safetensors_begin(text *header)
{
    /* Room for the length. After a line's end, the JSON writer puts no comma. */
    text_add(header, "       \n");
    json_open_object(header, NULL);
    json_open_object(header, "__metadata__");
}

void safetensors_add(text *header, const safetensors_entry *e)
{
    json_open_object(header, e->name);
    json_add_string(header, "dtype", e->type->name);
    json_open_array(header, "shape");
    for (int64_t i = 0; i < e->n_dims; i++)
        json_add_integer(header, NULL, e->shape[i]);
    json_close_array(header);
    json_open_array(header, "data_offsets");
    json_add_integer(header, NULL, e->offset);
    json_add_integer(header, NULL, e->offset + e->n_bytes);
    json_close_array(header);
    json_close_object(header);
}

int safetensors_end(text *header, muster_error *err)
{
    json_close_object(header);
    text_append(header, "       ", -header->n_bytes % 8);
    if (header->failed)
        return FAIL_MEMORY(err);
    uint64_t length = header->n_bytes - LENGTH_BYTES;
    if (length > SAFETENSORS_MAX_HEADER_BYTES)
        return FAIL(err,
                    "too many tensors for one file: its header would take %" PRIu64
                    " bytes, and the limit is %d",
                    length, SAFETENSORS_MAX_HEADER_BYTES);
    memcpy(header->bytes, &length, LENGTH_BYTES);
    return 0;
}

/* The header of a safetensors file: 8 bytes that give its length, then JSON that gives each
 * tensor's type, shape and place. The tensors' bytes follow it, with no gap and no overlap. */
#ifndef MUSTER_STORE_SAFETENSORS_H
#define MUSTER_STORE_SAFETENSORS_H

#include <stdint.h>

#include "base/hjson.h"
#include "store/dtype.h"

enum {
    SAFETENSORS_MAX_HEADER_BYTES = 32 << 20,
    SAFETENSORS_MAX_DIMS = 16,
};

/* No tensor or file may have more elements or bytes, so sums of a few cannot overflow. */
#define SAFETENSORS_MAX_SIZE (INT64_C(1) << 56)

typedef struct {
    const char *name;
    const dtype *type;
    int64_t n_dims, shape[SAFETENSORS_MAX_DIMS];
    int64_t n_elems;
    int64_t offset, n_bytes; /* the offset counts from the header's end */
} safetensors_entry;

typedef struct {
    safetensors_entry *entries; /* in the order of their bytes in the file */
    int64_t n_entries;
    int64_t data_start, data_bytes; /* the header's end, and all that should follow it */
    hjson_value tree;               /* owns the names */
} safetensors_header;

/* Reads a file's header and nothing else, and checks it against the file's size. Follows symbolic
 * links. On success the caller empties *out with safetensors_clear(); on failure *out is
 * untouched. The message leaves out the path, for the caller to put first: "PATH is cut short". */
int safetensors_read_header(const char *path, safetensors_header *out, muster_error *err);

/* The same, from an open file. *bytes gets the header as it is stored, its length included. */
int safetensors_read_open(int fd, safetensors_header *out, text *bytes, muster_error *err);

/* The same, from the JSON alone. */
int safetensors_parse(const text *json, safetensors_header *out, muster_error *err);

/* Accepts a zeroed header. */
void safetensors_clear(safetensors_header *header);

/* Sets *n_elems if no size is negative, and the shape is within the limits above. */
bool safetensors_count(const int64_t *shape, int64_t n_dims, int64_t *n_elems);

/* Reads a JSON array into e's n_dims, shape and n_elems, if it is such a shape. */
bool safetensors_parse_shape(const hjson_value *array, safetensors_entry *e);

/* Writing a header: begin an empty text, which leaves "__metadata__" open for json_add_string();
 * close that with json_close_object(); add the entries; end it, which pads it to 8 bytes. */
void safetensors_begin(text *header);
void safetensors_add(text *header, const safetensors_entry *e);
int safetensors_end(text *header, muster_error *err);

#endif

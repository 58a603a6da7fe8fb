/* Hjson, and so JSON, read into a tree that remembers where everything stood.
 *
 * Beyond Hjson, it reads what Python prints and its users type (True, False, None, Infinity, inf,
 * NaN, +1, .5, 5., 1_000), and it takes Unicode's other spaces for spaces. */
#ifndef MUSTER_BASE_HJSON_H
#define MUSTER_BASE_HJSON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/text.h"

enum {
    HJSON_MAX_DEPTH = 64
};

typedef enum {
    HJSON_NULL,
    HJSON_BOOL,
    HJSON_NUMBER,
    HJSON_STRING,
    HJSON_ARRAY,
    HJSON_OBJECT,
} hjson_kind;

/* Both count from 1, the column in characters. */
typedef struct {
    int line, column;
} hjson_position;

typedef struct hjson_value {
    hjson_kind kind;
    bool is_true;
    bool is_integer;   /* a number with no point, such as 5 or 5e8, that `integer` holds exactly */
    bool is_quoteless; /* a string that ran to the end of its line */
    double number;
    int64_t integer;
    char *string;
    struct hjson_value *items; /* of an array or an object, in the order written */
    size_t n_items;
    char *key; /* NULL unless the value is an object's member */
    hjson_position at, key_at;
} hjson_value;

/* Reads an object, with or without its braces, or an array. The source is as encoding_normalise()
 * leaves it, and under 2 GiB. A key repeated in one object, and a NUL anywhere, are errors.
 * On success the caller empties *out with hjson_clear(). On failure *out is untouched, and the
 * message leaves out its position, which is in *failed_at. Takes O(n log n) time. */
int hjson_parse(const text *source, hjson_value *out, hjson_position *failed_at, muster_error *err);

void hjson_clear(hjson_value *value);

/* Sets *out, which then needs no clearing, if all the bytes spell a null, a boolean or a number. */
bool hjson_parse_literal(const char *bytes, size_t n_bytes, hjson_value *out);

/* The member of that name; NULL if there is none, or if `object` is NULL or no object. */
const hjson_value *hjson_find(const hjson_value *object, const char *key);

/* Copies of an object's members, sorted by key, then by position. They share its memory: free()
 * the array alone. NULL if memory ran out. */
hjson_value *hjson_sort_members(const hjson_value *object);

/* Adds the value as strict JSON; see json.h. Infinity is written 1e999, which readers round back
 * to it, and NaN is written null. */
void hjson_write(text *t, const char *key, const hjson_value *value);

/* Adds a number that Python reads as a float even when it is whole. */
void hjson_write_real(text *t, const char *key, double number);

#endif

#include "store/dtype.h"

#include <string.h>

#include "base/array.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "safetensors files are little-endian");

static const dtype TYPES[] = {
    [MUSTER_FP32] = {"F32", 32, true, 0x7F7FFFFF, 0x7F800000},
    [MUSTER_BF16] = {"BF16", 16, true, 0x7F7F, 0x7F80},
    [MUSTER_FP16] = {"F16", 16, true, 0x7BFF, 0x7C00},
    {"F64", 64, true, 0x7FEFFFFFFFFFFFFF, 0x7FF0000000000000},
    {"F8_E5M2", 8, true, 0x7B, 0x7C},
    {"F8_E4M3", 8, true, 0x7E, 0x7E},
    {"F8_E5M2FNUZ", 8, true, 0, 0},
    {"F8_E4M3FNUZ", 8, true, 0, 0},
    {"F8_E8M0", 8, true, 0, 0},
    {"F6_E2M3", 6, true, 0, 0},
    {"F6_E3M2", 6, true, 0, 0},
    {"F4", 4, true, 0, 0},
    {"C64", 64, false, 0, 0},
    {"BOOL", 8, false, 0, 0},
    {"U8", 8, false, 0, 0},
    {"I8", 8, false, 0, 0},
    {"U16", 16, false, 0, 0},
    {"I16", 16, false, 0, 0},
    {"U32", 32, false, 0, 0},
    {"I32", 32, false, 0, 0},
    {"U64", 64, false, 0, 0},
    {"I64", 64, false, 0, 0},
};

const dtype *dtype_find(const char *name)
{
    for (size_t i = 0; name && i < ARRAY_LENGTH(TYPES); i++) {
        if (strcmp(TYPES[i].name, name) == 0)
            return &TYPES[i];
    }
    return NULL;
}

const dtype *dtype_of(muster_type type)
{
    return &TYPES[type];
}

bool dtype_is_castable(const dtype *type, muster_type *out)
{
    if (type > &TYPES[MUSTER_FP16])
        return false;
    if (out)
        *out = (muster_type)(type - TYPES);
    return true;
}

/* Adding what the limit lacks of the highest value carries into the sign bit exactly when an
 * element exceeds it. So all the elements in a word are tested at once, in a loop that compilers
 * turn into vector instructions. */
bool dtype_exceeds(const dtype *type, const void *elems, int64_t n_elems, uint64_t limit)
{
    uint64_t ones = UINT64_MAX / (UINT64_MAX >> (64 - type->n_bits)); /* 1 in each element */
    uint64_t signs = ones << (type->n_bits - 1);
    uint64_t lack = ~signs - ones * limit;
    const char *bytes = elems;
    size_t n_bytes = (size_t)(n_elems * dtype_bytes(type));
    uint64_t carries = 0;
    for (size_t i = 0; i < n_bytes / 8; i++) {
        uint64_t word;
        memcpy(&word, bytes + 8 * i, 8);
        carries |= (word & ~signs) + lack;
    }
    uint64_t last = 0;
    memcpy(&last, bytes + n_bytes / 8 * 8, n_bytes % 8);
    return ((carries | ((last & ~signs) + lack)) & signs) != 0;
}

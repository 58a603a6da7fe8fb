/* Facts about the three floating-point types. */
#ifndef MUSTER_BASE_TYPE_H
#define MUSTER_BASE_TYPE_H

#include "muster.h"

static inline int64_t type_bytes(muster_type type)
{
    return type == MUSTER_FP32 ? 4 : 2;
}

static inline const char *type_name(muster_type type)
{
    if (type == MUSTER_FP32)
        return "fp32";
    return type == MUSTER_BF16 ? "bf16" : "fp16";
}

#endif

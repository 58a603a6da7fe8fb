#include "kernel/variant.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/array.h"
#include "base/error.h"
#include "base/text.h"
#include "kernel/cpu.h"

/* The best first. */
static const struct {
    const variant *variant;
    cpu_level level;
} built[] = {
#ifdef VARIANT_avx512
    {&variant_avx512, CPU_AVX512},
#endif
#ifdef VARIANT_avx2
    {&variant_avx2, CPU_AVX2},
#endif
#ifdef VARIANT_sse2
    {&variant_sse2, CPU_BASELINE},
#endif
#ifdef VARIANT_neon
    {&variant_neon, CPU_BASELINE},
#endif
    {&variant_portable, CPU_SCALAR},
};

/* Another architecture's name caps by width, so that one setting serves a mixed cluster. */
static const struct {
    const char *name;
    cpu_level level;
} caps[] = {
    {"avx512", CPU_AVX512}, {"avx2", CPU_AVX2},       {"sse2", CPU_BASELINE},
    {"neon", CPU_BASELINE}, {"portable", CPU_SCALAR},
};

static int apply_cap(cpu_level *level, muster_error *err)
{
    const char *value = getenv("MUSTER_ISA");
    if (!value || !*value)
        return 0;
    for (size_t i = 0; i < ARRAY_LENGTH(caps); i++) {
        if (strcasecmp(value, caps[i].name) == 0) {
            *level = caps[i].level < *level ? caps[i].level : *level;
            return 0;
        }
    }
    text shown = {0};
    text_add_printable(&shown, value, strnlen(value, 64));
    error_format(err, "MUSTER_ISA is \"%s\"; use avx512, avx2, sse2, neon or portable, or unset it",
                 text_view(&shown));
    text_clear(&shown);
    return -1;
}

const variant *variant_get(muster_error *err)
{
    static const variant *_Atomic chosen;
    if (chosen)
        return chosen;
    cpu_level level = cpu_level_get();
    if (apply_cap(&level, err))
        return NULL;
    size_t i = 0;
    while (i + 1 < ARRAY_LENGTH(built) && built[i].level > level)
        i++;
    chosen = built[i].variant;
    return chosen;
}

const char *muster_isa_get(muster_error *err)
{
    const variant *v = variant_get(err);
    return v ? v->isa : NULL;
}

/* Takes the place of kernel/variant.c: the emulated AVX-512 loops run whatever the CPU has. */
#include "kernel/variant.h"

const variant *variant_get(muster_error *err)
{
    (void)err;
    return &variant_avx512;
}

const char *muster_isa_get(muster_error *err)
{
    return variant_get(err)->isa;
}

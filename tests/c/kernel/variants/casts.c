/* Casts are exact, so they must equal the specification. */
#include <math.h>
#include <string.h>

#include "base/array.h"
#include "base/type.h"
#include "kernel/kernel.h"
#include "spec.h"
#include "trial.h"

enum {
    N_HALVES = 1 << 16
};

static void check_cast(const void *from, muster_type from_type, muster_type to_type, int64_t n)
{
    guarded to = guarded_create(n, to_type);
    bool in_place = type_bytes(from_type) == type_bytes(to_type) && trial_below(2);
    const void *source = in_place ? memcpy(to.start, from, to.n_bytes) : from;
    expect_success(muster_array_cast(source, from_type, to.start, to_type, n, &err));
    for (int64_t i = 0; i < n; i++) {
        double value = spec_read(from, from_type, i);
        double got = spec_read(to.start, to_type, i);
        expect(trial_same(got, spec_round(value, to_type)), "%s %a became %s %a",
               type_name(from_type), value, type_name(to_type), got);
    }
    guarded_close(to);
}

static void check_every_half(muster_type type)
{
    static uint16_t halves[N_HALVES];
    for (int i = 0; i < N_HALVES; i++)
        halves[i] = (uint16_t)i;
    for (muster_type to = MUSTER_FP32; to <= MUSTER_FP16; to++)
        check_cast(halves, type, to, N_HALVES);
}

/* Every tie between two neighbours of the type, and the floats on both sides of it. */
static void check_every_tie(muster_type type)
{
    static float values[3 * N_HALVES];
    float *next = values;
    for (int i = 0; i < N_HALVES; i++) {
        uint16_t pair[2] = {(uint16_t)i, (uint16_t)(i + 1)};
        double near = spec_read(pair, type, 0);
        double far = spec_read(pair, type, 1);
        if (isinf(far))
            far = copysign(ldexp(2, ilogb(near)), near);
        float tie = (float)((near + far) / 2);
        *next++ = tie;
        *next++ = nextafterf(tie, INFINITY);
        *next++ = nextafterf(tie, -INFINITY);
    }
    check_cast(values, MUSTER_FP32, type, next - values);
}

/* Among them the NaNs that rounding would carry into zero, or cut down to infinity. */
static void check_edges(muster_type type)
{
    static const uint32_t bits[] = {
        0x00000000, 0x80000000, 0x00000001, 0x807FFFFF, 0x7F7FFFFF, 0xFF7FFFFF, 0x7F800000,
        0xFF800000, 0x7F800001, 0xFF800001, 0x7FFFFFFF, 0xFFFFFFFF, 0x47800000, 0xC7800001,
    };
    float values[ARRAY_LENGTH(bits)];
    memcpy(values, bits, sizeof values);
    check_cast(values, MUSTER_FP32, type, ARRAY_LENGTH(values));
}

static void check_random_bits(muster_type from_type, muster_type to_type)
{
    int64_t n = trial_length();
    guarded from = guarded_create(n, from_type);
    for (size_t i = 0; i < from.n_bytes; i++)
        ((unsigned char *)from.start)[i] = (unsigned char)trial_below(256);
    check_cast(from.start, from_type, to_type, n);
    guarded_close(from);
}

void check_casts(void)
{
    for (muster_type type = MUSTER_BF16; type <= MUSTER_FP16; type++) {
        check_every_half(type);
        check_every_tie(type);
        check_edges(type);
    }
    for (int i = 0; i < 9 * 30; i++)
        check_random_bits((muster_type)(i % 3), (muster_type)(i / 3 % 3));
}

#include "store/checksum.h"

#include <string.h>

static const uint64_t P1 = 0x9E3779B185EBCA87U;
static const uint64_t P2 = 0xC2B2AE3D27D4EB4FU;
static const uint64_t P3 = 0x165667B19E3779F9U;
static const uint64_t P4 = 0x85EBCA77C2B2AE63U;
static const uint64_t P5 = 0x27D4EB2F165667C5U;

static inline uint64_t rotate(uint64_t value, int n_bits)
{
    return value << n_bits | value >> (64 - n_bits);
}

static inline uint64_t load(const unsigned char *bytes, size_t n_bytes)
{
    uint64_t value = 0;
    memcpy(&value, bytes, n_bytes);
    return value;
}

static inline uint64_t mix(uint64_t lane, uint64_t input)
{
    return rotate(lane + input * P2, 31) * P1;
}

static inline uint64_t merge(uint64_t sum, uint64_t lane)
{
    return (sum ^ mix(0, lane)) * P1 + P4;
}

static uint64_t sum_stripes(const unsigned char *next, int64_t n_stripes, uint64_t seed)
{
    uint64_t a = seed + P1 + P2;
    uint64_t b = seed + P2;
    uint64_t c = seed;
    uint64_t d = seed - P1;
    for (int64_t i = 0; i < n_stripes; i++, next += 32) {
        a = mix(a, load(next, 8));
        b = mix(b, load(next + 8, 8));
        c = mix(c, load(next + 16, 8));
        d = mix(d, load(next + 24, 8));
    }
    uint64_t sum = rotate(a, 1) + rotate(b, 7) + rotate(c, 12) + rotate(d, 18);
    return merge(merge(merge(merge(sum, a), b), c), d);
}

uint64_t checksum(const void *bytes, int64_t n_bytes, uint64_t seed)
{
    const unsigned char *in = bytes;
    uint64_t sum = n_bytes < 32 ? seed + P5 : sum_stripes(in, n_bytes / 32, seed);
    sum += (uint64_t)n_bytes;
    int64_t i = n_bytes / 32 * 32;
    for (; n_bytes - i >= 8; i += 8)
        sum = rotate(sum ^ mix(0, load(in + i, 8)), 27) * P1 + P4;
    for (; n_bytes - i >= 4; i += 4)
        sum = rotate(sum ^ load(in + i, 4) * P1, 23) * P2 + P3;
    for (; i < n_bytes; i++)
        sum = rotate(sum ^ in[i] * P5, 11) * P1;
    sum = (sum ^ sum >> 33) * P2;
    sum = (sum ^ sum >> 29) * P3;
    return sum ^ sum >> 32;
}

#include "wire/sha256.h"

#include <string.h>

enum {
    BLOCK_BYTES = 64
};

/* The fractions of the first primes' square roots, and of their cube roots. */
static const uint32_t START[8] = {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a,
                                  0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19};
static const uint32_t ROUNDS[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2};

typedef struct {
    uint32_t state[8];
    uint8_t block[BLOCK_BYTES];
    uint64_t n_bytes;
} hasher;

static uint32_t rotate(uint32_t x, int n)
{
    return x >> n | x << (32 - n);
}

static void compress(hasher *h)
{
    uint32_t w[64] = {0};
    for (int i = 0; i < BLOCK_BYTES; i++)
        w[i / 4] = w[i / 4] << 8 | h->block[i];
    for (int i = 16; i < 64; i++) {
        uint32_t x = w[i - 15], y = w[i - 2];
        w[i] = w[i - 16] + (rotate(x, 7) ^ rotate(x, 18) ^ x >> 3) + w[i - 7] +
               (rotate(y, 17) ^ rotate(y, 19) ^ y >> 10);
    }
    uint32_t v[8]; /* the standard's a to h */
    memcpy(v, h->state, sizeof v);
    for (int i = 0; i < 64; i++) {
        uint32_t a = v[0], e = v[4];
        uint32_t t1 = v[7] + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) +
                      ((e & v[5]) ^ (~e & v[6])) + ROUNDS[i] + w[i];
        uint32_t t2 = (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) +
                      ((a & v[1]) ^ (a & v[2]) ^ (v[1] & v[2]));
        memmove(v + 1, v, 7 * sizeof *v);
        v[4] += t1;
        v[0] = t1 + t2;
    }
    for (int i = 0; i < 8; i++)
        h->state[i] += v[i];
}

static hasher start(void)
{
    hasher h = {0};
    memcpy(h.state, START, sizeof START);
    return h;
}

static void add_byte(hasher *h, uint8_t byte)
{
    h->block[h->n_bytes++ % BLOCK_BYTES] = byte;
    if (h->n_bytes % BLOCK_BYTES == 0)
        compress(h);
}

static void finish(hasher *h, const uint8_t *bytes, size_t n_bytes, uint8_t out[SHA256_BYTES])
{
    for (size_t i = 0; i < n_bytes; i++)
        add_byte(h, bytes[i]);
    uint64_t n_bits = 8 * h->n_bytes;
    add_byte(h, 0x80);
    while (h->n_bytes % BLOCK_BYTES != BLOCK_BYTES - 8)
        add_byte(h, 0);
    for (int shift = 56; shift >= 0; shift -= 8)
        add_byte(h, (uint8_t)(n_bits >> shift));
    for (int i = 0; i < SHA256_BYTES; i++)
        out[i] = (uint8_t)(h->state[i / 4] >> (24 - i % 4 * 8));
}

void sha256(const void *bytes, size_t n_bytes, uint8_t out[SHA256_BYTES])
{
    hasher h = start();
    finish(&h, bytes, n_bytes, out);
}

static void hash_keyed(const uint8_t key[BLOCK_BYTES], uint8_t pad, const void *bytes,
                       size_t n_bytes, uint8_t out[SHA256_BYTES])
{
    hasher h = start();
    for (int i = 0; i < BLOCK_BYTES; i++)
        add_byte(&h, key[i] ^ pad);
    finish(&h, bytes, n_bytes, out);
}

void sha256_hmac(const void *key, size_t n_key_bytes, const void *bytes, size_t n_bytes,
                 uint8_t out[SHA256_BYTES])
{
    uint8_t padded[BLOCK_BYTES] = {0}, inner[SHA256_BYTES];
    if (n_key_bytes > BLOCK_BYTES)
        sha256(key, n_key_bytes, padded);
    else
        memcpy(padded, key, n_key_bytes);
    hash_keyed(padded, 0x36, bytes, n_bytes, inner);
    hash_keyed(padded, 0x5c, inner, sizeof inner, out);
}

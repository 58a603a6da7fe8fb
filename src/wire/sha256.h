/* SHA-256 (FIPS 180-4) and its HMAC (RFC 2104), for short messages. */
#ifndef MUSTER_WIRE_SHA256_H
#define MUSTER_WIRE_SHA256_H

#include <stddef.h>
#include <stdint.h>

enum {
    SHA256_BYTES = 32
};

void sha256(const void *bytes, size_t n_bytes, uint8_t out[SHA256_BYTES]);

void sha256_hmac(const void *key, size_t n_key_bytes, const void *bytes, size_t n_bytes,
                 uint8_t out[SHA256_BYTES]);

#endif

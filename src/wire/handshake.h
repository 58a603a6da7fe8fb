/* What the two sides of a gate say to each other:
 *
 *   gate    a challenge
 *   caller  an answer: a challenge of its own, and its proof
 *   gate    its proof, or zeros if the caller's was wrong
 *
 * A proof is the HMAC, under the secret, of the side's name and both challenges. So it is good for
 * one side of one connection, and the gate proves nothing to a stranger. What follows is neither
 * encrypted nor signed. */
#ifndef MUSTER_WIRE_HANDSHAKE_H
#define MUSTER_WIRE_HANDSHAKE_H

#include <stdbool.h>

#include "wire/sha256.h"

typedef struct {
    char protocol[8];
    uint8_t nonce[32];
} challenge;

typedef struct {
    uint8_t bytes[SHA256_BYTES];
} proof;

typedef struct {
    challenge challenge;
    proof proof;
} answer;

typedef enum {
    SIDE_GATE,
    SIDE_CALLER,
} side;

/* These two return false, with errno set, if the system gives no random bytes. */
bool handshake_randomise(uint8_t *out, size_t n_bytes);
bool handshake_challenge(challenge *out);

/* Whether the first n_bytes of a challenge are those of this protocol. */
bool handshake_is_ours(const challenge *c, size_t n_bytes);

proof handshake_prove(const char *secret, side by, const challenge *gates,
                      const challenge *callers);

/* Takes the same time wherever they differ. */
bool handshake_agree(const proof *a, const proof *b);

#endif

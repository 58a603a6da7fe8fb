#include "wire/handshake.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

static const char PROTOCOL[8] = "muster1\n";

bool handshake_randomise(uint8_t *out, size_t n_bytes)
{
    if (getrandom(out, n_bytes, 0) == (ssize_t)n_bytes)
        return true;
    /* Old kernels lack the call, and some containers block it. */
    int fd = open("/dev/urandom", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    errno = EIO;
    bool is_filled = read(fd, out, n_bytes) == (ssize_t)n_bytes;
    close(fd);
    return is_filled;
}

bool handshake_challenge(challenge *out)
{
    memcpy(out->protocol, PROTOCOL, sizeof PROTOCOL);
    return handshake_randomise(out->nonce, sizeof out->nonce);
}

bool handshake_is_ours(const challenge *c, size_t n_bytes)
{
    size_t n_compared = n_bytes < sizeof PROTOCOL ? n_bytes : sizeof PROTOCOL;
    return memcmp(c->protocol, PROTOCOL, n_compared) == 0;
}

proof handshake_prove(const char *secret, side by, const challenge *gates, const challenge *callers)
{
    struct {
        char side[8];
        challenge gates, callers;
    } said = {.gates = *gates, .callers = *callers};
    memcpy(said.side, by == SIDE_GATE ? "gate  " : "caller", sizeof "caller");
    proof p;
    sha256_hmac(secret, strlen(secret), &said, sizeof said, p.bytes);
    return p;
}

bool handshake_agree(const proof *a, const proof *b)
{
    volatile uint8_t difference = 0;
    for (size_t i = 0; i < sizeof a->bytes; i++)
        difference |= a->bytes[i] ^ b->bytes[i];
    return difference == 0;
}

/* The calling side of a gate. */
#include "wire/gate.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/error.h"
#include "wire/handshake.h"

/* How far a call got. Of a host's addresses, the one that got furthest is reported. */
typedef enum {
    NO_ROUTE,
    NO_LISTENER,
    NO_ANSWER,
    OTHER_PROGRAM,
    OTHER_SECRET,
    ENTERED,
} progress;

typedef struct {
    const char *secret;
    int64_t deadline_ms;
    progress furthest;
    int code; /* the errno that stopped it there */
    channel *entered;
} call;

static bool await(int fd, short events, int64_t deadline_ms)
{
    for (;;) {
        int64_t left_ms = max_i64(0, deadline_ms - clock_now_ms());
        int n_ready = poll(&(struct pollfd){.fd = fd, .events = events}, 1, (int)left_ms);
        if (n_ready == 0)
            errno = ETIMEDOUT;
        if (n_ready >= 0 || errno != EINTR)
            return n_ready > 0;
    }
}

/* A call to a free port of this host may be given that very port, and reach itself. */
static bool is_own_peer(int fd)
{
    struct sockaddr_storage near = {0}, far = {0};
    socklen_t n_near = sizeof near, n_far = sizeof far;
    return getsockname(fd, (struct sockaddr *)&near, &n_near) == 0 &&
           getpeername(fd, (struct sockaddr *)&far, &n_far) == 0 &&
           memcmp(&near, &far, n_near) == 0;
}

static bool reach(int fd, const struct sockaddr *at, socklen_t n_bytes, int64_t deadline_ms)
{
    int code = 0;
    if ((connect(fd, at, n_bytes) < 0 && errno != EINPROGRESS) ||
        !await(fd, POLLOUT, deadline_ms) ||
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &code, &(socklen_t){sizeof code}) < 0)
        return false;
    errno = code == 0 && is_own_peer(fd) ? ECONNREFUSED : code;
    return errno == 0;
}

/* Adds to the *n_heard bytes in `out`. */
static bool hear(int fd, void *out, size_t n_wanted, size_t *n_heard, int64_t deadline_ms)
{
    if (!await(fd, POLLIN, deadline_ms))
        return false;
    ssize_t n_bytes = read(fd, (char *)out + *n_heard, n_wanted - *n_heard);
    if (n_bytes == 0)
        errno = ECONNRESET;
    *n_heard += n_bytes > 0 ? (size_t)n_bytes : 0;
    return n_bytes > 0 || errno == EAGAIN;
}

static progress shake_hands(int fd, const call *c)
{
    challenge asked = {0};
    for (size_t n_heard = 0; n_heard < sizeof asked;) {
        if (!hear(fd, &asked, sizeof asked, &n_heard, c->deadline_ms))
            return NO_ANSWER;
        if (!handshake_is_ours(&asked, n_heard))
            return OTHER_PROGRAM;
    }
    answer said;
    if (!handshake_challenge(&said.challenge))
        return NO_ANSWER;
    said.proof = handshake_prove(c->secret, SIDE_CALLER, &asked, &said.challenge);
    if (send(fd, &said, sizeof said, MSG_NOSIGNAL) != sizeof said)
        return NO_ANSWER;
    proof reply = {0};
    for (size_t n_heard = 0; n_heard < sizeof reply;) {
        if (!hear(fd, &reply, sizeof reply, &n_heard, c->deadline_ms))
            return NO_ANSWER;
    }
    proof expected = handshake_prove(c->secret, SIDE_GATE, &asked, &said.challenge);
    return handshake_agree(&reply, &expected) ? ENTERED : OTHER_SECRET;
}

/* An address that swallows calls gets only its share of the time left. */
static void try_address(call *c, const struct sockaddr *at, socklen_t n_bytes, int n_untried)
{
    int64_t now_ms = clock_now_ms();
    int fd = socket(at->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    progress got = NO_ROUTE;
    if (fd >= 0 && reach(fd, at, n_bytes, now_ms + (c->deadline_ms - now_ms) / n_untried))
        got = shake_hands(fd, c);
    else if (errno == ECONNREFUSED)
        got = NO_LISTENER;
    int code = errno;
    if (got == ENTERED)
        c->entered = channel_open(fd, fd);
    else if (fd >= 0)
        close(fd);
    if (got == ENTERED && !c->entered) {
        got = NO_ANSWER;
        code = ENOMEM;
    }
    if (got > c->furthest || c->code == 0) {
        c->furthest = got;
        c->code = code ? code : EIO;
    }
}

/* Debian gives a host's own name 127.0.1.1, where a gate on loopback does not listen. */
static void try_loopback(call *c, const struct addrinfo *a)
{
    struct sockaddr_in at;
    if (a->ai_family != AF_INET)
        return;
    memcpy(&at, a->ai_addr, sizeof at);
    uint32_t number = ntohl(at.sin_addr.s_addr);
    at.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    if (number >> 24 == IN_LOOPBACKNET && number != INADDR_LOOPBACK)
        try_address(c, (struct sockaddr *)&at, sizeof at, 1);
}

static gate_result conclude(const call *c, const char *host, int port, muster_error *err)
{
    switch (c->furthest) {
    case ENTERED:
        return GATE_ENTERED;
    case NO_LISTENER:
        error_format(err, "nothing listens on port %d of %s", port, host);
        return GATE_ABSENT;
    case OTHER_PROGRAM:
        error_format(err, "port %d of %s belongs to another program", port, host);
        return GATE_FOREIGN;
    case OTHER_SECRET:
        error_format(err, "port %d of %s belongs to a job with another secret", port, host);
        return GATE_FOREIGN;
    case NO_ANSWER:
        error_format(err, "port %d of %s took the call but gave no answer: %s", port, host,
                     strerror(c->code));
        return GATE_UNREACHABLE;
    default:
        error_format(err, "port %d of %s cannot be reached: %s", port, host, strerror(c->code));
        return GATE_UNREACHABLE;
    }
}

static int try_host(call *c, const char *host, int port)
{
    char service[16];
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *all = NULL;
    int64_t start_ms = clock_now_ms();
    int status = getaddrinfo(host, service, &hints, &all);
    if (status != 0)
        return status;
    /* A slow resolver must not use up the time of every call. */
    c->deadline_ms += clock_now_ms() - start_ms;
    int n_untried = 0;
    for (const struct addrinfo *a = all; a; a = a->ai_next)
        n_untried++;
    for (const struct addrinfo *a = all; a && !c->entered; a = a->ai_next) {
        try_address(c, a->ai_addr, a->ai_addrlen, n_untried--);
        if (c->furthest == NO_LISTENER)
            try_loopback(c, a);
    }
    freeaddrinfo(all);
    return 0;
}

gate_result gate_enter(const char *host, int port, const char *secret, int timeout_ms,
                       channel **out, muster_error *err)
{
    call c = {.secret = secret, .deadline_ms = clock_now_ms() + timeout_ms};
    int status = try_host(&c, host, port);
    text name = {0};
    text_add_printable(&name, host, strlen(host));
    gate_result result = GATE_UNREACHABLE;
    if (status != 0)
        error_format(err, "the host %s has no address: %s", text_view(&name), gai_strerror(status));
    else
        result = conclude(&c, text_view(&name), port, err);
    text_clear(&name);
    if (c.entered)
        *out = c.entered;
    return result;
}

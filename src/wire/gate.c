/* The listening side. When every seat is taken, new callers wait in the kernel's backlog until the
 * oldest has had its fair time. So a crowd of friends loses nobody, and strangers only delay. */
#include "wire/gate.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/error.h"
#include "wire/handshake.h"

enum {
    N_SEATS = 256,
    BACKLOG = 65535, /* the kernel cuts it to net.core.somaxconn */
    FAIR_MS = 250,
    DEADLINE_MS = 10000,
    TICK_MS = 50,
    /* An event's number is a seat's, or one of these. */
    LISTENER = N_SEATS,
    TIMER,
};

typedef struct {
    int fd; /* -1 if the seat is free */
    int64_t since_ms;
    challenge asked;
    answer heard;
    size_t n_heard;
} seat;

struct gate {
    int listener, epoll, timer;
    int port, n_refused;
    bool is_paused, is_ticking;
    char *secret;
    seat seats[N_SEATS];
};

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} address;

int gate_make_secret(char out[GATE_SECRET_SIZE], muster_error *err)
{
    uint8_t bytes[GATE_SECRET_SIZE / 2];
    if (!handshake_randomise(bytes, sizeof bytes))
        return FAIL(err, "the system gives no random bytes for a secret: %s", strerror(errno));
    for (size_t i = 0; i < sizeof bytes; i++)
        snprintf(out + 2 * i, 3, "%02x", bytes[i]);
    return 0;
}

static bool listen_at(gate *g, address at, socklen_t n_bytes)
{
    int fd = socket(at.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    bool is_v6 = at.any.sa_family == AF_INET6;
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        (is_v6 && setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int)) < 0) ||
        bind(fd, &at.any, n_bytes) < 0 || listen(fd, BACKLOG) < 0 ||
        getsockname(fd, &at.any, &n_bytes) < 0) {
        close(fd);
        return false;
    }
    g->listener = fd;
    g->port = ntohs(is_v6 ? at.v6.sin6_port : at.v4.sin_port);
    return true;
}

static bool start_listening(gate *g, uint16_t port, bool is_loopback)
{
    address v6 = {.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};
    address v4 = {.v4 = {.sin_family = AF_INET, .sin_port = htons(port)}};
    v4.v4.sin_addr.s_addr = htonl(is_loopback ? INADDR_LOOPBACK : INADDR_ANY);
    if (!is_loopback && listen_at(g, v6, sizeof v6.v6))
        return true;
    return (is_loopback || errno != EADDRINUSE) && listen_at(g, v4, sizeof v4.v4);
}

static bool watch(gate *g, int fd, int number)
{
    struct epoll_event event = {.events = EPOLLIN, .data.u32 = (uint32_t)number};
    return epoll_ctl(g->epoll, EPOLL_CTL_ADD, fd, &event) == 0;
}

gate *gate_open(int port, bool is_loopback, const char *secret)
{
    errno = EINVAL;
    gate *g = port >= 0 && port <= UINT16_MAX ? calloc(1, sizeof *g) : NULL;
    if (!g)
        return NULL;
    g->listener = -1;
    for (int i = 0; i < N_SEATS; i++)
        g->seats[i].fd = -1;
    g->secret = strdup(secret);
    g->epoll = epoll_create1(EPOLL_CLOEXEC);
    g->timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    if (g->secret && g->epoll >= 0 && g->timer >= 0 &&
        start_listening(g, (uint16_t)port, is_loopback) && watch(g, g->listener, LISTENER) &&
        watch(g, g->timer, TIMER))
        return g;
    int code = errno;
    gate_close(g);
    errno = code;
    return NULL;
}

static void close_if_open(int fd)
{
    if (fd >= 0)
        close(fd);
}

/* It only closes, so a forked child may call it: the parent shares the epoll set. */
void gate_close(gate *g)
{
    if (!g)
        return;
    for (int i = 0; i < N_SEATS; i++)
        close_if_open(g->seats[i].fd);
    close_if_open(g->listener);
    close_if_open(g->epoll);
    close_if_open(g->timer);
    free(g->secret);
    free(g);
}

int gate_port(const gate *g)
{
    return g->port;
}

int gate_fd(const gate *g)
{
    return g->epoll;
}

int gate_count_refused(const gate *g)
{
    return g->n_refused;
}

static void set_ticking(gate *g, bool is_ticking)
{
    struct timespec period = {.tv_nsec = is_ticking ? TICK_MS * 1000000L : 0};
    if (g->is_ticking != is_ticking)
        timerfd_settime(g->timer, 0, &(struct itimerspec){period, period}, NULL);
    g->is_ticking = is_ticking;
}

/* A listener with callers that cannot be accepted would be ready for ever. */
static void set_paused(gate *g, bool is_paused)
{
    struct epoll_event event = {.events = is_paused ? 0 : EPOLLIN, .data.u32 = LISTENER};
    if (g->is_paused != is_paused)
        epoll_ctl(g->epoll, EPOLL_CTL_MOD, g->listener, &event);
    g->is_paused = is_paused;
    if (is_paused)
        set_ticking(g, true);
}

/* Returns the seat's descriptor. */
static int vacate(gate *g, seat *s)
{
    int fd = s->fd;
    epoll_ctl(g->epoll, EPOLL_CTL_DEL, fd, NULL);
    s->fd = -1;
    set_paused(g, false);
    return fd;
}

static seat *find_oldest(gate *g)
{
    seat *oldest = NULL;
    for (seat *s = g->seats; s < g->seats + N_SEATS; s++) {
        if (s->fd >= 0 && (!oldest || s->since_ms < oldest->since_ms))
            oldest = s;
    }
    return oldest;
}

/* Turns the oldest caller out, if it has been silent for so long. */
static bool evict(gate *g, int age_ms)
{
    seat *s = find_oldest(g);
    if (!s || clock_now_ms() - s->since_ms < age_ms)
        return false;
    close(vacate(g, s));
    return true;
}

static void tick(gate *g)
{
    uint64_t n_ticks = 0;
    if (read(g->timer, &n_ticks, sizeof n_ticks) < 0)
        return;
    while (evict(g, DEADLINE_MS))
        continue;
    set_paused(g, false);
    set_ticking(g, find_oldest(g) != NULL);
}

static bool say(int fd, const void *bytes, size_t n_bytes)
{
    return send(fd, bytes, n_bytes, MSG_NOSIGNAL) == (ssize_t)n_bytes;
}

static void greet(gate *g)
{
    int i = 0;
    while (i < N_SEATS && g->seats[i].fd >= 0)
        i++;
    int fd = i < N_SEATS ? accept4(g->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC) : -1;
    if (fd < 0) {
        bool lacks_room = i == N_SEATS || (errno != EAGAIN && errno != ECONNABORTED);
        if (lacks_room && !evict(g, FAIR_MS))
            set_paused(g, true);
        return;
    }
    seat *s = &g->seats[i];
    *s = (seat){.fd = fd, .since_ms = clock_now_ms()};
    set_ticking(g, true);
    if (!watch(g, fd, i) || !handshake_challenge(&s->asked) || !say(fd, &s->asked, sizeof s->asked))
        close(vacate(g, s));
}

static channel *judge(gate *g, seat *s)
{
    proof expected = handshake_prove(g->secret, SIDE_CALLER, &s->asked, &s->heard.challenge);
    bool is_friend = handshake_agree(&expected, &s->heard.proof);
    proof reply = {0};
    if (is_friend)
        reply = handshake_prove(g->secret, SIDE_GATE, &s->asked, &s->heard.challenge);
    else if (g->n_refused < INT32_MAX)
        g->n_refused++;
    int fd = vacate(g, s);
    if (say(fd, &reply, sizeof reply) && is_friend)
        return channel_open(fd, fd);
    close(fd);
    return NULL;
}

static channel *hear(gate *g, seat *s)
{
    ssize_t n_bytes = read(s->fd, (char *)&s->heard + s->n_heard, sizeof s->heard - s->n_heard);
    if (n_bytes < 0 && (errno == EAGAIN || errno == EINTR))
        return NULL;
    s->n_heard += n_bytes > 0 ? (size_t)n_bytes : 0;
    if (n_bytes <= 0 || !handshake_is_ours(&s->heard.challenge, s->n_heard)) {
        close(vacate(g, s));
        return NULL;
    }
    return s->n_heard == sizeof s->heard ? judge(g, s) : NULL;
}

channel *gate_admit(gate *g)
{
    /* Bounded, so that a flood cannot hold the caller's loop. epoll takes the ready in turn. */
    struct epoll_event event;
    for (int i = 0; i < 4 * N_SEATS && epoll_wait(g->epoll, &event, 1, 0) == 1; i++) {
        channel *c = NULL;
        if (event.data.u32 == LISTENER)
            greet(g);
        else if (event.data.u32 == TIMER)
            tick(g);
        else
            c = hear(g, &g->seats[event.data.u32]);
        if (c)
            return c;
    }
    return NULL;
}

/* A frame is the body's length in 4 bytes, the lowest first; the kind in one; and the body. */
#include "wire/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "wire/tcp.h"

enum {
    HEADER_BYTES = 5,
    READ_BYTES = 64 << 10,
    BACKLOG_BYTES = 1 << 20, /* of messages not yet received, past which the peer must wait */
    CHECK_MS = 1000,
    /* ssh closes its input as soon as the far program ends, with its last words still to come. */
    LAST_WORDS_MS = 3000,
};

static const char ANNOUNCEMENT[] = "\n\001muster wire 1\002\n";
#define ANNOUNCEMENT_BYTES (sizeof ANNOUNCEMENT - 1)

/* Bytes go in at the end and out at the front. */
typedef struct {
    text all;
    size_t n_used;
} queue;

struct channel {
    int in_fd, out_fd;
    queue in, out;
    bool is_tcp, is_skipping;
    bool has_dropped;        /* something that was to be sent */
    const char *mute_reason; /* set once a write has failed */
    int64_t check_ms;        /* when to look for a lost host, or to stop waiting for last words */
    const char *ending;      /* once set, nothing more is read or written */
};

static size_t queue_count(const queue *q)
{
    return q->all.n_bytes - q->n_used;
}

static const char *queue_front(const queue *q)
{
    return text_view(&q->all) + q->n_used;
}

static void queue_clear(queue *q)
{
    text_clear(&q->all);
    q->n_used = 0;
}

/* Gives back the room of the used bytes, once they are the greater part. */
static void queue_shrink(queue *q)
{
    if (q->n_used == 0 || q->n_used < queue_count(q))
        return;
    text rest = {0};
    if (queue_count(q) > 0)
        text_append(&rest, queue_front(q), queue_count(q));
    if (rest.failed)
        return;
    queue_clear(q);
    q->all = rest;
}

static bool adopt(int fd)
{
    int flags = fcntl(fd, F_GETFL);
    return flags >= 0 && fcntl(fd, F_SETFL, flags | O_NONBLOCK) == 0 &&
           fcntl(fd, F_SETFD, FD_CLOEXEC) == 0;
}

static void close_both(int in_fd, int out_fd)
{
    close(in_fd);
    if (out_fd != in_fd)
        close(out_fd);
}

channel *channel_open(int in_fd, int out_fd)
{
    channel *c = adopt(in_fd) && adopt(out_fd) ? malloc(sizeof *c) : NULL;
    if (c)
        *c = (channel){.in_fd = in_fd, .out_fd = out_fd, .is_tcp = tcp_tune(out_fd)};
    else
        close_both(in_fd, out_fd);
    return c;
}

void channel_close(channel *c)
{
    if (!c)
        return;
    /* No shutdown(): a forked child closes its copy while the parent goes on. */
    close_both(c->in_fd, c->out_fd);
    queue_clear(&c->in);
    queue_clear(&c->out);
    free(c);
}

static void end(channel *c, const char *why)
{
    if (!c->ending)
        c->ending = why;
    c->has_dropped |= queue_count(&c->out) > 0;
    queue_clear(&c->out);
}

static const char *explain(int code)
{
    if (code == ETIMEDOUT || code == EHOSTUNREACH || code == ENETUNREACH || code == EHOSTDOWN)
        return "the host stopped answering";
    return "the connection was closed";
}

static void write_some(channel *c)
{
    while (queue_count(&c->out) > 0) {
        ssize_t n_bytes = write(c->out_fd, queue_front(&c->out), queue_count(&c->out));
        if (n_bytes >= 0) {
            c->out.n_used += (size_t)n_bytes;
        } else if (errno == EAGAIN) {
            break;
        } else if (errno != EINTR) {
            c->mute_reason = explain(errno);
            c->has_dropped = true;
            c->check_ms = clock_now_ms() + LAST_WORDS_MS;
            queue_clear(&c->out);
        }
    }
    queue_shrink(&c->out);
}

static void put(channel *c, const char *head, size_t n_head, const char *body, size_t n_body)
{
    c->has_dropped |= c->ending != NULL;
    if (c->has_dropped)
        return;
    text_append(&c->out.all, head, n_head);
    text_append(&c->out.all, body, n_body);
    if (c->out.all.failed)
        end(c, "memory ran out");
    write_some(c);
}

void channel_announce(channel *c)
{
    put(c, ANNOUNCEMENT, ANNOUNCEMENT_BYTES, "", 0);
}

void channel_await_announcement(channel *c)
{
    c->is_skipping = true;
}

void channel_forward(channel *c, const packet *p)
{
    unsigned char header[HEADER_BYTES] = {[4] = (unsigned char)p->kind};
    for (int i = 0; i < 4; i++)
        header[i] = (unsigned char)(p->n_left >> 8 * i);
    if (p->n_left > CHANNEL_MAX_BYTES)
        end(c, "a message was too long to send");
    put(c, (const char *)header, sizeof header, p->next, p->n_left);
}

void channel_send(channel *c, int kind, const text *body)
{
    if (body && body->failed)
        end(c, "memory ran out");
    channel_forward(c, &(packet){.kind = kind,
                                 .next = body ? text_view(body) : "",
                                 .n_left = body ? body->n_bytes : 0});
}

/* The length that the next frame claims for its body; 0 if its header is not here yet. */
static size_t peek_length(const channel *c)
{
    size_t n_bytes = 0;
    for (int i = 0; !c->is_skipping && queue_count(&c->in) >= HEADER_BYTES && i < 4; i++)
        n_bytes |= (size_t)(unsigned char)queue_front(&c->in)[i] << 8 * i;
    return n_bytes;
}

static bool has_message(const channel *c)
{
    return !c->is_skipping && queue_count(&c->in) >= HEADER_BYTES + peek_length(c);
}

static void check_length(channel *c)
{
    if (peek_length(c) > CHANNEL_MAX_BYTES)
        end(c, "it sent something that is not a message");
}

static void skip_to_announcement(channel *c)
{
    const char *front = queue_front(&c->in);
    size_t n_bytes = queue_count(&c->in);
    const char *found = memmem(front, n_bytes, ANNOUNCEMENT, ANNOUNCEMENT_BYTES);
    c->is_skipping = !found;
    if (found)
        c->in.n_used += (size_t)(found - front) + ANNOUNCEMENT_BYTES;
    else if (n_bytes > ANNOUNCEMENT_BYTES)
        c->in.n_used += n_bytes - ANNOUNCEMENT_BYTES;
}

/* Returns whether anything came. */
static bool read_some(channel *c)
{
    char block[READ_BYTES];
    ssize_t n_bytes = read(c->in_fd, block, sizeof block);
    if (n_bytes == 0 || (n_bytes < 0 && errno != EAGAIN && errno != EINTR))
        end(c, c->mute_reason ? c->mute_reason : explain(n_bytes < 0 ? errno : 0));
    if (n_bytes <= 0)
        return false;
    queue_shrink(&c->in);
    text_append(&c->in.all, block, (size_t)n_bytes);
    if (c->in.all.failed)
        end(c, "memory ran out");
    if (c->is_skipping)
        skip_to_announcement(c);
    check_length(c);
    return true;
}

static bool is_backed_up(const channel *c)
{
    return queue_count(&c->in) >= BACKLOG_BYTES && has_message(c);
}

void channel_prepare(const channel *c, struct pollfd out[CHANNEL_N_POLLS])
{
    bool is_reading = c && !c->ending && !is_backed_up(c);
    bool is_writing = c && queue_count(&c->out) > 0;
    out[0] = (struct pollfd){.fd = is_reading ? c->in_fd : -1, .events = POLLIN};
    out[1] = (struct pollfd){.fd = is_writing ? c->out_fd : -1, .events = POLLOUT};
}

static void check_peer(channel *c)
{
    int64_t now_ms = clock_now_ms();
    if (now_ms < c->check_ms)
        return;
    c->check_ms = now_ms + CHECK_MS;
    if (c->mute_reason && !is_backed_up(c) && !read_some(c))
        end(c, c->mute_reason);
    if (c->is_tcp && tcp_is_lost(c->out_fd, CHANNEL_LOST_MS))
        end(c, explain(ETIMEDOUT));
}

void channel_serve(channel *c, const struct pollfd polled[CHANNEL_N_POLLS])
{
    if (polled[1].revents)
        write_some(c);
    if (!c->ending && polled[0].revents && read_some(c) && c->mute_reason)
        c->check_ms = clock_now_ms() + LAST_WORDS_MS;
    if (!c->ending && (c->is_tcp || c->mute_reason))
        check_peer(c);
}

bool channel_receive(channel *c, packet *out)
{
    queue_shrink(&c->in);
    if (!has_message(c))
        return false;
    const char *frame = queue_front(&c->in);
    *out = (packet){
        .kind = (unsigned char)frame[4], .next = frame + HEADER_BYTES, .n_left = peek_length(c)};
    c->in.n_used += HEADER_BYTES + out->n_left;
    check_length(c);
    return true;
}

const char *channel_ending(const channel *c)
{
    return has_message(c) ? NULL : c->ending;
}

size_t channel_count_queued(const channel *c)
{
    return queue_count(&c->out);
}

static int64_t deadline_after(int timeout_ms)
{
    return timeout_ms < 0 ? INT64_MAX : clock_now_ms() + timeout_ms;
}

/* One round of polling and serving. Returns whether there is time for another. */
static bool turn(channel *c, int64_t deadline_ms, int most_ms)
{
    struct pollfd entries[CHANNEL_N_POLLS];
    channel_prepare(c, entries);
    /* However much is unreceived, or two ends that both flush would wait for each other. */
    entries[0].fd = c->in_fd;
    int64_t left_ms = deadline_ms - clock_now_ms();
    poll(entries, CHANNEL_N_POLLS, (int)max_i64(0, min_i64(left_ms, most_ms)));
    channel_serve(c, entries);
    return left_ms > 0;
}

bool channel_await(channel *c, packet *out, int timeout_ms)
{
    int64_t deadline_ms = deadline_after(timeout_ms);
    for (bool has_time = true; has_time && !c->ending && !has_message(c);)
        has_time = turn(c, deadline_ms, CHECK_MS);
    return channel_receive(c, out);
}

bool channel_flush(channel *c, int timeout_ms)
{
    int64_t deadline_ms = deadline_after(timeout_ms);
    for (bool has_time = true;;) {
        bool is_queued = queue_count(&c->out) > 0;
        /* Closing a socket with unread input resets it, and drops what the kernel has not sent. */
        if (!is_queued && !(c->is_tcp && tcp_has_unsent(c->out_fd)))
            return !c->has_dropped;
        if (!has_time || c->ending || c->mute_reason)
            return false;
        has_time = turn(c, deadline_ms, is_queued ? CHECK_MS : 5);
    }
}

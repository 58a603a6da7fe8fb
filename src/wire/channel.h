/* Messages both ways over a socket or two pipes, for a poll() loop. Nothing here blocks: what
 * cannot be written yet is queued. */
#ifndef MUSTER_WIRE_CHANNEL_H
#define MUSTER_WIRE_CHANNEL_H

#include <poll.h>

#include "wire/packet.h"

enum {
    CHANNEL_MAX_BYTES = 256 << 20, /* of one message */
    CHANNEL_N_POLLS = 2,
    /* A host that has not answered TCP for this long is lost. A stopped process still answers. */
    CHANNEL_LOST_MS = 30000,
};

typedef struct channel channel;

/* Takes the descriptors over, also on failure (NULL), and makes them non-blocking and
 * close-on-exec. They may be the same. The caller ignores or blocks SIGPIPE. */
channel *channel_open(int in_fd, int out_fd);

/* Accepts NULL. What is still queued is dropped. */
void channel_close(channel *c);

/* For a stream that a login script may have written to first: one end announces itself before its
 * first message, and the other skips whatever precedes that. */
void channel_announce(channel *c);
void channel_await_announcement(channel *c);

/* Queues a message and writes what it can. `body` may be NULL. A failure ends the channel, once
 * what the peer had sent has been read. */
void channel_send(channel *c, int kind, const text *body);

/* Sends an unread packet on, unchanged. */
void channel_forward(channel *c, const packet *p);

/* Fills in what to poll for. An entry that is not needed gets the descriptor -1. Reading
 * pauses while a MiB of messages waits to be received, which holds the peer back. NULL needs none.
 */
void channel_prepare(const channel *c, struct pollfd out[CHANNEL_N_POLLS]);

/* Reads a bounded amount and writes, as the entries allow. Call it after every poll(), and at least
 * every few seconds, since it also notices a lost host. */
void channel_serve(channel *c, const struct pollfd polled[CHANNEL_N_POLLS]);

/* The next whole message, valid until the next channel_receive() or channel_serve(). */
bool channel_receive(channel *c, packet *out);

/* NULL while the channel is open or holds a message; then a few words on why it ended. */
const char *channel_ending(const channel *c);

size_t channel_count_queued(const channel *c);

/* These two block. They return false if the channel ends or the time runs out; -1 is no limit.
 * Both serve the channel, and so end the last packet's life. */
bool channel_await(channel *c, packet *out, int timeout_ms);
bool channel_flush(channel *c, int timeout_ms);

#endif

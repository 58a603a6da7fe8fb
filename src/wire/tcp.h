/* What a channel asks of the kernel when its descriptor is a TCP connection. */
#ifndef MUSTER_WIRE_TCP_H
#define MUSTER_WIRE_TCP_H

#include <stdbool.h>

/* Makes it send at once, and fail when an idle peer's host has been silent for CHANNEL_LOST_MS.
 * Returns false if the descriptor is of another kind. */
bool tcp_tune(int fd);

/* Whether the host has left what was sent unanswered for so long. Keepalive rests while data is on
 * its way; and TCP_USER_TIMEOUT would also end a peer that is merely stopped, its window full. */
bool tcp_is_lost(int fd, int silence_ms);

bool tcp_has_unsent(int fd);

#endif

#include "launch/printing.h"

#include <stdio.h>

#include "base/array.h"
#include "base/clock.h"

enum {
    /* Well under a supervisor's window, or it could wait for a repayment that is never due. */
    REPAY_BYTES = 32 << 10,
    LAST_CHANCE_MS = 1000,
};

int64_t printing_take(console *c, int n_ranks, packet *p)
{
    int rank = packet_get_int(p, 0, n_ranks - 1);
    stream s = (stream)packet_get_int(p, 0, N_STREAMS - 1);
    size_t n_bytes = 0;
    const char *bytes = packet_get_bytes(p, &n_bytes);
    if (!p->is_bad)
        console_take(c, rank, s, bytes, n_bytes);
    return (int64_t)n_bytes;
}

void printing_repay(const console *c, channel *node, int64_t *owed_bytes)
{
    if (*owed_bytes < REPAY_BYTES || console_is_full(c))
        return;
    protocol_send_number(node, MESSAGE_CREDIT, *owed_bytes);
    *owed_bytes = 0;
}

void printing_say(console *c, const char *lines)
{
    if (!c)
        fputs(lines, stderr);
    else if (lines[0])
        console_say(c, lines);
}

void printing_say_finding(console *c, const finding *f)
{
    text lines = {0};
    finding_render(f, &lines);
    printing_say(c, text_view(&lines));
    text_clear(&lines);
}

int printing_finish(console *c, front *f, int timeout_ms)
{
    int64_t deadline_ms = timeout_ms < 0 ? INT64_MAX : clock_now_ms() + timeout_ms + LAST_CHANCE_MS;
    while (c && !console_drain(c) && clock_now_ms() < deadline_ms) {
        struct pollfd polls[] = {{console_fd(c), POLLIN, 0}, {f->signal_fd, POLLIN, 0}};
        poll(polls, ARRAY_LENGTH(polls), 100);
        if (polls[0].revents)
            console_serve(c);
        if (front_is_stop(front_next_signal(f)))
            deadline_ms = min_i64(deadline_ms, clock_now_ms() + LAST_CHANCE_MS);
    }
    int failure = c ? console_failure(c) : 0;
    console_close(c);
    return failure;
}

#include "launch/leader.h"

#include "base/clock.h"
#include "base/error.h"
#include "diagnose/signal_name.h"

enum {
    /* A second Ctrl-C within this time kills. A lone one may only be meant for a debugger. */
    INSIST_MS = 3000,
    /* Slurm signals every front, and each tells of it. */
    CHORUS_MS = 2000,
};

bool signals_interrupted_within(const leader *l, int span_ms)
{
    return l->interrupt_ms && clock_now_ms() - l->interrupt_ms <= span_ms + INSIST_MS;
}

static void resize(const leader *l)
{
    text body = {0};
    terminal t = course_find_terminal(l);
    protocol_put_terminal(&body, &t);
    for (const member *m = l->members; m < l->members + l->n_members; m++) {
        if (m->channel)
            channel_send(m->channel, MESSAGE_RESIZE, &body);
    }
    text_clear(&body);
}

static bool is_chorus(leader *l, int signal_number, const member *source)
{
    int64_t now_ms = clock_now_ms(), last_ms = l->signal_ms[signal_number];
    if (last_ms && now_ms - last_ms < CHORUS_MS && source != l->signal_source[signal_number])
        return true;
    l->signal_ms[signal_number] = now_ms;
    l->signal_source[signal_number] = source;
    return false;
}

static void on_interrupt(leader *l)
{
    if (l->phase == RUNNING && !signals_interrupted_within(l, 0)) {
        l->interrupt_ms = clock_now_ms();
        members_tell_all(l, MESSAGE_SIGNAL, SIGINT);
    } else if (l->phase < KILLING) {
        course_begin_stop(l, SIGINT);
        course_kill_ranks(l);
    }
}

static void pass_on(leader *l, int signal_number)
{
    if (signal_number == SIGWINCH)
        resize(l);
    members_tell_all(l, MESSAGE_SIGNAL, signal_number);
    l->is_warned |=
        signal_number == SIGUSR1 || signal_number == SIGUSR2 || signal_number == SIGTERM;
    if (front_is_stop(signal_number))
        course_begin_stop(l, signal_number);
}

static void stop_before_start(leader *l, int signal_number)
{
    finding stop = {.severity = SEVERITY_NOTE};
    error_format(&stop.summary, "the job was stopped by %s", signal_name(signal_number));
    course_fail(l, 128 + signal_number, &stop, false);
    l->stop_signal = signal_number;
    l->suspend_ms = 0;
    l->deadline_ms = clock_now_ms();
}

void signals_take(leader *l, int signal_number, const member *source)
{
    if (signal_number != SIGCONT && is_chorus(l, signal_number, source))
        return;
    if (signal_number == SIGTSTP && !l->suspend_ms) {
        l->suspend_ms = clock_now_ms();
    } else if (signal_number == SIGCONT) {
        if (!l->suspend_ms && source)
            return;
        l->deadline_ms += l->deadline_ms && l->suspend_ms ? clock_now_ms() - l->suspend_ms : 0;
        l->suspend_ms = 0;
    }
    if (l->phase >= RUNNING && signal_number == SIGINT)
        on_interrupt(l);
    else if (l->phase >= RUNNING)
        pass_on(l, signal_number);
    else if (front_is_stop(signal_number))
        stop_before_start(l, signal_number);
}

/* Which screen a stream goes to, and when an unfinished line is shown. */
#include "console/console.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <sys/timerfd.h>
#include <termios.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "console/lines.h"
#include "console/writer.h"

#define LABEL "[rank %d] "

enum {
    PATIENCE_MS = 40, /* for the rest of a line, on a terminal */
    /* The same elsewhere, where nothing can be erased; and after the ranks were held back in the
     * middle of their lines. */
    LONG_PATIENCE_MS = 500,
};

typedef struct source {
    lines lines;
    stream to;
    int64_t due_ms; /* 0 unless it is waiting */
    TAILQ_ENTRY(source) link;
} source;

struct console {
    int n_ranks;
    bool is_labelled;
    bool is_direct;             /* one rank with no label: bytes pass as they are */
    bool is_mid_line;           /* then, whether that left standard error within a line */
    bool is_drained;            /* nothing has been taken since the last drain */
    stream to[N_STREAMS];       /* both STREAM_OUT, if the two are one file */
    bool is_watched[N_STREAMS]; /* by someone who could answer a prompt */
    screen screens[N_STREAMS];
    source *sources;              /* N_STREAMS for each rank */
    TAILQ_HEAD(, source) waiting; /* with an unfinished line to show, the oldest first */
    bool is_timing, was_full;
    int64_t quiet_until_ms;
    int epoll_fd, timer_fd;
    writer *writer;
};

int console_label_width(int n_ranks)
{
    return snprintf(NULL, 0, LABEL, n_ranks > 0 ? n_ranks - 1 : 0);
}

static void survey_streams(console *c)
{
    struct stat facts[N_STREAMS] = {0};
    for (int s = 0; s < N_STREAMS; s++) {
        int fd = s == STREAM_OUT ? STDOUT_FILENO : STDERR_FILENO;
        fstat(fd, &facts[s]);
        c->screens[s].terminal_fd = isatty(fd) ? fd : -1;
        c->is_watched[s] = isatty(fd) || (isatty(STDIN_FILENO) && !S_ISREG(facts[s].st_mode));
    }
    bool is_one_file = facts[0].st_dev == facts[1].st_dev && facts[0].st_ino == facts[1].st_ino;
    /* /dev/tty is a file of its own. Only the controlling terminal tells its session. */
    bool is_one_terminal = tcgetsid(STDOUT_FILENO) > 0 && tcgetsid(STDERR_FILENO) > 0;
    c->to[STREAM_OUT] = STREAM_OUT;
    c->to[STREAM_ERR] = is_one_file || is_one_terminal ? STREAM_OUT : STREAM_ERR;
}

static bool watch(console *c, int fd)
{
    return epoll_ctl(c->epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) == 0;
}

console *console_open(int n_ranks, bool is_labelled)
{
    console *c = calloc(1, sizeof *c);
    if (!c)
        return NULL;
    c->n_ranks = n_ranks;
    c->is_labelled = is_labelled;
    c->is_direct = n_ranks == 1 && !is_labelled;
    TAILQ_INIT(&c->waiting);
    survey_streams(c);
    c->sources = array_create((int64_t)n_ranks * N_STREAMS, sizeof *c->sources);
    c->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    c->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    if (c->sources && c->epoll_fd >= 0 && c->timer_fd >= 0)
        c->writer = writer_open();
    if (c->writer && watch(c, c->timer_fd) && watch(c, writer_fd(c->writer)))
        return c;
    int code = errno;
    console_close(c);
    errno = code;
    return NULL;
}

void console_close(console *c)
{
    if (!c)
        return;
    writer_close(c->writer);
    for (int i = 0; c->sources && i < c->n_ranks * N_STREAMS; i++)
        free(c->sources[i].lines.row.held.bytes);
    for (int s = 0; s < N_STREAMS; s++)
        screen_clear(&c->screens[s]);
    if (c->epoll_fd >= 0)
        close(c->epoll_fd);
    if (c->timer_fd >= 0)
        close(c->timer_fd);
    free(c->sources);
    free(c);
}

static void pass_on(console *c, stream to)
{
    screen *s = &c->screens[to];
    screen_restore(s);
    writer_put(c->writer, to, s->out.bytes, s->out.n_bytes);
    text_clear(&s->out);
    c->was_full |= writer_is_full(c->writer);
}

static void set_timer(console *c)
{
    const source *first = TAILQ_FIRST(&c->waiting);
    if (!first || c->is_timing)
        return;
    int64_t at_ms = max_i64(first->due_ms, c->quiet_until_ms);
    struct itimerspec when = {.it_value = {at_ms / 1000, at_ms % 1000 * 1000000}};
    c->is_timing = timerfd_settime(c->timer_fd, TFD_TIMER_ABSTIME, &when, NULL) == 0;
}

static void stop_waiting(console *c, source *from)
{
    if (from->due_ms)
        TAILQ_REMOVE(&c->waiting, from, link);
    from->due_ms = 0;
}

static bool is_worth_showing(const console *c, const source *from)
{
    const row *r = &from->lines.row;
    if (r->n_shown == r->held.n_bytes || r->held.n_bytes > SCREEN_MAX_UNFINISHED_BYTES)
        return false;
    return r->is_frame || from->lines.has_returned || c->screens[from->to].terminal_fd >= 0 ||
           (c->is_watched[from->to] && !row_is_blank(r));
}

/* A bar, and more of a line that is showing, go at once. Others may yet be finished. */
static void show_or_wait(console *c, source *from)
{
    screen *s = &c->screens[from->to];
    row *r = &from->lines.row;
    if (!is_worth_showing(c, from))
        return;
    if (r->is_frame || s->open == r) {
        screen_show(s, r);
    } else if (!from->due_ms) {
        from->due_ms = clock_now_ms() + (s->terminal_fd >= 0 ? PATIENCE_MS : LONG_PATIENCE_MS);
        TAILQ_INSERT_TAIL(&c->waiting, from, link);
        set_timer(c);
    }
}

void console_take(console *c, int rank, stream s, const char *bytes, size_t n_bytes)
{
    stream to = c->to[s];
    if (c->is_direct) {
        if (n_bytes > 0 && to == c->to[STREAM_ERR])
            c->is_mid_line = bytes[n_bytes - 1] != '\n';
        writer_put(c->writer, to, bytes, n_bytes);
        return;
    }
    source *from = &c->sources[rank * N_STREAMS + (int)s];
    row *r = &from->lines.row;
    from->to = to;
    if (c->is_labelled && !r->label[0])
        snprintf(r->label, sizeof r->label, LABEL, rank);
    c->is_drained = false;
    screen_begin(&c->screens[to]);
    if (n_bytes == 0)
        lines_end(&from->lines, &c->screens[to]);
    if (n_bytes == 0 || lines_take(&from->lines, &c->screens[to], bytes, n_bytes))
        stop_waiting(c, from);
    show_or_wait(c, from);
    pass_on(c, to);
}

void console_say(console *c, const char *said)
{
    if (!said[0])
        return;
    screen *s = &c->screens[c->to[STREAM_ERR]];
    if (c->is_mid_line)
        text_add(&s->out, "\n");
    c->is_mid_line = false;
    screen_begin(s);
    screen_say(s, said);
    if (said[strlen(said) - 1] != '\n')
        text_add(&s->out, "\n");
    pass_on(c, c->to[STREAM_ERR]);
}

bool console_is_full(const console *c)
{
    return writer_is_full(c->writer);
}

int console_fd(const console *c)
{
    return c->epoll_fd;
}

void console_serve(console *c)
{
    uint64_t n_expired = 0;
    if (read(c->timer_fd, &n_expired, sizeof n_expired) > 0)
        c->is_timing = false;
    writer_acknowledge(c->writer);
    int64_t now_ms = clock_now_ms();
    if (c->was_full)
        c->quiet_until_ms = now_ms + LONG_PATIENCE_MS;
    c->was_full = writer_is_full(c->writer);
    for (source *from; now_ms >= c->quiet_until_ms && (from = TAILQ_FIRST(&c->waiting)) &&
                       from->due_ms <= now_ms;) {
        stop_waiting(c, from);
        screen_begin(&c->screens[from->to]);
        if (is_worth_showing(c, from))
            screen_show(&c->screens[from->to], &from->lines.row);
        pass_on(c, from->to);
    }
    set_timer(c);
}

int console_failure(const console *c)
{
    return writer_failure(c->writer);
}

bool console_drain(console *c)
{
    for (int i = 0; !c->is_direct && !c->is_drained && i < c->n_ranks * N_STREAMS; i++) {
        const lines *l = &c->sources[i].lines;
        if (l->row.held.bytes || l->row.is_spilled || l->has_returned || l->n_escape > 0)
            console_take(c, i / N_STREAMS, (stream)(i % N_STREAMS), "", 0);
    }
    c->is_drained = true;
    return writer_is_done(c->writer);
}

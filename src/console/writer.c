#include "console/writer.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/text.h"

enum {
    CHUNK_BYTES = 64 << 10, /* a chunk takes no more once it has this many */
    CHUNK_COST = 256,       /* the bytes that a chunk takes however little it holds */
    FULL_BYTES = 2 << 20,
    ROOMY_BYTES = FULL_BYTES / 2,
};

typedef struct chunk {
    struct chunk *next;
    stream stream;
    text bytes;
} chunk;

struct writer {
    pthread_t thread;
    int event_fd;
    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t has_work;
    chunk *first, *last;
    size_t n_bytes; /* queued or being written, with their chunks' cost */
    bool is_full, is_writing, is_awaited, is_closed;
    int failure;
};

static chunk *pop(writer *w)
{
    chunk *c = w->first;
    w->first = c->next;
    if (!w->first)
        w->last = NULL;
    return c;
}

static void free_chunk(chunk *c)
{
    text_clear(&c->bytes);
    free(c);
}

static void destroy(writer *w)
{
    while (w->first)
        free_chunk(pop(w));
    if (w->event_fd >= 0)
        close(w->event_fd);
    pthread_cond_destroy(&w->has_work);
    pthread_mutex_destroy(&w->lock);
    free(w);
}

/* Returns an errno, or 0. */
static int write_chunk(const chunk *c)
{
    int fd = c->stream == STREAM_OUT ? STDOUT_FILENO : STDERR_FILENO;
    for (size_t n_done = 0; n_done < c->bytes.n_bytes;) {
        ssize_t n_bytes = write(fd, c->bytes.bytes + n_done, c->bytes.n_bytes - n_done);
        if (n_bytes >= 0)
            n_done += (size_t)n_bytes;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            return errno;
    }
    return 0;
}

static void note_failure(writer *w, int code)
{
    if (code == 0 || w->failure != 0)
        return;
    w->failure = code;
    eventfd_write(w->event_fd, 1);
}

static void note_written(writer *w, size_t n_bytes)
{
    w->n_bytes -= n_bytes;
    bool has_room_again = w->is_full && w->n_bytes <= ROOMY_BYTES;
    bool is_done = w->is_awaited && w->n_bytes == 0;
    w->is_full &= !has_room_again;
    w->is_awaited &= !is_done;
    if (has_room_again || is_done)
        eventfd_write(w->event_fd, 1);
}

static void *work(void *context)
{
    writer *w = context;
    bool is_abandoned = false;
    pthread_mutex_lock(&w->lock);
    while (!w->is_closed) {
        if (!w->first) {
            pthread_cond_wait(&w->has_work, &w->lock);
            continue;
        }
        chunk *c = pop(w);
        w->is_writing = true;
        pthread_mutex_unlock(&w->lock);
        int code = write_chunk(c);
        pthread_mutex_lock(&w->lock);
        w->is_writing = false;
        is_abandoned = w->is_closed;
        note_failure(w, code);
        note_written(w, CHUNK_COST + c->bytes.n_bytes);
        free_chunk(c);
    }
    pthread_mutex_unlock(&w->lock);
    if (is_abandoned)
        destroy(w);
    return NULL;
}

writer *writer_open(void)
{
    writer *w = malloc(sizeof *w);
    if (!w)
        return NULL;
    *w = (writer){.lock = PTHREAD_MUTEX_INITIALIZER, .has_work = PTHREAD_COND_INITIALIZER};
    w->event_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int code = w->event_fd < 0 ? errno : pthread_create(&w->thread, NULL, work, w);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (code == 0)
        return w;
    destroy(w);
    errno = code;
    return NULL;
}

void writer_close(writer *w)
{
    if (!w)
        return;
    pthread_t thread = w->thread;
    pthread_mutex_lock(&w->lock);
    w->is_closed = true;
    bool is_writing = w->is_writing;
    pthread_cond_signal(&w->has_work);
    pthread_mutex_unlock(&w->lock);
    if (is_writing) {
        /* The write may never return. If it does, the thread cleans up. */
        pthread_detach(thread);
        return;
    }
    pthread_join(thread, NULL);
    destroy(w);
}

static chunk *find_room(writer *w, stream s)
{
    chunk *c = w->last;
    if (c && c->stream == s && c->bytes.n_bytes < CHUNK_BYTES && !c->bytes.failed)
        return c;
    c = calloc(1, sizeof *c);
    if (!c)
        return NULL;
    c->stream = s;
    w->n_bytes += CHUNK_COST;
    *(w->last ? &w->last->next : &w->first) = c;
    w->last = c;
    return c;
}

void writer_put(writer *w, stream s, const char *bytes, size_t n_bytes)
{
    if (n_bytes == 0)
        return;
    pthread_mutex_lock(&w->lock);
    chunk *c = find_room(w, s);
    if (c)
        text_append(&c->bytes, bytes, n_bytes);
    if (c && !c->bytes.failed)
        w->n_bytes += n_bytes;
    else
        note_failure(w, ENOMEM);
    w->is_full |= w->n_bytes >= FULL_BYTES;
    pthread_mutex_unlock(&w->lock);
    pthread_cond_signal(&w->has_work);
}

int writer_fd(const writer *w)
{
    return w->event_fd;
}

void writer_acknowledge(writer *w)
{
    eventfd_t count = 0;
    eventfd_read(w->event_fd, &count);
}

bool writer_is_full(writer *w)
{
    pthread_mutex_lock(&w->lock);
    bool is_full = w->is_full;
    pthread_mutex_unlock(&w->lock);
    return is_full;
}

bool writer_is_done(writer *w)
{
    pthread_mutex_lock(&w->lock);
    bool is_done = w->n_bytes == 0;
    w->is_awaited = !is_done;
    pthread_mutex_unlock(&w->lock);
    return is_done;
}

int writer_failure(writer *w)
{
    pthread_mutex_lock(&w->lock);
    int failure = w->failure;
    pthread_mutex_unlock(&w->lock);
    return failure;
}

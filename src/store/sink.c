#include "store/sink.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/array.h"
#include "store/io.h"

enum {
    DIRECT_ALIGNMENT = 4096,
    BOTH_BUFFERS_BYTES = 2 * SINK_BUFFER_BYTES,
    CACHED_BYTES = 4 * SINK_BUFFER_BYTES,
};

struct sink {
    char *memory, *filling;
    int64_t n_filled;
    pthread_t thread;
    bool has_thread;
    /* The rest is the thread's while there is one. */
    int fd;
    bool is_direct;
    const char *full;
    int64_t n_written;
    int cause;
};

static bool set_direct(sink *s, bool is_direct)
{
    if (fcntl(s->fd, F_SETFL, is_direct ? O_DIRECT : 0))
        return false;
    s->is_direct = is_direct;
    return true;
}

sink *sink_open(int folder, const char *name)
{
    sink *s = calloc(1, sizeof *s);
    if (!s)
        return NULL;
    void *memory =
        mmap(NULL, BOTH_BUFFERS_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    s->memory = s->filling = memory == MAP_FAILED ? NULL : memory;
    s->fd = s->memory ? io_create(folder, name) : -1;
    if (s->fd < 0) {
        sink_free(s);
        return NULL;
    }
    /* A fork, as for a data loader's workers, must not share pages that the disk is reading. */
    madvise(s->memory, BOTH_BUFFERS_BYTES, MADV_DONTFORK);
    madvise(s->memory, BOTH_BUFFERS_BYTES, MADV_HUGEPAGE);
    set_direct(s, true);
    return s;
}

/* Starts the newest bytes on their way to the disk, and waits for those a few buffers back. */
static int limit_cache(const sink *s, int64_t n_bytes)
{
    sync_file_range(s->fd, s->n_written, n_bytes, SYNC_FILE_RANGE_WRITE);
    int64_t old = s->n_written - CACHED_BYTES;
    if (old < 0)
        return 0;
    if (sync_file_range(s->fd, old, n_bytes,
                        SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE |
                            SYNC_FILE_RANGE_WAIT_AFTER)) {
        /* A failed write is reported only once, so the final fsync() would not repeat it. */
        bool is_unsupported =
            errno == ENOSYS || errno == EPERM || errno == EINVAL || errno == ENOTSUP;
        if (!is_unsupported || fdatasync(s->fd))
            return -1;
    }
    posix_fadvise(s->fd, old, n_bytes, POSIX_FADV_DONTNEED);
    return 0;
}

static void put(sink *s, const char *bytes, int64_t n_bytes)
{
    if (s->cause || n_bytes == 0)
        return;
    int status = io_write(s->fd, bytes, n_bytes, s->n_written);
    /* Some file systems accept O_DIRECT, and then refuse its writes. */
    if (status && errno == EINVAL && s->is_direct && set_direct(s, false))
        status = io_write(s->fd, bytes, n_bytes, s->n_written);
    if (status || (!s->is_direct && limit_cache(s, n_bytes)))
        s->cause = errno;
    s->n_written += n_bytes;
}

static void *put_full(void *context)
{
    sink *s = context;
    put(s, s->full, SINK_BUFFER_BYTES);
    return NULL;
}

static int settle(sink *s)
{
    if (s->has_thread)
        pthread_join(s->thread, NULL);
    s->has_thread = false;
    errno = s->cause;
    return s->cause ? -1 : 0;
}

/* A thread for each buffer costs a thousandth of its write, and needs no lock. */
static int hand_over(sink *s)
{
    if (settle(s))
        return -1;
    s->full = s->filling;
    s->filling = s->filling == s->memory ? s->memory + SINK_BUFFER_BYTES : s->memory;
    s->n_filled = 0;
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    s->has_thread = pthread_create(&s->thread, NULL, put_full, s) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!s->has_thread)
        put_full(s);
    return 0;
}

int sink_write(sink *s, const void *bytes, int64_t n_bytes)
{
    for (int64_t done = 0; done < n_bytes;) {
        if (s->n_filled == SINK_BUFFER_BYTES && hand_over(s))
            return -1;
        int64_t n = min_i64(n_bytes - done, SINK_BUFFER_BYTES - s->n_filled);
        memcpy(s->filling + s->n_filled, (const char *)bytes + done, (size_t)n);
        s->n_filled += n;
        done += n;
    }
    return 0;
}

const void *sink_recent(const sink *s, int64_t n_bytes)
{
    return s->filling + s->n_filled - n_bytes;
}

int sink_finish(sink *s)
{
    settle(s);
    int64_t n_aligned = s->n_filled / DIRECT_ALIGNMENT * DIRECT_ALIGNMENT;
    put(s, s->filling, n_aligned);
    set_direct(s, false);
    put(s, s->filling + n_aligned, s->n_filled - n_aligned);
    if (settle(s) || fsync(s->fd))
        return -1;
    int fd = s->fd;
    s->fd = -1;
    return close(fd);
}

void sink_free(sink *s)
{
    if (!s)
        return;
    int cause = errno;
    settle(s);
    io_close(&s->fd);
    if (s->memory)
        munmap(s->memory, BOTH_BUFFERS_BYTES);
    free(s);
    errno = cause;
}

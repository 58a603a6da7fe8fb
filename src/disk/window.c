#include "disk/window.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>

#include "base/array.h"
#include "base/error.h"

enum {
    NO_CHUNK = -1,
    MAX_THREADS = 8,
    HUGE_PAGE_BYTES = 2 << 20,
};

typedef struct {
    float *elems;
    int64_t array;
    int64_t held, wanted; /* chunks */
    int64_t urgency;      /* how many chunks will be taken before the wanted one */
    bool is_taken;        /* by the caller, as soon as it holds the wanted chunk */
    bool is_dirty;
    bool is_busy; /* a thread is moving the held chunk in or out */
} buffer;

struct window {
    const packing *packing;
    scratch *file;
    int64_t n_arrays, ring_length, n_buffers;
    void *memory;
    size_t memory_bytes;
    pthread_t threads[MAX_THREADS];
    int n_threads;
    pthread_mutex_t lock;
    pthread_cond_t work_posted, work_done;
    /* Under the lock: */
    buffer *buffers; /* ring after ring */
    bool *is_stored; /* by array and chunk: whether it is in the file, or else in a dirty buffer */
    float values[PACKING_MAX_ARRAYS];
    bool is_closing, has_failed;
    muster_error failure;
};

static buffer *ring_of(const window *w, int64_t array)
{
    return &w->buffers[array * w->ring_length];
}

static bool *stored_flags(const window *w, int64_t array)
{
    return &w->is_stored[array * w->packing->n_chunks];
}

static bool is_ready(const buffer *b)
{
    return !b->is_busy && b->held == b->wanted;
}

static bool needs_work(const buffer *b)
{
    if (b->is_busy)
        return false;
    if (b->held == b->wanted)
        return b->is_dirty && !b->is_taken;
    return b->wanted != NO_CHUNK;
}

static buffer *find_work(const window *w)
{
    buffer *best = NULL;
    for (buffer *b = w->buffers; b < w->buffers + w->n_buffers && !w->has_failed; b++) {
        if (needs_work(b) && (!best || b->urgency < best->urgency))
            best = b;
    }
    return best;
}

static void record_failure(window *w, const muster_error *cause)
{
    if (!w->has_failed)
        error_format(&w->failure, "%s. That state is lost; resume from a checkpoint",
                     cause->message);
    w->has_failed = true;
}

/* Writes the buffer back, or else fills it. Lets go of the lock meanwhile. */
static void serve(window *w, buffer *b)
{
    bool is_write = b->is_dirty;
    if (!is_write)
        b->held = b->wanted;
    int64_t n_bytes = packing_used_bytes(w->packing, b->held);
    int64_t offset = packing_offset_bytes(w->packing, b->array, b->held);
    bool is_stored = stored_flags(w, b->array)[b->held];
    float value = w->values[b->array];
    b->is_dirty = false;
    b->is_busy = true;
    pthread_mutex_unlock(&w->lock);

    muster_error cause;
    int status = 0;
    if (is_write) {
        status = scratch_write(w->file, b->elems, n_bytes, offset, &cause);
    } else if (is_stored) {
        status = scratch_read(w->file, b->elems, n_bytes, offset, &cause);
    } else {
        for (int64_t i = 0; i < n_bytes / (int64_t)sizeof value; i++)
            b->elems[i] = value;
    }

    pthread_mutex_lock(&w->lock);
    b->is_busy = false;
    if (status)
        record_failure(w, &cause);
    pthread_cond_signal(&w->work_done);
}

static void *work(void *context)
{
    window *w = context;
    pthread_setname_np(pthread_self(), "muster-disk");
    pthread_mutex_lock(&w->lock);
    while (!w->is_closing) {
        buffer *b = find_work(w);
        if (b) {
            /* There may be more, and each thread that finds some wakes the next. */
            pthread_cond_signal(&w->work_posted);
            serve(w, b);
        } else {
            pthread_cond_wait(&w->work_posted, &w->lock);
        }
    }
    pthread_mutex_unlock(&w->lock);
    return NULL;
}

/* Fewer threads than wanted will do. They inherit the mask, and so never take a signal. */
static int start_threads(window *w, muster_error *err)
{
    sigset_t all;
    sigset_t callers;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    int cause = 0;
    while (w->n_threads < min_i64(MAX_THREADS, w->n_buffers) &&
           !(cause = pthread_create(&w->threads[w->n_threads], NULL, work, w)))
        w->n_threads++;
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    if (w->n_threads == 0)
        return FAIL(err, "cannot start a thread for the optimizer's state on disk: %s",
                    strerror(cause));
    return 0;
}

static int map_buffers(window *w, muster_error *err)
{
    int64_t chunk_elems = w->packing->chunk_elems;
    size_t n_bytes = (size_t)(w->n_buffers * chunk_elems) * sizeof(float);
    w->memory_bytes = n_bytes + HUGE_PAGE_BYTES;
    char *memory =
        mmap(NULL, w->memory_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return FAIL_MEMORY(err);
    w->memory = memory;
    /* A page that becomes copy-on-write during a direct read can lose what was read into it. */
    madvise(memory, w->memory_bytes, MADV_DONTFORK);
    /* In huge pages a transfer is one segment for the device, rather than hundreds. */
    float *start = (float *)(memory + -(uintptr_t)memory % HUGE_PAGE_BYTES);
    madvise(start, n_bytes, MADV_HUGEPAGE);
    for (int64_t i = 0; i < w->n_buffers; i++) {
        w->buffers[i] = (buffer){.elems = start + i * chunk_elems,
                                 .array = i / w->ring_length,
                                 .held = NO_CHUNK,
                                 .wanted = NO_CHUNK};
    }
    return 0;
}

static int equip(window *w, muster_error *err)
{
    w->buffers = array_create(w->n_buffers, sizeof *w->buffers);
    w->is_stored = array_create(w->n_arrays * w->packing->n_chunks, sizeof *w->is_stored);
    if (!w->buffers || !w->is_stored)
        return FAIL_MEMORY(err);
    return w->n_buffers > 0 && (map_buffers(w, err) || start_threads(w, err)) ? -1 : 0;
}

int window_create(const packing *p, int64_t n_arrays, scratch *file, window **out,
                  muster_error *err)
{
    window *w = malloc(sizeof *w);
    if (!w)
        return FAIL_MEMORY(err);
    *w = (window){.packing = p,
                  .file = file,
                  .n_arrays = n_arrays,
                  .ring_length = p->n_buffers,
                  .n_buffers = n_arrays * p->n_buffers,
                  .lock = PTHREAD_MUTEX_INITIALIZER,
                  .work_posted = PTHREAD_COND_INITIALIZER,
                  .work_done = PTHREAD_COND_INITIALIZER};
    if (equip(w, err)) {
        window_free(w);
        return -1;
    }
    *out = w;
    return 0;
}

static void dismantle(window *w)
{
    pthread_mutex_lock(&w->lock);
    w->is_closing = true;
    pthread_cond_broadcast(&w->work_posted);
    pthread_mutex_unlock(&w->lock);
    for (int i = 0; i < w->n_threads; i++)
        pthread_join(w->threads[i], NULL);
    if (w->memory)
        munmap(w->memory, w->memory_bytes);
    pthread_cond_destroy(&w->work_posted);
    pthread_cond_destroy(&w->work_done);
    pthread_mutex_destroy(&w->lock);
}

void window_free(window *w)
{
    if (!w)
        return;
    /* A forked child has neither the threads nor the memory, and may find the lock held for good.
     */
    if (scratch_check_owner(w->file, NULL) == 0)
        dismantle(w);
    free(w->buffers);
    free(w->is_stored);
    free(w);
}

static int unlock_and_report(window *w, muster_error *err)
{
    int status = w->has_failed ? FAIL(err, "%s", w->failure.message) : 0;
    pthread_mutex_unlock(&w->lock);
    return status;
}

int window_check(window *w, muster_error *err)
{
    if (scratch_check_owner(w->file, err))
        return -1;
    pthread_mutex_lock(&w->lock);
    return unlock_and_report(w, err);
}

int window_fail(window *w, const muster_error *cause, muster_error *err)
{
    pthread_mutex_lock(&w->lock);
    record_failure(w, cause);
    return unlock_and_report(w, err);
}

/* Gives each buffer of a ring the first of its chunks from `next` on. */
static void aim(window *w, int64_t array, int64_t next)
{
    int64_t n_chunks = w->packing->n_chunks;
    for (int64_t chunk = next; chunk < next + w->ring_length; chunk++) {
        int64_t index = chunk % w->ring_length;
        buffer *b = &ring_of(w, array)[index];
        b->wanted = chunk < n_chunks ? chunk : index;
        b->urgency = (b->wanted - next + n_chunks) % n_chunks;
        b->is_taken = false;
    }
    pthread_cond_signal(&w->work_posted);
}

int window_take(window *w, int64_t chunk, const window_use uses[PACKING_MAX_ARRAYS],
                float *buffers[PACKING_MAX_ARRAYS], muster_error *err)
{
    pthread_mutex_lock(&w->lock);
    /* All arrays move on before any is waited for. */
    for (int64_t array = 0; array < w->n_arrays; array++) {
        buffer *b = &ring_of(w, array)[chunk % w->ring_length];
        if (uses[array] != USE_NONE && !(b->is_taken && b->wanted == chunk)) {
            aim(w, array, chunk);
            b->is_taken = true;
        }
    }
    for (int64_t array = 0; array < w->n_arrays; array++) {
        buffer *b = &ring_of(w, array)[chunk % w->ring_length];
        while (uses[array] != USE_NONE && !is_ready(b) && !w->has_failed)
            pthread_cond_wait(&w->work_done, &w->lock);
        if (uses[array] == USE_CHANGE)
            b->is_dirty = stored_flags(w, array)[chunk] = true;
        buffers[array] = uses[array] == USE_NONE ? NULL : b->elems;
    }
    return unlock_and_report(w, err);
}

void window_rewind(window *w)
{
    pthread_mutex_lock(&w->lock);
    for (int64_t array = 0; array < w->n_arrays; array++)
        aim(w, array, 0);
    pthread_mutex_unlock(&w->lock);
}

void window_forget(window *w, int64_t array, int64_t first, int64_t stop)
{
    pthread_mutex_lock(&w->lock);
    for (int64_t chunk = first; chunk < stop; chunk++)
        stored_flags(w, array)[chunk] = false;
    pthread_mutex_unlock(&w->lock);
}

void window_fill(window *w, int64_t array, float value)
{
    pthread_mutex_lock(&w->lock);
    buffer *ring = ring_of(w, array);
    for (buffer *b = ring; b < ring + w->ring_length; b++) {
        b->wanted = NO_CHUNK;
        b->is_taken = b->is_dirty = false;
    }
    for (buffer *b = ring; b < ring + w->ring_length; b++) {
        while (b->is_busy)
            pthread_cond_wait(&w->work_done, &w->lock);
        b->held = NO_CHUNK;
    }
    memset(stored_flags(w, array), 0, (size_t)w->packing->n_chunks * sizeof *w->is_stored);
    w->values[array] = value;
    pthread_mutex_unlock(&w->lock);
}

int window_drain(window *w, muster_error *err)
{
    pthread_mutex_lock(&w->lock);
    for (buffer *b = w->buffers; b < w->buffers + w->n_buffers; b++)
        b->is_taken = false;
    pthread_cond_signal(&w->work_posted);
    for (buffer *b = w->buffers; b < w->buffers + w->n_buffers; b++) {
        while ((b->is_busy || needs_work(b)) && !w->has_failed)
            pthread_cond_wait(&w->work_done, &w->lock);
    }
    return unlock_and_report(w, err);
}

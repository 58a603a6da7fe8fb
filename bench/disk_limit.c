/* The disk's own limit: threads that read a file's blocks and write them back, and do nothing else.
 * It shares no code with the library. bench/disk.py builds it. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <unistd.h>

enum {
    MAX_THREADS = 64
};

typedef struct {
    int fd;
    int64_t n_bytes, block_bytes;
    char *memory;
    atomic_int n_started, n_failed;
    _Atomic int64_t next;
} job;

static void *work(void *context)
{
    job *j = context;
    char *block = j->memory + j->n_started++ * j->block_bytes;
    for (int64_t at; (at = atomic_fetch_add(&j->next, j->block_bytes)) < j->n_bytes;) {
        int64_t n = j->n_bytes - at < j->block_bytes ? j->n_bytes - at : j->block_bytes;
        if (pread(j->fd, block, (size_t)n, at) != n || pwrite(j->fd, block, (size_t)n, at) != n)
            j->n_failed++;
    }
    return NULL;
}

/* `memory` has a block for each thread. Returns how many things failed. */
int rewrite(int fd, int64_t n_bytes, int64_t block_bytes, int n_threads, char *memory);

int rewrite(int fd, int64_t n_bytes, int64_t block_bytes, int n_threads, char *memory)
{
    job j = {.fd = fd, .n_bytes = n_bytes, .block_bytes = block_bytes, .memory = memory};
    pthread_t threads[MAX_THREADS];
    int n = 0;
    while (n < n_threads && n < MAX_THREADS && pthread_create(&threads[n], NULL, work, &j) == 0)
        n++;
    for (int i = 0; i < n; i++)
        pthread_join(threads[i], NULL);
    return j.n_failed + n_threads - n;
}

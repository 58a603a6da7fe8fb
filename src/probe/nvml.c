#include "probe/nvml.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/array.h"

typedef struct {
    unsigned long long total, free, used;
} nvml_memory;

/* Each returns 0 on success. */
typedef struct {
    int (*start)(void);
    int (*count)(unsigned *n_gpus);
    int (*find)(unsigned index, void **gpu);
    int (*measure)(void *gpu, nvml_memory *memory);
} nvml;

/* ISO C has no cast from a pointer to data to a pointer to a function. */
static bool look_up(void *library, const char *name, void *function)
{
    void *symbol = dlsym(library, name);
    memcpy(function, &symbol, sizeof symbol);
    return symbol != NULL;
}

static int64_t ask(void)
{
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    nvml api;
    unsigned n_gpus = 0;
    if (!library || !look_up(library, "nvmlInit_v2", &api.start) ||
        !look_up(library, "nvmlDeviceGetCount_v2", &api.count) ||
        !look_up(library, "nvmlDeviceGetHandleByIndex_v2", &api.find) ||
        !look_up(library, "nvmlDeviceGetMemoryInfo", &api.measure) || api.start() ||
        api.count(&n_gpus))
        return 0;
    int64_t smallest = 0;
    for (unsigned i = 0; i < n_gpus; i++) {
        void *gpu = NULL;
        nvml_memory memory;
        if (api.find(i, &gpu) == 0 && api.measure(gpu, &memory) == 0)
            smallest = smallest ? min_i64(smallest, (int64_t)memory.total) : (int64_t)memory.total;
    }
    return smallest;
}

int64_t nvml_smallest_memory(int timeout_ms)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return 0;
    int64_t n_bytes = 0;
    pid_t child = fork();
    if (child == 0) {
        /* If it sticks, it must not keep open a pipe that reads the program's output. */
        close(STDOUT_FILENO);
        close(STDERR_FILENO);
        n_bytes = ask();
        _exit(write(ends[1], &n_bytes, sizeof n_bytes) < 0);
    }
    close(ends[1]);
    struct pollfd answer = {.fd = ends[0], .events = POLLIN};
    if (poll(&answer, 1, timeout_ms) <= 0 || read(ends[0], &n_bytes, sizeof n_bytes) <= 0)
        n_bytes = 0;
    close(ends[0]);
    if (child > 0) {
        kill(child, SIGKILL);
        waitpid(child, NULL, n_bytes > 0 ? 0 : WNOHANG);
    }
    return max_i64(n_bytes, 0);
}

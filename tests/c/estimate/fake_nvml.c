/* Stands in for libnvidia-ml.so.1: GPUs of 80 and 40 GiB, and a third that is out of reach. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#pragma GCC visibility push(default)
int nvmlInit_v2(void);
int nvmlDeviceGetCount_v2(unsigned *n_gpus);
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **gpu);
int nvmlDeviceGetMemoryInfo(void *gpu, unsigned long long *memory);
#pragma GCC visibility pop

static unsigned long long totals[] = {80ULL << 30, 40ULL << 30};

int nvmlInit_v2(void)
{
    const char *behaviour = getenv("FAKE_NVML");
    if (behaviour && strcmp(behaviour, "hangs") == 0)
        pause();
    return behaviour != NULL;
}

int nvmlDeviceGetCount_v2(unsigned *n_gpus)
{
    *n_gpus = 3;
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **gpu)
{
    *gpu = &totals[index % 2];
    return index > 1;
}

int nvmlDeviceGetMemoryInfo(void *gpu, unsigned long long *memory)
{
    memory[0] = *(unsigned long long *)gpu;
    memory[1] = memory[2] = 1;
    return 0;
}

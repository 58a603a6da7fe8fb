#include "diagnose/symptom.h"

#include <string.h>

#include "base/array.h"

/* Both phrases must occur, in any case: a download that fails has "Connection reset" too. */
typedef struct {
    const char *phrase, *context;
    cause_kind cause;
    bool is_secondary;
} rule;

/* The first that fits decides. */
static const rule RULES[] = {
    {"CUDA out of memory", "", CAUSE_GPU_OOM, false},
    {"HIP out of memory", "", CAUSE_GPU_OOM, false},
    {"CUDA error: out of memory", "", CAUSE_GPU_OOM, false},
    {"HIP error: out of memory", "", CAUSE_GPU_OOM, false},
    {"Cuda failure", "out of memory", CAUSE_GPU_OOM, false},
    {"BLAS_STATUS_ALLOC_FAILED", "", CAUSE_GPU_OOM, false},

    {"an illegal memory access was encountered", "", CAUSE_GPU_MEMORY_FAULT, false},
    {"CUDA error: misaligned address", "", CAUSE_GPU_MEMORY_FAULT, false},
    {"Memory access fault by GPU", "", CAUSE_GPU_MEMORY_FAULT, false},
    {"HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION", "", CAUSE_GPU_MEMORY_FAULT, false},
    {"invalid device ordinal", "", CAUSE_INVALID_DEVICE_ORDINAL, false},

    {"DataLoader worker", "killed by signal: Bus error", CAUSE_SHM_EXHAUSTED, false},
    {"No space left on device", "/dev/shm", CAUSE_SHM_EXHAUSTED, false},
    {"No space left on device", "</torch_", CAUSE_SHM_EXHAUSTED, false},
    {"No space left on device", "shared memory", CAUSE_SHM_EXHAUSTED, false},
    {"Error while creating shared memory segment", "", CAUSE_SHM_EXHAUSTED, false},
    {"No space left on device", "", CAUSE_DISK_FULL, false},
    {"Disk quota exceeded", "", CAUSE_DISK_FULL, false},
    {"PytorchStreamWriter failed writing file", "", CAUSE_DISK_FULL, false},
    {"inline_container.cc", "unexpected pos", CAUSE_DISK_FULL, false},

    {"DataLoader worker", "killed by signal: Killed", CAUSE_HOST_OOM, false},
    {"DefaultCPUAllocator", "can't allocate memory", CAUSE_HOST_OOM, false},
    {"DefaultCPUAllocator", "not enough memory", CAUSE_HOST_OOM, false},
    {"[Errno 12] Cannot allocate memory", "", CAUSE_HOST_OOM, false},
    {"MemoryError: Unable to allocate", "", CAUSE_HOST_OOM, false},

    {"server socket", "address already in use", CAUSE_PORT_IN_USE, false},
    {"Detected mismatch between collectives", "", CAUSE_COLLECTIVE_MISMATCH, false},
    {"gloo", "op.preamble.length <= op.nbytes", CAUSE_COLLECTIVE_MISMATCH, false},

    {"gloo", "Connection closed", CAUSE_UNKNOWN, true},
    {"gloo", "Connection reset", CAUSE_UNKNOWN, true},
    {"gloo", "Connection refused", CAUSE_UNKNOWN, true},
    {"gloo", "Broken pipe", CAUSE_UNKNOWN, true},
    {"NCCL", "remote process exit", CAUSE_UNKNOWN, true},
    {"NCCL", "Connection closed by remote peer", CAUSE_UNKNOWN, true},
    {"store->get", "Connection reset", CAUSE_UNKNOWN, true},
    {"store->get", "Broken pipe", CAUSE_UNKNOWN, true},
    {"store->get", "failed to recv", CAUSE_UNKNOWN, true},
    {"DistNetworkError", "recv", CAUSE_UNKNOWN, true},
    {"DistNetworkError", "Connection reset", CAUSE_UNKNOWN, true},
    {"DistNetworkError", "Broken pipe", CAUSE_UNKNOWN, true},

    {"collective operation timeout", "", CAUSE_COLLECTIVE_TIMEOUT, true},
    {"Timed out waiting", "operation to complete", CAUSE_COLLECTIVE_TIMEOUT, true},
    {"Application timeout caused pair closure", "", CAUSE_COLLECTIVE_TIMEOUT, true},
    {"monitoredBarrier", "failed to pass", CAUSE_COLLECTIVE_TIMEOUT, true},
    {"store->get", "timeout", CAUSE_COLLECTIVE_TIMEOUT, true},

    {"client socket", "timed out", CAUSE_RENDEZVOUS_FAILED, true},
    {"client socket", "failed to connect", CAUSE_RENDEZVOUS_FAILED, true},
    {"Timed out after", "waiting for clients", CAUSE_RENDEZVOUS_FAILED, true},
    {"Timed out initializing process group", "", CAUSE_RENDEZVOUS_FAILED, true},
    {"DistStoreError", "timeout", CAUSE_RENDEZVOUS_FAILED, true},
};

static rule find_rule(const char *message)
{
    for (size_t i = 0; i < ARRAY_LENGTH(RULES); i++) {
        if (strcasestr(message, RULES[i].phrase) && strcasestr(message, RULES[i].context))
            return RULES[i];
    }
    return (rule){0};
}

cause_kind symptom_cause(const char *message)
{
    return find_rule(message).cause;
}

bool symptom_is_secondary(const char *message)
{
    return find_rule(message).is_secondary;
}

const char *symptom_fix(cause_kind cause, bool is_debugged)
{
    static const char *const FIXES[N_CAUSES] = {
        [CAUSE_HOST_OOM] = "ask for more memory (Slurm's --mem), or use fewer ranks or DataLoader "
                           "workers on a node",
        [CAUSE_GPU_OOM] = "use a smaller micro-batch, activation checkpointing or a higher ZeRO "
                          "stage; `muster plan` shows what fits",
        [CAUSE_SHM_EXHAUSTED] = "enlarge /dev/shm (Docker's --shm-size), or use fewer DataLoader "
                                "workers",
        [CAUSE_DISK_FULL] = "check the free space and the quota of the file system written to",
        [CAUSE_GPU_MEMORY_FAULT] = "GPU kernels run behind Python, so the fault may come from an "
                                   "earlier line; `muster run --debug` reports it at its own",
        [CAUSE_INVALID_DEVICE_ORDINAL] = "choose the GPU by LOCAL_RANK, and start no more ranks on "
                                         "a node than it shows GPUs",
        [CAUSE_COLLECTIVE_TIMEOUT] = "find the rank that never arrived: `muster status` shows it "
                                     "during the wait. If it was only slow, raise the timeout",
        [CAUSE_COLLECTIVE_MISMATCH] = "make all ranks call the same collectives, in one order and "
                                      "with the same shapes",
        [CAUSE_RENDEZVOUS_FAILED] = "check that every rank calls init_process_group, and that "
                                    "every node can reach MASTER_ADDR",
        [CAUSE_PORT_IN_USE] = "set no port, in the script or by --master-port, and muster picks a "
                              "free one",
    };
    if (cause == CAUSE_GPU_MEMORY_FAULT && is_debugged)
        return "kernels ran one at a time, so look at the indices and shapes that this line gives "
               "to the GPU";
    return FIXES[cause] ? FIXES[cause] : "";
}

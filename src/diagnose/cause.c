#include "diagnose/cause.h"

const char *cause_id(cause_kind cause)
{
    static const char *const IDS[N_CAUSES] = {
        [CAUSE_UNKNOWN] = "unknown",
        [CAUSE_USER_EXCEPTION] = "user-exception",
        [CAUSE_ILLEGAL_INSTRUCTION] = "illegal-instruction",
        [CAUSE_NATIVE_CRASH] = "native-crash",
        [CAUSE_HOST_OOM] = "host-oom",
        [CAUSE_GPU_OOM] = "gpu-oom",
        [CAUSE_SHM_EXHAUSTED] = "shm-exhausted",
        [CAUSE_DISK_FULL] = "disk-full",
        [CAUSE_GPU_MEMORY_FAULT] = "gpu-memory-fault",
        [CAUSE_INVALID_DEVICE_ORDINAL] = "invalid-device-ordinal",
        [CAUSE_COLLECTIVE_TIMEOUT] = "collective-timeout",
        [CAUSE_COLLECTIVE_MISMATCH] = "collective-mismatch",
        [CAUSE_RENDEZVOUS_FAILED] = "rendezvous-failed",
        [CAUSE_PORT_IN_USE] = "port-in-use",
        [CAUSE_TIME_LIMIT] = "time-limit",
        [CAUSE_NODE_FAILURE] = "node-failure",
    };
    return IDS[cause];
}

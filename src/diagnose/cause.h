/* The catalogue of causes. Their ids are public, and stay for good. */
#ifndef MUSTER_DIAGNOSE_CAUSE_H
#define MUSTER_DIAGNOSE_CAUSE_H

typedef enum {
    CAUSE_UNKNOWN, /* the evidence leaves doubt */
    CAUSE_USER_EXCEPTION,
    CAUSE_ILLEGAL_INSTRUCTION,
    CAUSE_NATIVE_CRASH,
    CAUSE_HOST_OOM,
    CAUSE_GPU_OOM,
    CAUSE_SHM_EXHAUSTED,
    CAUSE_DISK_FULL,
    CAUSE_GPU_MEMORY_FAULT,
    CAUSE_INVALID_DEVICE_ORDINAL,
    CAUSE_COLLECTIVE_TIMEOUT,
    CAUSE_COLLECTIVE_MISMATCH,
    CAUSE_RENDEZVOUS_FAILED,
    CAUSE_PORT_IN_USE,
    CAUSE_TIME_LIMIT,
    CAUSE_NODE_FAILURE,
    N_CAUSES,
} cause_kind;

const char *cause_id(cause_kind cause);

#endif

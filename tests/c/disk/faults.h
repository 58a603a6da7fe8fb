/* The file system as the library sees it: the real one, behind the linker's --wrap. */
#ifndef MUSTER_TESTS_DISK_FAULTS_H
#define MUSTER_TESTS_DISK_FAULTS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* The call that finds `n_left` at 1 fails with `cause`. A transfer whose cause is 0 returns 0. */
typedef struct {
    atomic_int n_left, cause;
} countdown;

typedef struct {
    atomic_bool no_tmpfile, no_direct_flag, no_direct_read, no_direct_write, no_fallocate;
    atomic_bool is_choppy; /* calls are interrupted, and transfers end early, even within a page */
    atomic_bool is_nearly_full;
    countdown fallocate, read, write, sync;
    /* What has happened: */
    _Atomic int64_t n_read_bytes, n_written_bytes;
    atomic_int fd; /* of the last transfer */
} fault_set;

extern fault_set faults;

/* While no state is open. */
void faults_clear(void);

#endif

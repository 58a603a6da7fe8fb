/* Which cores each rank of a node may use. */
#ifndef MUSTER_PLACE_BINDING_H
#define MUSTER_PLACE_BINDING_H

#include "probe/cpus.h"
#include "probe/devices.h"

/* All but the first two and the last are the values of torchrun's --numa-binding. */
typedef enum {
    BINDING_NEAREST, /* a share of the cores nearest the rank's GPU; without GPUs, as BINDING_OFF */
    BINDING_OFF,
    BINDING_NODE,
    BINDING_SOCKET,
    BINDING_EXCLUSIVE,
    BINDING_CORE_COMPLEX,
    BINDING_SHARES, /* as BINDING_NEAREST, but without GPUs too; too few cores are an error */
} binding;

/* Sets out[0..n_ranks), each a part of `allowed` and not empty unless that is. Rank i uses visible
 * GPU i % gpus->count. What the topology under root_fd does not say is no error: see binding.c. */
int binding_plan(int root_fd, const gpu_list *gpus, const cpus *allowed, binding mode, int n_ranks,
                 cpus *out, muster_error *err);

/* How many physical cores these CPUs belong to. */
int binding_count_cores(int root_fd, const cpus *set);

/* Reads the value of --bind_core_list, such as "1,3-5". */
int binding_read_cores(const char *list, cpus *out, muster_error *err);

/* Narrows *allowed to that list. Fails if it names others. */
int binding_keep_cores(const char *list, cpus *allowed, muster_error *err);

#endif

/* Which cores each rank of a node may use. */
#ifndef MUSTER_PLACE_BINDING_H
#define MUSTER_PLACE_BINDING_H

#include "probe/cpus.h"
#include "probe/devices.h"

/* All but the first two are the values of torchrun's --numa-binding. */
typedef enum {
    BINDING_NEAREST, /* a share of the cores nearest the rank's GPU; without GPUs, as BINDING_OFF */
    BINDING_OFF,
    BINDING_NODE,
    BINDING_SOCKET,
    BINDING_EXCLUSIVE,
    BINDING_CORE_COMPLEX,
    N_BINDINGS,
} binding;

/* Sets out[0..n_ranks), each a part of `allowed` and not empty unless that is. Rank i uses visible
 * GPU i % gpus->count. What the topology under root_fd does not say is no error: see binding.c. */
int binding_plan(int root_fd, const gpu_list *gpus, const cpus *allowed, binding mode, int n_ranks,
                 cpus *out, muster_error *err);

#endif

/* The default binding: the allowed cores, shared out whole and with none left over.
 *
 * Ranks near the same cores divide them, by last-level caches if those go round evenly. That stands
 * if it uses every core and gives each rank three quarters of an equal share. Otherwise, as when a
 * job has part of a node, each gets an equal share: of its near cores as far as they go, then of
 * its socket's, then of any. With fewer cores than ranks, all ranks may use all. */
#ifndef MUSTER_PLACE_NEAREST_H
#define MUSTER_PLACE_NEAREST_H

#include "probe/cpus.h"
#include "probe/devices.h"

/* As binding_plan(), for at least one GPU. */
int nearest_plan(int root_fd, const gpu_list *gpus, const cpus *allowed, int n_ranks, cpus *out,
                 muster_error *err);

#endif

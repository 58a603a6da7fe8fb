/* Who waits for whom, from a sight of every rank. */
#ifndef MUSTER_DIAGNOSE_STALL_H
#define MUSTER_DIAGNOSE_STALL_H

#include <stdint.h>

#include "diagnose/finding.h"
#include "diagnose/sight.h"

/* Fills the zeroed *out, as a warning, with the grouped stacks as its details. Returns false, with
 * *out untouched, if no rank waits after all. */
bool stall_explain(const sight *ranks, int n_ranks, int64_t stalled_ms, finding *out);

#endif

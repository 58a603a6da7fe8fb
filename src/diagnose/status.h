/* What `muster status` shows of a running job. */
#ifndef MUSTER_DIAGNOSE_STATUS_H
#define MUSTER_DIAGNOSE_STATUS_H

#include <stdint.h>

#include "base/text.h"
#include "diagnose/sight.h"

typedef struct {
    const char *id, *command;
    int n_nodes, n_ranks, n_restarts;
    const sight *ranks;
    int64_t running_ms;
    int64_t stalled_ms; /* from watch_stalled_ms() */
} job_status;

/* Appends whole lines that are safe on a terminal. */
void status_render(const job_status *job, text *out);

/* Appends one object and a newline. */
void status_write_json(const job_status *job, text *out);

#endif

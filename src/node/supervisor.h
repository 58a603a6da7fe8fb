/* The process that owns a node's ranks, and does with them what the leader says. launch/front.h
 * says why it is a process of its own. */
#ifndef MUSTER_NODE_SUPERVISOR_H
#define MUSTER_NODE_SUPERVISOR_H

#include "node/folder.h"
#include "node/job.h"
#include "wire/channel.h"

enum {
    /* How long killed ranks are awaited for their status, before the sweep takes them over. */
    SUPERVISOR_REAP_MS = 5000,
    /* The output that may be on its way to the leader. Beyond it, ranks wait for the reader. */
    SUPERVISOR_WINDOW_BYTES = 128 << 10,
};

/* Returns when the channel has ended, and the ranks and all their descendants are gone. The caller
 * has blocked every signal. */
void supervisor_run(const job *j, const run_folder *folder, channel *leader);

#endif

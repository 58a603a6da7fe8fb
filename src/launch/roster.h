/* Which member runs which ranks, from what each has found. It only computes. */
#ifndef MUSTER_LAUNCH_ROSTER_H
#define MUSTER_LAUNCH_ROSTER_H

#include "launch/site.h"
#include "node/job.h"
#include "node/protocol.h"

typedef struct {
    hello hello;
    assignment share; /* points into the hello, the roster and the job */
    text visible;
    int head;    /* the first member of its node */
    int n_mates; /* of a head: the node's members */
} seat;

typedef struct {
    seat *seats;
    int n_seats, n_nodes, n_ranks;
    text ranks_per_node;
} roster;

int roster_create(int n_seats, roster *out, muster_error *err);

/* Completes the seats, whose hellos are set. A node's ranks are consecutive. Of each share, the
 * ids, the restarts so far and the terminal are left to the caller. */
int roster_assign(roster *r, const job *j, const site *s, finding *problem);

void roster_clear(roster *r);

#endif

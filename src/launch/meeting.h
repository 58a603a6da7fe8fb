/* How members that the leader did not start find it, and prove that they are the same user's: by
 * the ticket that it files in their shared home, or by MUSTER_SECRET. */
#ifndef MUSTER_LAUNCH_MEETING_H
#define MUSTER_LAUNCH_MEETING_H

#include "launch/front.h"
#include "launch/site.h"
#include "wire/gate.h"
#include "wire/ticket.h"

/* Makes this process the leader if the site says so: opens the gate, and files the ticket. Else
 * succeeds with *out NULL. */
int meeting_open(const job *j, const site *s, ticket *t, gate **out, finding *problem);

/* Frees a port that the user named, for torch's store, by moving the gate to another. */
void meeting_move(const site *s, ticket *t, gate **g);

/* Tries until the site's time is up, or a signal says to stop. Returns 0 with *out set, or an exit
 * status. The leader has been told who this is, but may yet turn it away. */
int meeting_enter(const site *s, front *f, channel **out, finding *problem);

#endif

/* Ending whatever a job has left behind.
 *
 * The caller is a subreaper, so every orphan below it becomes its child, whatever session it has
 * moved to. Only children are signalled, since no other process can take their ids before they are
 * reaped; their own children then come up in turn. Children in the caller's own session are spared:
 * no rank's can be there, but a `tee` that the shell started before exec can. */
#ifndef MUSTER_LAUNCH_SWEEP_H
#define MUSTER_LAUNCH_SWEEP_H

/* Gives leftovers a moment to finish, then SIGTERM, then SIGKILL when grace_ms have passed or as
 * soon as hurry_fd (-1 for none) hangs up. Returns the number that even SIGKILL did not end. */
int sweep_children(int grace_ms, int hurry_fd);

#endif

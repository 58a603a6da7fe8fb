/* A front's use of its console. A node may send only so much output before it is repaid, and a full
 * console repays nobody: so a slow reader holds the ranks back, and no message waits behind them.
 */
#ifndef MUSTER_LAUNCH_PRINTING_H
#define MUSTER_LAUNCH_PRINTING_H

#include "launch/front.h"

/* Takes an OUTPUT message, and returns the bytes now owed for it. */
int64_t printing_take(console *c, int n_ranks, packet *p);

void printing_repay(const console *c, channel *node, int64_t *owed_bytes);

/* In these three, a NULL console stands for plain standard error. */
void printing_say(console *c, const char *lines);
void printing_say_finding(console *c, const finding *f);

/* Waits until the reader has all, a signal says to stop, or the time is up (-1 for never). Then
 * closes the console, and returns its console_failure(). */
int printing_finish(console *c, front *f, int timeout_ms);

#endif

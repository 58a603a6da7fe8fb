/* Requests to save and leave: SIGTERM, and SIGUSR1 or SIGUSR2, which serve as Slurm's warning.
 *
 * A signal that has another handler, and a SIGTERM that is ignored, are left alone. SIGTERM still
 * kills a forked child, and anything when it is the one of base/stop_now.h. Children live through
 * a warning, since Slurm may send it to every process of a step.
 *
 * The state is the process's. Call these from the thread that trains. */
#ifndef MUSTER_ENGINE_STOP_H
#define MUSTER_ENGINE_STOP_H

#include <stdbool.h>
#include <stdint.h>

#include "base/export.h"

/* Takes those of the signals that are free, and says whether a request has ever come. Unless
 * muster_stop_heed() has been called by then, a SIGTERM kills after grace_ms. */
MUSTER_BINDING bool muster_stop_listen(int64_t grace_ms);

/* The program looks at the requests, and will leave by itself. */
MUSTER_BINDING void muster_stop_heed(void);

#endif

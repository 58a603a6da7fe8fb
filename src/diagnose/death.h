/* Why one rank failed. This runs on the rank's node, which has the libraries, the processor and the
 * cgroup to look at. Which of several failures to blame is for failure.h. */
#ifndef MUSTER_DIAGNOSE_DEATH_H
#define MUSTER_DIAGNOSE_DEATH_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "diagnose/finding.h"
#include "probe/oom.h"

/* What is known of a rank that has exited with a status other than 0, or has raised. */
typedef struct {
    int rank;
    const char *host;
    pid_t pid;
    bool exited;
    int wait_status;    /* as from wait4(), once it has exited */
    int64_t peak_bytes; /* its largest resident size; 0 if unknown */

    /* Of an uncaught exception; each is "" if there was none. */
    const char *exception; /* "Type: message", on one line */
    const char *traceback; /* as Python prints it; "" too if the rank has printed it itself */

    /* The end of its standard error, where a library says why it aborts; NULL if unknown. */
    const char *last_words;

    const char *trap_path; /* what inside/trap.py was given; NULL without it */
    const oom_mark *oom;   /* made before the rank started */
    bool is_debugged;      /* by --debug, so a GPU's fault is raised at its own line */
} death;

/* Fills the zeroed *out. `root` is "" for this machine's own /proc and /sys. */
void death_explain(const death *d, const char *root, finding *out);

/* Whether the exception only says that another rank has gone, or never came. */
bool death_is_secondary(const char *exception);

#endif

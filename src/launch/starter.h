/* Starting `muster node` on other hosts, with srun or ssh. Neither command line holds a secret or
 * the user's command: the job itself follows in a message. */
#ifndef MUSTER_LAUNCH_STARTER_H
#define MUSTER_LAUNCH_STARTER_H

#include <sys/types.h>

#include "launch/site.h"
#include "node/job.h"
#include "wire/channel.h"
#include "wire/ticket.h"

/* A running srun or ssh. Zeroed, it is none. */
typedef struct {
    pid_t pid; /* 0 once it has been reaped */
    int wait_status;
    int errors_fd; /* holds what ssh has written to standard error, if above 0 */
} starter;

/* Adds the command that starts all the site's members, or with ssh the one at `index`. The first
 * word is a name to look up on PATH. */
void starter_list_command(const site *s, int index, word_list *out);

int starter_run_srun(const site *s, const ticket *t, starter *out, muster_error *err);

/* Returns the channel to the member, or NULL. */
channel *starter_run_ssh(const site *s, int index, starter *out, muster_error *err);

/* Whether the hostfile's host is this one, which needs no ssh. */
bool starter_is_local(const site *s, int index);

/* Appends the body of JOB. */
void starter_put_job(const job *j, const site *s, text *body);

/* Whether it has exited, or does within the time. */
bool starter_await(starter *s, int timeout_ms);

/* Appends the last line that ssh has written. */
void starter_last_words(const starter *s, text *out);

/* Ends it if it has not left by the deadline, and releases it. */
void starter_close(starter *s, int64_t deadline_ms);

#endif

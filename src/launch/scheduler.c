#include "launch/scheduler.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "node/child.h"
#include "node/command.h"

enum {
    PATIENCE_MS = 15000,
    MAX_SAID_BYTES = 4096,
};

void scheduler_name_job(char out[SCHEDULER_ID_SIZE])
{
    const char *id = getenv("SLURM_JOB_ID");
    const char *array = getenv("SLURM_ARRAY_JOB_ID"), *task = getenv("SLURM_ARRAY_TASK_ID");
    if (id && array && task)
        snprintf(out, SCHEDULER_ID_SIZE, "%s_%s", array, task);
    else
        snprintf(out, SCHEDULER_ID_SIZE, "%s", id ? id : "");
}

/* Sets `said` to the start of what it printed. */
static int run_scontrol(char *first, char *second, char said[MAX_SAID_BYTES], muster_error *err)
{
    char program[PATH_MAX];
    char id[SCHEDULER_ID_SIZE];
    scheduler_name_job(id);
    said[0] = '\0';
    if (!id[0])
        return FAIL(err, "this is no Slurm job");
    if (command_find("the program", "scontrol", program, err))
        return -1;
    int fd = memfd_create("scontrol", MFD_CLOEXEC);
    if (fd < 0)
        return FAIL(err, "cannot run scontrol: %s", strerror(errno));
    char *argv[] = {program, first, second ? second : id, second ? id : NULL, NULL};
    child scontrol = {.argv = argv, .environment = environ, .streams = {CHILD_NULL, fd, fd}};
    pid_t pid = 0;
    int wait_status = 0;
    int status = child_start(&scontrol, &pid, err);
    if (status == 0 && !child_await(pid, PATIENCE_MS, &wait_status)) {
        kill(pid, SIGKILL);
        status = FAIL(err, "scontrol did not answer");
    }
    ssize_t n_bytes = pread(fd, said, MAX_SAID_BYTES - 1, 0);
    said[n_bytes > 0 ? n_bytes : 0] = '\0';
    close(fd);
    /* Slurm may end scontrol along with the job that it has just requeued. */
    if (status == 0 && WIFEXITED(wait_status) && wait_status != 0)
        return FAIL(err, "scontrol says: %.*s", (int)strcspn(said, "\n"), said);
    return status;
}

slurm_state scheduler_ask(void)
{
    char said[MAX_SAID_BYTES];
    /* The job's name, which may be anything, is on the first line. */
    const char *rest = run_scontrol("show", "job", said, NULL) ? NULL : strchr(said, '\n');
    char *state = rest ? strstr(rest, " JobState=") : NULL;
    if (!state)
        return SLURM_UNKNOWN;
    state[strcspn(state, "\n")] = '\0';
    if (strstr(state, "JobState=TIMEOUT") || strstr(state, "Reason=TimeLimit"))
        return SLURM_TIMED_OUT;
    return strstr(state, "JobState=RUNNING") ? SLURM_RUNNING : SLURM_ENDING;
}

/* SIGTERM may as well come from scancel, which must end the job. So the less muster has seen for
 * itself, the more plainly Slurm must say that time is up. */
bool scheduler_should_requeue(slurm_state state, cut_kind cut)
{
    return state == SLURM_TIMED_OUT || (state == SLURM_RUNNING && cut != CUT_WITH_LEADER_LOST) ||
           (state == SLURM_UNKNOWN && cut == CUT_BY_WARNING);
}

int scheduler_requeue(muster_error *err)
{
    char said[MAX_SAID_BYTES];
    return run_scontrol("requeue", NULL, said, err);
}

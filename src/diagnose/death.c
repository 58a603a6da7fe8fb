#include "diagnose/death.h"

#include <sys/wait.h>

#include "base/error.h"
#include "diagnose/signal_name.h"
#include "diagnose/symptom.h"

void death_explain(const death *d, const char *root, finding *out)
{
    (void)root;
    finding_place(out, d->host, d->rank);
    if (*d->exception) {
        error_format(&out->summary, "rank %d on %s raised %s", d->rank, d->host, d->exception);
        cause_kind cause = symptom_cause(d->exception);
        out->cause = cause == CAUSE_UNKNOWN ? CAUSE_USER_EXCEPTION : cause;
        error_format(&out->fix, "%s", symptom_fix(cause, d->is_debugged));
        text_add(&out->details, d->traceback);
    } else if (WIFSIGNALED(d->wait_status)) {
        error_format(&out->summary, "rank %d on %s was killed by %s", d->rank, d->host,
                     signal_name(WTERMSIG(d->wait_status)));
    } else {
        error_format(&out->summary, "rank %d on %s exited with status %d", d->rank, d->host,
                     WEXITSTATUS(d->wait_status));
    }
}

bool death_is_secondary(const char *exception)
{
    return symptom_is_secondary(exception);
}

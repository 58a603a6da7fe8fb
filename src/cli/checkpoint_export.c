/* muster checkpoint export: runs the export, and lets a signal stop it tidily. */
#include "cli/checkpoint.h"

#include <inttypes.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "base/quantity.h"
#include "base/type.h"
#include "cli/report.h"
#include "store/shown.h"

static const int STOP_SIGNALS[] = {SIGINT, SIGTERM, SIGHUP};
static volatile sig_atomic_t stop_signal;

static void note_signal(int number)
{
    stop_signal = number;
}

static void swap_handlers(void (*from)(int), void (*to)(int))
{
    for (size_t i = 0; i < ARRAY_LENGTH(STOP_SIGNALS); i++) {
        /* One that nohup or the shell has set to be ignored stays so. */
        struct sigaction old;
        if (sigaction(STOP_SIGNALS[i], NULL, &old) == 0 && old.sa_handler == from)
            sigaction(STOP_SIGNALS[i],
                      &(struct sigaction){.sa_handler = to, .sa_flags = SA_RESTART}, NULL);
    }
}

static int report_success(const checkpoint_request *r, const export_outcome *o)
{
    for (const char *line = text_view(&o->warnings), *end; (end = strchr(line, '\n'));
         line = end + 1) {
        finding f = {.severity = SEVERITY_WARNING};
        error_format(&f.summary, "%.*s", (int)(end - line), line);
        report_finding(&f);
    }
    text out = {0};
    text_format(&out, "wrote %" PRId64 " tensor%s as %s to %s: %s in %" PRId64 " file%s\n",
                o->n_tensors, o->n_tensors == 1 ? "" : "s", type_name(r->options.type),
                show(r->out).string, quantity_show_bytes(o->n_bytes).words, o->n_files,
                o->n_files == 1 ? "" : "s");
    return checkpoint_print(&out);
}

static int report_failure(const checkpoint_request *r, const muster_error *err, bool blames_source)
{
    if (!blames_source) {
        report_finding(&(finding){.summary = *err});
        return STATUS_ERROR;
    }
    text faults = {0};
    text_format(&faults, "%s\n", err->message);
    return checkpoint_refuse(r, &faults, &(text){0});
}

int checkpoint_export(const checkpoint_request *r)
{
    muster_error err;
    muster_checkpoint *c = checkpoint_open(r, &err);
    if (!c)
        return report_failure(r, &err, true);
    export_options options = r->options;
    options.stop = &stop_signal;
    export_outcome outcome = {0};
    signal(SIGXFSZ, SIG_IGN);
    swap_handlers(SIG_DFL, note_signal);
    bool failed = export_run(c, r->out, &options, &outcome, &err);
    swap_handlers(note_signal, SIG_DFL);
    muster_checkpoint_free(c);
    int status = failed ? report_failure(r, &err, outcome.is_source_damaged && !stop_signal)
                        : report_success(r, &outcome);
    text_clear(&outcome.warnings);
    if (stop_signal)
        raise(stop_signal);
    return status;
}

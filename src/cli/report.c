#include "cli/report.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "launch/printing.h"

void report_finding(const finding *f)
{
    printing_say_finding(NULL, f);
}

int report_usage(const muster_error *err, const char *fix)
{
    finding f = {.summary = *err};
    error_format(&f.fix, "%s", fix ? fix : "");
    report_finding(&f);
    return STATUS_USAGE;
}

int report_flush(void)
{
    if (fflush(stdout) == 0 && !ferror(stdout))
        return 0;
    finding f = {.severity = SEVERITY_ERROR};
    error_format(&f.summary, "cannot write to standard output: %s", strerror(errno));
    report_finding(&f);
    return STATUS_ERROR;
}

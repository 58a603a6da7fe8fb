/* muster explain: reads logs, and prints why their job failed. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/json.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/report.h"
#include "explain/story.h"

enum {
    JSON,
    HELP,
    N_FLAGS
};

static const flag FLAGS[N_FLAGS] = {
    [JSON] = {"--json", NULL, NULL, "print JSON"},
    [HELP] = {"--help", "-h", NULL, "show this help"},
};

static const char SEE_HELP[] = "'muster explain --help' says more";

static int print_help(void)
{
    puts("usage: muster explain [--json] LOG...\n\n"
         "Says why a job failed, whatever launched it. Give all the logs of one job; they may be\n"
         "gzipped. '-', or no LOG, reads standard input.\n\nFlags:");
    flags_print_help(FLAGS, N_FLAGS);
    return report_flush();
}

/* Gives *trouble a summary if the log could not be read. Returns whether it had any line. */
static bool read_log(story *s, const char *path, finding *trouble)
{
    bool is_input = strcmp(path, "-") == 0, is_empty = true;
    const char *name = is_input ? "standard input" : path;
    FILE *in = is_input ? stdin : fopen(path, "rbe");
    muster_error err;
    if (in ? story_read(s, in, name, &is_empty, &err) : FAIL(&err, "%s", strerror(errno))) {
        error_format(&trouble->summary, "could not read %s: %s", name, err.message);
        error_format(&trouble->file, "%s", name);
        error_format(&trouble->fix, "name files of text or gzip; pipe other formats in, unpacked");
    }
    if (in && !is_input)
        fclose(in);
    return !is_empty;
}

/* Clears the findings, of which those without a summary are none. */
static int print_findings(finding *findings, int count, bool wants_json)
{
    text out = {0};
    int status = 0;
    if (wants_json) {
        json_open_object(&out, NULL);
        json_open_array(&out, "findings");
    }
    for (finding *f = findings; f < findings + count; f++) {
        if (*f->summary.message) {
            (wants_json ? finding_write_json : finding_render)(f, &out);
            status = f->severity == SEVERITY_ERROR ? STATUS_ERROR : status;
        }
        finding_clear(f);
    }
    if (wants_json) {
        json_close_array(&out);
        json_close_object(&out);
        text_add(&out, "\n");
    }
    fputs(out.n_bytes ? text_view(&out) : "no failure found\n", stdout);
    text_clear(&out);
    return report_flush() ? STATUS_ERROR : status;
}

static int explain(char **paths, int n_paths, bool wants_json)
{
    finding *findings = calloc((size_t)n_paths + 1, sizeof *findings);
    if (!findings) {
        report_finding(&(finding){.summary = {"out of host memory"}});
        return STATUS_ERROR;
    }
    story s = {0};
    bool is_silent = true;
    int count = 1;
    for (int i = 0; i < n_paths; i++) {
        bool has_lines = read_log(&s, paths[i], &findings[count]);
        count += *findings[count].summary.message != '\0';
        is_silent &= !has_lines;
    }
    if (!story_conclude(&s, findings) && is_silent && count == 1) {
        findings->severity = SEVERITY_WARNING;
        error_format(&findings->summary, "the log is empty, so nothing is known of the job");
    }
    int status = print_findings(findings, count, wants_json);
    free(findings);
    return status;
}

int explain_main(char **words)
{
    const char *values[N_FLAGS] = {NULL};
    muster_error err;
    /* Flags may come among the paths, which are gathered at the front. */
    char **paths = words;
    int n_paths = 0;
    for (bool has_flags = true; *words;) {
        char **before = words;
        if (has_flags && strcmp(*words, "-") != 0 &&
            flags_read(FLAGS, N_FLAGS, &words, values, &err))
            return report_usage(&err, SEE_HELP);
        has_flags &= words == before || strcmp(words[-1], "--") != 0;
        if (*words)
            paths[n_paths++] = *words++;
    }
    if (values[HELP])
        return print_help();
    if (n_paths == 0 && isatty(STDIN_FILENO)) {
        error_format(&err, "no log was given; try 'muster explain slurm-1234.out'");
        return report_usage(&err, SEE_HELP);
    }
    char dash[] = "-", *input = dash;
    return n_paths ? explain(paths, n_paths, values[JSON]) : explain(&input, 1, values[JSON]);
}

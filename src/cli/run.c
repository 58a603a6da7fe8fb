/* muster run: from flags to a job, and from its outcome to a report. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "base/cores.h"
#include "base/error.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/report.h"
#include "launch/command.h"
#include "launch/launcher.h"
#include "probe/devices.h"

enum {
    DEFAULT_STOP_S = 30,
    MAX_STOP_S = 86400,
    GRACE_MS = 5000,
};

enum {
    NPROC,
    MODULE,
    NO_PYTHON,
    MASTER_ADDR,
    MASTER_PORT,
    STANDALONE,
    NNODES,
    NODE_RANK,
    SHUTDOWN_TIMEOUT,
    HELP,
};

static const flag FLAGS[] = {
    [NPROC] = {"--nproc-per-node", "-n", "N",
               "ranks: a number, gpu, cpu or auto (one per GPU, or 1)"},
    [MODULE] = {"--module", "-m", NULL, "SCRIPT is a module, as for python -m"},
    [NO_PYTHON] = {"--no-python", NULL, NULL, "SCRIPT is a program"},
    [MASTER_ADDR] = {"--master-addr", NULL, "HOST", "where ranks find rank 0 (127.0.0.1)"},
    [MASTER_PORT] = {"--master-port", NULL, "PORT", "rank 0's port (a free one)"},
    [STANDALONE] = {"--standalone", NULL, NULL, "use the defaults of those two, whatever is given"},
    [NNODES] = {"--nnodes", NULL, "1", "nodes; only 1"},
    [NODE_RANK] = {"--node-rank", NULL, "0", "this node's number; only 0"},
    [SHUTDOWN_TIMEOUT] = {"--shutdown-timeout", NULL, "SECONDS",
                          "how long ranks may take to stop on a signal (30)"},
    [HELP] = {"--help", "-h", NULL, "show this help"},
    {.name = "--duplicate-stderr-filters"},
    {.name = "--duplicate-stdout-filters"},
    {.name = "--event-log-handler"},
    {.name = "--exit-barrier-timeout"},
    {.name = "--local-addr"},
    {.name = "--local-ranks-filter"},
    {.name = "--log-dir"},
    {.name = "--log-line-prefix-template"},
    {.name = "--logs-specs"},
    {.name = "--max-restarts"},
    {.name = "--monitor-interval"},
    {.name = "--numa-binding"},
    {.name = "--print-completion"},
    {.name = "--rdzv-backend"},
    {.name = "--rdzv-conf"},
    {.name = "--rdzv-endpoint"},
    {.name = "--rdzv-id"},
    {.name = "--redirects", .letter = "-r"},
    {.name = "--role"},
    {.name = "--run-path"},
    {.name = "--signals-to-handle"},
    {.name = "--start-method"},
    {.name = "--tee", .letter = "-t"},
    {.name = "--virtual-local-rank"},
};

static const char SEE_HELP[] = "'muster run --help' lists the flags";

static int print_help(void)
{
    puts("usage: muster run [FLAGS] SCRIPT [ARGS...]\n\n"
         "Runs SCRIPT once per rank on this node, with torchrun's variables. The first rank to\n"
         "fail ends the others, and gives the exit status. PYTHON_EXEC picks the interpreter.\n\n"
         "Flags, also spelt with underscores (defaults in brackets):");
    flags_print_help(FLAGS, ARRAY_LENGTH(FLAGS));
    return report_flush();
}

static int count_gpus(void)
{
    int root_fd = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (root_fd < 0)
        return 0;
    int n = devices_count_gpus(root_fd);
    close(root_fd);
    return n;
}

static int count_cores(void)
{
    return (int)max_i64(cores_probe("").n_allowed, 1);
}

static int count_ranks(const char *value, int *out, muster_error *err)
{
    if (!value) {
        *out = (int)max_i64(count_gpus(), 1);
    } else if (strcmp(value, "cpu") == 0) {
        *out = count_cores();
    } else if (strcmp(value, "auto") == 0) {
        int n_gpus = count_gpus();
        *out = n_gpus > 0 ? n_gpus : count_cores();
    } else if (strcmp(value, "gpu") == 0) {
        *out = count_gpus();
        if (*out == 0)
            return FAIL(err, "-n (--nproc-per-node) is gpu, but no NVIDIA or AMD GPU is visible; "
                             "give a number");
    } else if (!flags_read_number(value, 1, JOB_MAX_RANKS, out)) {
        return FAIL(err,
                    "-n (--nproc-per-node) is '%s'; use a number from 1 to %d, gpu, cpu or auto",
                    value, JOB_MAX_RANKS);
    }
    return 0;
}

static int check_one_node(const char *const *values, muster_error *err)
{
    const char *nnodes = values[NNODES];
    if (nnodes && strcmp(nnodes, "1") != 0 && strcmp(nnodes, "1:1") != 0)
        return FAIL(err, "--nnodes is '%s', but muster run starts ranks on one node; use 1",
                    nnodes);
    if (values[NODE_RANK] && strcmp(values[NODE_RANK], "0") != 0)
        return FAIL(err, "--node-rank is '%s', but muster run starts ranks on one node; use 0",
                    values[NODE_RANK]);
    return 0;
}

static int read_master(const char *const *values, job *out, muster_error *err)
{
    const char *host = values[MASTER_ADDR];
    const char *port = values[MASTER_PORT];
    if (host && (host[0] == '\0' || host[0] == '-'))
        return FAIL(err, "--master-addr is '%s'; use a name or an address of this node", host);
    if (port && !flags_read_number(port, 0, 65535, &out->master_port))
        return FAIL(err, "--master-port is '%s'; use a number up to 65535, or 0 for a free one",
                    port);
    out->master_addr = host && !values[STANDALONE] ? host : "127.0.0.1";
    if (values[STANDALONE])
        out->master_port = 0;
    return 0;
}

static int read_timeout(const char *value, job *out, muster_error *err)
{
    int stop_s = DEFAULT_STOP_S;
    if (value && !flags_read_number(value, 0, MAX_STOP_S, &stop_s))
        return FAIL(err, "--shutdown-timeout is '%s'; use whole seconds from 0 to %d", value,
                    MAX_STOP_S);
    out->stop_ms = stop_s * 1000;
    out->grace_ms = value ? out->stop_ms : GRACE_MS;
    return 0;
}

static int read_job(const char *const *values, char *const *words, job *out, muster_error *err)
{
    if (count_ranks(values[NPROC], &out->n_ranks, err) || check_one_node(values, err) ||
        read_master(values, out, err) || read_timeout(values[SHUTDOWN_TIMEOUT], out, err))
        return -1;
    if (values[MODULE] && values[NO_PYTHON])
        return FAIL(err, "--module needs Python, and --no-python forbids it; leave one out");
    if (!words[0])
        return FAIL(err, "no script was given; try 'muster run -n 2 train.py'");
    out->is_python = !values[NO_PYTHON];
    return 0;
}

static int run_job(const job *j)
{
    outcome result;
    launcher_run(j, &result);
    if (result.n_survivors > 0) {
        finding stuck = {.severity = SEVERITY_WARNING};
        error_format(&stuck.summary, "SIGKILL has not ended %d of the job's processes",
                     result.n_survivors);
        report_finding(&stuck);
    }
    report_finding(&result.finding);
    return result.status;
}

int run_main(char **words)
{
    const char *values[ARRAY_LENGTH(FLAGS)] = {NULL};
    muster_error err;
    if (flags_read(FLAGS, ARRAY_LENGTH(FLAGS), &words, values, &err))
        return report_usage(&err, SEE_HELP);
    if (values[HELP])
        return print_help();
    job j = {.n_ranks = 0};
    if (read_job(values, words, &j, &err))
        return report_usage(&err, SEE_HELP);

    command_kind kind = values[MODULE] ? COMMAND_MODULE : COMMAND_SCRIPT;
    command c;
    if (command_build(j.is_python ? kind : COMMAND_PROGRAM, words, &c, &err))
        return report_usage(&err, NULL);
    j.argv = c.argv;
    int status = run_job(&j);
    command_clear(&c);
    return status;
}

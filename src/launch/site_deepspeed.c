#include "launch/site_deepspeed.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"
#include "base/error.h"
#include "node/machine.h"
#include "place/hostname.h"
#include "place/shell.h"

bool site_has_hostfile(const char *path)
{
    struct stat file;
    if (stat(path ? path : DEEPSPEED_HOSTFILE, &file) == 0)
        return S_ISREG(file.st_mode) || S_ISFIFO(file.st_mode);
    /* Reading it will then say what is in the way. */
    return path && errno != ENOENT && errno != ENOTDIR;
}

bool site_is_sent(const site *s, const deepspeed_hosts *d)
{
    return s->kind == SITE_HOSTFILE ||
           (s->kind == SITE_ALLOCATION && (s->n_members > 1 || d->is_forced));
}

/* A filter's slots are the machine's own numbers, whatever the environment has hidden. */
static int count_all_gpus(void)
{
    word_list variables = {0};
    words_add(&variables, "PATH=");
    gpu_list gpus = {0};
    if (!variables.failed)
        machine_list_gpus("", &variables, &gpus);
    words_clear(&variables);
    return gpus.count;
}

static int filter_this_host(const site_request *r, hostfile *out, muster_error *err)
{
    int n_gpus = count_all_gpus();
    if (hostfile_add(out, "localhost", n_gpus, err))
        return -1;
    out->hosts[0].is_narrowed = n_gpus > 0;
    muster_error cause;
    if (r->include ? hostfile_include(out, r->include, &cause)
                   : hostfile_exclude(out, r->exclude, &cause))
        return FAIL(err, "%s (with no hostfile, the one host is localhost, with %d GPU%s)",
                    cause.message, n_gpus, n_gpus == 1 ? "" : "s");
    return 0;
}

static int read_hostfile(const site_request *r, hostfile *out, muster_error *err)
{
    if (hostfile_read(r->hostfile, out, err) ||
        (r->include && hostfile_include_any(out, r->include, err)) ||
        (r->exclude && hostfile_exclude(out, r->exclude, err)))
        return -1;
    if (r->n_nodes > out->count)
        return FAIL(err, "%s is %d, but the hostfile has %d", r->nodes_flag, r->n_nodes,
                    out->count);
    return 0;
}

static int meet_by_hand(site_request *r, const deepspeed_hosts *d, site *s, muster_error *err)
{
    if (r->node_rank < 0 || r->node_rank >= r->n_nodes)
        return FAIL(err,
                    "--no_ssh needs this node's place in the hostfile; give --node_rank, from "
                    "0 to %d",
                    r->n_nodes - 1);
    for (int i = 0; i < r->n_nodes; i++)
        words_add(&s->hosts, s->file.hosts[i].name);
    if (!d->has_endpoint)
        r->endpoint_host =
            d->master_addr ? d->master_addr : hostname_machine(s->file.hosts[0].name);
    r->is_by_hand = true;
    return 0;
}

static int check_slurm(const site_request *r, muster_error *err)
{
    if (!getenv("SLURM_JOB_ID") || !getenv("SLURM_JOB_NODELIST"))
        return FAIL(err, "--launcher slurm needs a Slurm job, and muster does not ask for one; "
                         "run it in a batch script or under salloc");
    if (r->include || r->exclude)
        return FAIL(err,
                    "with --launcher slurm, Slurm picks the nodes and their GPUs; leave out %s",
                    r->include ? "--include" : "--exclude");
    return 0;
}

/* Turns *r into what site_find() is to look for, among the hosts that s->file has. */
static int choose_way(site_request *r, const deepspeed_hosts *d, site *s, muster_error *err)
{
    if (!r->n_nodes) {
        r->n_nodes = s->file.count;
        r->nodes_flag = "the hostfile's number of hosts";
    }
    r->is_standalone = r->n_nodes == 1 && (!d->is_forced || d->is_by_hand);
    if (r->is_standalone)
        return 0;
    if (d->is_by_hand || d->uses_slurm)
        r->hostfile = NULL;
    if (d->is_by_hand)
        return meet_by_hand(r, d, s, err);
    if (r->node_rank > 0)
        return FAIL(err,
                    "--node_rank is %d, but this would start every node of the hostfile; add "
                    "--no_ssh if you start each yourself",
                    r->node_rank);
    r->node_rank = -1;
    return d->uses_slurm ? check_slurm(r, err) : 0;
}

/* Slurm numbers the nodes its own way. A node that the file does not name takes any line left. */
static void follow_slurms_order(site *s)
{
    listed_host *hosts = s->file.hosts;
    for (int i = 0; i < min_i64(s->hosts.count, s->file.count); i++) {
        for (int k = 0; k < s->file.count; k++) {
            if (strcmp(hostname_machine(hosts[k].name), s->hosts.items[i]) != 0)
                continue;
            listed_host found = hosts[k];
            hosts[k] = hosts[i];
            hosts[i] = found;
            break;
        }
    }
}

static int find_listed(site_request *r, const deepspeed_hosts *d, site *s, muster_error *err)
{
    if (r->is_standalone)
        return FAIL(err, "--standalone uses this host alone; leave out it or --hostfile");
    r->hostfile = r->hostfile ? r->hostfile : DEEPSPEED_HOSTFILE;
    if (read_hostfile(r, &s->file, err) || choose_way(r, d, s, err) || site_find(r, s, err))
        return -1;
    if (d->uses_slurm)
        follow_slurms_order(s);
    return 0;
}

static int find_unlisted(site_request *r, const deepspeed_hosts *d, site *s, muster_error *err)
{
    r->hostfile = NULL;
    bool is_filtered = r->include || r->exclude;
    if (is_filtered && filter_this_host(r, &s->file, err))
        return -1;
    r->is_standalone |= is_filtered;
    if (site_find(r, s, err))
        return -1;
    /* It would wait for nodes that nobody is going to start. */
    bool is_in_vain = s->kind == SITE_NODES && r->node_rank < 0 && !d->has_endpoint;
    if (is_in_vain || (is_filtered && r->n_nodes > 1))
        return FAIL(err, "%s is %d, but there is no hostfile; give --hostfile%s", r->nodes_flag,
                    r->n_nodes, is_filtered ? "" : ", or start each node with its --node_rank");
    return 0;
}

/* DeepSpeed too disregards these for a job that stays here. */
static int prepare_sending(const deepspeed_hosts *d, site *s, muster_error *err)
{
    if (d->has_venv_script)
        return FAIL(err, "muster is standing in for DeepSpeed, and has no --venv_script; source "
                         "the script first, and every node gets that environment");
    if (d->launcher_arguments && (s->kind != SITE_ALLOCATION || !d->uses_slurm))
        return FAIL(err, "muster is standing in for DeepSpeed, and runs neither pdsh nor mpirun; "
                         "leave out --launcher_args, or give --launcher slurm if they are srun's");
    muster_error cause;
    if (d->launcher_arguments && shell_split(d->launcher_arguments, &s->srun_flags, &cause))
        return FAIL(err, "in --launcher_args, %s", cause.message);
    return s->kind == SITE_ALLOCATION ? site_read_variables(s, err) : 0;
}

int site_find_deepspeeds(const site_request *request, const deepspeed_hosts *d, site *out,
                         muster_error *err)
{
    site_request r = *request;
    bool is_listed = (r.hostfile || !r.is_standalone) && site_has_hostfile(r.hostfile);
    if (is_listed ? find_listed(&r, d, out, err) : find_unlisted(&r, d, out, err))
        return -1;
    return site_is_sent(out, d) ? prepare_sending(d, out, err) : 0;
}

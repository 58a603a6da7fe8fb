#include "launch/site.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/hash.h"
#include "node/variables.h"
#include "place/hostlist.h"
#include "place/hostname.h"

enum {
    JOIN_MS = 120000,
    /* People start the nodes one by one. */
    MANUAL_JOIN_MS = 600000,
};

/* Slurm's steps above this are the batch script, salloc's shell and the like. */
#define LAST_PLAIN_STEP 0xfffffff0LL

/* -1 if the variable is unset, or is no count. */
static int64_t read_number(const char *name)
{
    const char *value = getenv(name);
    char *end = NULL;
    long long number = value ? strtoll(value, &end, 10) : -1;
    return value && end != value && *end == '\0' && number >= 0 ? number : -1;
}

static const char *read_string(const char *name)
{
    const char *value = getenv(name);
    return value ? value : "";
}

/* The id only has to differ between one user's jobs. */
static void name_meeting(site *s, const char *kind, const char *first, const char *second)
{
    uint64_t hash = hash_add(HASH_START, first, strlen(first));
    hash = hash_add(hash_add(hash, "\n", 1), second, strlen(second));
    snprintf(s->meeting, sizeof s->meeting, "%s-%012" PRIx64, kind, hash >> 16);
}

static int expand_hosts(const char *name, word_list *out, muster_error *err)
{
    muster_error cause;
    if (hostlist_expand(read_string(name), out, &cause))
        return FAIL(err, "cannot read Slurm's %s: %s", name, cause.message);
    return 0;
}

static int expand_counts(const char *name, int n_hosts, list *out, muster_error *err)
{
    muster_error cause;
    if (hostlist_expand_counts(read_string(name), out, &cause))
        return FAIL(err, "cannot read Slurm's %s: %s", name, cause.message);
    if (out->count != n_hosts)
        return FAIL(err, "Slurm's %s has %d counts for %d nodes", name, (int)out->count, n_hosts);
    return 0;
}

static int take_first(site *s, const char *owner, muster_error *err)
{
    int n_asked = s->request.n_nodes;
    if (n_asked > s->hosts.count)
        return FAIL(err, "%s is %d, but %s has %d", s->request.nodes_flag, n_asked, owner,
                    s->hosts.count);
    s->n_members = n_asked ? n_asked : s->hosts.count;
    return 0;
}

int site_read_variables(site *s, muster_error *err)
{
    int status = hostfile_read_variables(&s->variables, err);
    /* Accelerate writes its whole environment there, and this would name every host alike. */
    words_unset(&s->variables, "SLURMD_NODENAME");
    return status;
}

static int read_hostfile(const site_request *r, hostfile *out, muster_error *err)
{
    if (hostfile_read(r->hostfile, out, err) ||
        (r->include && hostfile_include(out, r->include, err)))
        return -1;
    return r->exclude ? hostfile_exclude(out, r->exclude, err) : 0;
}

static int find_hostfile(site *s, muster_error *err)
{
    s->kind = SITE_HOSTFILE;
    if ((s->file.count == 0 && read_hostfile(&s->request, &s->file, err)) ||
        site_read_variables(s, err))
        return -1;
    for (int i = 0; i < s->file.count; i++)
        words_add(&s->hosts, s->file.hosts[i].name);
    return take_first(s, "the hostfile", err);
}

static int find_allocation(site *s, muster_error *err)
{
    s->kind = SITE_ALLOCATION;
    if (expand_hosts("SLURM_JOB_NODELIST", &s->hosts, err) || take_first(s, "the Slurm job", err))
        return -1;
    /* Where no tasks were asked for, Slurm counts one for each CPU. */
    bool has_tasks = getenv("SLURM_NTASKS") || getenv("SLURM_NTASKS_PER_NODE");
    if (has_tasks && expand_counts("SLURM_TASKS_PER_NODE", s->hosts.count, &s->counts, NULL))
        list_clear(&s->counts);
    char srun[PATH_MAX];
    bool is_on_the_node = s->hosts.count == 1 && getenv("SLURMD_NODENAME");
    if (is_on_the_node && (getenv("SLURM_STEP_ID") || command_find("", "srun", srun, NULL)))
        s->kind = SITE_ALONE;
    return 0;
}

static int take_task(site *s, const char *rank_name, const char *size_name, muster_error *err)
{
    int64_t index = read_number(rank_name), n_tasks = read_number(size_name);
    if (index < 0 || index >= n_tasks || n_tasks > INT32_MAX)
        return FAIL(err, "%s is '%s' and %s is '%s', which name no task", rank_name,
                    read_string(rank_name), size_name, read_string(size_name));
    s->kind = n_tasks > 1 ? SITE_TASKS : SITE_ALONE;
    s->n_members = (int)n_tasks;
    s->index = (int)index;
    return 0;
}

/* Tasks are taken to fill one node after another, which holds at least for one task on each. */
static int list_task_hosts(site *s, muster_error *err)
{
    word_list nodes = {0};
    list counts = {0};
    int status = expand_hosts("SLURM_STEP_NODELIST", &nodes, err) ||
                 expand_counts("SLURM_STEP_TASKS_PER_NODE", nodes.count, &counts, err);
    for (int i = 0; status == 0 && i < nodes.count; i++) {
        for (int k = 0; k < counts.items[i] && s->hosts.count < s->n_members; k++)
            words_add(&s->hosts, nodes.items[i]);
    }
    words_clear(&nodes);
    list_clear(&counts);
    return -status;
}

static int find_step(site *s, muster_error *err)
{
    snprintf(s->meeting, sizeof s->meeting, "slurm-%" PRId64 ".%" PRId64,
             read_number("SLURM_JOB_ID"), read_number("SLURM_STEP_ID"));
    if (take_task(s, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", err))
        return -1;
    return s->kind == SITE_TASKS ? list_task_hosts(s, err) : 0;
}

static int find_mpirun(site *s, muster_error *err)
{
    const char *server = getenv("OMPI_MCA_orte_hnp_uri");
    name_meeting(s, "mpi", read_string("PMIX_NAMESPACE"), server ? server : "");
    return take_task(s, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", err);
}

static int find_nodes(site *s, muster_error *err)
{
    const site_request *r = &s->request;
    if (!r->endpoint_host || r->endpoint_port == 0)
        return FAIL(err,
                    "%s is %d, but muster does not know the other nodes; run it in a Slurm "
                    "job, give --hostfile, or give each node --rdzv-endpoint HOST:PORT",
                    r->nodes_flag, r->n_nodes);
    s->kind = SITE_NODES;
    s->n_members = r->n_nodes;
    s->index = r->node_rank;
    /* Nodes may know the host by different names. */
    char port[16];
    snprintf(port, sizeof port, "%d", r->endpoint_port);
    const char *id = r->rendezvous_id ? r->rendezvous_id : r->endpoint_host;
    name_meeting(s, "nodes", id, port);
    return 0;
}

bool site_is_in_step(void)
{
    int64_t step = read_number("SLURM_STEP_ID");
    return step >= 0 && step <= LAST_PLAIN_STEP;
}

/* In the shell of `srun --pty bash`, job control gives each command a group of its own. */
static bool is_task_of_step(void)
{
    bool is_typed = getenv("SLURM_PTY_PORT") && getpgrp() != getsid(0) &&
                    read_number("SLURM_PROCID") == 0 && isatty(STDIN_FILENO);
    return site_is_in_step() && !is_typed;
}

static int64_t count_mpiruns_nodes(void)
{
    int64_t n_local = read_number("OMPI_COMM_WORLD_LOCAL_SIZE");
    int64_t n_nodes = read_number("OMPI_MCA_orte_num_nodes");
    return n_nodes > 0 || n_local <= 0 ? n_nodes : read_number("OMPI_COMM_WORLD_SIZE") / n_local;
}

/* mpirun comes before Slurm, whose variables then describe mpirun's daemons. Flags that agree with
 * either add nothing; flags that do not are the user's own arrangement. */
static int find_unlisted(site *s, muster_error *err)
{
    const site_request *r = &s->request;
    if (r->is_by_hand)
        return find_nodes(s, err);
    if (read_number("SLURM_HET_SIZE") > 1 && !r->n_nodes)
        return FAIL(err,
                    "this Slurm job is heterogeneous, and muster does not join its parts by "
                    "itself; give --nnodes, and for several parts --rdzv-endpoint on each node");
    bool is_mpirun = getenv("OMPI_COMM_WORLD_RANK") != NULL;
    if (is_mpirun && (!r->n_nodes || r->n_nodes == count_mpiruns_nodes()))
        return find_mpirun(s, err);
    bool is_step = !is_mpirun && is_task_of_step();
    if (is_step && (!r->n_nodes || r->n_nodes == read_number("SLURM_STEP_NUM_NODES")))
        return find_step(s, err);
    if (!is_mpirun && !is_step && read_number("PMI_SIZE") > 1 && !r->n_nodes)
        return FAIL(err, "this mpiexec is not Open MPI's, and names no job; start one task on each "
                         "node, with --nnodes and --rdzv-endpoint");
    bool is_placed_by_user = r->node_rank >= 0 || (r->endpoint_host && !r->n_nodes);
    if (getenv("SLURM_JOB_ID") && getenv("SLURM_JOB_NODELIST") && !is_mpirun && !is_step &&
        !is_placed_by_user)
        return find_allocation(s, err);
    return r->n_nodes > 1 ? find_nodes(s, err) : 0;
}

static int refuse_nesting(muster_error *err)
{
    const char *name = getenv(VARIABLE_RUN) ? VARIABLE_RUN : "TORCHELASTIC_RUN_ID";
    if (!getenv(name))
        return 0;
    return FAIL(err,
                "muster run was started inside rank %s of another job, so each rank would start "
                "ranks; run the script itself there, or unset %s if that is meant",
                getenv("RANK") ? getenv("RANK") : "0", name);
}

int site_find(const site_request *request, site *out, muster_error *err)
{
    out->request = *request;
    out->n_members = 1;
    if (refuse_nesting(err))
        return -1;
    if (!request->is_standalone &&
        (request->hostfile ? find_hostfile(out, err) : find_unlisted(out, err)))
        return -1;
    if (out->kind == SITE_ALONE && request->node_rank > 0 && request->n_nodes <= 1)
        return FAIL(err, "--node-rank is '%d', but the job has one node; give --nnodes too",
                    request->node_rank);
    if (out->kind == SITE_ALONE)
        out->meeting[0] = '\0';
    int own_ms = out->kind == SITE_NODES ? MANUAL_JOIN_MS : JOIN_MS;
    out->join_ms = request->join_ms ? request->join_ms : own_ms;
    return out->hosts.failed ? FAIL_MEMORY(err) : 0;
}

int site_count(const site *s, int index)
{
    return index < s->counts.count ? (int)s->counts.items[index] : 0;
}

int site_count_slots(const site *s, int index)
{
    return index < s->file.count ? (int)s->file.hosts[index].slots.count : 0;
}

void site_list_slots(const site *s, int index, text *out)
{
    if (index >= s->file.count || !s->file.hosts[index].is_narrowed)
        return;
    const list *slots = &s->file.hosts[index].slots;
    for (int i = 0; i < slots->count; i++)
        text_format(out, "%s%d", i ? "," : "", (int)slots->items[i]);
}

const char *site_host(const site *s, int index)
{
    return index < s->hosts.count ? hostname_machine(s->hosts.items[index]) : NULL;
}

void site_clear(site *s)
{
    words_clear(&s->hosts);
    list_clear(&s->counts);
    hostfile_clear(&s->file);
    words_clear(&s->srun_flags);
    words_clear(&s->variables);
}

#include "launch/roster.h"

#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "launch/grant.h"
#include "node/machine.h"

enum {
    /* The leader hears about this many pulses a second, at most. */
    PULSES_PER_S = 1000,
};

int roster_create(int n_seats, roster *out, muster_error *err)
{
    *out = (roster){.seats = array_create(n_seats, sizeof(seat))};
    if (!out->seats)
        return FAIL_MEMORY(err);
    out->n_seats = n_seats;
    return 0;
}

static int compare_hosts(const void *a, const void *b)
{
    const seat *first = *(const seat *const *)a, *second = *(const seat *const *)b;
    int order = strcmp(first->hello.host, second->hello.host);
    return order ? order : (first > second) - (first < second);
}

/* Only tasks share a node. Any other two members on one machine are two nodes to their user. */
static int group(roster *r, bool may_share, muster_error *err)
{
    seat **sorted = array_create(r->n_seats, sizeof(seat *));
    if (!sorted)
        return FAIL_MEMORY(err);
    for (int i = 0; i < r->n_seats; i++)
        sorted[i] = &r->seats[i];
    qsort(sorted, (size_t)r->n_seats, sizeof(seat *), compare_hosts);
    seat *head = NULL;
    for (int i = 0; i < r->n_seats; i++) {
        if (!head || !may_share || strcmp(head->hello.host, sorted[i]->hello.host) != 0)
            head = sorted[i];
        sorted[i]->head = (int)(head - r->seats);
        sorted[i]->share.first_local_rank = head->n_mates++;
    }
    free(sorted);
    return 0;
}

static int count_ranks(const seat *head, const job *j, const site *s)
{
    if (head->n_mates > 1)
        return head->n_mates;
    if (head->hello.n_asked)
        return head->hello.n_asked;
    if (site_count_slots(s, head->head))
        return site_count_slots(s, head->head);
    if (head->hello.n_gpus)
        return head->hello.n_gpus;
    /* DeepSpeed believes CUDA_VISIBLE_DEVICES without looking. */
    int n_listed = j->is_deepspeed ? machine_count_listed(head->hello.visible) : 0;
    return n_listed ? n_listed : (int)max_i64(site_count(s, head->head), 1);
}

static bool lists(const text *gpus, const char *gpu, size_t n_bytes)
{
    for (const char *next = text_view(gpus); *next; next += *next == ',') {
        size_t n_next = strcspn(next, ",");
        if (n_next == n_bytes && memcmp(next, gpu, n_bytes) == 0)
            return true;
        next += n_next;
    }
    return false;
}

/* With --gpus-per-task each task is shown its own GPU alone. Unless a cgroup has renumbered them,
 * the lists can be joined: then cuda:LOCAL_RANK is a task's own, and it can reach its peers'. */
static void pool_gpus(roster *r)
{
    for (const seat *mate = r->seats; mate < r->seats + r->n_seats; mate++) {
        seat *head = &r->seats[mate->head];
        size_t n_bytes = strcspn(mate->hello.visible, ",");
        if (head->n_mates < 2 || mate->hello.n_gpus == 0 || mate->hello.n_gpus >= head->n_mates ||
            lists(&head->visible, mate->hello.visible, n_bytes))
            continue;
        text_add(&head->visible, head->visible.n_bytes ? "," : "");
        text_append(&head->visible, mate->hello.visible, n_bytes);
    }
}

static int count_gpus(const seat *head)
{
    if (head->visible.n_bytes == 0 || head->hello.n_gpus == 0)
        return head->hello.n_gpus;
    int count = 1;
    for (const char *c = text_view(&head->visible); *c; c++)
        count += *c == ',';
    return count;
}

static int check_node(const seat *head, const job *j, finding *problem)
{
    const hello *h = &head->hello;
    int n_local = head->share.n_local, n_gpus = count_gpus(head);
    if (head->n_mates > 1 && h->is_number && h->n_asked != 1 && h->n_asked != head->n_mates) {
        error_format(&problem->fix, "start one task on each node, or leave out -n");
        return FAIL(&problem->summary, "%s has %d tasks that each run muster, but -n is %d",
                    h->host, head->n_mates, h->n_asked);
    }
    if (n_local > JOB_MAX_RANKS)
        return FAIL(&problem->summary, "%s would run %d ranks, and the limit is %d", h->host,
                    n_local, JOB_MAX_RANKS);
    if (n_gpus == 0 || n_local <= n_gpus || j->shares_gpus)
        return 0;
    problem->cause = CAUSE_INVALID_DEVICE_ORDINAL;
    if (head->n_mates > 1)
        error_format(&problem->fix,
                     "give srun --gpus-per-node=%d in place of --gpus-per-task, "
                     "which hides the other tasks' GPUs; or start fewer tasks",
                     n_local);
    else
        error_format(&problem->fix, "use %s %d; or add --share-gpus, if the script can",
                     j->is_deepspeed ? "--num_gpus" : "-n", n_gpus);
    return FAIL(&problem->summary, "%s would run %d ranks, but they see only %d GPU%s", h->host,
                n_local, n_gpus, n_gpus == 1 ? "" : "s");
}

static int place_nodes(roster *r, const job *j, const site *s, finding *problem)
{
    for (int i = 0; i < r->n_seats; i++) {
        seat *head = &r->seats[i];
        if (head->head != i)
            continue;
        site_list_slots(s, i, &head->visible);
        head->share.n_local = count_ranks(head, j, s);
        head->share.node = r->n_nodes++;
        head->share.first_rank = r->n_ranks;
        if (check_node(head, j, problem)) {
            finding_place(problem, head->hello.host, -1);
            return -1;
        }
        r->n_ranks += head->share.n_local;
    }
    return 0;
}

/* A job that silently trains on fewer GPUs than it pays for is worse than one that does not start.
 */
static int check_grant(const roster *r, const job *j, const site *s, finding *problem)
{
    int n_seen = 0, n_granted = grant_count_gpus(s);
    for (int i = 0; i < r->n_seats; i++)
        n_seen += r->seats[i].hello.n_gpus;
    if (j->n_ranks > 0 || n_seen == 0 || n_seen >= n_granted || s->n_members < s->hosts.count)
        return 0;
    error_format(&problem->fix,
                 "start the job as 'srun muster run ...', or ask Slurm for --gpus-per-node");
    return FAIL(&problem->summary, "the Slurm job has %d GPUs, but srun gave muster only %d",
                n_granted, n_seen);
}

static void add_run(text *out, int count, int n_repeats)
{
    text_format(out, "%s%d", out->n_bytes ? "," : "", count);
    if (n_repeats > 1)
        text_format(out, "(x%d)", n_repeats);
}

static void write_ranks_per_node(roster *r)
{
    int count = r->seats[0].share.n_local, n_repeats = 0;
    for (int i = 0; i < r->n_seats; i++) {
        if (r->seats[i].head != i)
            continue;
        if (r->seats[i].share.n_local != count) {
            add_run(&r->ranks_per_node, count, n_repeats);
            count = r->seats[i].share.n_local;
            n_repeats = 0;
        }
        n_repeats++;
    }
    add_run(&r->ranks_per_node, count, n_repeats);
}

static const char *choose_master(const roster *r, const job *j, const site *s)
{
    if (s->kind == SITE_NODES)
        return s->request.endpoint_host;
    if (j->master_addr[0])
        return j->master_addr;
    return r->n_nodes == 1 ? "127.0.0.1" : r->seats[0].hello.host;
}

static int choose_pulse_ms(const roster *r, const job *j)
{
    int soonest_ms = j->hang_ms && j->hang_ms < j->stall_ms ? j->hang_ms : j->stall_ms;
    int64_t relaxed_ms = max_i64(1000, (int64_t)r->n_ranks * 1000 / PULSES_PER_S);
    return (int)min_i64(relaxed_ms, max_i64(soonest_ms / 5, 100));
}

static void complete(const roster *r, const job *j, const site *s, seat *mate)
{
    const seat *head = &r->seats[mate->head];
    assignment *a = &mate->share;
    a->host = mate->hello.host;
    a->node = head->share.node;
    a->n_local = head->share.n_local;
    a->n_own = head->n_mates > 1 ? 1 : a->n_local;
    a->first_rank = head->share.first_rank + a->first_local_rank;
    a->keeps_cores = head->share.keeps_cores;
    a->visible = text_view(&head->visible);
    a->n_ranks = r->n_ranks;
    a->n_nodes = r->n_nodes;
    a->ranks_per_node = text_view(&r->ranks_per_node);
    a->master_addr = choose_master(r, j, s);
    a->master_port = s->kind == SITE_NODES ? s->request.endpoint_port : j->master_port;
    a->max_restarts = j->max_restarts;
    a->pulse_ms = choose_pulse_ms(r, j);
}

int roster_assign(roster *r, const job *j, const site *s, finding *problem)
{
    if (group(r, s->kind == SITE_TASKS, &problem->summary))
        return -1;
    pool_gpus(r);
    if (check_grant(r, j, s, problem) || place_nodes(r, j, s, problem))
        return -1;
    write_ranks_per_node(r);
    for (const seat *mate = r->seats; mate < r->seats + r->n_seats; mate++) {
        seat *head = &r->seats[mate->head];
        head->share.keeps_cores |= strcmp(mate->hello.cores, head->hello.cores) != 0;
    }
    for (int i = 0; i < r->n_seats; i++)
        complete(r, j, s, &r->seats[i]);
    return 0;
}

void roster_clear(roster *r)
{
    for (int i = 0; i < r->n_seats; i++)
        text_clear(&r->seats[i].visible);
    free(r->seats);
    text_clear(&r->ranks_per_node);
    *r = (roster){0};
}

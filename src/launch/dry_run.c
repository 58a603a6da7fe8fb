/* --dry-run: the real roster and setup, with this host standing in for every other. */
#include "launch/launcher.h"

#include <stdio.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "launch/front.h"
#include "launch/grant.h"
#include "launch/printing.h"
#include "launch/roster.h"
#include "launch/starter.h"
#include "node/machine.h"
#include "node/setup.h"

typedef struct {
    job *job; /* a copy */
    const site *site;
    run_folder folder;
    text hello;
    word_list hosts;
    roster roster;
    setup setup;
    const assignment *served; /* by the setup */
} rehearsal;

static void name_hosts(rehearsal *r)
{
    const site *s = r->site;
    const char *local_size = getenv("OMPI_COMM_WORLD_LOCAL_SIZE");
    int64_t n_mates = s->kind == SITE_TASKS && local_size ? strtol(local_size, NULL, 10) : 1;
    for (int i = 0; i < s->n_members; i++) {
        int node = (int)(i / max_i64(n_mates, 1));
        if (site_host(s, i))
            words_add(&r->hosts, site_host(s, i));
        else if (node == max_i64(s->index, 0))
            words_add(&r->hosts, machine_name());
        else
            words_format(&r->hosts, "(node %d)", node);
    }
}

static int fill_roster(rehearsal *r, finding *problem)
{
    name_hosts(r);
    bool is_remote = r->site->kind == SITE_ALLOCATION || r->site->kind == SITE_HOSTFILE;
    if (machine_introduce(r->job, &r->hello, &problem->summary) && !is_remote)
        return -1;
    if (r->hosts.failed || roster_create(r->site->n_members, &r->roster, NULL))
        return FAIL_MEMORY(&problem->summary);
    hello h = protocol_get_hello(&(packet){.next = r->hello.bytes, .n_left = r->hello.n_bytes});
    /* That a login node has no GPU says nothing against --numa-binding. */
    if (is_remote && h.n_gpus == 0 && r->job->binding != BINDING_SHARES)
        r->job->binding = BINDING_OFF;
    for (int i = 0; i < r->roster.n_seats; i++) {
        if (r->site->kind == SITE_ALLOCATION && grant_guess_gpus(r->site, i) > 0) {
            h.n_gpus = grant_guess_gpus(r->site, i);
            if (r->job->n_ranks == RANKS_PER_GPU || r->job->n_ranks == RANKS_AUTO)
                h.n_asked = h.n_gpus;
        }
        r->roster.seats[i].hello = h;
        r->roster.seats[i].hello.host = r->hosts.items[i];
    }
    return roster_assign(&r->roster, r->job, r->site, problem);
}

static int serve(rehearsal *r, const assignment *a, muster_error *err)
{
    if (r->served && r->served->n_local == a->n_local && !strcmp(r->served->visible, a->visible))
        return 0;
    setup_clear(&r->setup);
    r->served = a;
    return setup_create(r->job, a, &r->folder, true, &r->setup, err);
}

static void add_line(text *out, const char *label, const word_list *words)
{
    text_add(out, label);
    for (int i = 0; i < words->count; i++) {
        text_add(out, " ");
        words_show(out, words->items[i]);
    }
    text_add(out, "\n");
}

static void add_heading(const rehearsal *r, text *out)
{
    static const char *const WHERE[] = {
        [SITE_ALONE] = "on this host alone",
        [SITE_ALLOCATION] = "started through srun",
        [SITE_HOSTFILE] = "started over ssh",
        [SITE_TASKS] = "in the tasks that are running",
        [SITE_NODES] = "each node started by itself",
    };
    const site *s = r->site;
    int n_ranks = r->roster.n_ranks, n_nodes = r->roster.n_nodes;
    text_format(out, "%d rank%s on %d node%s, %s\n", n_ranks, n_ranks == 1 ? "" : "s", n_nodes,
                n_nodes == 1 ? "" : "s", WHERE[s->kind]);
    if (s->kind == SITE_ALLOCATION || s->kind == SITE_HOSTFILE) {
        word_list command = {0};
        starter_list_command(s, s->n_members - 1, &command);
        add_line(out, " ", &command);
        words_clear(&command);
    }
    if (s->variables.count > 0)
        add_line(out, "From .deepspeed_env:", &s->variables);
    if (s->kind != SITE_ALONE)
        text_format(out, "No other host was asked: each is taken to be like %s.\n", machine_name());
    if (r->roster.seats[0].share.master_port == 0)
        text_add(out, "MASTER_PORT=0 stands for a port that is free when the job starts.\n");
}

static void add_place(const rehearsal *r, const seat *s, int index, text *out)
{
    int local_rank = s->share.first_local_rank + index;
    const gpu_list *gpus = &r->setup.gpus;
    text_format(out, "\nrank %d  host ", s->share.first_rank + index);
    text_add_printable(out, s->share.host, strlen(s->share.host));
    int n_gpus = s->share.visible[0] ? machine_count_listed(s->share.visible) : s->hello.n_gpus;
    if (n_gpus > 0)
        text_format(out, "  gpu %d", local_rank % n_gpus);
    else
        text_add(out, "  gpu none");
    if (gpus->count > 0 && gpus->addresses[local_rank % gpus->count][0])
        text_format(out, " (%s)", gpus->addresses[local_rank % gpus->count]);
    text_add(out, "  cores ");
    cpus_show(&r->setup.cores[local_rank], out);
    text_add(out, "\n");
}

static int add_rank(const rehearsal *r, const seat *s, int index, text *out, muster_error *err)
{
    word_list variables = {0}, command = {0};
    setup_list_variables(&r->setup, &s->share, index, &variables);
    int status = setup_list_command(&r->setup, &s->share, index, &variables, &command, err);
    add_place(r, s, index, out);
    add_line(out, "  variables", &variables);
    add_line(out, "  command  ", &command);
    words_clear(&variables);
    words_clear(&command);
    return status;
}

static int print_seat(rehearsal *r, seat *s, text *out, muster_error *err)
{
    s->share.ticket_id = "dry-run";
    s->share.run_id = r->job->run_id[0] ? r->job->run_id : "dry-run";
    int status = serve(r, &s->share, err);
    for (int i = 0; status == 0 && i < s->share.n_own; i++)
        status = add_rank(r, s, i, out, err);
    if (status == 0)
        fputs(text_view(out), stdout);
    text_clear(out);
    return status;
}

static int rehearse(rehearsal *r, finding *problem)
{
    for (int i = 0; i < r->site->variables.count; i++)
        putenv(r->site->variables.items[i]);
    if (fill_roster(r, problem))
        return -1;
    text out = {0};
    add_heading(r, &out);
    for (int i = 0; i < r->roster.n_seats; i++) {
        if (print_seat(r, &r->roster.seats[i], &out, &problem->summary))
            return -1;
    }
    return 0;
}

int launcher_run_dry(const job *j, const site *s)
{
    if (s->kind == SITE_TASKS && s->index > 0)
        return 0;
    job copy = *j;
    rehearsal r = {.job = &copy, .site = s, .folder = {"/tmp/muster-XXXXXX"}};
    finding problem = {0};
    int status = rehearse(&r, &problem) ? 2 : 0;
    if (status)
        printing_say_finding(NULL, &problem);
    finding_clear(&problem);
    setup_clear(&r.setup);
    roster_clear(&r.roster);
    words_clear(&r.hosts);
    text_clear(&r.hello);
    return status;
}

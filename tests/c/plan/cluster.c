#include "cluster.h"

#include "base/array.h"
#include "rank.h"

typedef struct {
    sequencer_event event;
    int64_t argument;
} happening;

/* A rank, its sequencer, and how far it is through its events. */
typedef struct {
    rank memory;
    muster_sequencer *sequencer;
    happening script[2 * CLUSTER_MAX_PARAMS + 2];
    int64_t n_events, next_event;
    int64_t n_instructions, next_instruction;
    sequencer_event latest;
    backward_figures figures;
    uint64_t digest;
} process;

struct cluster {
    cluster_job job;
    network net;
    uint64_t seed;
    process processes[CLUSTER_MAX_RANKS];
};

const muster_layout *cluster_layout(const cluster *c)
{
    return c->processes[0].memory.layout;
}

uint64_t cluster_digest(const cluster *c)
{
    return c->processes[0].digest;
}

cluster *cluster_create(const cluster_job *job)
{
    cluster *c = allocate(1, sizeof *c);
    c->job = *job;
    c->net.job = &c->job;
    c->seed = job->seed;
    EXPECT(&c->net, job->n_ranks >= 1 && job->n_ranks <= CLUSTER_MAX_RANKS);
    for (int64_t i = 0; i < job->n_ranks; i++) {
        process *p = &c->processes[i];
        rank_open(&p->memory, &c->net, i);
        EXPECT(&c->net, !muster_sequencer_create(p->memory.layout, job->has_homes, false,
                                                 &p->sequencer, NULL));
        p->latest = EVENT_SKIP;
    }
    const muster_layout *layout = cluster_layout(c);
    c->net.collectives = allocate(layout->n_buckets, sizeof(collective));
    for (int64_t i = 0; i < layout->n_buckets; i++)
        c->net.collectives[i].sum = allocate(layout->max_bucket_elems, sizeof(element));
    for (int64_t i = 0; i < job->n_params; i++)
        c->net.sums[i] = allocate(job->sizes[i], sizeof(element));
    return c;
}

void cluster_free(cluster *c)
{
    for (int64_t i = 0; i < c->job.n_params; i++)
        free(c->net.sums[i]);
    for (int64_t i = 0; i < cluster_layout(c)->n_buckets; i++)
        free(c->net.collectives[i].sum);
    free(c->net.collectives);
    for (int64_t i = 0; i < c->job.n_ranks; i++) {
        muster_sequencer_free(c->processes[i].sequencer);
        rank_close(&c->processes[i].memory);
    }
    free(c);
}

/* The diagram of sequencer.h, by the latest event. */
static bool is_legal(const process *p, int event)
{
    bool in_backward = p->latest == EVENT_BEGIN || p->latest == EVENT_GRADIENT;
    bool is_settled = p->latest == EVENT_SETTLE || p->latest == EVENT_REPEAT;
    bool is_pending = p->latest == EVENT_END || p->latest == EVENT_RESUME;
    switch (event) {
    case EVENT_BEGIN:
        return p->latest != EVENT_GRADIENT && !is_settled;
    case EVENT_GRADIENT:
    case EVENT_END:
        return in_backward;
    case EVENT_SETTLE:
        return is_pending;
    case EVENT_REPEAT:
        return is_settled;
    case EVENT_UPDATE:
    case EVENT_SKIP:
    case EVENT_RESUME:
        return is_settled && p->memory.held_elems == 0;
    case EVENT_DISCARD:
        return in_backward || is_pending;
    default:
        return false;
    }
}

static void expect_refused(process *p, int event, int64_t argument)
{
    muster_error err;
    err.message[0] = '\0';
    int64_t count = muster_sequencer_advance(p->sequencer, (sequencer_event)event, argument, &err);
    EXPECT(p->memory.net, count == -1 && err.message[0]);
}

static void try_illegal_events(process *p)
{
    for (int event = EVENT_BEGIN; event <= EVENT_RESUME + 1; event++) {
        if (!is_legal(p, event))
            expect_refused(p, event, 0);
    }
    expect_refused(p, EVENT_GRADIENT, -1);
    expect_refused(p, EVENT_GRADIENT, p->memory.layout->n_params);
}

static void note_overlap(process *p)
{
    int64_t n_overlapping = 0;
    for (int i = 0; i < SEQUENCER_SLOTS; i++)
        n_overlapping += p->memory.slots[i].sum && !p->memory.slots[i].is_awaited;
    p->figures.n_overlapping = max_i64(p->figures.n_overlapping, n_overlapping);
}

static void report_event(process *p, happening next)
{
    const network *net = p->memory.net;
    if (net->job->tries_illegal_events)
        try_illegal_events(p);
    EXPECT(net, muster_sequencer_is_late(p->sequencer) == (p->memory.held_elems > 0));
    if (next.event == EVENT_GRADIENT)
        rank_hold(&p->memory, next.argument);
    if (next.event == EVENT_END)
        p->figures.n_early_reductions = p->memory.n_calls;
    p->figures.peak_held_elems = max_i64(p->figures.peak_held_elems, p->memory.held_elems);
    note_overlap(p);

    p->n_instructions = muster_sequencer_advance(p->sequencer, next.event, next.argument, NULL);
    EXPECT(net, p->n_instructions >= 0);
    p->next_instruction = 0;
    p->latest = next.event;
}

static void add_to_digest(process *p, const instruction *order)
{
    const int64_t fields[] = {order->op,   order->at_home, order->adds,   order->bucket,
                              order->slot, order->piece,   order->offset, order->n_elems};
    for (size_t i = 0; i < ARRAY_LENGTH(fields); i++) {
        uint64_t mixed = p->digest ^ (uint64_t)fields[i];
        p->digest = random_next(&mixed);
    }
}

/* One instruction or event. Returns false if the rank waits, or has none left. */
static bool proceed(process *p)
{
    if (p->next_instruction < p->n_instructions) {
        const instruction *order =
            muster_sequencer_instructions(p->sequencer) + p->next_instruction;
        if (!rank_carry_out(&p->memory, order))
            return false;
        add_to_digest(p, order);
        p->next_instruction++;
        return true;
    }
    if (p->next_event == p->n_events)
        return false;
    report_event(p, p->script[p->next_event++]);
    return true;
}

/* Runs until no rank can go on, by when all must be through, with nothing in flight. */
static void run_scripts(cluster *c)
{
    for (bool has_moved = true; has_moved;) {
        has_moved = false;
        for (int64_t i = 0; i < c->job.n_ranks; i++) {
            for (int64_t n = random_below(&c->seed, 30); n >= 0 && proceed(&c->processes[i]); n--)
                has_moved = true;
        }
    }
    for (int64_t i = 0; i < c->job.n_ranks; i++) {
        process *p = &c->processes[i];
        bool is_deadlocked = p->next_instruction < p->n_instructions;
        EXPECT(&c->net, !is_deadlocked);
        rank_check_at_rest(&p->memory);
        p->figures.n_reductions = p->memory.n_calls;
        p->n_events = p->next_event = p->memory.n_calls = 0;
    }
    for (int64_t i = 0; i < cluster_layout(c)->n_buckets; i++)
        c->net.collectives[i].n_callers = 0;
}

static void add_event(process *p, sequencer_event event, int64_t argument)
{
    p->script[p->n_events++] = (happening){event, argument};
}

static void run_event(cluster *c, sequencer_event event)
{
    for (int64_t i = 0; i < c->job.n_ranks; i++)
        add_event(&c->processes[i], event, 0);
    run_scripts(c);
}

static void add_backward(process *p, bool precedes_update, const arrivals *mine)
{
    p->figures = (backward_figures){0};
    add_event(p, EVENT_BEGIN, precedes_update);
    for (int64_t i = 0; i < mine->count; i++)
        add_event(p, EVENT_GRADIENT, mine->params[i]);
}

static void forget_sums(cluster *c)
{
    for (int64_t i = 0; i < c->job.n_params; i++)
        memset(c->net.sums[i], 0, (size_t)c->job.sizes[i] * sizeof(element));
}

void cluster_abandon(cluster *c, bool precedes_update, const arrivals *by_rank)
{
    for (int64_t i = 0; i < c->job.n_ranks; i++) {
        add_backward(&c->processes[i], precedes_update, &by_rank[i]);
        if (random_below(&c->seed, 2))
            add_event(&c->processes[i], EVENT_END, 0);
        add_event(&c->processes[i], EVENT_DISCARD, 0);
    }
    run_scripts(c);
    for (int64_t i = 0; i < c->job.n_ranks; i++)
        rank_drop_held(&c->processes[i].memory);
    forget_sums(c);
}

backward_figures cluster_backward(cluster *c, bool precedes_update, const arrivals *by_rank)
{
    for (int64_t i = 0; i < c->job.n_ranks; i++) {
        add_backward(&c->processes[i], precedes_update, &by_rank[i]);
        add_event(&c->processes[i], EVENT_END, 0);
    }
    run_scripts(c);
    return c->processes[0].figures;
}

static void merge_claims(cluster *c)
{
    int64_t *claims[CLUSTER_MAX_RANKS];
    int64_t n_ranks = c->job.n_ranks;
    for (int64_t i = 0; i < n_ranks; i++)
        claims[i] = muster_sequencer_claim(c->processes[i].sequencer);
    for (int64_t j = 0; j < 2 * cluster_layout(c)->n_buckets; j++) {
        int64_t largest = INT64_MIN;
        for (int64_t i = 0; i < n_ranks; i++)
            largest = max_i64(largest, claims[i][j]);
        for (int64_t i = 0; i < n_ranks; i++)
            claims[i][j] = largest;
    }
}

int64_t cluster_step(cluster *c, sequencer_event ending)
{
    run_event(c, EVENT_SETTLE);
    bool is_late = false;
    for (int64_t i = 0; i < c->job.n_ranks; i++)
        is_late |= muster_sequencer_is_late(c->processes[i].sequencer);
    int64_t n_late = 0;
    if (is_late) {
        merge_claims(c);
        run_event(c, EVENT_REPEAT);
        n_late = c->processes[0].figures.n_reductions;
    }
    EXPECT(&c->net, is_late == (n_late > 0));
    for (int64_t i = 0; i < c->job.n_ranks; i++)
        rank_check_shards(&c->processes[i].memory);

    run_event(c, ending);
    if (ending == EVENT_RESUME)
        return n_late;
    for (int64_t i = 0; i < c->job.n_ranks; i++)
        rank_end_update(&c->processes[i].memory, ending);
    forget_sums(c);
    return n_late;
}

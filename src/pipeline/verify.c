#include "pipeline/verify.h"

#include <inttypes.h>

#include "base/array.h"
#include "base/error.h"
#include "pipeline/flow.h"

#define NEVER (-1)

enum {
    MOST_LINKS_SHOWN = 6
};

typedef struct {
    const pipeline_step *steps;
    int64_t n_steps;
    int64_t next, clock; /* of its computing */
    int64_t head, tail;  /* the entry under way is these instructions; none if they are equal */
    int64_t since;       /* when that entry reached the head, or else the last one left */
    int64_t *starts;
    int64_t *ends;  /* when a transfer or a collective was met */
    bool is_asleep; /* only a peer that meets it can move it on */
    bool is_visited;
} runner;

typedef struct {
    const muster_program *program;
    runner *ranks;
    text complaint;
} simulation;

static bool has_complained(const simulation *s)
{
    return s->complaint.n_bytes > 0 || s->complaint.failed;
}

static bool is_queued(const pipeline_step *step)
{
    return !act_computes(step->act) && step->act != ACT_AWAIT;
}

static void compute(runner *r)
{
    for (; r->next < r->n_steps; r->next++) {
        const pipeline_step *step = &r->steps[r->next];
        r->starts[r->next] = r->clock;
        if (step->act == ACT_AWAIT && step->peer >= r->head)
            return;
        r->clock += act_cost(step->act);
        if (step->act == ACT_AWAIT)
            r->clock = max_i64(r->clock, r->ends[step->peer]);
    }
}

/* The first instruction of the entry under way that has not been met, or its tail. */
static int64_t find_unmet(const runner *r)
{
    int64_t i = r->head;
    while (i < r->tail && r->ends[i] != NEVER)
        i++;
    return i;
}

/* Lets a complete entry leave the queue, and the next one reach its head. */
static void move_queue(runner *r)
{
    if (find_unmet(r) < r->tail)
        return;
    for (int64_t i = r->head; i < r->tail; i++)
        r->since = max_i64(r->since, r->ends[i]);
    while (r->head < r->tail)
        r->ends[r->head++] = r->since;
    while (r->head < r->next && !is_queued(&r->steps[r->head]))
        r->head++;
    for (r->tail = r->head; r->tail < r->next; r->tail++) {
        if (r->tail > r->head && !r->steps[r->tail].is_grouped)
            break;
        r->since = max_i64(r->since, r->starts[r->tail]);
    }
}

/* What would meet the step of `rank`, at the head of the peer's queue; or -1. */
static int64_t find_partner(const runner *peer, const pipeline_step *step, int64_t rank)
{
    pipeline_act wanted = step->act == ACT_SEND      ? ACT_RECEIVE
                          : step->act == ACT_RECEIVE ? ACT_SEND
                                                     : ACT_COLLECTIVE;
    for (int64_t i = peer->head; i < peer->tail; i++) {
        const pipeline_step *other = &peer->steps[i];
        if (peer->ends[i] == NEVER && other->act == wanted && other->group == step->group &&
            (wanted == ACT_COLLECTIVE || other->peer == rank))
            return i;
    }
    return -1;
}

/* The ranks that a queued instruction needs. */
static pipeline_group list_peers(const simulation *s, const pipeline_step *step, int64_t *room)
{
    *room = step->peer;
    if (step->act == ACT_COLLECTIVE)
        return s->program->groups[step->group];
    return (pipeline_group){.ranks = room, .n_ranks = 1};
}

/* The first of them that is not there, or -1. */
static inline int64_t find_absent(const simulation *s, int64_t rank, int64_t index)
{
    const pipeline_step *step = &s->ranks[rank].steps[index];
    int64_t room;
    pipeline_group peers = list_peers(s, step, &room);
    for (int64_t i = 0; i < peers.n_ranks; i++) {
        if (find_partner(&s->ranks[peers.ranks[i]], step, rank) < 0)
            return peers.ranks[i];
    }
    return -1;
}

static bool carry_the_same(const pipeline_step *a, const pipeline_step *b)
{
    return a->cargo == b->cargo && a->part == b->part && a->job == b->job &&
           a->n_bytes == b->n_bytes;
}

static void meet(simulation *s, int64_t rank, int64_t index)
{
    runner *r = &s->ranks[rank];
    const pipeline_step *step = &r->steps[index];
    int64_t room, time = r->since;
    pipeline_group peers = list_peers(s, step, &room);
    for (int64_t i = 0; i < peers.n_ranks; i++)
        time = max_i64(time, s->ranks[peers.ranks[i]].since);
    for (int64_t i = 0; i < peers.n_ranks && !has_complained(s); i++) {
        runner *peer = &s->ranks[peers.ranks[i]];
        int64_t partner = find_partner(peer, step, rank);
        if (partner < 0)
            continue;
        peer->ends[partner] = time;
        peer->is_asleep = false;
        if (carry_the_same(step, &peer->steps[partner]))
            continue;
        flow_add_place(s->program, rank, index, &s->complaint);
        text_add(&s->complaint, " meets ");
        flow_add_place(s->program, peers.ranks[i], partner, &s->complaint);
        text_add(&s->complaint, ", which is for something else");
    }
    r->ends[index] = time;
    r->is_asleep = false;
}

/* Of two ranks, the one that comes later makes the meeting, and wakes the other. */
static void advance(simulation *s, int64_t rank)
{
    runner *r = &s->ranks[rank];
    r->is_asleep = true;
    move_queue(r);
    compute(r);
    if (r->head == r->tail)
        move_queue(r);
    for (int64_t i = r->head; i < r->tail && !has_complained(s); i++) {
        if (r->ends[i] == NEVER && find_absent(s, rank, i) < 0)
            meet(s, rank, i);
    }
}

static bool is_stuck(const runner *r)
{
    return r->head < r->tail;
}

static int64_t find_awaited(const simulation *s, int64_t rank)
{
    return find_absent(s, rank, find_unmet(&s->ranks[rank]));
}

static void complain_of_cycle(simulation *s, int64_t first)
{
    text_add(&s->complaint, "ranks wait for each other in a cycle:");
    int64_t rank = first, n_links = 0;
    do {
        if (n_links++ < MOST_LINKS_SHOWN) {
            text_add(&s->complaint, "\n  ");
            flow_add_place(s->program, rank, find_unmet(&s->ranks[rank]), &s->complaint);
            text_format(&s->complaint, " waits for %" PRId64, find_awaited(s, rank));
        }
        rank = find_awaited(s, rank);
    } while (rank != first);
    if (n_links > MOST_LINKS_SHOWN)
        text_format(&s->complaint, "\n  and %" PRId64 " more", n_links - MOST_LINKS_SHOWN);
}

/* Follows the waits of a rank that is stuck, to a cycle or to a rank that has ended. */
static void complain(simulation *s, int64_t rank)
{
    while (!s->ranks[rank].is_visited) {
        s->ranks[rank].is_visited = true;
        int64_t next = find_awaited(s, rank);
        if (!is_stuck(&s->ranks[next])) {
            flow_add_place(s->program, rank, find_unmet(&s->ranks[rank]), &s->complaint);
            text_format(&s->complaint, " waits for %" PRId64 ", which ends without meeting it",
                        next);
            return;
        }
        rank = next;
    }
    complain_of_cycle(s, rank);
}

static int run(simulation *s, pipeline_timeline *t, muster_error *err)
{
    for (bool has_moved = true; has_moved && !has_complained(s);) {
        has_moved = false;
        for (int64_t rank = 0; rank < t->n_ranks; rank++) {
            for (; !s->ranks[rank].is_asleep; has_moved = true)
                advance(s, rank);
        }
    }
    for (int64_t rank = 0; rank < t->n_ranks; rank++) {
        const runner *r = &s->ranks[rank];
        if (is_stuck(r) && !has_complained(s))
            complain(s, rank);
        int64_t work = 0;
        for (int64_t i = 0; i < r->n_steps; i++)
            work += act_cost(r->steps[i].act);
        t->most_work = max_i64(t->most_work, work);
        t->length = max_i64(t->length, r->clock);
    }
    if (s->complaint.failed)
        return FAIL_MEMORY(err);
    return s->complaint.n_bytes > 0 ? FAIL(err, "%s", text_view(&s->complaint)) : 0;
}

static int check_groups(const muster_program *p, muster_error *err)
{
    if (p->shape.n_stages != 0 && shape_check(&p->shape, err))
        return -1;
    if (p->shape.n_stages != 0 && p->shape.n_stages != p->n_ranks)
        return FAIL(err, "the program does not have one script for each stage");
    for (int64_t group = 0; group < p->n_groups; group++) {
        for (int64_t i = 0; i < p->groups[group].n_ranks; i++) {
            int64_t rank = p->groups[group].ranks[i];
            if (rank < 0 || rank >= p->n_ranks)
                return FAIL(err, "group %" PRId64 " has rank %" PRId64 ", of %" PRId64, group, rank,
                            p->n_ranks);
        }
    }
    return 0;
}

static int prepare_rank(simulation *s, int64_t rank, pipeline_timeline *t, muster_error *err)
{
    const pipeline_script *script = &s->program->scripts[rank];
    /* One block holds the starts and the ends. */
    int64_t *times = t->starts[rank] = array_create(2 * script->n_steps, sizeof *times);
    if (!times)
        return FAIL_MEMORY(err);
    runner *r = &s->ranks[rank];
    *r = (runner){script->steps, script->n_steps, .starts = times, .ends = times + script->n_steps};
    for (int64_t i = 0; i < r->n_steps; i++)
        r->ends[i] = NEVER;
    return flow_check(s->program, rank, &t->peaks[rank], err);
}

int program_simulate(const muster_program *program, pipeline_timeline *out, muster_error *err)
{
    pipeline_timeline t = {.n_ranks = program->n_ranks};
    simulation s = {.program = program, .ranks = array_create(t.n_ranks, sizeof *s.ranks)};
    t.starts = array_create(t.n_ranks, sizeof *t.starts);
    t.peaks = array_create(t.n_ranks, sizeof *t.peaks);
    int status = s.ranks && t.starts && t.peaks ? check_groups(program, err) : FAIL_MEMORY(err);
    for (int64_t rank = 0; status == 0 && rank < t.n_ranks; rank++)
        status = prepare_rank(&s, rank, &t, err);
    if (status == 0)
        status = run(&s, &t, err);
    if (status == 0)
        *out = t;
    else
        timeline_clear(&t);
    free(s.ranks);
    text_clear(&s.complaint);
    return status;
}

int muster_program_verify(const muster_program *program, muster_error *err)
{
    pipeline_timeline t;
    if (program_simulate(program, &t, err))
        return -1;
    timeline_clear(&t);
    return 0;
}

void timeline_clear(pipeline_timeline *timeline)
{
    for (int64_t i = 0; timeline->starts && i < timeline->n_ranks; i++)
        free(timeline->starts[i]);
    free((void *)timeline->starts);
    free(timeline->peaks);
    *timeline = (pipeline_timeline){0};
}

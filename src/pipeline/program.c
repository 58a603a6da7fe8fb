/* From the order of passes to instructions.
 *
 * Note [One order of transfers]. A rank's queue is in order, so two ranks that each send before
 * they receive wait for ever. All queues therefore follow one order: that of the moments at which
 * each receiver is first between passes once the data exists. A receiver must be, since it reads
 * the header before it can make room. No transfer is then held up by one that is due later, and
 * with free transfers the passes start just when order.c has them. */
#include "pipeline/program.h"

#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "pipeline/verify.h"

typedef struct {
    pipeline_pass taker;
    int64_t sender, receiver;
    int64_t made_by; /* the index of the sender's pass */
    int64_t moment;
} transfer;

typedef struct {
    pipeline_order order;
    int64_t *places; /* of each forward and backward, among its stage's passes */
    transfer *transfers;
    int64_t n_transfers;
} draft;

/* One stage's script in the making. */
typedef struct {
    pipeline_script *script;
    const pipeline_pass *passes;
    int64_t n_placed;  /* passes */
    int64_t n_awaited; /* instructions known to be complete */
    int64_t sends[2];  /* the latest two, the older first */
    int64_t *arrivals; /* for each pass, the receive that it needs; or 0 */
} writer;

static const pipeline_pass *passes_of(const draft *d, int64_t stage)
{
    return &d->order.passes[stage * d->order.n_stage_passes];
}

static int64_t *find_place(const draft *d, const pipeline_pass *pass)
{
    int64_t index = pass->part * shape_count_jobs(&d->order.shape) + pass->job;
    return &d->places[2 * index + (pass->act != ACT_FORWARD)];
}

static int64_t end_of(const pipeline_pass *pass)
{
    return pass->start + act_cost(pass->act);
}

/* The first moment from `time` on at which the stage is in none of its passes before `taker`. */
static int64_t find_pause(const pipeline_pass *passes, int64_t taker, int64_t time)
{
    int64_t low = 0, high = taker;
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (passes[middle].start < time)
            low = middle + 1;
        else
            high = middle;
    }
    return low > 0 ? max_i64(time, end_of(&passes[low - 1])) : time;
}

static int compare_transfers(const void *left, const void *right)
{
    const transfer *a = left, *b = right;
    if (a->moment != b->moment)
        return a->moment < b->moment ? -1 : 1;
    if (a->sender != b->sender)
        return a->sender < b->sender ? -1 : 1;
    return (a->made_by > b->made_by) - (a->made_by < b->made_by);
}

static void list_transfers(draft *d)
{
    const pipeline_order *o = &d->order;
    int64_t n_stages = o->shape.n_stages, n_passes = n_stages * o->n_stage_passes;
    for (int64_t i = 0; i < n_passes; i++) {
        if (o->passes[i].act != ACT_BACKWARD_WEIGHT)
            *find_place(d, &o->passes[i]) = i % o->n_stage_passes;
    }
    /* A lone stage hands its results to itself. */
    for (int64_t i = 0; n_stages > 1 && i < n_passes; i++) {
        pipeline_pass source;
        if (!pass_find_source(&o->shape, &o->passes[i], &source))
            continue;
        transfer *t = &d->transfers[d->n_transfers++];
        *t = (transfer){o->passes[i], source.part % n_stages, i / o->n_stage_passes,
                        *find_place(d, &source), 0};
        int64_t made = end_of(&passes_of(d, t->sender)[t->made_by]);
        t->moment = find_pause(passes_of(d, t->receiver), i % o->n_stage_passes, made);
    }
    qsort(d->transfers, (size_t)d->n_transfers, sizeof *d->transfers, compare_transfers);
}

/* A pass has its await, a receive of three instructions and a send of three. */
static int64_t count_most_steps(const pipeline_order *o, int64_t n_groups)
{
    return 8 * o->n_stage_passes + 1 + 2 * (1 + n_groups);
}

/* Returns its index. */
static inline int64_t emit(writer *w, pipeline_step step)
{
    w->script->steps[w->script->n_steps] = step;
    return w->script->n_steps++;
}

static void await(writer *w, int64_t index)
{
    if (index >= w->n_awaited)
        emit(w, (pipeline_step){.act = ACT_AWAIT, .peer = index});
    w->n_awaited = max_i64(w->n_awaited, index + 1);
}

static void place_pass(writer *w)
{
    const pipeline_pass *pass = &w->passes[w->n_placed];
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): every stage has its writer. */
    await(w, w->arrivals[w->n_placed++] - 1);
    emit(w, (pipeline_step){.act = pass->act, .part = pass->part, .job = pass->job});
}

static int64_t emit_cargo(writer *w, const transfer *t, pipeline_act act, pipeline_cargo cargo)
{
    int64_t peer = act == ACT_SEND ? t->receiver : t->sender;
    return emit(w, (pipeline_step){act, cargo, false, t->taker.part, t->taker.job, peer, 0, 0});
}

static int64_t emit_transfer(writer *w, const transfer *t, pipeline_act act)
{
    if (t->taker.act != ACT_FORWARD)
        return emit_cargo(w, t, act, CARGO_GRADIENTS);
    int64_t header = emit_cargo(w, t, act, CARGO_SHAPES);
    if (act == ACT_RECEIVE)
        await(w, header);
    return emit_cargo(w, t, act, t->taker.part > 0 ? CARGO_ACTIVATIONS : CARGO_TOKENS);
}

static void place_send(writer *w, const transfer *t)
{
    while (w->n_placed <= t->made_by)
        place_pass(w);
    int64_t older = w->sends[0];
    w->sends[0] = w->sends[1];
    w->sends[1] = emit_transfer(w, t, ACT_SEND);
    /* A stage that receives nothing would run ahead, and keep all that it has sent. */
    await(w, older);
}

static void place_receive(writer *w, const draft *d, const transfer *t)
{
    /* Gradients need no header, so they can be asked for ahead, and arrive beside a pass. */
    bool is_early = t->taker.act != ACT_FORWARD;
    pipeline_pass forward = {ACT_FORWARD, t->taker.part, t->taker.job, 0};
    while (is_early && w->n_placed <= *find_place(d, &forward))
        place_pass(w);
    while (w->passes[w->n_placed].start < t->moment &&
           !(is_early && end_of(&w->passes[w->n_placed]) == t->moment))
        place_pass(w);
    w->arrivals[*find_place(d, &t->taker)] = emit_transfer(w, t, ACT_RECEIVE) + 1;
}

static void place_collective(writer *w, pipeline_cargo cargo, int64_t group)
{
    pipeline_step step = {.act = ACT_COLLECTIVE, .cargo = cargo, .group = group};
    step.job = max_i64(group - 1, 0);
    await(w, emit(w, step));
}

static void place_ending(writer *w, const muster_program *p, int64_t stage)
{
    await(w, w->sends[1]);
    place_collective(w, CARGO_VERDICT, 0);
    if (p->shape.schedule == PIPELINE_FORWARD)
        place_collective(w, CARGO_RESULT, 0);
    for (int64_t group = 1; group < p->n_groups; group++) {
        if (group_has(&p->groups[group], stage))
            place_collective(w, CARGO_TIE, group);
    }
}

static void write_scripts(const draft *d, writer *writers, const muster_program *p)
{
    for (const transfer *t = d->transfers; t < d->transfers + d->n_transfers; t++) {
        place_send(&writers[t->sender], t);
        place_receive(&writers[t->receiver], d, t);
    }
    for (int64_t stage = 0; stage < p->n_ranks; stage++) {
        while (writers[stage].n_placed < d->order.n_stage_passes)
            place_pass(&writers[stage]);
        place_ending(&writers[stage], p, stage);
    }
}

static int fill_scripts(draft *d, muster_program *p, muster_error *err)
{
    int64_t n_passes = p->n_ranks * d->order.n_stage_passes;
    writer *writers = array_create(p->n_ranks, sizeof *writers);
    int64_t *arrivals = array_create(n_passes, sizeof *arrivals);
    d->places = array_create(2 * n_passes, sizeof *d->places);
    d->transfers = array_create(n_passes, sizeof *d->transfers);
    bool failed = !(writers && arrivals && d->places && d->transfers);
    for (int64_t i = 0; !failed && i < p->n_ranks; i++) {
        size_t n_steps = (size_t)count_most_steps(&d->order, p->n_groups);
        p->scripts[i].steps = malloc(n_steps * sizeof(pipeline_step));
        failed = !p->scripts[i].steps;
        writers[i] = (writer){&p->scripts[i], passes_of(d, i), .sends = {-1, -1},
                              .arrivals = &arrivals[i * d->order.n_stage_passes]};
    }
    if (!failed) {
        list_transfers(d);
        write_scripts(d, writers, p);
    }
    free(writers);
    free(arrivals);
    free(d->places);
    free(d->transfers);
    return failed ? FAIL_MEMORY(err) : 0;
}

static bool add_group(muster_program *p, const int64_t *ranks, int64_t n_ranks)
{
    pipeline_group *group = &p->groups[p->n_groups++];
    *group = (pipeline_group){array_create(n_ranks, sizeof *ranks), n_ranks, .is_started = true};
    for (int64_t i = 0; group->ranks && i < n_ranks; i++)
        group->ranks[i] = ranks ? ranks[i] : i;
    return group->ranks;
}

static muster_program *allocate(const pipeline_shape *shape, const pipeline_group *ties,
                                int64_t n_ties)
{
    muster_program *p = calloc(1, sizeof *p);
    if (!p)
        return NULL;
    *p = (muster_program){.shape = *shape, .n_ranks = shape->n_stages};
    p->scripts = array_create(p->n_ranks, sizeof *p->scripts);
    p->groups = array_create(1 + n_ties, sizeof *p->groups);
    bool is_whole = p->scripts && p->groups && add_group(p, NULL, p->n_ranks);
    for (int64_t i = 0; is_whole && i < n_ties; i++)
        is_whole = add_group(p, ties[i].ranks, ties[i].n_ranks);
    if (is_whole)
        return p;
    muster_program_free(p);
    return NULL;
}

int muster_program_create(const pipeline_shape *shape, const pipeline_group *ties, int64_t n_ties,
                          muster_program **out, muster_error *err)
{
    draft d = {0};
    if (order_make(shape, &d.order, err))
        return -1;
    muster_program *p = allocate(shape, ties, shape->schedule == PIPELINE_FORWARD ? 0 : n_ties);
    int status = p ? fill_scripts(&d, p, err) : FAIL_MEMORY(err);
    free(d.order.passes);
    if (status || muster_program_verify(p, err)) {
        muster_program_free(p);
        return -1;
    }
    *out = p;
    return 0;
}

void muster_program_free(muster_program *program)
{
    if (!program)
        return;
    for (int64_t i = 0; program->scripts && i < program->n_ranks; i++)
        free(program->scripts[i].steps);
    for (int64_t i = 0; i < program->n_groups; i++)
        free(program->groups[i].ranks);
    free(program->scripts);
    free(program->groups);
    free(program);
}

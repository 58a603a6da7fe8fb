#include "pipeline/flow.h"

#include <inttypes.h>

#include "base/array.h"
#include "base/error.h"

/* What happens to one job in one part. */
typedef enum {
    GOT_SHAPES,
    GOT_INPUT,
    RAN_FORWARD,
    SENT_SHAPES,
    SENT_OUTPUT,
    GOT_GRADIENTS,
    RAN_BACKWARD,
    SENT_GRADIENTS,
    RAN_WEIGHTS,
    N_EVENTS
} event;

typedef struct {
    int64_t at[N_EVENTS]; /* 1 + the instruction's index, or 0 */
} history;

typedef struct {
    const muster_program *program;
    int64_t rank, index;
    int64_t n_awaited;
    int64_t n_live, peak;
    history *histories; /* by chunk and job */
    bool *is_started;   /* by group */
} walk;

void flow_add_place(const muster_program *program, int64_t rank, int64_t index, text *out)
{
    text_format(out, "%s %" PRId64 ", instruction %" PRId64 " (",
                program->shape.n_stages ? "stage" : "rank", rank, index);
    program_add_description(program, rank, index, out);
    text_add(out, ")");
}

static bool is_transfer(const pipeline_step *step)
{
    return step->act == ACT_SEND || step->act == ACT_RECEIVE;
}

/* Each check returns what is wrong, or NULL. */
static const char *check_form(walk *w, const pipeline_step *step)
{
    const muster_program *p = w->program;
    if ((unsigned)step->act > ACT_AWAIT || (unsigned)step->cargo > CARGO_DATA)
        return "is of no known kind";
    if (step->is_grouped && (!is_transfer(step) || w->index == 0 || !is_transfer(step - 1)))
        return "is grouped, but only transfers in a row can be";
    if (act_computes(step->act))
        return p->shape.n_stages ? NULL : "computes, which a trace does not";
    if (step->act == ACT_AWAIT) {
        const pipeline_step *steps = p->scripts[w->rank].steps;
        if (step->peer < 0 || step->peer >= w->index || act_computes(steps[step->peer].act) ||
            steps[step->peer].act == ACT_AWAIT)
            return "names no earlier transfer or collective";
        w->n_awaited = max_i64(w->n_awaited, step->peer + 1);
        return NULL;
    }
    if (step->group < 0 || step->group >= p->n_groups ||
        !group_has(&p->groups[step->group], w->rank))
        return "is not in a group of this rank's";
    w->is_started[step->group] |= step->act == ACT_COLLECTIVE || p->groups[step->group].is_started;
    if (!w->is_started[step->group])
        return "is its group's first operation, which must be a collective";
    if (is_transfer(step) &&
        (step->peer == w->rank || !group_has(&p->groups[step->group], step->peer)))
        return "has no other member of its group as its peer";
    return NULL;
}

/* NULL if that is not this rank's. */
static history *find_history(const walk *w, int64_t part, int64_t job)
{
    const pipeline_shape *s = &w->program->shape;
    if (part < 0 || part >= shape_count_parts(s) || part % s->n_stages != w->rank || job < 0 ||
        job >= shape_count_jobs(s))
        return NULL;
    return &w->histories[part / s->n_stages * shape_count_jobs(s) + job];
}

static const char *note(const walk *w, history *h, event e)
{
    if (h->at[e])
        return "comes twice";
    h->at[e] = w->index + 1;
    return NULL;
}

static bool has_arrived(const walk *w, const history *h, event e)
{
    return h->at[e] > 0 && h->at[e] <= w->n_awaited;
}

static bool has_input(const walk *w, const pipeline_step *step, const history *h)
{
    pipeline_pass pass = {step->act, step->part, step->job, 0}, source;
    bool is_forward = step->act == ACT_FORWARD;
    if (!pass_find_source(&w->program->shape, &pass, &source))
        return true;
    const history *own = find_history(w, source.part, source.job);
    if (own)
        return own->at[is_forward ? RAN_FORWARD : RAN_BACKWARD];
    return has_arrived(w, h, is_forward ? GOT_INPUT : GOT_GRADIENTS);
}

static const char *check_pass(walk *w, const pipeline_step *step)
{
    history *h = find_history(w, step->part, step->job);
    if (!h)
        return "is of no part and micro-batch of this stage";
    if (!has_input(w, step, h))
        return "comes before its input has arrived";
    if (step->act == ACT_FORWARD) {
        w->peak = max_i64(w->peak, w->n_live + 1);
        w->n_live += w->program->shape.schedule != PIPELINE_FORWARD;
        return note(w, h, RAN_FORWARD);
    }
    bool is_second_half = step->act == ACT_BACKWARD_WEIGHT;
    if (!h->at[is_second_half ? RAN_BACKWARD : RAN_FORWARD])
        return is_second_half ? "comes before its other half" : "comes before its forward";
    const char *fault = is_second_half ? NULL : note(w, h, RAN_BACKWARD);
    if (fault || step->act == ACT_BACKWARD_INPUT)
        return fault;
    w->n_live--;
    return note(w, h, RAN_WEIGHTS);
}

static const char *check_receive(const walk *w, const pipeline_step *step)
{
    history *h = find_history(w, step->part, step->job);
    if (!h)
        return "is for no part and micro-batch of this stage";
    if (step->cargo == CARGO_SHAPES)
        return note(w, h, GOT_SHAPES);
    bool is_backward = step->cargo == CARGO_GRADIENTS;
    if (is_backward ? !h->at[RAN_FORWARD] : !has_arrived(w, h, GOT_SHAPES))
        return "comes before their shapes are known";
    return note(w, h, is_backward ? GOT_GRADIENTS : GOT_INPUT);
}

static const char *check_send(const walk *w, const pipeline_step *step)
{
    bool is_backward = step->cargo == CARGO_GRADIENTS;
    pipeline_pass taker = {is_backward ? ACT_BACKWARD : ACT_FORWARD, step->part, step->job, 0};
    pipeline_pass source;
    history *h = NULL;
    if (pass_find_source(&w->program->shape, &taker, &source))
        h = find_history(w, source.part, source.job);
    if (!h || !h->at[is_backward ? RAN_BACKWARD : RAN_FORWARD])
        return "comes before this stage has made them";
    event sent = step->cargo == CARGO_SHAPES ? SENT_SHAPES : SENT_OUTPUT;
    return note(w, h, is_backward ? SENT_GRADIENTS : sent);
}

static const char *check_step(walk *w, const pipeline_step *step)
{
    const char *fault = check_form(w, step);
    if (fault || w->program->shape.n_stages == 0)
        return fault;
    if (act_computes(step->act))
        return check_pass(w, step);
    if (step->act == ACT_SEND)
        return check_send(w, step);
    return step->act == ACT_RECEIVE ? check_receive(w, step) : NULL;
}

static int check_all(walk *w, muster_error *err)
{
    const pipeline_shape *s = &w->program->shape;
    const pipeline_script *script = &w->program->scripts[w->rank];
    for (w->index = 0; w->index < script->n_steps; w->index++) {
        const char *fault = check_step(w, &script->steps[w->index]);
        if (!fault)
            continue;
        text place = {0};
        flow_add_place(w->program, w->rank, w->index, &place);
        error_format(err, "%s %s", text_view(&place), fault);
        text_clear(&place);
        return -1;
    }
    event last = s->schedule == PIPELINE_FORWARD ? RAN_FORWARD : RAN_WEIGHTS;
    for (int64_t i = 0; i < s->n_chunks * shape_count_jobs(s); i++) {
        if (!w->histories[i].at[last])
            return FAIL(err, "stage %" PRId64 " never finishes micro-batch %" PRId64, w->rank,
                        i % s->n_micro_batches);
    }
    return 0;
}

int flow_check(const muster_program *program, int64_t rank, int64_t *peak, muster_error *err)
{
    const pipeline_shape *s = &program->shape;
    walk w = {.program = program, .rank = rank};
    w.histories = array_create(s->n_chunks * shape_count_jobs(s), sizeof *w.histories);
    w.is_started = array_create(program->n_groups, sizeof *w.is_started);
    int status = w.histories && w.is_started ? check_all(&w, err) : FAIL_MEMORY(err);
    *peak = w.peak;
    free(w.histories);
    free(w.is_started);
    return status;
}

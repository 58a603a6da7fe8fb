/* Instructions in words, for the verifier's complaints and for stall reports. */
#include "pipeline/program.h"

#include <inttypes.h>

#include "base/error.h"

static const char *const PASSES[] = {
    [ACT_FORWARD] = "forward",
    [ACT_BACKWARD] = "backward",
    [ACT_BACKWARD_INPUT] = "backward to the input",
    [ACT_BACKWARD_WEIGHT] = "backward to the weights",
};

static const char *const CARGOES[] = {
    [CARGO_SHAPES] = "the shapes",   [CARGO_ACTIVATIONS] = "the activations",
    [CARGO_TOKENS] = "the tokens",   [CARGO_GRADIENTS] = "the gradients",
    [CARGO_VERDICT] = "the verdict", [CARGO_TIE] = "a tied weight's gradient",
    [CARGO_RESULT] = "the result",   [CARGO_DATA] = "data",
};

static void add_job(const pipeline_shape *shape, const pipeline_step *step, text *out)
{
    if (shape->n_micro_batches < 1)
        return;
    text_format(out, " of micro-batch %" PRId64, step->job % shape->n_micro_batches);
    if (shape->n_rounds > 1)
        text_format(out, " in round %" PRId64, step->job / shape->n_micro_batches);
    if (shape->n_chunks > 1 && shape->n_stages > 0)
        text_format(out, " for chunk %" PRId64, step->part / shape->n_stages);
}

static void add_entry(const muster_program *p, const pipeline_step *step, text *out)
{
    bool sends = step->act == ACT_SEND, is_trace = p->shape.n_stages == 0;
    text_add(out, step->act == ACT_COLLECTIVE ? "share " : sends ? "send " : "receive ");
    if (step->n_bytes > 0)
        text_format(out, "%" PRId64 " bytes of ", step->n_bytes);
    text_add(out, CARGOES[(unsigned)step->cargo < CARGO_DATA ? step->cargo : CARGO_DATA]);
    if (step->act != ACT_COLLECTIVE) {
        add_job(&p->shape, step, out);
        text_format(out, " %s %s %" PRId64, sends ? "to" : "from", is_trace ? "rank" : "stage",
                    step->peer);
    }
    if (is_trace || step->group > 0)
        text_format(out, " in group %" PRId64, step->group);
}

void program_add_description(const muster_program *program, int64_t rank, int64_t index, text *out)
{
    const pipeline_script *script = &program->scripts[rank];
    const pipeline_step *step = &script->steps[index];
    if (step->act == ACT_AWAIT && step->peer >= 0 && step->peer < index &&
        script->steps[step->peer].act != ACT_AWAIT) {
        text_add(out, "wait to ");
        step = &script->steps[step->peer];
    }
    if ((unsigned)step->act <= ACT_BACKWARD_WEIGHT) {
        text_add(out, PASSES[step->act]);
        add_job(&program->shape, step, out);
    } else if ((unsigned)step->act < ACT_AWAIT) {
        add_entry(program, step, out);
    } else {
        text_format(out, "wait for instruction %" PRId64, step->peer);
    }
}

int muster_program_describe(const muster_program *program, int64_t rank, char **out,
                            muster_error *err)
{
    if (rank < 0 || rank >= program->n_ranks)
        return FAIL(err, "there is no rank %" PRId64 " among %" PRId64, rank, program->n_ranks);
    text lines = {0};
    for (int64_t i = 0; i < program->scripts[rank].n_steps; i++) {
        program_add_description(program, rank, i, &lines);
        text_add(&lines, "\n");
    }
    return text_finish(&lines, out, err);
}

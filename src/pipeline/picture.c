/* What every form of the picture says, and its JSON. */
#include "pipeline/picture.h"

#include <inttypes.h>

#include "base/json.h"

static const char *const KINDS[] = {
    [ACT_FORWARD] = "forward",
    [ACT_BACKWARD] = "backward",
    [ACT_BACKWARD_INPUT] = "backward_input",
    [ACT_BACKWARD_WEIGHT] = "backward_weight",
};

void picture_add_title(const picture *p, text *out)
{
    const pipeline_shape *s = &p->program->shape;
    text_format(out, "%s: %" PRId64 " stage%s", PIPELINE_SCHEDULES[s->schedule], s->n_stages,
                s->n_stages == 1 ? "" : "s");
    if (s->n_chunks > 1)
        text_format(out, " of %" PRId64 " chunks", s->n_chunks);
    text_format(out, ", %" PRId64 " micro-batch%s", s->n_micro_batches,
                s->n_micro_batches == 1 ? "" : "es");
}

void picture_add_bubble(const picture *p, text *out)
{
    const pipeline_timeline *t = p->timeline;
    text_format(out, "The bubble is %.1f%%: each stage is idle for %" PRId64 " of %" PRId64,
                100 * timeline_bubble(t), t->length - t->most_work, t->length);
    text_add(out, t->length == 1 ? " unit of time." : " units of time.");
}

static void add_json_passes(const picture *p, int64_t stage, text *out)
{
    const pipeline_script *script = &p->program->scripts[stage];
    json_open_array(out, NULL);
    for (int64_t i = 0; i < script->n_steps; i++) {
        const pipeline_step *step = &script->steps[i];
        if (!act_computes(step->act))
            continue;
        json_open_object(out, NULL);
        json_add_string(out, "kind", KINDS[step->act]);
        json_add_integer(out, "micro_batch", step->job);
        json_add_integer(out, "chunk", step->part / p->program->n_ranks);
        json_add_integer(out, "start", p->timeline->starts[stage][i]);
        json_add_integer(out, "end", p->timeline->starts[stage][i] + act_cost(step->act));
        json_close_object(out);
    }
    json_close_array(out);
}

void picture_add_json(const picture *p, text *out)
{
    const pipeline_shape *s = &p->program->shape;
    json_add_string(out, "schedule", PIPELINE_SCHEDULES[s->schedule]);
    json_add_integer(out, "stages", s->n_stages);
    json_add_integer(out, "chunks", s->n_chunks);
    json_add_integer(out, "micro_batches", s->n_micro_batches);
    json_add_number(out, "bubble", timeline_bubble(p->timeline));
    json_add_integer(out, "length", p->timeline->length);
    json_open_array(out, "peak_activations");
    for (int64_t stage = 0; stage < s->n_stages; stage++)
        json_add_integer(out, NULL, p->timeline->peaks[stage]);
    json_close_array(out);
    json_open_array(out, "passes");
    for (int64_t stage = 0; stage < s->n_stages; stage++)
        add_json_passes(p, stage, out);
    json_close_array(out);
}

/* The timeline as SVG. All its words are our own, so none needs escaping. Lengths are pixels. */
#include "pipeline/picture.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/array.h"

enum {
    MARGIN = 20,
    LEFT = 96,
    RIGHT = 64,
    TOP = 88,
    BOTTOM = 76,
    NARROWEST_PAGE = 640,
    USUAL_CHART = 1600,
    WIDEST_UNIT = 28,
    NARROWEST_UNIT = 1,
    ROW = 24,
    DIGIT = 7,
    NEAREST_TICKS = 56,
};

/* Every other chunk takes the second shade. */
static const struct {
    const char *name, *shades[2];
} LOOKS[] = {
    [ACT_FORWARD] = {"forward", {"#6aaee8", "#b5d7f5"}},
    [ACT_BACKWARD] = {"backward", {"#f2a444", "#f9d6a5"}},
    [ACT_BACKWARD_INPUT] = {"backward to the input", {"#f2a444", "#f9d6a5"}},
    [ACT_BACKWARD_WEIGHT] = {"backward to the weights", {"#9fdcc0", "#d2efe2"}},
};

static const char IDLE[] = "#eeeeee";

/* Leaves the tag open. */
static void open_box(text *out, int64_t x, int64_t y, int64_t width, int64_t height,
                     const char *fill)
{
    text_format(out,
                "<rect x=\"%" PRId64 "\" y=\"%" PRId64 "\" width=\"%" PRId64 "\" height=\"%" PRId64
                "\" fill=\"%s\"",
                x, y, width, height, fill);
}

static void open_words(text *out, int64_t x, int64_t y, const char *anchor)
{
    text_format(out, "<text x=\"%" PRId64 "\" y=\"%" PRId64 "\" text-anchor=\"%s\">", x, y, anchor);
}

static void add_words(text *out, int64_t x, int64_t y, const char *anchor, const char *words)
{
    open_words(out, x, y, anchor);
    text_format(out, "%s</text>\n", words);
}

static void add_number(text *out, int64_t x, int64_t y, const char *anchor, int64_t number)
{
    open_words(out, x, y, anchor);
    text_format(out, "%" PRId64 "</text>\n", number);
}

static void add_passes(const picture *p, int64_t stage, int64_t unit, text *out)
{
    const pipeline_script *script = &p->program->scripts[stage];
    int64_t n_digits = snprintf(NULL, 0, "%" PRId64, p->program->shape.n_micro_batches - 1);
    int64_t y = TOP + stage * ROW, gap = unit > 2;
    for (int64_t i = 0; i < script->n_steps; i++) {
        const pipeline_step *step = &script->steps[i];
        if (!act_computes(step->act))
            continue;
        int64_t x = LEFT + p->timeline->starts[stage][i] * unit;
        int64_t width = act_cost(step->act) * unit - gap;
        const char *shade = LOOKS[step->act].shades[step->part / p->program->n_ranks % 2];
        open_box(out, x, y, width, ROW - 2, shade);
        text_add(out, "><title>");
        program_add_description(p->program, stage, i, out);
        text_add(out, "</title></rect>\n");
        if (unit > n_digits * DIGIT)
            add_number(out, x + width / 2, y + 15, "middle", step->job);
    }
}

static void add_stage(const picture *p, int64_t stage, int64_t unit, text *out)
{
    int64_t y = TOP + stage * ROW, width = p->timeline->length * unit;
    text_format(out, "<g id=\"stage-%" PRId64 "\">\n", stage);
    open_words(out, LEFT - 10, y + 15, "end");
    text_format(out, "stage %" PRId64 "</text>\n", stage);
    open_box(out, LEFT, y, width, ROW - 2, IDLE);
    text_add(out, "/>\n");
    add_passes(p, stage, unit, out);
    add_number(out, LEFT + width + RIGHT - MARGIN, y + 15, "end", p->timeline->peaks[stage]);
    text_add(out, "</g>\n");
}

/* 1, 2, 5, 10, 20 and so on. */
static int64_t choose_tick(int64_t unit)
{
    int64_t tick = 1;
    for (int i = 0; tick * unit < NEAREST_TICKS; i++)
        tick = i % 3 == 1 ? tick * 5 / 2 : tick * 2;
    return tick;
}

static void add_axis(const picture *p, int64_t unit, text *out)
{
    add_words(out, LEFT - 10, TOP - 10, "end", "time");
    for (int64_t time = 0; time <= p->timeline->length; time += choose_tick(unit)) {
        if ((p->timeline->length - time) * unit >= MARGIN || time == 0)
            add_number(out, LEFT + time * unit, TOP - 10, "middle", time);
        open_box(out, LEFT + time * unit, TOP - 6, 1, 4, "#888888");
        text_add(out, "/>\n");
    }
    add_words(out, LEFT + p->timeline->length * unit + RIGHT - MARGIN, TOP - 10, "end", "peak");
}

/* Returns where the next one goes. */
static int64_t add_swatch(text *out, int64_t x, int64_t y, const char *fill, const char *name)
{
    open_box(out, x, y - 11, 14, 14, fill);
    text_add(out, "/>\n");
    add_words(out, x + 20, y, "start", name);
    return x + 40 + (int64_t)DIGIT * snprintf(NULL, 0, "%s", name);
}

static void add_key(const pipeline_shape *s, int64_t y, text *out)
{
    pipeline_act first = s->schedule == PIPELINE_ZERO_BUBBLE ? ACT_BACKWARD_INPUT : ACT_BACKWARD;
    pipeline_act last = s->schedule == PIPELINE_ZERO_BUBBLE ? ACT_BACKWARD_WEIGHT : ACT_BACKWARD;
    int64_t x = add_swatch(out, MARGIN, y, LOOKS[ACT_FORWARD].shades[0], LOOKS[ACT_FORWARD].name);
    for (pipeline_act act = first; s->schedule != PIPELINE_FORWARD && act <= last; act++)
        x = add_swatch(out, x, y, LOOKS[act].shades[0], LOOKS[act].name);
    x = add_swatch(out, x, y, IDLE, "idle");
    if (s->n_chunks > 1)
        add_words(out, x, y, "start", "Odd chunks are paler.");
    open_words(out, MARGIN, y + 24, "start");
    text_format(out, "Peak is the most activations that are live at once, in micro-batches%s.",
                s->n_chunks > 1 ? " of a chunk" : "");
    text_add(out, "</text>\n");
}

static void add_heading(const picture *p, text *out)
{
    text_format(out, "<text x=\"%d\" y=\"32\" font-size=\"16\" font-weight=\"bold\">", MARGIN);
    picture_add_title(p, out);
    text_add(out, "</text>\n");
    open_words(out, MARGIN, 52, "start");
    picture_add_bubble(p, out);
    text_add(out, "</text>\n");
}

void picture_draw_svg(const picture *p, text *out)
{
    int64_t length = p->timeline->length, n_stages = p->program->n_ranks;
    int64_t unit = max_i64(min_i64(USUAL_CHART / length, WIDEST_UNIT), NARROWEST_UNIT);
    int64_t width = max_i64(LEFT + length * unit + RIGHT, NARROWEST_PAGE);
    int64_t height = TOP + n_stages * ROW + BOTTOM;
    text_format(out,
                "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%" PRId64 "\" height=\"%" PRId64
                "\" viewBox=\"0 0 %" PRId64 " %" PRId64
                "\" font-family=\"sans-serif\" font-size=\"12\" fill=\"#222222\">\n<title>",
                width, height, width, height);
    picture_add_title(p, out);
    text_add(out, "</title>\n");
    open_box(out, 0, 0, width, height, "#ffffff");
    text_add(out, "/>\n");
    add_heading(p, out);
    add_axis(p, unit, out);
    for (int64_t stage = 0; stage < n_stages; stage++)
        add_stage(p, stage, unit, out);
    add_key(&p->program->shape, TOP + n_stages * ROW + 28, out);
    text_add(out, "</svg>\n");
}

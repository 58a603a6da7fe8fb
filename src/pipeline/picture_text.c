/* The timeline for a terminal: a row for each stage, with time running to the right. */
#include "pipeline/picture.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/array.h"

enum {
    FEWEST_COLUMNS = 40,
    MARGIN = sizeof "Stage  Peak  " - 1,
    /* Of a chart that is wrapped. */
    MOST_BANDS = 4,
    MOST_ROWS = 48,
    N_CHUNK_LETTERS = 26,
};

static const char LETTERS[] = {
    [ACT_FORWARD] = 'F',
    [ACT_BACKWARD] = 'B',
    [ACT_BACKWARD_INPUT] = 'I',
    [ACT_BACKWARD_WEIGHT] = 'W',
};

/* A row is a line of cells, and a band is as much of all rows as fits the terminal. */
typedef struct {
    int64_t cell_columns; /* 1 if the chart is shortened, since a name takes more */
    int64_t cell_units;   /* of time; 1 unless it is shortened */
    int64_t n_cells, n_band_cells;
    bool has_gaps;
} scale;

static scale choose_scale(const picture *p, int64_t room)
{
    const pipeline_shape *s = &p->program->shape;
    int64_t length = p->timeline->length;
    int64_t name = 1 + snprintf(NULL, 0, "%" PRId64, s->n_micro_batches - 1) + (s->n_chunks > 1);
    bool has_gaps = (name + 1) * length <= room;
    int64_t n_bands = divide_up(length, room / name);
    bool is_short = n_bands == 1 || (n_bands <= MOST_BANDS && n_bands * s->n_stages <= MOST_ROWS);
    if (is_short && s->n_chunks <= N_CHUNK_LETTERS)
        return (scale){name + has_gaps, 1, length, divide_up(length, n_bands), has_gaps};
    int64_t n_units = divide_up(length, room), n_cells = divide_up(length, n_units);
    return (scale){1, n_units, n_cells, n_cells, false};
}

static void fill_names(const picture *p, const scale *c, int64_t stage, char *row)
{
    const pipeline_script *script = &p->program->scripts[stage];
    for (int64_t i = 0; i < script->n_steps; i++) {
        const pipeline_step *step = &script->steps[i];
        if (!act_computes(step->act))
            continue;
        char name[32];
        int n = snprintf(name, sizeof name - 1, "%c%" PRId64, LETTERS[step->act], step->job);
        if (p->program->shape.n_chunks > 1)
            name[n++] = (char)('a' + step->part / p->program->n_ranks);
        char *at = row + p->timeline->starts[stage][i] * c->cell_columns;
        memset(at, '-', (size_t)(act_cost(step->act) * c->cell_columns - c->has_gaps));
        memcpy(at, name, (size_t)n);
        if (c->has_gaps)
            at[act_cost(step->act) * c->cell_columns - 1] = ' ';
    }
}

static void fill_summaries(const picture *p, const scale *c, int64_t stage, char *row)
{
    const pipeline_script *script = &p->program->scripts[stage];
    int64_t cell = -1, n_busy = 0;
    int mark = 0;
    for (int64_t i = 0; i < script->n_steps; i++) {
        pipeline_act act = script->steps[i].act;
        for (int64_t unit = 0; unit < act_cost(act); unit++) {
            int64_t now = (p->timeline->starts[stage][i] + unit) / c->cell_units;
            mark = now != cell || mark == LETTERS[act] ? LETTERS[act] : '#';
            n_busy = now == cell ? n_busy + 1 : 1;
            cell = now;
            bool is_full =
                n_busy == min_i64(c->cell_units, p->timeline->length - cell * c->cell_units);
            row[cell] = (char)(is_full ? mark : mark == '#' ? '+' : tolower(mark));
        }
    }
}

static void fill_row(const picture *p, const scale *c, int64_t stage, char *row)
{
    for (int64_t i = 0; i < c->n_cells * c->cell_columns; i++)
        row[i] = c->has_gaps && (i + 1) % c->cell_columns == 0 ? ' ' : '.';
    (c->cell_columns > 1 ? fill_names : fill_summaries)(p, c, stage, row);
}

static void add_band(const picture *p, const scale *c, int64_t first, char *row, text *out)
{
    int64_t end = min_i64(first + c->n_band_cells, c->n_cells);
    text_format(out, "\nStage  %s  Time %" PRId64 " to %" PRId64 "\n", first ? "    " : "Peak",
                first, min_i64(end * c->cell_units, p->timeline->length));
    for (int64_t stage = 0; stage < p->program->n_ranks; stage++) {
        fill_row(p, c, stage, row);
        if (first == 0)
            text_format(out, "%5" PRId64 "%6" PRId64 "  ", stage, p->timeline->peaks[stage]);
        else
            text_format(out, "%5" PRId64 "%8s", stage, "");
        text_append(out, row + first * c->cell_columns,
                    (size_t)((end - first) * c->cell_columns - c->has_gaps));
        text_add(out, "\n");
    }
}

static void add_key(const picture *p, const scale *c, text *out)
{
    const pipeline_shape *s = &p->program->shape;
    text_add(out, "\nF forward");
    if (s->schedule == PIPELINE_ZERO_BUBBLE)
        text_add(out, ", I backward to the input, W backward to the weights");
    else if (s->schedule != PIPELINE_FORWARD)
        text_add(out, ", B backward");
    text_add(out, ", . idle.\n");
    if (c->cell_columns > 1)
        text_format(out, "The number is the micro-batch%s.\n",
                    s->n_chunks > 1 ? ", and the letter after it the chunk" : "");
    if (c->cell_units > 1)
        text_format(out, "A column is %" PRId64 " units: # is mixed work, %s\n", c->cell_units,
                    "and + and small letters are partly idle.");
    text_format(out, "Peak is the most activations that are live at once, in micro-batches%s.\n",
                s->n_chunks > 1 ? " of a chunk" : "");
}

void picture_draw_text(const picture *p, int64_t n_columns, text *out)
{
    scale c = choose_scale(p, max_i64(n_columns, FEWEST_COLUMNS) - MARGIN);
    char *row = array_create(c.n_cells * c.cell_columns, 1);
    out->failed |= !row;
    picture_add_title(p, out);
    text_add(out, "\n");
    for (int64_t first = 0; row && first < c.n_cells; first += c.n_band_cells)
        add_band(p, &c, first, row, out);
    free(row);
    add_key(p, &c, out);
    picture_add_bubble(p, out);
    text_add(out, "\n");
}

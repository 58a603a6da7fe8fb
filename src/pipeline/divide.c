#include "pipeline/divide.h"

#include <inttypes.h>
#include <math.h>

#include "base/array.h"
#include "base/error.h"

typedef struct {
    const int64_t *weights;
    int64_t n_layers, n_parts;
} problem;

/* Fills the parts from the last one back, each as full as the limit allows. That leaves in
 * bounds[i] the earliest layer at which part i can start. */
static bool fill_backwards(const problem *p, int64_t limit, int64_t *bounds)
{
    int64_t layer = bounds[p->n_parts] = p->n_layers;
    for (int64_t part = p->n_parts - 1; part >= 0; part--) {
        for (int64_t load = 0; layer > part && load + p->weights[layer - 1] <= limit;)
            load += p->weights[--layer];
        bounds[part] = layer;
    }
    return layer == 0;
}

static int64_t find_least_limit(const problem *p, int64_t total, int64_t *bounds)
{
    int64_t low = 0, high = total;
    for (int64_t i = 0; i < p->n_layers; i++)
        low = max_i64(low, p->weights[i]);
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        if (fill_backwards(p, middle, bounds))
            high = middle;
        else
            low = middle + 1;
    }
    fill_backwards(p, low, bounds);
    return low;
}

/* Each part takes what it must, and then whatever brings it nearer to its share of the rest.
 * A rest that weighs nothing is shared by its count of layers. */
static void even_out(const problem *p, int64_t limit, int64_t rest, int64_t *bounds)
{
    for (int64_t part = 0; part < p->n_parts - 1; part++) {
        int64_t n_later = p->n_parts - 1 - part, end = bounds[part], load = 0;
        double share = (double)rest / (double)(n_later + 1);
        int64_t even_end = end + (p->n_layers - end) / (n_later + 1);
        for (; end < p->n_layers - n_later; end++) {
            int64_t more = load + p->weights[end];
            bool is_nearer = rest == 0 ? end < even_end
                                       : fabs((double)more - share) <= fabs((double)load - share);
            bool is_needed = end == bounds[part] || end < bounds[part + 1];
            if (!is_needed && (more > limit || !is_nearer))
                break;
            load = more;
        }
        bounds[part + 1] = end;
        rest -= load;
    }
}

static int check_counts(int64_t n_layers, int64_t n_stages, int64_t n_chunks, muster_error *err)
{
    if (n_stages < 1 || n_chunks < 1)
        return FAIL(err, "a pipeline needs 1 or more stages, and 1 or more chunks on each");
    if (n_stages > n_layers)
        return FAIL(err,
                    "there are %" PRId64 " stages, but the model has only %" PRId64
                    " layers; use fewer stages",
                    n_stages, n_layers);
    if (n_chunks > n_layers / n_stages)
        return FAIL(err,
                    "%" PRId64 " stages of %" PRId64
                    " chunks need a layer for each chunk, but the model has only %" PRId64
                    "; use fewer",
                    n_stages, n_chunks, n_layers);
    return 0;
}

int muster_pipeline_divide(const int64_t *weights, int64_t n_layers, int64_t n_stages,
                           int64_t n_chunks, int64_t *bounds, muster_error *err)
{
    if (check_counts(n_layers, n_stages, n_chunks, err))
        return -1;
    int64_t total = 0;
    for (int64_t i = 0; i < n_layers; i++) {
        if (weights[i] < 0 || weights[i] > INT64_MAX / 2 - total)
            return FAIL(err, "layer %" PRId64 " weighs %" PRId64 ", which is out of range", i,
                        weights[i]);
        total += weights[i];
    }
    problem p = {weights, n_layers, n_stages * n_chunks};
    even_out(&p, find_least_limit(&p, total, bounds), total, bounds);
    return 0;
}

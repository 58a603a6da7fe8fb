#include "store/partition.h"

#include <inttypes.h>

#include "base/array.h"
#include "base/error.h"

#define MAX_ELEMS (INT64_C(1) << 50)

enum {
    MAX_PARTITIONS = 1 << 20,
    JOINED_ALIGNMENT = 2,
};

static int add_up(const int64_t *sizes, int64_t n_params, int64_t *total, muster_error *err)
{
    *total = 0;
    for (int64_t i = 0; i < n_params; i++) {
        if (sizes[i] < 0 || sizes[i] > MAX_ELEMS - *total)
            return FAIL(err, "a parameter is said to have %" PRId64 " elements", sizes[i]);
        *total += sizes[i];
    }
    return 0;
}

int muster_partition_cut(partition_array *array, const int64_t *sizes, int64_t n_params,
                         partition_place *places, muster_error *err)
{
    int64_t n_ranks = array->n_ranks;
    if (n_ranks < 1 || n_ranks > MAX_PARTITIONS)
        return FAIL(err, "it is said to be of %" PRId64 " ranks", n_ranks);
    if (add_up(sizes, n_params, &array->n_elems, err))
        return -1;
    int64_t joined = round_up(array->n_elems, JOINED_ALIGNMENT * n_ranks) / n_ranks;
    int64_t used = 0;
    for (int64_t i = 0; i < n_params; i++) {
        int64_t stripe = divide_up(sizes[i], n_ranks);
        places[i] = array->is_striped ? (partition_place){.width = stripe, .base = used}
                                      : (partition_place){.first = used, .width = joined};
        used += array->is_striped ? stripe : sizes[i];
    }
    array->width = array->is_striped ? used : joined;
    return 0;
}

bool muster_partition_fits(const partition_array *array, int64_t rank, int64_t n_elems)
{
    int64_t width = array->width;
    int64_t least = array->is_striped ? width : min_i64(width, array->n_elems - rank * width);
    return least <= n_elems && n_elems <= width;
}

void muster_partition_locate(const partition_place *place, int64_t start, int64_t n_elems,
                             partition_run *out)
{
    int64_t within = (place->first + start) % place->width;
    out->rank = (place->first + start) / place->width;
    out->offset = place->base + within;
    out->n_elems = min_i64(n_elems, place->width - within);
}

/* torchrun's modes keep to the GPU's NUMA node or socket at any price, and fail where they cannot.
 * A GPU whose place is unknown is near every core. For the default mode, see nearest.h. */
#include "place/binding.h"

#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "place/nearest.h"
#include "place/reading.h"
#include "probe/topology.h"

/* Where a GPU is, and its turn among the visible GPUs there. */
typedef struct {
    cpus near;
    int turn, n_turns;
} seat;

static cpus find_near(int root_fd, const char *address, const cpus *allowed)
{
    cpus near = topology_near(root_fd, address);
    return cpus_count(&near) > 0 ? near : *allowed;
}

static seat find_seat(int root_fd, const gpu_list *gpus, int gpu, const cpus *allowed)
{
    seat s = {.near = find_near(root_fd, gpus->addresses[gpu], allowed), .n_turns = 1};
    for (int other = 0; other < gpus->count; other++) {
        cpus near = find_near(root_fd, gpus->addresses[other], allowed);
        if (other != gpu && cpus_equal(&near, &s.near)) {
            s.turn += other < gpu;
            s.n_turns++;
        }
    }
    return s;
}

static int count_parts(int root_fd, topology_level level, cpus rest)
{
    int n = 0;
    for (; cpus_count(&rest) > 0; n++)
        topology_take(root_fd, level, &rest);
    return n;
}

/* A run of physical cores; the first GPUs get one more. Empty if there are not enough for all. */
static cpus pick_cores(int root_fd, const seat *s, cpus rest)
{
    int n_cores = count_parts(root_fd, TOPOLOGY_CORE, rest);
    int share = n_cores / s->n_turns;
    int n_spare = n_cores % s->n_turns;
    int start = s->turn * share + (int)min_i64(s->turn, n_spare);
    cpus picked = {0};
    for (int i = 0; share > 0 && i < start + share + (s->turn < n_spare); i++) {
        cpus core = topology_take(root_fd, TOPOLOGY_CORE, &rest);
        if (i >= start)
            cpus_add_all(&picked, &core);
    }
    return picked;
}

static cpus take_largest_cache(int root_fd, cpus *rest)
{
    cpus largest = {0};
    for (cpus unseen = *rest; cpus_count(&unseen) > 0;) {
        cpus cache = topology_take(root_fd, TOPOLOGY_CACHE, &unseen);
        if (cpus_count(&cache) > cpus_count(&largest))
            largest = cache;
    }
    cpus_remove(rest, &largest);
    return largest;
}

/* The GPUs take the caches from the largest down, and start again when those run out. */
static cpus pick_cache(int root_fd, const seat *s, cpus rest)
{
    int n_caches = count_parts(root_fd, TOPOLOGY_CACHE, rest);
    cpus picked = {0};
    for (int i = 0; n_caches > 0 && i <= s->turn % n_caches; i++)
        picked = take_largest_cache(root_fd, &rest);
    return picked;
}

static int fail_short(int gpu, const seat *s, const cpus *allowed, muster_error *err)
{
    text where = {0};
    cpus_show(&s->near, &where);
    text_add(&where, ", and this job may use ");
    cpus_show(allowed, &where);
    error_format(err,
                 "--numa-binding finds too few cores for GPU %d: ask for more near it, or leave "
                 "out the flag to share out what there is. The GPU is near CPUs %s",
                 gpu, text_view(&where));
    text_clear(&where);
    return -1;
}

static int bind_gpu(int root_fd, const gpu_list *gpus, int gpu, const cpus *allowed, binding mode,
                    cpus *out, muster_error *err)
{
    seat s = find_seat(root_fd, gpus, gpu, allowed);
    *out = s.near;
    cpus_keep(out, allowed);
    if (mode == BINDING_SOCKET)
        *out = topology_widen(root_fd, &s.near, allowed);
    else if (mode == BINDING_EXCLUSIVE)
        *out = pick_cores(root_fd, &s, *out);
    else if (mode == BINDING_CORE_COMPLEX)
        *out = pick_cache(root_fd, &s, *out);
    return cpus_count(out) > 0 ? 0 : fail_short(gpu, &s, allowed, err);
}

static int share_out(int root_fd, const gpu_list *gpus, const cpus *allowed, int n_ranks, cpus *out,
                     muster_error *err)
{
    int n_cores = binding_count_cores(root_fd, allowed);
    if (n_cores < n_ranks)
        return FAIL(err,
                    "%d ranks cannot each be bound to their own of %d core%s; start fewer, or "
                    "leave out --bind_cores_to_rank and --bind_core_list",
                    n_ranks, n_cores, n_cores == 1 ? "" : "s");
    if (gpus->count > 0)
        return nearest_plan(root_fd, gpus, allowed, n_ranks, out, err);
    for (int rank = 0; rank < n_ranks; rank++)
        out[rank] = pick_cores(root_fd, &(seat){.turn = rank, .n_turns = n_ranks}, *allowed);
    return 0;
}

int binding_count_cores(int root_fd, const cpus *set)
{
    return count_parts(root_fd, TOPOLOGY_CORE, *set);
}

/* Adds N or FIRST-LAST, and steps past it. */
static bool take_range(const char **cursor, cpus *out)
{
    *cursor += strspn(*cursor, READING_BLANKS);
    int64_t first = reading_take_number(cursor), last = first;
    if (**cursor == '-') {
        ++*cursor;
        last = reading_take_number(cursor);
    }
    *cursor += strspn(*cursor, READING_BLANKS);
    if (first < 0 || last < first || last >= CPUS_MAX)
        return false;
    for (int64_t cpu = first; cpu <= last; cpu++)
        cpus_add(out, (int)cpu);
    return true;
}

int binding_read_cores(const char *list, cpus *out, muster_error *err)
{
    *out = (cpus){0};
    for (const char *next = list; take_range(&next, out) && (!*next || *next == ','); next++) {
        if (!*next)
            return 0;
    }
    origin at = {"--bind_core_list", 0, err};
    return FAIL_AT(&at, list, "is no list of cores; write numbers and rising ranges, as in 1,3-5");
}

int binding_keep_cores(const char *list, cpus *allowed, muster_error *err)
{
    cpus listed;
    if (binding_read_cores(list, &listed, err))
        return -1;
    cpus others = listed;
    cpus_remove(&others, allowed);
    if (cpus_count(&others) == 0) {
        *allowed = listed;
        return 0;
    }
    text shown = {0};
    cpus_show(allowed, &shown);
    error_format(err, "--bind_core_list names core %d, but this job may use only %s",
                 cpus_next(&others, 0), text_view(&shown));
    text_clear(&shown);
    return -1;
}

int binding_plan(int root_fd, const gpu_list *gpus, const cpus *allowed, binding mode, int n_ranks,
                 cpus *out, muster_error *err)
{
    if (mode == BINDING_SHARES)
        return share_out(root_fd, gpus, allowed, n_ranks, out, err);
    if (gpus->count == 0 && mode != BINDING_NEAREST && mode != BINDING_OFF)
        return FAIL(err, "--numa-binding binds each rank near its GPU, but no GPU is visible; "
                         "leave it out to run on CPUs");
    bool is_off = mode == BINDING_OFF || gpus->count == 0 || cpus_count(allowed) == 0;
    if (!is_off && mode == BINDING_NEAREST)
        return nearest_plan(root_fd, gpus, allowed, n_ranks, out, err);
    for (int rank = 0; rank < n_ranks; rank++) {
        if (is_off)
            out[rank] = *allowed;
        else if (rank >= gpus->count)
            out[rank] = out[rank % gpus->count];
        else if (bind_gpu(root_fd, gpus, rank, allowed, mode, &out[rank], err) < 0)
            return -1;
    }
    return 0;
}

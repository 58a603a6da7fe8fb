#include "place/nearest.h"

#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "probe/topology.h"

typedef enum {
    REACH_NEAR,
    REACH_SOCKET,
    REACH_ALL,
    N_REACHES,
} reach;

typedef struct {
    cpus threads;
    int cache;
    int owner; /* among the claims; -1 while it is free */
} core;

/* What one rank asks for, and has. */
typedef struct {
    int rank;
    const char *address;
    cpus pools[N_REACHES];
    int n_cores; /* owned */
    int n_due;   /* granted, but not yet picked */
} claim;

typedef struct {
    core *cores; /* cache by cache */
    int n_cores;
    claim *claims; /* in the bus's order, so a GPU keeps its cores however it is numbered */
    int n_claims;
    int *rivals; /* the claims that ask for the pool at hand */
    int n_rivals;
    int n_spare; /* how many more claims may have one core above the equal share */
} division;

static void list_cores(division *d, int root_fd, cpus rest)
{
    for (int cache = 0; cpus_count(&rest) > 0; cache++) {
        cpus group = topology_take(root_fd, TOPOLOGY_CACHE, &rest);
        while (cpus_count(&group) > 0)
            d->cores[d->n_cores++] =
                (core){topology_take(root_fd, TOPOLOGY_CORE, &group), cache, -1};
    }
}

static int compare_claims(const void *a, const void *b)
{
    const claim *x = a, *y = b;
    int order = strcmp(x->address, y->address);
    return order ? order : x->rank - y->rank;
}

static void list_claims(division *d, int root_fd, const gpu_list *gpus, const cpus *allowed)
{
    for (int rank = 0; rank < d->n_claims; rank++) {
        claim *c = &d->claims[rank];
        c->rank = rank;
        c->address = gpus->addresses[rank % gpus->count];
        c->pools[REACH_NEAR] = topology_near(root_fd, c->address);
        c->pools[REACH_SOCKET] = topology_widen(root_fd, &c->pools[REACH_NEAR], allowed);
        c->pools[REACH_ALL] = *allowed;
    }
    qsort(d->claims, (size_t)d->n_claims, sizeof *d->claims, compare_claims);
}

/* Returns false if an earlier claim asks for the same pool, which has then had its turn. */
static bool find_rivals(division *d, int first, reach r)
{
    d->rivals[0] = first;
    d->n_rivals = 1;
    for (int i = 0; i < d->n_claims; i++) {
        if (i == first || !cpus_equal(&d->claims[i].pools[r], &d->claims[first].pools[r]))
            continue;
        if (i < first)
            return false;
        d->rivals[d->n_rivals++] = i;
    }
    return true;
}

static bool is_on_offer(const core *c, const cpus *pool)
{
    return c->owner < 0 && cpus_has(pool, cpus_next(&c->threads, 0));
}

static void give(division *d, core *c, int owner)
{
    c->owner = owner;
    d->claims[owner].n_cores++;
}

/* Returns false, having given nothing, if the pool's caches do not go round evenly. */
static bool deal_caches(division *d, const cpus *pool)
{
    int n_caches = 0;
    for (int i = 0, last = -1; i < d->n_cores; i++) {
        if (is_on_offer(&d->cores[i], pool)) {
            n_caches += d->cores[i].cache != last;
            last = d->cores[i].cache;
        }
    }
    if (n_caches == 0 || n_caches % d->n_rivals != 0)
        return false;
    for (int i = 0, last = -1, n_seen = 0; i < d->n_cores; i++) {
        if (is_on_offer(&d->cores[i], pool)) {
            n_seen += d->cores[i].cache != last;
            last = d->cores[i].cache;
            give(d, &d->cores[i], d->rivals[(n_seen - 1) * d->n_rivals / n_caches]);
        }
    }
    return true;
}

static claim *find_poorest(const division *d)
{
    claim *poorest = &d->claims[d->rivals[0]];
    for (int i = 1; i < d->n_rivals; i++) {
        claim *c = &d->claims[d->rivals[i]];
        if (c->n_cores + c->n_due < poorest->n_cores + poorest->n_due)
            poorest = c;
    }
    return poorest;
}

/* Levels the rivals up to `share` cores. Counting comes first, so that each gets neighbours. */
static void deal_cores(division *d, const cpus *pool, int share)
{
    for (int i = 0; i < d->n_cores; i++) {
        if (!is_on_offer(&d->cores[i], pool))
            continue;
        claim *c = find_poorest(d);
        int n_held = c->n_cores + c->n_due;
        if (n_held > share || (n_held == share && d->n_spare == 0))
            break;
        d->n_spare -= n_held == share;
        c->n_due++;
    }
    for (int r = 0, i = 0; r < d->n_rivals; r++) {
        for (claim *c = &d->claims[d->rivals[r]]; c->n_due > 0; i++) {
            if (is_on_offer(&d->cores[i], pool)) {
                give(d, &d->cores[i], d->rivals[r]);
                c->n_due--;
            }
        }
    }
}

/* Returns whether the outcome can stand. */
static bool divide_locally(division *d)
{
    for (int i = 0; i < d->n_claims; i++) {
        const cpus *pool = &d->claims[i].pools[REACH_NEAR];
        if (find_rivals(d, i, REACH_NEAR) && !deal_caches(d, pool))
            deal_cores(d, pool, d->n_cores);
    }
    int n_given = 0;
    for (int i = 0; i < d->n_claims; i++) {
        if (4 * d->claims[i].n_cores * d->n_claims < 3 * d->n_cores)
            return false;
        n_given += d->claims[i].n_cores;
    }
    return n_given == d->n_cores;
}

static void divide_equally(division *d)
{
    for (int i = 0; i < d->n_cores; i++)
        d->cores[i].owner = -1;
    for (int i = 0; i < d->n_claims; i++)
        d->claims[i].n_cores = 0;
    d->n_spare = d->n_cores % d->n_claims;
    for (reach r = REACH_NEAR; r < N_REACHES; r++) {
        for (int i = 0; i < d->n_claims; i++) {
            if (find_rivals(d, i, r))
                deal_cores(d, &d->claims[i].pools[r], d->n_cores / d->n_claims);
        }
    }
}

static void divide(division *d, int root_fd, const gpu_list *gpus, const cpus *allowed, cpus *out)
{
    list_cores(d, root_fd, *allowed);
    bool are_too_few = d->n_cores < d->n_claims;
    for (int rank = 0; rank < d->n_claims; rank++)
        out[rank] = are_too_few ? *allowed : (cpus){0};
    if (are_too_few || d->n_claims < 1)
        return;
    list_claims(d, root_fd, gpus, allowed);
    if (!divide_locally(d))
        divide_equally(d);
    for (int i = 0; i < d->n_cores; i++)
        cpus_add_all(&out[d->claims[d->cores[i].owner].rank], &d->cores[i].threads);
}

int nearest_plan(int root_fd, const gpu_list *gpus, const cpus *allowed, int n_ranks, cpus *out,
                 muster_error *err)
{
    division d = {
        .cores = array_create(cpus_count(allowed), sizeof *d.cores),
        .claims = array_create(n_ranks, sizeof *d.claims),
        .n_claims = n_ranks,
        .rivals = array_create(n_ranks, sizeof *d.rivals),
    };
    int status = d.cores && d.claims && d.rivals ? 0 : FAIL_MEMORY(err);
    if (status == 0)
        divide(&d, root_fd, gpus, allowed, out);
    free(d.cores);
    free(d.claims);
    free(d.rivals);
    return status;
}

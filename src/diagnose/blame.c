#include "diagnose/blame.h"

#include <string.h>

#include "base/array.h"

/* Ranks whose group is unknown count as waiting for all, which must not make the work quadratic. */
enum {
    MOST_VISITS_PER_RANK = 64
};

typedef const rank_look *waiter;

typedef struct {
    const survey *s;
    blame verdict;
    waiter *awaited_by; /* by rank */
    int64_t n_visits_left;
} inquiry;

static int compare_numbers(int64_t a, int64_t b)
{
    return (a > b) - (a < b);
}

static int compare_groups(const rank_wait *a, const rank_wait *b)
{
    int order = compare_numbers(a->kind, b->kind);
    order = order ? order : a->is_exact - b->is_exact;
    order = order ? order : strcmp(a->group, b->group);
    order = order ? order : strcmp(a->backend, b->backend);
    order = order ? order : compare_numbers(a->first_member, b->first_member);
    return order ? order : compare_numbers(a->peer, b->peer);
}

/* Many collectives take another size from each rank. */
static bool needs_equal_sizes(const char *name)
{
    return strstr(name, "all_reduce") || strstr(name, "allreduce") || strstr(name, "_base") ||
           strstr(name, "_single") || strcmp(name, "broadcast") == 0 || strcmp(name, "reduce") == 0;
}

static int compare_operations(const rank_wait *a, const rank_wait *b)
{
    int order = strcmp(a->name, b->name);
    bool has_sizes = !order && needs_equal_sizes(a->name) && !strstr(a->name, "to_all") &&
                     !strstr(a->name, "alltoall");
    return has_sizes ? strcmp(a->sizes, b->sizes) : order;
}

static int compare_waiters(const void *left, const void *right)
{
    waiter a = *(const waiter *)left, b = *(const waiter *)right;
    int order = compare_groups(&a->wait, &b->wait);
    order = order ? order : compare_numbers(a->wait.number, b->wait.number);
    order = order ? order : compare_operations(&a->wait, &b->wait);
    return order ? order : a->rank - b->rank;
}

static bool propose(inquiry *q, blame_kind kind, waiter w)
{
    if (kind <= q->verdict.kind)
        return false;
    q->verdict.kind = kind;
    q->verdict.waiter = w;
    return true;
}

/* Those that the wait needs. */
static void list_members(inquiry *q, const rank_wait *wait, list *out)
{
    int64_t n_ranks = q->s->n_ranks;
    if (wait->kind == WAIT_PEER && wait->peer >= 0 && wait->peer < n_ranks) {
        list_add(out, wait->peer);
        return;
    }
    for (size_t i = 0; i < (wait->members ? wait->members->n_items : 1); i++) {
        const hjson_value *run = wait->members ? wait->members->items[i].items : NULL;
        int64_t end = run ? min_i64(run[1].integer + 1, n_ranks) : n_ranks;
        for (int64_t rank = run ? run[0].integer : 0; rank < end && q->n_visits_left-- > 0;
             rank += run ? run[2].integer : 1)
            list_add(out, rank);
    }
}

/* A rank in destroy_process_group waits too, but will never come. */
static bool is_waiting(const rank_look *look)
{
    return look->wait.kind != WAIT_NONE && !look->stacks.is_ending;
}

static bool has_entered(const rank_look *member, const rank_wait *wait)
{
    if (member->state != SIGHT_RUNNING)
        return false;
    if (wait->kind == WAIT_JOIN)
        return member->wait.kind == WAIT_JOIN;
    return wait->number >= 0 && look_reached(member, wait) >= wait->number;
}

/* A count that includes sends and receives proves less than the recorder's number. */
static bool is_inside(const rank_look *member, const rank_wait *wait)
{
    return has_entered(member, wait) &&
           (wait->is_exact || (compare_groups(&member->wait, wait) == 0 &&
                               compare_operations(&member->wait, wait) == 0));
}

static int64_t mark_absent(inquiry *q, const list *members, waiter w, bool trusts_counts)
{
    int64_t n_absent = 0;
    for (int64_t i = 0; i < members->count; i++) {
        const rank_look *member = &q->s->looks[members->items[i]];
        if (member == w || is_waiting(member) || (trusts_counts && has_entered(member, &w->wait)))
            continue;
        if (!q->awaited_by[member->rank])
            q->awaited_by[member->rank] = w;
        n_absent++;
    }
    return n_absent;
}

/* `w` is in the group's earliest operation, which holds up the later ones. */
static void examine_members(inquiry *q, waiter w)
{
    list members = {0};
    list_members(q, &w->wait, &members);
    bool are_all_inside = members.count > 0;
    for (int64_t i = 0; i < members.count; i++)
        are_all_inside &= is_inside(&q->s->looks[members.items[i]], &w->wait);
    if (mark_absent(q, &members, w, true) > 0 ||
        (!w->wait.is_exact && mark_absent(q, &members, w, false) > 0))
        propose(q, BLAME_ABSENT, w);
    else if (are_all_inside)
        propose(q, BLAME_INSIDE, w);
    else
        propose(q, w->wait.kind == WAIT_UNKNOWN ? BLAME_UNCLEAR : BLAME_CIRCLE, w);
    list_clear(&members);
}

/* The waiters share a group and a number. Those that agree least with the others are blamed. */
static void examine_operations(inquiry *q, const waiter *waiters, int count)
{
    int most = 0, most_end = 0, fewest = 0, fewest_end = count;
    for (int start = 0, end = 0; start < count; start = end) {
        while (end < count && compare_operations(&waiters[start]->wait, &waiters[end]->wait) == 0)
            end++;
        if (end - start > most_end - most)
            most = start, most_end = end;
        if (end - start <= fewest_end - fewest)
            fewest = start, fewest_end = end;
    }
    if (most == fewest || !propose(q, BLAME_MISMATCH, waiters[most]))
        return;
    for (int i = fewest; i < fewest_end; i++)
        list_add(&q->verdict.culprits, waiters[i]->rank);
}

static void examine(inquiry *q, const waiter *waiters, int count)
{
    for (int start = 0, end = 0; start < count; start = end) {
        const rank_wait *wait = &waiters[start]->wait;
        while (end < count && compare_groups(wait, &waiters[end]->wait) == 0 &&
               wait->number == waiters[end]->wait.number)
            end++;
        if (wait->kind == WAIT_COLLECTIVE)
            examine_operations(q, &waiters[start], end - start);
        if (start == 0 || compare_groups(wait, &waiters[start - 1]->wait) != 0)
            examine_members(q, waiters[start]);
    }
}

/* A rank that cannot run explains more than one that is busy. */
static int weigh(const rank_look *look)
{
    static const int WEIGHTS[] = {
        [SIGHT_UNKNOWN] = 4, [SIGHT_STOPPED] = 5, [SIGHT_BLOCKED] = 3, [SIGHT_EXITED] = 2};
    if (look->state != SIGHT_RUNNING)
        return WEIGHTS[look->state];
    return look->stacks.is_ending ? WEIGHTS[SIGHT_EXITED] : !look->stacks.is_saving;
}

static void choose_absent(inquiry *q)
{
    int heaviest = -1;
    for (int rank = 0; rank < q->s->n_ranks; rank++) {
        int weight = weigh(&q->s->looks[rank]);
        if (!q->awaited_by[rank] || weight < heaviest)
            continue;
        if (weight > heaviest) {
            list_clear(&q->verdict.culprits);
            q->verdict.waiter = q->awaited_by[rank];
            heaviest = weight;
        }
        list_add(&q->verdict.culprits, rank);
    }
}

static int list_waiters(const survey *s, bool with_ending, waiter *out)
{
    int count = 0;
    for (const rank_look *look = s->looks; look < s->looks + s->n_ranks; look++)
        if (with_ending ? look->wait.kind != WAIT_NONE : is_waiting(look))
            out[count++] = look;
    qsort((void *)out, (size_t)count, sizeof(waiter), compare_waiters);
    return count;
}

blame blame_find(const survey *s)
{
    inquiry q = {.s = s, .n_visits_left = MOST_VISITS_PER_RANK * (int64_t)s->n_ranks};
    q.awaited_by = (waiter *)array_create(s->n_ranks, sizeof(waiter));
    waiter *waiters = (waiter *)array_create(s->n_ranks, sizeof(waiter));
    if (q.awaited_by && waiters) {
        examine(&q, waiters, list_waiters(s, false, waiters));
        if (q.verdict.kind == BLAME_NONE && list_waiters(s, true, waiters) > 0)
            propose(&q, BLAME_UNCLEAR, waiters[0]);
        if (q.verdict.kind == BLAME_ABSENT)
            choose_absent(&q);
    }
    free((void *)q.awaited_by);
    free((void *)waiters);
    return q.verdict;
}

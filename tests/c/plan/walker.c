#include "plan/walker.h"

#include "check.h"

route route_draw(uint64_t *seed)
{
    route r = {.n_calls = 1 + (int)random_below(seed, MOST_CALLS), .calls[0].borrowed = -1};
    int stack[MOST_CALLS] = {0};
    bool is_checkpointed[MOST_CALLS] = {false};
    for (int i = 1; i < r.n_calls; i++) {
        int depth = 1 + (int)random_below(seed, r.calls[i - 1].depth + 1);
        /* A block calls only later ones, so there is no recursion. */
        while (stack[depth - 1] == N_BLOCKS - 1)
            depth--;
        int first = stack[depth - 1] + 1;
        stack[depth] = first + (int)random_below(seed, N_BLOCKS - first);
        bool may_checkpoint = !is_checkpointed[depth - 1] && random_below(seed, 2);
        r.calls[i].block = stack[depth];
        r.calls[i].depth = depth;
        r.calls[i].borrowed = random_below(seed, 6) ? -1 : (int)random_below(seed, N_BLOCKS);
        r.calls[i].kind = may_checkpoint ? (call_kind)(1 + random_below(seed, 2)) : SAVED;
        is_checkpointed[depth] = is_checkpointed[depth - 1] || may_checkpoint;
    }
    return r;
}

walker walker_start(int64_t prefetch_elems)
{
    muster_config config = {
        .n_ranks = 2, .max_prefetch_elems = prefetch_elems, .max_live_elems = 10000};
    gatherer_slab slabs[N_BLOCKS];
    int64_t needs[N_BLOCKS][2];
    for (int i = 0; i < N_BLOCKS; i++) {
        slabs[i] = (gatherer_slab){100, true};
        needs[i][0] = needs[i][1] = i;
    }
    walker w = {0};
    require(!muster_gatherer_create(&config, 1000, slabs, N_BLOCKS, N_BLOCKS, needs[0], N_BLOCKS,
                                    &w.gatherer, NULL),
            "no gatherer\n");
    return w;
}

void walker_clear(walker *w)
{
    muster_gatherer_free(w->gatherer);
    list_clear(&w->wire);
}

static void send(walker *w, gatherer_op op, int64_t subject)
{
    assert_true(list_add(&w->wire, op) && list_add(&w->wire, subject));
}

static void obey(walker *w, gatherer_order order, bool *is_fresh)
{
    int64_t slab = order.subject;
    switch (order.op) {
    case ORDER_FETCH:
        assert_false(w->is_fetched[slab]);
        w->is_fetched[slab] = is_fresh[slab] = true;
        w->most_fetched += ++w->n_fetched > w->most_fetched;
        send(w, ORDER_FETCH, slab);
        break;
    case ORDER_SHOW:
    case ORDER_HIDE:
        assert_true(w->is_fetched[slab]);
        assert_int_equal(w->is_shown[slab], order.op == ORDER_HIDE);
        w->is_shown[slab] = order.op == ORDER_SHOW;
        w->n_stalls += is_fresh[slab];
        break;
    case ORDER_EVICT:
        assert_true(w->is_fetched[slab]);
        w->is_fetched[slab] = w->is_shown[slab] = false;
        w->n_fetched--;
        break;
    case ORDER_REDUCE:
        w->awaits_reduction[slab] = false;
        w->n_reductions++;
        send(w, ORDER_REDUCE, slab);
        break;
    case ORDER_MIME_FETCH:
    case ORDER_MIME_REDUCE:
        send(w, order.op == ORDER_MIME_FETCH ? ORDER_FETCH : ORDER_REDUCE, slab);
        break;
    case ORDER_CHECK:
        w->n_checks++;
        send(w, ORDER_CHECK, order.subject);
        break;
    }
}

static int64_t report(walker *w, gatherer_move move, int64_t subject)
{
    gatherer_answer answer;
    muster_error err;
    require(!muster_gatherer_advance(w->gatherer, move, subject, &answer, &err), "%s\n",
            err.message);
    bool is_fresh[N_BLOCKS] = {false};
    for (int64_t i = 0; i < answer.n_orders; i++)
        obey(w, answer.orders[i], is_fresh);
    return answer.site;
}

void walker_move(walker *w, gatherer_move move, int64_t subject)
{
    report(w, move, subject);
}

static int find_end(const route *r, int call)
{
    int end = call + 1;
    while (end < r->n_calls && r->calls[end].depth > r->calls[call].depth)
        end++;
    return end;
}

/* Each call computes before, between and after those that it makes. */
static void compute(walker *w, const route *r, int call)
{
    assert_true(w->is_shown[r->calls[call].block]);
    int borrowed = r->calls[call].borrowed;
    if (borrowed >= 0 && !w->is_shown[borrowed])
        report(w, MOVE_TOUCH, borrowed);
    assert_true(borrowed < 0 || w->is_shown[borrowed]);
}

static void run_forward(walker *w, const route *r, int call, bool records, bool keeps_sites)
{
    int64_t site = report(w, records ? MOVE_ENTER : MOVE_ENTER_PLAIN, r->calls[call].block);
    w->sites[call] = keeps_sites ? site : w->sites[call];
    compute(w, r, call);
    for (int child = call + 1; child < find_end(r, call); child = find_end(r, child)) {
        run_forward(w, r, child, records && r->calls[child].kind != REENTERED, keeps_sites);
        compute(w, r, call);
    }
    report(w, MOVE_LEAVE, 0);
}

void walker_forward(walker *w, const route *r, bool records)
{
    run_forward(w, r, 0, records, true);
    assert_int_equal(w->n_fetched, 0);
}

static void differentiate(walker *w, const route *r, int call)
{
    const int slabs[] = {r->calls[call].block, r->calls[call].borrowed};
    for (int i = 0; i < 2 && slabs[i] >= 0; i++) {
        assert_true(w->is_shown[slabs[i]]);
        w->awaits_reduction[slabs[i]] = true;
    }
}

static void run_backward(walker *w, const route *r, int call)
{
    if (r->calls[call].kind == REENTERED)
        run_forward(w, r, call, true, true);
    report(w, MOVE_REVISIT, w->sites[call]);
    if (r->calls[call].kind == RECOMPUTED)
        run_forward(w, r, call, true, false);
    differentiate(w, r, call);
    for (int child = find_end(r, call) - 1; child > call; child--) {
        if (r->calls[child].depth == r->calls[call].depth + 1) {
            run_backward(w, r, child);
            differentiate(w, r, call);
        }
    }
}

void walker_backward(walker *w, const route *r)
{
    /* A slab that no rank uses is reduced too: its shard must hold zeros. */
    for (int i = 0; i < N_BLOCKS; i++)
        w->awaits_reduction[i] = true;
    report(w, MOVE_BEGIN, 0);
    run_backward(w, r, 0);
    report(w, MOVE_END, 0);
    assert_int_equal(w->n_fetched, 0);
    for (int i = 0; i < N_BLOCKS; i++)
        assert_false(w->awaits_reduction[i]);
}

#include "check.h"

#include "base/text.h"
#include "plan/walker.h"

static void train(walker *w, const route *r, int n_updates)
{
    for (int i = 0; i < n_updates; i++) {
        walker_forward(w, r, true);
        walker_backward(w, r);
        walker_move(w, MOVE_SETTLE, 0);
    }
}

/* A root, and all other blocks in a row. */
static route transformer(call_kind kind)
{
    route r = {.n_calls = N_BLOCKS};
    for (int i = 0; i < N_BLOCKS; i++) {
        r.calls[i].block = i;
        r.calls[i].depth = i > 0;
        r.calls[i].borrowed = -1;
        r.calls[i].kind = i > 0 ? kind : SAVED;
    }
    return r;
}

TEST(slabs_are_there_whenever_they_are_used)
{
    for (uint64_t trial = 0; trial < 3000; trial++) {
        uint64_t seed = trial;
        walker w = walker_start(100 * random_below(&seed, 4));
        for (int i = 0; i < 3; i++) {
            route r = route_draw(&seed);
            if (random_below(&seed, 2))
                walker_forward(&w, &r, random_below(&seed, 2));
            train(&w, &r, 1 + (int)random_below(&seed, 4));
        }
        walker_clear(&w);
    }
}

TEST(a_steady_step_fetches_ahead_holds_little_and_seldom_checks)
{
    for (call_kind kind = SAVED; kind <= REENTERED; kind++) {
        walker w = walker_start(100);
        route r = transformer(kind);
        train(&w, &r, 3);
        w.n_checks = w.n_stalls = w.n_reductions = w.most_fetched = 0;
        w.wire.count = 0;
        train(&w, &r, 1);
        assert_int_equal(w.n_checks, 5);
        assert_int_equal(w.n_reductions, N_BLOCKS);
        assert_int_equal(w.wire.count / 2 - w.n_checks - w.n_reductions, 2 * N_BLOCKS);
        /* The root at the start of forward; nothing can come before it. */
        assert_int_equal(w.n_stalls, 1);
        /* The root, a block and the next; and the one that re-entry has not yet left. */
        assert_int_equal(w.most_fetched, kind == REENTERED ? 4 : 3);
        walker_clear(&w);
    }
}

/* Whether the ranks' collectives match up to a check on which they differ. */
static bool is_caught(const list *a, const list *b)
{
    for (int64_t i = 0; i < a->count || i < b->count; i += 2) {
        require(i < a->count && i < b->count, "one rank waits for ever\n");
        assert_int_equal(a->items[i], b->items[i]);
        if (a->items[i + 1] != b->items[i + 1]) {
            assert_int_equal(a->items[i], ORDER_CHECK);
            return true;
        }
    }
    return false;
}

static bool same_calls(const route *a, const route *b)
{
    bool is_same = a->n_calls == b->n_calls;
    for (int i = 0; is_same && i < a->n_calls; i++)
        is_same = a->calls[i].block == b->calls[i].block && a->calls[i].depth == b->calls[i].depth;
    return is_same;
}

TEST(ranks_that_part_ways_meet_at_a_check)
{
    for (uint64_t trial = 0; trial < 3000; trial++) {
        uint64_t seed = trial;
        route usual = route_draw(&seed);
        route odd = random_below(&seed, 2) ? route_draw(&seed) : usual;
        int last = odd.n_calls - 1;
        /* What is only checkpointed differently has the same forward, and parts in backward. */
        if (random_below(&seed, 2))
            odd.n_calls -= last > 0;
        else if (odd.calls[last].kind != REENTERED && odd.calls[last].depth == 1)
            odd.calls[last].kind = odd.calls[last].kind == SAVED ? REENTERED : SAVED;
        int n_updates = (int)random_below(&seed, 4);
        walker ranks[] = {walker_start(200), walker_start(200)};
        for (int i = 0; i < 2; i++) {
            train(&ranks[i], &usual, n_updates);
            train(&ranks[i], i ? &odd : &usual, 1);
        }
        assert_true(is_caught(&ranks[0].wire, &ranks[1].wire) || same_calls(&usual, &odd));
        walker_clear(&ranks[0]);
        walker_clear(&ranks[1]);
    }
}

TEST(a_pin_lasts_until_the_weights_change)
{
    walker w = walker_start(0);
    route r = transformer(SAVED);
    walker_forward(&w, &r, true);
    walker_move(&w, MOVE_TOUCH, 3);
    walker_move(&w, MOVE_REVISIT, w.sites[5]);
    assert_true(w.is_shown[0] && w.is_shown[3] && w.is_shown[5]);
    assert_int_equal(w.n_fetched, 3);
    walker_move(&w, MOVE_BEGIN, 1);
    walker_move(&w, MOVE_REVISIT, w.sites[7]);
    walker_move(&w, MOVE_END, 0);
    assert_int_equal(w.n_fetched, 3);
    assert_int_equal(w.n_reductions, 0);
    walker_move(&w, MOVE_SETTLE, 0);
    assert_int_equal(w.n_fetched, 0);
    walker_move(&w, MOVE_TOUCH, 3);
    walker_move(&w, MOVE_UNPIN, 0);
    assert_int_equal(w.n_fetched, 0);
    walker_clear(&w);
}

TEST(moves_are_described_and_illegal_ones_refused)
{
    walker w = walker_start(0);
    walker_move(&w, MOVE_ENTER, 0);
    walker_move(&w, MOVE_TOUCH, 1);
    const char *const names[] = {"the model", "w\033"};
    char *description = NULL;
    assert_int_equal(muster_gatherer_describe(w.gatherer, names, names, &description, NULL), 0);
    assert_string_equal(description, "what comes next\ta call of the model\n"
                                     "what follows a call of the model\ta use of w\\x1b\n");
    muster_string_free(description);
    gatherer_answer answer;
    muster_error err;
    assert_int_equal(muster_gatherer_advance(w.gatherer, MOVE_BEGIN, 0, &answer, &err), -1);
    assert_contains(err.message, "from inside the model's forward");
    assert_int_equal(muster_gatherer_advance(w.gatherer, MOVE_ENTER, N_BLOCKS, &answer, &err), -1);
    walker_clear(&w);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(slabs_are_there_whenever_they_are_used),
        cmocka_unit_test(a_steady_step_fetches_ahead_holds_little_and_seldom_checks),
        cmocka_unit_test(ranks_that_part_ways_meet_at_a_check),
        cmocka_unit_test(a_pin_lasts_until_the_weights_change),
        cmocka_unit_test(moves_are_described_and_illegal_ones_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

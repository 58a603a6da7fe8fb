/* The sequencer over many ranks. Most of what is checked is in the simulation: see cluster.h. */
#include "cluster.h"

#include "base/array.h"

#define EXPECT(job, condition) require(condition, "seed %llu\n", (unsigned long long)(job).seed)

typedef enum {
    LAST_FIRST, /* as backward meets a model's parameters */
    FIRST_FIRST,
    SHUFFLED,
    N_ORDERS,
} arrival_order;

static bool one_in(uint64_t *seed, int64_t n)
{
    return random_below(seed, n) == 0;
}

static cluster_job random_job(uint64_t seed)
{
    cluster_job job = {.seed = seed};
    job.n_ranks = 1 + random_below(&seed, one_in(&seed, 4) ? CLUSTER_MAX_RANKS : 4);
    job.stage = (int)random_below(&seed, 3);
    job.has_homes = one_in(&seed, 2);
    int64_t grain = (job.stage > 0 ? job.n_ranks : 1) * LAYOUT_ALIGNMENT;
    job.max_bucket_elems = 1 + random_below(&seed, 4 * grain);
    job.n_params = random_below(&seed, 25);
    const int64_t bounds[] = {1, 4, 100, 100, grain, grain, 2 * grain, 8 * grain};
    for (int64_t i = 0; i < job.n_params; i++)
        job.sizes[i] = random_below(&seed, bounds[random_below(&seed, ARRAY_LENGTH(bounds))]);
    return job;
}

/* Two ranks, and as many buckets as there are pairs of parameters. */
static cluster_job even_job(bool has_homes)
{
    cluster_job job = {
        .n_ranks = 2,
        .stage = has_homes ? 1 : 2,
        .has_homes = has_homes,
        .max_bucket_elems = 512,
        .n_params = CLUSTER_MAX_PARAMS,
    };
    for (int64_t i = 0; i < job.n_params; i++)
        job.sizes[i] = 128;
    return job;
}

static arrivals in_order(const cluster_job *job, arrival_order order)
{
    arrivals all = {.count = job->n_params};
    for (int64_t i = 0; i < all.count; i++)
        all.params[i] = order == LAST_FIRST ? all.count - 1 - i : i;
    return all;
}

static void leave_out(arrivals *a, int64_t place)
{
    for (a->count--; place < a->count; place++)
        a->params[place] = a->params[place + 1];
}

static arrivals random_arrivals(const cluster_job *job, arrival_order order, uint64_t *seed)
{
    arrivals a = in_order(job, order);
    for (int64_t n = one_in(seed, 3) ? random_below(seed, a.count + 1) : 0; n > 0; n--)
        leave_out(&a, random_below(seed, a.count));
    for (int64_t n = one_in(seed, 4) ? random_below(seed, a.count + 1) : 0; n > 0; n--) {
        int64_t again = a.params[random_below(seed, a.count)];
        a.params[a.count++] = again;
    }
    for (int64_t i = 1; order == SHUFFLED && i < a.count; i++) {
        int64_t other = random_below(seed, i + 1);
        int64_t param = a.params[i];
        a.params[i] = a.params[other];
        a.params[other] = param;
    }
    return a;
}

static backward_figures backward_alike(cluster *c, bool precedes_update, arrivals each)
{
    arrivals by_rank[CLUSTER_MAX_RANKS];
    for (int i = 0; i < CLUSTER_MAX_RANKS; i++)
        by_rank[i] = each;
    return cluster_backward(c, precedes_update, by_rank);
}

typedef struct {
    int n_late, n_on_time;
    uint64_t digest;
} outcome;

static outcome train_randomly(const cluster_job *job)
{
    uint64_t seed = ~job->seed;
    cluster *c = cluster_create(job);
    outcome found = {0};
    for (int update = 0; update < 4; update++) {
        arrival_order usual = (arrival_order)random_below(&seed, N_ORDERS);
        for (int64_t n_left = random_below(&seed, 3); n_left >= 0; n_left--) {
            arrivals by_rank[CLUSTER_MAX_RANKS];
            for (int64_t i = 0; i < job->n_ranks; i++)
                by_rank[i] = random_arrivals(job, one_in(&seed, 8) ? SHUFFLED : usual, &seed);
            bool guesses_wrong = one_in(&seed, 4);
            if (one_in(&seed, 8))
                cluster_abandon(c, one_in(&seed, 2), by_rank);
            cluster_backward(c, (n_left == 0) != guesses_wrong, by_rank);
            while (one_in(&seed, 5))
                cluster_step(c, EVENT_RESUME);
        }
        bool is_late = cluster_step(c, one_in(&seed, 4) ? EVENT_SKIP : EVENT_UPDATE) > 0;
        found.n_late += is_late;
        found.n_on_time += !is_late;
    }
    found.digest = cluster_digest(c);
    cluster_free(c);
    return found;
}

TEST(shards_hold_the_sum_whatever_each_rank_sees)
{
    int n_late = 0;
    int n_on_time = 0;
    for (uint64_t seed = 0; seed < 1000; seed++) {
        cluster_job job = random_job(seed);
        outcome found = train_randomly(&job);
        n_late += found.n_late;
        n_on_time += found.n_on_time;
    }
    require(n_late > 500 && n_on_time > 500, "%d late, %d on time\n", n_late, n_on_time);
}

TEST(illegal_events_change_nothing)
{
    for (uint64_t seed = 0; seed < 50; seed++) {
        cluster_job job = random_job(seed);
        uint64_t undisturbed = train_randomly(&job).digest;
        job.tries_illegal_events = true;
        EXPECT(job, train_randomly(&job).digest == undisturbed);
    }
}

/* Every piece is held until one event, and has padding to clear: the longest list there is. */
TEST(the_instructions_of_a_whole_model_fit)
{
    for (int64_t ceiling = 128; ceiling <= 8192; ceiling *= 2) {
        cluster_job job = even_job(true);
        job.max_bucket_elems = ceiling;
        for (int64_t i = 0; i < job.n_params; i++)
            job.sizes[i] = 1;
        cluster *c = cluster_create(&job);
        backward_alike(c, true, in_order(&job, LAST_FIRST));
        assert_int_equal(backward_alike(c, false, in_order(&job, LAST_FIRST)).peak_held_elems,
                         job.n_params);
        assert_false(cluster_step(c, EVENT_UPDATE));
        cluster_free(c);
    }
}

static int64_t largest_param(const cluster_job *job)
{
    int64_t largest = 0;
    for (int64_t i = 0; i < job->n_params; i++)
        largest = max_i64(largest, job->sizes[i]);
    return largest;
}

TEST(gradients_in_order_are_reduced_during_backward)
{
    for (uint64_t seed = 0; seed < 200; seed++) {
        cluster_job job = random_job(seed);
        cluster *c = cluster_create(&job);
        const muster_layout *layout = cluster_layout(c);
        backward_figures f = backward_alike(c, true, in_order(&job, LAST_FIRST));
        EXPECT(job, f.n_early_reductions == layout->n_buckets);
        EXPECT(job, f.n_overlapping == min_i64(layout->n_buckets, SEQUENCER_SLOTS - 1));
        EXPECT(job, f.peak_held_elems <= layout->max_bucket_elems + largest_param(&job));
        EXPECT(job, !cluster_step(c, EVENT_UPDATE));
        cluster_free(c);
    }
}

TEST(homes_accumulate_without_collectives)
{
    for (int has_homes = 0; has_homes <= 1; has_homes++) {
        cluster_job job = even_job(has_homes);
        cluster *c = cluster_create(&job);
        for (int update = 0; update < 2; update++) {
            backward_figures f = backward_alike(c, false, in_order(&job, LAST_FIRST));
            assert_int_equal(f.n_reductions, has_homes ? 0 : job.n_params / 2);
            assert_int_equal(f.peak_held_elems, has_homes ? 128 : 256);
            f = backward_alike(c, true, in_order(&job, LAST_FIRST));
            assert_int_equal(f.n_early_reductions, job.n_params / 2);
            assert_false(cluster_step(c, EVENT_UPDATE));
        }
        cluster_free(c);
    }
}

TEST(an_unused_parameter_holds_up_only_a_few_buckets)
{
    cluster_job job = even_job(false);
    cluster *c = cluster_create(&job);
    int64_t bucket_elems = cluster_layout(c)->max_bucket_elems;
    for (int64_t place = 0; place < job.n_params; place++) {
        arrivals most = in_order(&job, LAST_FIRST);
        leave_out(&most, place);
        backward_figures f = backward_alike(c, true, most);
        assert_in_range(f.peak_held_elems, 0, (SEQUENCER_PATIENCE + 1) * bucket_elems);
        assert_in_range(f.n_reductions - f.n_early_reductions, 0, SEQUENCER_PATIENCE + 1);
        assert_false(cluster_step(c, EVENT_UPDATE));
    }
    cluster_free(c);
}

TEST(a_gradient_that_is_only_a_little_behind_is_waited_for)
{
    cluster_job job = even_job(false);
    cluster *c = cluster_create(&job);
    const int64_t last_waited_for = 2 * SEQUENCER_PATIENCE + 1;
    for (int64_t place = 1; place <= last_waited_for + 1; place++) {
        arrivals a = in_order(&job, LAST_FIRST);
        for (int64_t i = 0; i < place; i++)
            a.params[i] = a.params[i + 1];
        a.params[place] = job.n_params - 1;
        backward_alike(c, true, a);
        assert_int_equal(cluster_step(c, EVENT_UPDATE), place > last_waited_for);
    }
    cluster_free(c);
}

TEST(a_late_gradient_rides_with_the_next_backward)
{
    cluster_job job = even_job(false);
    cluster *c = cluster_create(&job);
    arrivals twice = in_order(&job, LAST_FIRST);
    twice.params[twice.count++] = job.n_params - 1;
    backward_alike(c, false, twice);
    backward_alike(c, true, in_order(&job, LAST_FIRST));
    assert_false(cluster_step(c, EVENT_UPDATE));
    backward_alike(c, true, twice);
    assert_int_equal(cluster_step(c, EVENT_UPDATE), 1);
    cluster_free(c);
}

TEST(a_second_gradient_does_not_stand_in_for_a_missing_one)
{
    cluster_job job = even_job(false);
    cluster *c = cluster_create(&job);
    arrivals a = {.count = 3, .params = {job.n_params - 1, job.n_params - 1, job.n_params - 2}};
    assert_int_equal(backward_alike(c, true, a).n_early_reductions, 1);
    assert_false(cluster_step(c, EVENT_UPDATE));
    cluster_free(c);
}

TEST(late_gradients_do_not_hurry_other_buckets)
{
    cluster_job job = even_job(false);
    cluster *c = cluster_create(&job);
    /* Half of each of 20 buckets arrives, which forces out the first few; then the rest of those.
     */
    const int64_t n_forced = 20 - (2 * SEQUENCER_PATIENCE + 1);
    arrivals a = {0};
    for (int64_t i = 0; i < 20; i++)
        a.params[a.count++] = job.n_params - 1 - 2 * i;
    for (int64_t i = 0; i < n_forced; i++)
        a.params[a.count++] = job.n_params - 2 - 2 * i;
    assert_int_equal(backward_alike(c, true, a).n_early_reductions, n_forced);
    assert_int_equal(cluster_step(c, EVENT_UPDATE), n_forced);
    cluster_free(c);
}

TEST(a_model_run_against_its_order_is_late_only_once)
{
    int n_late = 0;
    for (uint64_t seed = 0; seed < 200; seed++) {
        cluster_job job = random_job(seed);
        cluster *c = cluster_create(&job);
        backward_alike(c, true, in_order(&job, FIRST_FIRST));
        bool was_late = cluster_step(c, seed % 2 ? EVENT_UPDATE : EVENT_SKIP) > 0;
        for (int update = 0; update < 2; update++) {
            backward_figures f = backward_alike(c, true, in_order(&job, FIRST_FIRST));
            EXPECT(job, f.n_early_reductions == cluster_layout(c)->n_buckets);
            EXPECT(job, !cluster_step(c, EVENT_UPDATE));
        }
        n_late += was_late;
        cluster_free(c);
    }
    assert_in_range(n_late, 50, 200);
}

TEST(a_bucket_that_no_rank_uses_moves_to_the_end)
{
    cluster_job job = even_job(false);
    cluster *c = cluster_create(&job);
    arrivals most = in_order(&job, FIRST_FIRST);
    most.count -= 2;
    backward_alike(c, true, most);
    assert_true(cluster_step(c, EVENT_UPDATE));
    assert_int_equal(backward_alike(c, true, most).peak_held_elems, 256);
    assert_false(cluster_step(c, EVENT_UPDATE));
    cluster_free(c);
}

static void expect_refused(muster_sequencer *s, sequencer_event event, const char *message)
{
    muster_error err;
    assert_int_equal(muster_sequencer_advance(s, event, 0, &err), -1);
    assert_contains(err.message, message);
}

TEST(calls_out_of_turn_are_explained)
{
    cluster_job job = even_job(false);
    cluster *c = cluster_create(&job);
    muster_sequencer *s = NULL;
    assert_int_equal(muster_sequencer_create(cluster_layout(c), false, false, &s, NULL), 0);
    expect_refused(s, EVENT_SETTLE, "call engine.backward(loss) first");

    /* A backward that fails before its first gradient may be tried again. */
    assert_int_equal(muster_sequencer_advance(s, EVENT_BEGIN, 1, NULL), 0);
    assert_int_equal(muster_sequencer_advance(s, EVENT_BEGIN, 1, NULL), 0);
    assert_int_equal(muster_sequencer_advance(s, EVENT_GRADIENT, 0, NULL), 0);
    expect_refused(s, EVENT_BEGIN, "an earlier backward() did not finish");
    expect_refused(s, EVENT_SETTLE, "an earlier backward() did not finish");

    assert_true(muster_sequencer_advance(s, EVENT_END, 0, NULL) > 0);
    assert_int_equal(muster_sequencer_advance(s, EVENT_SETTLE, 0, NULL), 0);
    expect_refused(s, EVENT_BEGIN, "an earlier step() did not finish");
    muster_sequencer_free(s);
    muster_sequencer_free(NULL);
    cluster_free(c);
}

TEST(only_a_whole_order_is_taken_over)
{
    const muster_config config = {.stage = 2, .n_ranks = 1, .max_bucket_elems = 64};
    const int64_t sizes[] = {64, 64, 64};
    muster_layout *layout = NULL;
    muster_sequencer *s = NULL;
    require(!muster_layout_create(&config, 0, sizes, NULL, 3, &layout, NULL) &&
                !muster_sequencer_create(layout, false, false, &s, NULL),
            "no sequencer\n");
    const int64_t orders[][3] = {{1, 0, 2}, {2, 2, 0}, {0, 1, 3}, {-1, 0, 1}};
    int64_t found[3];
    for (int i = 0; i < 4; i++) {
        muster_sequencer_set_order(s, orders[i], 3);
        muster_sequencer_set_order(s, orders[2], 2);
        muster_sequencer_get_order(s, found);
        assert_memory_equal(found, orders[0], sizeof found);
    }
    muster_sequencer_free(s);
    muster_layout_free(layout);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_whole_order_is_taken_over),
        cmocka_unit_test(shards_hold_the_sum_whatever_each_rank_sees),
        cmocka_unit_test(illegal_events_change_nothing),
        cmocka_unit_test(the_instructions_of_a_whole_model_fit),
        cmocka_unit_test(gradients_in_order_are_reduced_during_backward),
        cmocka_unit_test(homes_accumulate_without_collectives),
        cmocka_unit_test(an_unused_parameter_holds_up_only_a_few_buckets),
        cmocka_unit_test(a_gradient_that_is_only_a_little_behind_is_waited_for),
        cmocka_unit_test(a_late_gradient_rides_with_the_next_backward),
        cmocka_unit_test(a_second_gradient_does_not_stand_in_for_a_missing_one),
        cmocka_unit_test(late_gradients_do_not_hurry_other_buckets),
        cmocka_unit_test(a_model_run_against_its_order_is_late_only_once),
        cmocka_unit_test(a_bucket_that_no_rank_uses_moves_to_the_end),
        cmocka_unit_test(calls_out_of_turn_are_explained),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

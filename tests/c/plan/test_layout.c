#include "check.h"

#include "base/array.h"
#include "plan/layout.h"

enum {
    MAX_PARAMS = 40
};

typedef struct {
    uint64_t seed;
    muster_config config;
    int64_t n_params, sizes[MAX_PARAMS];
} model;

#define EXPECT(m, condition) require(condition, "seed %llu\n", (unsigned long long)(m)->seed)

static muster_config sharded(int64_t n_ranks, int64_t ceiling)
{
    return (muster_config){.n_ranks = n_ranks, .stage = 2, .max_bucket_elems = ceiling};
}

static muster_layout *lay_out(const model *m, int64_t rank)
{
    muster_layout *layout = NULL;
    muster_error err;
    require(muster_layout_create(&m->config, rank, m->sizes, NULL, m->n_params, &layout, &err) == 0,
            "%s\n", err.message);
    return layout;
}

/* Parameters lie in order and apart, each in one slab, and buckets tile that slab. */
static void check_slabs(const model *m, const muster_layout *l)
{
    int64_t param = 0;
    int64_t bucket = 0;
    for (int64_t i = 0; i < l->n_slabs; i++) {
        const layout_slab *slab = &l->slabs[i];
        EXPECT(m, slab->params.first == param && slab->buckets.first == bucket);
        int64_t end = 0;
        for (; param < slab->params.first + slab->params.count; param++) {
            const layout_param *p = &l->params[param];
            EXPECT(m, p->slab == i && p->n_elems == m->sizes[param]);
            EXPECT(m, p->offset % LAYOUT_ALIGNMENT == 0);
            EXPECT(m, p->offset >= end && p->offset < end + LAYOUT_ALIGNMENT);
            end = p->offset + p->n_elems;
        }
        EXPECT(m, slab->n_elems >= end && slab->n_elems < end + l->n_shards * LAYOUT_ALIGNMENT);
        for (end = 0; bucket < slab->buckets.first + slab->buckets.count; bucket++) {
            EXPECT(m, l->buckets[bucket].slab == i && l->buckets[bucket].offset == end);
            end += l->buckets[bucket].n_elems;
        }
        EXPECT(m, end == slab->n_elems);
    }
    EXPECT(m, param == m->n_params && l->n_params == m->n_params && bucket == l->n_buckets);
}

/* Takes a part that must go on from where its parameter's last one ended, and must be where that
 * element lies in the slab. Its offset counts from `start` in the bucket. */
static void cover(const model *m, const muster_layout *l, const layout_part *part, int64_t start,
                  int64_t *covered)
{
    const layout_param *param = &l->params[part->param];
    const layout_bucket *bucket = &l->buckets[part->bucket];
    EXPECT(m, part->n_elems > 0 && part->offset >= 0 && part->offset % LAYOUT_ALIGNMENT == 0);
    EXPECT(m, part->param_offset == covered[part->param] && param->slab == bucket->slab);
    EXPECT(m, param->offset + part->param_offset == bucket->offset + start + part->offset);
    covered[part->param] += part->n_elems;
}

static void check_pieces(const model *m, const muster_layout *l)
{
    int64_t covered[MAX_PARAMS] = {0};
    int64_t counts[MAX_PARAMS] = {0};
    int64_t piece = 0;
    for (int64_t i = 0; i < l->n_buckets; i++) {
        const layout_bucket *bucket = &l->buckets[i];
        EXPECT(m, bucket->pieces.first == piece && bucket->pieces.count > 0);
        for (; piece < bucket->pieces.first + bucket->pieces.count; piece++) {
            const layout_part *part = &l->pieces[piece];
            EXPECT(m, part->bucket == i && part->offset + part->n_elems <= bucket->n_elems);
            EXPECT(m, l->params[part->param].pieces.first + counts[part->param]++ == piece);
            cover(m, l, part, 0, covered);
        }
    }
    EXPECT(m, piece == l->n_pieces);
    for (int64_t i = 0; i < m->n_params; i++) {
        EXPECT(m, covered[i] == m->sizes[i] && counts[i] == l->params[i].pieces.count);
        EXPECT(m, m->config.stage > 0 || counts[i] <= 1);
    }
}

/* by_shard holds the layout of each shard's owner. */
static void check_spans(const model *m, muster_layout *const *by_shard, int64_t n_shards)
{
    int64_t covered[MAX_PARAMS] = {0};
    int64_t n_unclaimed = 0;
    for (int64_t shard = 0; shard < n_shards; shard++) {
        const muster_layout *l = by_shard[shard];
        EXPECT(m, l->n_shards == n_shards);
        n_unclaimed += l->n_spans;
    }
    for (int64_t i = 0; i < by_shard[0]->n_buckets; i++) {
        for (int64_t shard = 0; shard < n_shards; shard++) {
            const muster_layout *l = by_shard[shard];
            const layout_bucket *bucket = &l->buckets[i];
            EXPECT(m, bucket->shard_elems * n_shards == bucket->n_elems);
            EXPECT(m, bucket->shard_elems > 0 && bucket->shard_elems % LAYOUT_ALIGNMENT == 0);
            EXPECT(m, bucket->shard_offset == shard * bucket->shard_elems);
            for (int64_t j = 0; j < bucket->spans.count; j++, n_unclaimed--) {
                const layout_part *span = &l->spans[bucket->spans.first + j];
                EXPECT(m, span->bucket == i && span->offset + span->n_elems <= bucket->shard_elems);
                cover(m, l, span, bucket->shard_offset, covered);
            }
        }
    }
    EXPECT(m, n_unclaimed == 0 && memcmp(covered, m->sizes, sizeof covered) == 0);
}

static void check_ceiling(const model *m, const muster_layout *l)
{
    int64_t largest = 0;
    for (int64_t i = 0; i < l->n_buckets; i++) {
        const layout_bucket *bucket = &l->buckets[i];
        bool is_smallest = bucket->shard_elems == LAYOUT_ALIGNMENT;
        bool is_one_param = m->config.stage == 0 && bucket->pieces.count == 1;
        bool is_raised = false;
        if (bucket->n_elems > m->config.max_bucket_elems) {
            int64_t total = 0;
            for (int64_t j = 0; j < m->n_params; j++)
                total += round_up(m->sizes[j], LAYOUT_ALIGNMENT);
            is_raised = total / bucket->n_elems >= (bucket->n_elems <= 1 << 16 ? 128 : 10000);
        }
        EXPECT(m, bucket->n_elems <= m->config.max_bucket_elems || is_smallest || is_one_param ||
                      is_raised);
        largest = max_i64(largest, bucket->n_elems);
    }
    EXPECT(m, l->max_bucket_elems == largest && l->n_buckets < 100000);
}

static void check_agreement(const model *m, const muster_layout *a, const muster_layout *b)
{
    EXPECT(m, a->n_slabs == b->n_slabs && a->n_buckets == b->n_buckets);
    EXPECT(m, a->n_pieces == b->n_pieces && a->max_bucket_elems == b->max_bucket_elems);
    EXPECT(m, !memcmp(a->slabs, b->slabs, (size_t)a->n_slabs * sizeof *a->slabs));
    EXPECT(m, !memcmp(a->params, b->params, (size_t)a->n_params * sizeof *a->params));
    EXPECT(m, !memcmp(a->pieces, b->pieces, (size_t)a->n_pieces * sizeof *a->pieces));
    for (int64_t i = 0; i < a->n_buckets; i++) {
        EXPECT(m, a->buckets[i].offset == b->buckets[i].offset);
        EXPECT(m, a->buckets[i].n_elems == b->buckets[i].n_elems);
    }
}

/* Every property, on every rank. Returns the number of buckets. */
static int64_t check_model(const model *m)
{
    int64_t n_ranks = m->config.n_ranks;
    muster_layout **by_rank = array_create(n_ranks, sizeof(muster_layout *));
    EXPECT(m, by_rank && n_ranks > 0);
    for (int64_t rank = 0; rank < n_ranks; rank++) {
        by_rank[rank] = lay_out(m, rank);
        check_agreement(m, by_rank[0], by_rank[rank]);
        if (m->config.stage == 0)
            check_spans(m, &by_rank[rank], 1);
    }
    if (m->config.stage > 0)
        check_spans(m, by_rank, n_ranks);
    check_slabs(m, by_rank[0]);
    check_pieces(m, by_rank[0]);
    check_ceiling(m, by_rank[0]);
    int64_t n_buckets = by_rank[0]->n_buckets;
    for (int64_t rank = 0; rank < n_ranks; rank++)
        muster_layout_free(by_rank[rank]);
    free(by_rank);
    return n_buckets;
}

/* Of any magnitude below 2^n_bits, and often at or beside a multiple of the alignment. */
static int64_t random_size(uint64_t *seed, int n_bits)
{
    int64_t size = random_below(seed, INT64_C(1) << random_below(seed, n_bits + 1));
    if (random_below(seed, 3) == 0)
        size = max_i64(size - size % LAYOUT_ALIGNMENT + random_below(seed, 3) - 1, 0);
    return size;
}

static model random_model(uint64_t seed, int n_bits, int64_t max_ranks)
{
    model m = {.seed = seed};
    m.config.n_ranks = 1 + random_below(&seed, max_ranks);
    m.config.stage = (int)random_below(&seed, 3);
    m.config.max_bucket_elems = 1 + random_size(&seed, n_bits + 2);
    m.n_params = random_below(&seed, MAX_PARAMS + 1);
    for (int64_t i = 0; i < m.n_params; i++)
        m.sizes[i] = random_size(&seed, n_bits);
    return m;
}

TEST(every_element_has_one_piece_and_one_owner)
{
    for (uint64_t seed = 0; seed < 2000; seed++) {
        model m = random_model(seed, 14, 17);
        check_model(&m);
    }
}

TEST(so_it_is_beyond_32_bits)
{
    for (uint64_t seed = 0; seed < 30; seed++) {
        model m = random_model(seed, 40, 3);
        check_model(&m);
    }
    model uncut = {.config = sharded(2, 1000), .n_params = 2, .sizes = {(INT64_C(1) << 33) + 1, 1}};
    uncut.config.stage = 0;
    assert_int_equal(check_model(&uncut), 2);
}

TEST(empty_parameters_take_no_room)
{
    for (int stage = 0; stage <= 2; stage++) {
        model m = {.config = sharded(3, 1)};
        m.config.stage = stage;
        assert_int_equal(check_model(&m), 0);
        m.n_params = 5;
        assert_int_equal(check_model(&m), 0);
        m.sizes[2] = 1;
        assert_int_equal(check_model(&m), 1);
    }
}

TEST(there_may_be_more_ranks_than_elements)
{
    model m = {.config = sharded(1000, 500000000), .n_params = 2, .sizes = {3, 1}};
    assert_int_equal(check_model(&m), 1);
    muster_layout *last = lay_out(&m, 999);
    assert_int_equal(last->n_spans, 0);
    assert_int_equal(last->buckets[0].shard_elems, LAYOUT_ALIGNMENT);
    muster_layout_free(last);
}

TEST(buckets_are_a_fraction_of_the_model_within_useful_bounds)
{
    const struct {
        int64_t n_elems, ceiling, n_buckets;
    } cases[] = {
        {1 << 20, INT64_MAX, 1},
        {1 << 22, INT64_MAX, 4},
        {1 << 28, INT64_MAX, 16},
        {INT64_C(1) << 33, INT64_MAX, 128},
        {1 << 28, 1 << 20, 256},
        {1 << 28, 1, 4096},
        {INT64_C(1) << 32, 1, 16384},
        /* A toy model under a tiny ceiling, which holds only while it makes few buckets. */
        {1 << 21, 256, 128},
        {1 << 14, 256, 64},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        model m = {.seed = i, .config = sharded(2, cases[i].ceiling), .n_params = 1};
        m.sizes[0] = cases[i].n_elems;
        assert_int_equal(check_model(&m), cases[i].n_buckets);
    }
}

TEST(small_parameters_ride_with_their_neighbours)
{
    model m = {.config = sharded(2, 1024), .n_params = 6, .sizes = {8, 8, 512, 8, 512, 8}};
    assert_int_equal(check_model(&m), 3);
}

static void expect_refused(const model *m, int64_t rank, const char *message)
{
    muster_layout *layout = NULL;
    muster_error err;
    assert_int_equal(
        muster_layout_create(&m->config, rank, m->sizes, NULL, m->n_params, &layout, &err), -1);
    assert_null(layout);
    assert_contains(err.message, message);
    muster_layout_free(layout);
}

TEST(the_limit_is_exact)
{
    model m = {.config = sharded(3, 500000000), .n_params = 2, .sizes = {LAYOUT_MAX_ELEMS, 0}};
    check_model(&m);
    const int64_t too_many[] = {1, LAYOUT_MAX_ELEMS, INT64_MAX, -1, INT64_MIN};
    for (size_t i = 0; i < ARRAY_LENGTH(too_many); i++) {
        m.sizes[1] = too_many[i];
        expect_refused(&m, 0, "parameter 1 has");
        expect_refused(&m, 0, "a model may have 2^50");
    }
}

TEST(the_rank_must_exist)
{
    model m = {.config = sharded(3, 1000), .n_params = 1, .sizes = {1}};
    expect_refused(&m, 3, "there is no rank 3 among 3");
    expect_refused(&m, -1, "there is no rank -1 among 3");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_element_has_one_piece_and_one_owner),
        cmocka_unit_test(so_it_is_beyond_32_bits),
        cmocka_unit_test(empty_parameters_take_no_room),
        cmocka_unit_test(there_may_be_more_ranks_than_elements),
        cmocka_unit_test(buckets_are_a_fraction_of_the_model_within_useful_bounds),
        cmocka_unit_test(small_parameters_ride_with_their_neighbours),
        cmocka_unit_test(the_limit_is_exact),
        cmocka_unit_test(the_rank_must_exist),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

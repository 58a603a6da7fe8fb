#include "sample.h"

#include <math.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"
#include "store/checkpoint.h"

#define SHARDS "shard-00000-ID.safetensors shard-00001-ID.safetensors "

static const int64_t TEN[] = {10};
static const tensor_spec WEIGHT = {ROLE_WEIGHT, "w", "", "F32", "F32", 1, TEN};

typedef struct {
    const tensor_spec *spec;
    int64_t start, n_elems;
    float value;
} part;

/* Each rank saves one piece. */
static int save_parts(const char *tag, const part *parts, int64_t n_ranks, save_options options)
{
    char *id;
    muster_save *saves[2] = {NULL};
    SUCCEEDS(muster_save_prepare("ck", tag, &id, &last_error));
    for (int64_t rank = 0; rank < n_ranks; rank++) {
        const part *p = &parts[rank];
        SUCCEEDS(muster_save_open("ck", tag, id, rank, n_ranks, &saves[rank], &last_error));
        SUCCEEDS(muster_save_declare(saves[rank], p->spec, p->start, p->n_elems, &last_error));
        for (int64_t i = 0; i < p->n_elems; i++)
            SUCCEEDS(
                muster_save_write(saves[rank], i == 7 ? &p->value : &(float){1}, 4, &last_error));
        SUCCEEDS(muster_save_finish(saves[rank], &last_error));
    }
    int status = sample_commit(saves[0], options);
    muster_save_free(saves[0]);
    muster_save_free(saves[1]);
    muster_string_free(id);
    return status;
}

TEST(any_range_reads_back_from_any_number_of_ranks)
{
    static float values[SAMPLE_ELEMS];
    static const int64_t COUNTS[] = {1, 3, 70}; /* the last is more than are kept open */
    uint64_t seed = 1;
    for (size_t i = 0; i < ARRAY_LENGTH(COUNTS); i++) {
        SUCCEEDS(sample_save_with("t", COUNTS[i], (save_options){.step = 5}));
        muster_checkpoint *c;
        SUCCEEDS(muster_checkpoint_open("ck/t", &c, &last_error));
        for (int trial = 0; trial < 40; trial++) {
            int64_t start = random_below(&seed, SAMPLE_ELEMS + 1);
            int64_t n = random_below(&seed, (SAMPLE_ELEMS - start) / (trial % 2 ? 1 : 999) + 1);
            SUCCEEDS(muster_checkpoint_read(c, trial / 20, start, n, "F32", values, &last_error));
            for (int64_t j = 0; j < n; j++)
                assert_true(values[j] == sample_value(5, trial / 20, start + j));
        }
        FAILS(muster_checkpoint_verify(c, 0, 1, SAMPLE_ELEMS, &last_error), "has 100003 elements");
        FAILS(muster_checkpoint_read(c, 0, 0, 1, "I32", values, &last_error), "be read as I32");
        muster_checkpoint_free(c);
    }
}

TEST(saving_over_a_tag_keeps_the_users_files)
{
    assert_int_equal(mkdir("ck", 0777) || mkdir("ck/t", 0777), 0);
    put_file("ck/notes", "mine");
    put_file("ck/t/shard-1.safetensors", "mine");
    assert_int_equal(sample_load(NULL), 0);
    SUCCEEDS(sample_save_with("t", 3, (save_options){.step = 1, .moves_latest = true}));
    sample_save("t", 2);
    assert_int_equal(sample_load(NULL), 2);
    assert_string_equal(names_in("ck"), "latest notes t ");
    assert_string_equal(names_in("ck/t"), "manifest.json " SHARDS "shard-1.safetensors ");
}

TEST(pieces_must_cover_each_tensor_once)
{
    const save_options plain = {0};
    FAILS(save_parts("t", (part[]){{&WEIGHT, 0, 4, 0}, {&WEIGHT, 5, 5, 0}}, 2, plain),
          "element 4 of weight \"w\" is in no rank's piece");
    FAILS(save_parts("t", (part[]){{&WEIGHT, 0, 6, 0}, {&WEIGHT, 5, 5, 0}}, 2, plain),
          "element 5 of weight \"w\" is in two pieces");
    FAILS(save_parts("t", (part[]){{&WEIGHT, 0, 0, 0}}, 1, plain), "element 0 of");
    tensor_spec other = {ROLE_WEIGHT, "w", "", "F32", "F32", 2, (int64_t[]){2, 5}};
    FAILS(save_parts("t", (part[]){{&WEIGHT, 0, 5, 0}, {&other, 5, 5, 0}}, 2, plain),
          "F32 [10] and as weight F32 [2, 5]");
    save_options tied = {.n_aliases = 1, .aliases = (const char *[]){"head", "v"}};
    FAILS(save_parts("t", (part[]){{&WEIGHT, 0, 10, 0}}, 1, tied), "\"v\", which is not saved");
    assert_string_equal(names_in("ck"), "");
}

TEST(calls_out_of_turn_are_refused)
{
    char *id;
    muster_save *s;
    const float values[11] = {0};
    SUCCEEDS(muster_save_prepare("ck/deep/er/", "t", &id, &last_error));
    SUCCEEDS(muster_save_open("ck/deep/er", "t", id, 0, 1, &s, &last_error));
    FAILS(muster_save_declare(s, &WEIGHT, 5, 6, &last_error), "no piece of 6 starts at 5");
    SUCCEEDS(muster_save_declare(s, &WEIGHT, 0, 10, &last_error));
    FAILS(muster_save_write(s, values, 3, &last_error), "inside an element");
    FAILS(muster_save_declare(s, &WEIGHT, 0, 10, &last_error), "before the first write");
    FAILS(muster_save_finish(s, &last_error), "not all written");
    FAILS(sample_commit(s, (save_options){0}), "after finishing");
    FAILS(muster_save_write(s, values, 44, &last_error), "4 bytes more");
    muster_save_free(s);
    muster_string_free(id);
    assert_string_equal(names_in("ck/deep/er"), "");
}

static void expect_advice(const char *words)
{
    char *advice;
    SUCCEEDS(muster_checkpoint_advise("ck", &advice, &last_error));
    assert_contains(advice, words);
    muster_string_free(advice);
}

TEST(weights_that_are_not_finite_never_become_latest)
{
    const save_options latest = {.moves_latest = true};
    const part bad = {&WEIGHT, 0, 10, -INFINITY};
    sample_save("good", 1);
    assert_int_equal(symlink("good", "ck/link"), 0);
    FAILS(save_parts("bad", &bad, 1, latest), "weight \"w\" holds NaN or infinity");
    FAILS(save_parts("good", &bad, 1, (save_options){0}), "never become latest");
    put_file("ck/latest", "link");
    FAILS(save_parts("good", &bad, 1, (save_options){0}), "never become latest");
    SUCCEEDS(save_parts("bad", &bad, 1, (save_options){0}));
    assert_contains(last_error.message, "marked as not finite");
    expect_advice("\"good\"");
    assert_int_equal(sample_load(NULL), 1);

    tensor_spec spec = WEIGHT;
    spec.model_dtype = "F16";
    FAILS(save_parts("t", &(part){&spec, 0, 10, 65520}, 1, latest), "infinity");
    SUCCEEDS(save_parts("t", &(part){&spec, 0, 10, nextafterf(65520, 0)}, 1, latest));
    spec.role = ROLE_FROZEN;
    SUCCEEDS(save_parts("t", &(part){&spec, 0, 10, INFINITY}, 1, latest));
    FAILS(save_parts("t", &(part){&spec, 0, 10, NAN}, 1, latest), "frozen weight \"w\" holds NaN");
    spec.role = ROLE_BUFFER;
    SUCCEEDS(save_parts("t", &(part){&spec, 0, 10, NAN}, 1, latest));
}

TEST(the_newest_are_kept_by_the_order_of_saving)
{
    sample_save("z", 30);
    sample_save("renamed", 31);
    sample_save("shared", 32);
    sample_save("y", 20);
    assert_int_equal(rename("ck/renamed", "ck/best") || symlink("y", "ck/link"), 0);
    put_file("ck/shared/mine", "");
    SUCCEEDS(sample_save_with("b", 2, (save_options){.step = 9}));
    SUCCEEDS(save_parts("nan", &(part){&WEIGHT, 0, 10, NAN}, 1, (save_options){.n_kept = 3}));
    assert_string_equal(names_in("ck"), "b best latest link nan shared y ");
    SUCCEEDS(sample_save_with("a", 2, (save_options){.step = 1, .n_kept = 1}));
    assert_string_equal(names_in("ck"), "a best latest link shared y ");
    assert_string_equal(names_in("ck/shared"), "mine ");
    assert_int_equal(sample_load(NULL), 20);
}

TEST(a_tag_cannot_leave_its_folder)
{
    static const char *const TAGS[] = {"",       ".",  "..",  "../x", "/tmp",     "a/b",
                                       "latest", " a", "a\n", "\xff", ".muster-0"};
    char *found;
    for (size_t i = 0; i < ARRAY_LENGTH(TAGS); i++) {
        FAILS(muster_save_prepare("ck", TAGS[i], &found, &last_error), "use a folder's plain name");
        FAILS(muster_checkpoint_find("ck", TAGS[i], &found, &last_error), "plain name");
    }
    assert_string_equal(names_in("."), "");
    assert_int_equal(mkdir("real", 0777) || symlink("real", "ck"), 0);
    sample_save("\xc3\xa9poque 1%s", 1);
    assert_int_equal(sample_load(NULL), 1);
    assert_int_equal(mkdir("outside", 0777) || symlink("../outside", "ck/link"), 0);
    FAILS(muster_save_prepare("ck", "link", &found, &last_error), "ck/link is a symbolic link");
    assert_int_equal(mkdir("ck/theirs", 0777), 0);
    put_file("ck/theirs/manifest.json", "{}");
    FAILS(muster_save_prepare("ck", "theirs", &found, &last_error), "is not muster's");
    put_file("ck/latest", "../outside");
    FAILS(sample_load(NULL), "ck/latest names no checkpoint");
}

TEST(debris_is_never_cleared_through_a_link)
{
    sample_save("t", 1);
    assert_int_equal(rename("ck/t", "outside"), 0);
    assert_int_equal(symlink("../outside", "ck/.muster-0123456789abcdef"), 0);
    sample_save("u", 2);
    assert_string_equal(names_in("outside"), "manifest.json " SHARDS);
}

/* Rank 0 has finished, and rank 1 has only opened. */
static void begin_two(muster_save *saves[2])
{
    char *id;
    SUCCEEDS(muster_save_prepare("ck", "t", &id, &last_error));
    SUCCEEDS(sample_write("t", id, 0, 2, 1, &saves[0]));
    SUCCEEDS(muster_save_open("ck", "t", id, 1, 2, &saves[1], &last_error));
    muster_string_free(id);
}

static void end_two(muster_save *saves[2])
{
    muster_save_free(saves[0]);
    muster_save_free(saves[1]);
    assert_string_equal(names_in("ck"), "");
}

TEST(a_commit_never_waits_for_ever)
{
    muster_save *saves[2];
    begin_two(saves);
    muster_save_abandon(saves[1], "out of patience");
    FAILS(sample_commit(saves[0], (save_options){0}), "rank 1 failed: out of patience");
    end_two(saves);

    begin_two(saves);
    FAILS(sample_commit(saves[0], (save_options){.timeout_ms = 20}), "rank 1 has not finished");
    FAILS(muster_save_finish(saves[1], &last_error), "rank 0 has called it off");
    end_two(saves);

    begin_two(saves);
    muster_save_cancel(saves[0]);
    FAILS(sample_commit(saves[0], (save_options){0}), "called off before rank 1");
    end_two(saves);

    begin_two(saves);
    sample_save("t", 2);
    FAILS(sample_commit(saves[0], (save_options){0}), "another job");
    assert_int_equal(sample_load(NULL), 2);
    muster_save_free(saves[0]);
    muster_save_free(saves[1]);
}

TEST(ranks_must_share_the_folder_and_the_tag)
{
    char *id;
    muster_save *saves[2];
    SUCCEEDS(muster_save_prepare("ck", "t", &id, &last_error));
    FAILS(muster_save_open("local", "t", id, 1, 2, saves, &last_error), "shared between their");
    SUCCEEDS(sample_write("t", id, 0, 2, 1, &saves[0]));
    SUCCEEDS(sample_write("u", id, 1, 2, 1, &saves[1]));
    FAILS(sample_commit(saves[0], (save_options){0}), "all must give the same tag");
    end_two(saves);
    muster_string_free(id);
}

TEST(a_manifest_does_not_grow_with_evenly_split_buckets)
{
    enum {
        N_RANKS = 1024,
        N_BUCKETS = 32,
        SHARE = 32768
    };
    manifest m = {.head.n_ranks = N_RANKS};
    tensor_spec spec = WEIGHT;
    spec.shape = (int64_t[]){(int64_t)N_RANKS * N_BUCKETS * SHARE};
    SUCCEEDS(manifest_add_tensor(&m, &spec, &last_error));
    for (int64_t rank = 0; rank < N_RANKS; rank++) {
        SUCCEEDS(manifest_add_shard(&m, (stored_shard){.rank = rank}, &last_error));
        for (int64_t i = 0; i < N_BUCKETS; i++) {
            piece_run run = {(i * N_RANKS + rank) * SHARE, SHARE, rank, 1};
            SUCCEEDS(manifest_add_run(&m, 0, run, &last_error));
        }
        assert_true(m.tensors[0].n_runs < 4L * N_BUCKETS);
    }
    SUCCEEDS(manifest_complete(&m, &last_error));
    assert_int_equal(m.tensors[0].n_runs, N_BUCKETS);
    manifest_clear(&m);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(any_range_reads_back_from_any_number_of_ranks),
        DISK_TEST(saving_over_a_tag_keeps_the_users_files),
        SCRATCH_TEST(pieces_must_cover_each_tensor_once),
        SCRATCH_TEST(calls_out_of_turn_are_refused),
        SCRATCH_TEST(weights_that_are_not_finite_never_become_latest),
        SCRATCH_TEST(the_newest_are_kept_by_the_order_of_saving),
        SCRATCH_TEST(a_tag_cannot_leave_its_folder),
        SCRATCH_TEST(debris_is_never_cleared_through_a_link),
        SCRATCH_TEST(a_commit_never_waits_for_ever),
        SCRATCH_TEST(ranks_must_share_the_folder_and_the_tag),
        cmocka_unit_test(a_manifest_does_not_grow_with_evenly_split_buckets),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

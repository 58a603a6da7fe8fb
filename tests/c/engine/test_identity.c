#include "check.h"

#include "base/array.h"
#include "engine/identity.h"

/* NULL leaves a variable unset. */
typedef struct {
    const char *rank, *world_size, *local_rank, *mpi_size, *slurm_tasks;
} variables;

static void put(const char *name, const char *value)
{
    assert_int_equal(value ? setenv(name, value, 1) : unsetenv(name), 0);
}

static int read_under(variables v, rank_identity *out, muster_error *err)
{
    put("RANK", v.rank);
    put("WORLD_SIZE", v.world_size);
    put("LOCAL_RANK", v.local_rank);
    put("OMPI_COMM_WORLD_SIZE", v.mpi_size);
    put("SLURM_STEP_NUM_TASKS", v.slurm_tasks);
    return muster_identity_read(out, err);
}

static rank_identity identify(variables v)
{
    rank_identity found;
    muster_error err;
    require(read_under(v, &found, &err) == 0, "%s\n", err.message);
    return found;
}

static void expect_refused(variables v, const char *message)
{
    rank_identity found;
    muster_error err;
    assert_int_equal(read_under(v, &found, &err), -1);
    assert_contains(err.message, message);
}

TEST(a_launcher_says_who_this_is)
{
    rank_identity found =
        identify((variables){.rank = "11", .world_size = "16", .local_rank = "3"});
    assert_true(found.is_launched);
    assert_int_equal(found.rank, 11);
    assert_int_equal(found.n_ranks, 16);
    assert_int_equal(found.local_rank, 3);

    found = identify((variables){.rank = "0", .world_size = "1"});
    assert_true(found.is_launched);
    assert_int_equal(found.local_rank, 0);
}

TEST(without_one_this_is_the_only_rank)
{
    const variables cases[] = {
        {0},
        {.world_size = "1"},
        {.rank = "", .world_size = "", .local_rank = ""},
        {.rank = "-1", .world_size = "-1", .local_rank = "-1"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        rank_identity found = identify(cases[i]);
        require(!found.is_launched && found.rank == 0 && found.n_ranks == 1, "case %zu\n", i);
        require(found.local_rank == 0 && found.n_unaware_tasks == 0, "case %zu\n", i);
    }
}

TEST(tasks_that_were_not_told_their_ranks_are_counted)
{
    assert_int_equal(identify((variables){.slurm_tasks = "8"}).n_unaware_tasks, 8);
    assert_int_equal(identify((variables){.slurm_tasks = "1"}).n_unaware_tasks, 0);
    assert_int_equal(identify((variables){.slurm_tasks = "many"}).n_unaware_tasks, 0);
    assert_int_equal(identify((variables){.mpi_size = "6", .slurm_tasks = "2"}).n_unaware_tasks, 6);
    assert_int_equal(identify((variables){.mpi_size = "1", .slurm_tasks = "2"}).n_unaware_tasks, 0);
    variables told = {.rank = "1", .world_size = "8", .slurm_tasks = "8"};
    assert_int_equal(identify(told).n_unaware_tasks, 0);
}

TEST(variables_that_disagree_are_refused)
{
    expect_refused((variables){.rank = "0"}, "WORLD_SIZE is not set although RANK is");
    expect_refused((variables){.world_size = "2"}, "RANK is not set although WORLD_SIZE is");
    expect_refused((variables){.rank = "2", .world_size = "2"}, "RANK is 2 but WORLD_SIZE is 2");
    expect_refused((variables){.rank = "0", .world_size = "0"}, "RANK is 0 but WORLD_SIZE is 0");
}

TEST(only_whole_numbers_are_read)
{
    const char *values[] = {
        "two", "1.0", "1 ", " 1", "+1", "-2", "0x1", "2147483648", "99999999999999999999",
    };
    for (size_t i = 0; i < ARRAY_LENGTH(values); i++) {
        expect_refused((variables){.rank = values[i], .world_size = "4"}, "RANK is \"");
        expect_refused((variables){.rank = "0", .world_size = values[i]}, "WORLD_SIZE is \"");
        expect_refused((variables){.local_rank = values[i]}, "LOCAL_RANK is \"");
    }
    expect_refused((variables){.rank = "1\a"}, "RANK is \"1\\x07\"");
    assert_int_equal(identify((variables){.rank = "010", .world_size = "2147483647"}).rank, 10);
}

TEST(each_rank_gets_a_gpu_of_its_own)
{
    rank_identity third = {.is_launched = true, .rank = 6, .n_ranks = 8, .local_rank = 2};
    muster_error err;
    assert_int_equal(muster_identity_choose_gpu(&third, 3, false, &err), 2);
    put("CUDA_VISIBLE_DEVICES", NULL);
    put("HIP_VISIBLE_DEVICES", NULL);
    put("ROCR_VISIBLE_DEVICES", NULL);
    assert_int_equal(muster_identity_choose_gpu(&third, 1, false, &err), -1);
    put("ROCR_VISIBLE_DEVICES", "2");
    assert_int_equal(muster_identity_choose_gpu(&third, 1, false, &err), 0);
    assert_int_equal(muster_identity_choose_gpu(&third, 2, true, &err), 0);
    assert_int_equal(muster_identity_choose_gpu(&third, 2, false, &err), -1);
    assert_contains(err.message, "rank 6 is number 3 on its node, which shows it only 2 GPUs");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_launcher_says_who_this_is),
        cmocka_unit_test(without_one_this_is_the_only_rank),
        cmocka_unit_test(tasks_that_were_not_told_their_ranks_are_counted),
        cmocka_unit_test(variables_that_disagree_are_refused),
        cmocka_unit_test(only_whole_numbers_are_read),
        cmocka_unit_test(each_rank_gets_a_gpu_of_its_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

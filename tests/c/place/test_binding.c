/* Which cores each rank gets, from the kernel's files onward. */
#include "probe/hardware.h"

#include "place/binding.h"

#define LUMI_CORES "1-7,9-15,17-23,25-31,33-39,41-47,49-55,57-63"

enum {
    MAX_RANKS = 16
};

static muster_error err;

static int plan(binding mode, const cpus *allowed, int n_ranks, cpus *out)
{
    gpu_list gpus;
    devices_list_gpus(root_fd, &gpus);
    return binding_plan(root_fd, &gpus, allowed, mode, n_ranks, out, &err);
}

/* `expected` has a list for each rank, with spaces between. */
static void expect(binding mode, const char *allowed_list, const char *expected)
{
    int n_ranks = 1;
    for (const char *c = expected; *c; c++)
        n_ranks += *c == ' ';
    cpus allowed = cpus_parse(allowed_list);
    cpus sets[MAX_RANKS];
    require(plan(mode, &allowed, n_ranks, sets) == 0, "%s\n", err.message);
    text shown = {0};
    for (int rank = 0; rank < n_ranks; rank++) {
        text_add(&shown, rank ? " " : "");
        cpus_show(&sets[rank], &shown);
    }
    assert_string_equal(text_view(&shown), expected);
    text_clear(&shown);
}

static void expect_refusal(binding mode, const char *allowed_list, const char *message)
{
    cpus allowed = cpus_parse(allowed_list);
    cpus sets[2];
    assert_int_equal(plan(mode, &allowed, 2, sets), -1);
    assert_contains(err.message, message);
}

/* A digit for each GPU: its NUMA node. */
static void put_gpus(const char *nodes)
{
    for (int i = 0; nodes[i]; i++) {
        put_nvidia(i, 16 + i, "A100");
        put_numa_node(16 + i, nodes[i] - '0');
    }
}

static void put_lumi(void)
{
    static const int BUSES[] = {0xC1, 0xC6, 0xC9, 0xCE, 0xD1, 0xD6, 0xD9, 0xDE};
    put_processors((processors){64, 64, 16, 8, true});
    for (int i = 0; i < 8; i++) {
        put_amd(i, BUSES[i]);
        put_numa_node(BUSES[i], "33110022"[i] - '0');
    }
}

/* https://docs.lumi-supercomputer.eu/runjobs/scheduled-jobs/distribution-binding/ */
TEST(lumi_gets_its_documented_table)
{
    put_lumi();
    expect(BINDING_NEAREST, LUMI_CORES, "49-55 57-63 17-23 25-31 1-7 9-15 33-39 41-47");
    expect(BINDING_NEAREST, LUMI_CORES ",65-71,73-79,81-87,89-95,97-103,105-111,113-119,121-127",
           "49-55,113-119 57-63,121-127 17-23,81-87 25-31,89-95 "
           "1-7,65-71 9-15,73-79 33-39,97-103 41-47,105-111");
    setenv("ROCR_VISIBLE_DEVICES", "7,6,5,4,3,2,1,0", 1);
    expect(BINDING_NEAREST, LUMI_CORES, "41-47 33-39 9-15 1-7 25-31 17-23 57-63 49-55");
}

TEST(a_part_of_a_node_is_shared_equally_with_near_cores_first)
{
    put_lumi();
    setenv("ROCR_VISIBLE_DEVICES", "0,4", 1);
    expect(BINDING_NEAREST, "1-7,49-55", "49-55 1-7");
    expect(BINDING_NEAREST, "1-7,9-15", "9-15 1-7");
    expect(BINDING_NEAREST, "1-7,49", "5-7,49 1-4");
    expect(BINDING_NEAREST, "33-36", "33-34 35-36");
    expect(BINDING_NEAREST, "1,65", "1,65 1,65");
}

/* As in a DGX A100, half of the NUMA nodes have no GPU. */
TEST(cores_near_no_gpu_go_to_the_gpus_of_their_socket)
{
    put_processors((processors){32, 16, 4, 1, false});
    put_gpus("33117755");
    expect(BINDING_NEAREST, "0-31",
           "0-1,12-13 2-3,14-15 4-5,8-9 6-7,10-11 16-17,28-29 18-19,30-31 20-21,24-25 22-23,26-27");
}

TEST(a_cores_threads_stay_together)
{
    put_processors((processors){10, 5, 5, 5, true});
    put_gpus("0011");
    expect(BINDING_NEAREST, "0-19", "0-2,10-12 3-4,13-14 5-7,15-17 8-9,18-19");
}

TEST(one_socket_is_divided_among_the_ranks_that_run)
{
    put_processors((processors){8, 8, 8, 8, false});
    put_gpus("00");
    expect(BINDING_NEAREST, "0-7", "0-7");
    expect(BINDING_NEAREST, "0-7", "0-3 4-7");
    expect(BINDING_NEAREST, "0-7", "0-1 4-5 2-3 6-7");
    expect(BINDING_OFF, "0-7", "0-7 0-7");
}

TEST(an_unknown_topology_is_no_error)
{
    put_nvidia(0, 1, "A100");
    put_nvidia(1, 2, "A100");
    put_numa_node(2, -1);
    expect(BINDING_NEAREST, "2-6", "2-4 5-6");
    expect(BINDING_NODE, "2-6", "2-6 2-6");
    expect(BINDING_SOCKET, "2-6", "2-6 2-6");
    expect(BINDING_EXCLUSIVE, "2-6", "2-4 5-6");
    expect(BINDING_CORE_COMPLEX, "2-6", "2-6 2-6");
    expect(BINDING_NEAREST, "", " ");
}

TEST(without_gpus_nothing_is_bound)
{
    expect(BINDING_NEAREST, "0-3", "0-3 0-3");
    expect_refusal(BINDING_NODE, "0-3", "no GPU is visible");
}

TEST(torchruns_modes_give_torchruns_cores)
{
    put_processors((processors){16, 8, 4, 2, true});
    put_gpus("1112");
    expect(BINDING_NODE, "0-31", "4-7,20-23 4-7,20-23 4-7,20-23 8-11,24-27");
    expect(BINDING_SOCKET, "0-15", "0-7 0-7 0-7 8-15 0-7");
    expect(BINDING_EXCLUSIVE, "0-31", "4-5,20-21 6,22 7,23 8-11,24-27");
    /* GPUs that no rank uses keep their share. */
    expect(BINDING_EXCLUSIVE, "0-15", "4-5");
    expect(BINDING_CORE_COMPLEX, "0-15", "4-5 6-7 4-5 8-9");
    expect(BINDING_CORE_COMPLEX, "5-15", "6-7 5 6-7 8-9");
    expect_refusal(BINDING_EXCLUSIVE, "0-5", "too few cores for GPU 0");
    expect_refusal(BINDING_NODE, "0-3", "near CPUs 4-7,20-23, and this job may use 0-3");
}

TEST(every_allowed_core_goes_to_exactly_one_rank)
{
    put_processors((processors){24, 12, 6, 3, false});
    put_gpus("00000");
    for (uint64_t round = 0; round < 300; round++) {
        uint64_t seed = round;
        put_numa_node(16 + (int)(round % 5), (int)random_below(&seed, 5) - 1);
        cpus allowed = {0};
        for (int cpu = 0; cpu < 24; cpu++) {
            if (cpu == 7 || random_below(&seed, 4) <= (int64_t)round % 4)
                cpus_add(&allowed, cpu);
        }
        int n_ranks = 1 + (int)random_below(&seed, min_i64(cpus_count(&allowed), 8));
        cpus sets[MAX_RANKS];
        assert_int_equal(plan(BINDING_NEAREST, &allowed, n_ranks, sets), 0);
        cpus all = {0};
        int n_given = 0;
        for (int rank = 0; rank < n_ranks; rank++) {
            int n = cpus_count(&sets[rank]);
            require(4 * n >= 3 * (cpus_count(&allowed) / n_ranks), "seed %d\n", (int)round);
            cpus_add_all(&all, &sets[rank]);
            n_given += n;
        }
        require(cpus_equal(&all, &allowed) && n_given == cpus_count(&all), "seed %d\n", (int)round);
    }
}

TEST(shares_need_no_gpu_but_a_core_each)
{
    put_processors((processors){8, 8, 4, 4, true});
    expect(BINDING_SHARES, "0-15", "0-2,8-10 3-5,11-13 6-7,14-15");
    expect_refusal(BINDING_SHARES, "1,9", "2 ranks cannot each be bound to their own of 1 core;");
    put_gpus("10");
    expect(BINDING_SHARES, "0-7", "4-7 0-3");
}

TEST(a_list_of_cores_is_read_strictly)
{
    cpus allowed = cpus_parse("0-7"), expected = cpus_parse("1,3-5");
    assert_int_equal(binding_keep_cores("3-5, 1", &allowed, &err), 0);
    assert_true(cpus_equal(&allowed, &expected));
    assert_int_equal(binding_keep_cores("1-3", &allowed, &err), -1);
    assert_contains(err.message, "names core 2, but this job may use only 1,3-5");
    const char *const bad[] = {"", "1,", ",1", "1-", "-1", "2-1", "1 2", "1-2-3", "a", "4096"};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        require(binding_read_cores(bad[i], &allowed, &err) < 0, "%s\n", bad[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_NEW_HARDWARE(lumi_gets_its_documented_table),
        ON_NEW_HARDWARE(a_part_of_a_node_is_shared_equally_with_near_cores_first),
        ON_NEW_HARDWARE(cores_near_no_gpu_go_to_the_gpus_of_their_socket),
        ON_NEW_HARDWARE(a_cores_threads_stay_together),
        ON_NEW_HARDWARE(one_socket_is_divided_among_the_ranks_that_run),
        ON_NEW_HARDWARE(an_unknown_topology_is_no_error),
        ON_NEW_HARDWARE(without_gpus_nothing_is_bound),
        ON_NEW_HARDWARE(torchruns_modes_give_torchruns_cores),
        ON_NEW_HARDWARE(every_allowed_core_goes_to_exactly_one_rank),
        ON_NEW_HARDWARE(shares_need_no_gpu_but_a_core_each),
        cmocka_unit_test(a_list_of_cores_is_read_strictly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

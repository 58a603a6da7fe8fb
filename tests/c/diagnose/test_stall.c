/* Verdicts on jobs that one machine cannot stage: many ranks, several groups, lost nodes. */
#include "check.h"

#include <stdio.h>

#include "base/hjson.h"
#include "diagnose/stall.h"
#include "diagnose/status.h"

#define AT(file, function) "  File \\\"" file "\\\", line 9 in " function "\\n"
#define STACK(frames) "\"stacks\": \"Thread (most recent call first):\\n" frames "\""
#define MAIN AT("train.py", "main")
#define TORCH "/env/site-packages/torch/"

#define COLLECTIVE(name, sizes, group, number, members)                                            \
    "\"wait\": {\"kind\": \"collective\", \"exact\": true, \"backend\": \"nccl\", \"name\": "      \
    "\"" name "\", \"sizes\": \"" sizes "\", \"group\": \"" group "\", \"number\": " #number       \
    ", \"members\": " members "}, \"reached\": {\"" group ":nccl\": [" #number ", " #number "]}"
#define IN_WORLD(name, sizes) COLLECTIVE(name, sizes, "0", 7, "[]")
#define PEER(name, peer)                                                                           \
    "{\"wait\": {\"kind\": \"peer\", \"name\": \"" name "\", \"peer\": " #peer "}}"
#define PACE(step, own)                                                                            \
    "{\"pace\": {\"step\": " #step ", \"updates\": 10, \"samples\": 640, \"seconds\": 4, "         \
    "\"own\": " #own "}}"

static const char WAITS[] = "{" IN_WORLD("all_reduce", "Float[4]") ", " STACK(MAIN) "}";
static const char BUSY[] = "{\"reached\": {\"0:nccl\": [6, 6]}, " STACK(AT("data.py", "read")) "}";
static const char SAVES[] = "{" STACK(AT(TORCH "serialization.py", "_save") MAIN) "}";
static const char JOINS[] = "{\"wait\": {\"kind\": \"join\", \"name\": \"init_process_group\"}}";

enum {
    MOST_RANKS = 16384
};

static sight ranks[MOST_RANKS];
static int n_ranks;
static char said[16384];

/* Ranks 0 and 1 are on n0, and all others on n1. */
static void start_job(int count, const char *look)
{
    n_ranks = count;
    for (int rank = 0; rank < count; rank++)
        ranks[rank] = (sight){rank < 2 ? "n0" : "n1", 100 + rank, SIGHT_RUNNING, look, "", ""};
}

static const char *keep(text *out)
{
    require(out->n_bytes < sizeof said, "%zu bytes are too many to read\n", out->n_bytes);
    snprintf(said, sizeof said, "%s", text_view(out));
    text_clear(out);
    return said;
}

/* The finding as printed, if it blames that rank. */
static const char *verdict(int culprit)
{
    finding found = {0};
    text out = {0};
    assert_true(stall_explain(ranks, n_ranks, 125000, &found));
    finding_render(&found, &out);
    require((found.has_rank ? found.rank : -1) == culprit, "got: %s\n", text_view(&out));
    finding_clear(&found);
    return keep(&out);
}

TEST(a_missing_rank_is_named_and_the_others_are_grouped)
{
    start_job(MOST_RANKS, WAITS);
    ranks[5].look = BUSY;
    assert_string_equal(
        verdict(5),
        "Stack of rank 5 on n1 (most recent call last):\n    data.py:9 in read\n"
        "Stack of ranks 0-4, 6-16383 (most recent call last):\n    train.py:9 in main\n"
        "warning[collective-timeout]: rank 5 on n1 has not arrived while others wait in "
        "all_reduce #7 of Float[4]; no progress for 2 min 5 s\n"
        "  now  rank 5 on n1: running at data.py:9 in read\n"
        "  now  ranks 0-4, 6-16383: waiting in all_reduce #7 of Float[4] at train.py:9 in main\n"
        "  pid  105 is rank 5\n"
        "  fix  if that line is just slow, nothing; otherwise see why only some ranks run it\n");
}

TEST(the_kinds_of_absence_are_told_apart)
{
    const struct {
        sight_state state;
        const char *look, *words;
    } cases[] = {
        {SIGHT_STOPPED, "", "rank 2 on n1 is stopped while"},
        {SIGHT_BLOCKED, BUSY, "rank 2 on n1 is blocked in the kernel while"},
        {SIGHT_UNKNOWN, "", "rank 2 on n1 cannot be reached while"},
        {SIGHT_EXITED, "", "rank 2 on n1 has finished while"},
        {SIGHT_RUNNING, "{\"ending\": true}", "rank 2 on n1 has finished while"},
        {SIGHT_RUNNING, SAVES, "rank 2 on n1 is saving while"},
        {SIGHT_BLOCKED, SAVES, "rank 2 on n1 is saving while"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        start_job(4, WAITS);
        ranks[2].state = cases[i].state;
        ranks[2].look = cases[i].look;
        verdict(2);
        assert_contains(said, cases[i].words);
    }
}

TEST(a_rank_that_cannot_run_explains_more_than_a_busy_one)
{
    start_job(4, WAITS);
    ranks[1].look = BUSY;
    ranks[3].state = SIGHT_STOPPED;
    verdict(3);
}

TEST(a_rank_that_does_not_answer_is_placed_by_its_dump)
{
    start_job(2, WAITS);
    ranks[1].look = "";
    ranks[1].dump = "Thread 0x01 (most recent call first):\n"
                    "  File \"/run/sitecustomize.py\", line 3 in serve\n\n"
                    "Current thread 0x02 (most recent call first):\n"
                    "  File \"a\033[2Jb.py\", line 4 in parse\n";
    verdict(1);
    assert_contains(said, "rank 1 on n0: running at a\\x1b[2Jb.py:4 in parse (holds the GIL)");
    assert_null(strstr(said, "sitecustomize"));
}

TEST(the_minority_of_a_mismatch_is_blamed)
{
    start_job(4, WAITS);
    ranks[0].look = "{" IN_WORLD("broadcast", "Float[4]") "}";
    verdict(0);
    assert_contains(said, "[collective-mismatch]: rank 0 on n0 called broadcast #7 of Float[4] "
                          "where rank 1 called all_reduce #7 of Float[4]");
    ranks[0].look = "{" IN_WORLD("all_reduce", "Float[5]") "}";
    verdict(0);
    ranks[0].look =
        "{" IN_WORLD("all_reduce", "Long[4]") ", " STACK(AT("e.py", "save_checkpoint")) "}";
    verdict(0);
    assert_contains(said, "rank 0 on n0 is saving while others go on");
}

TEST(all_inside_one_collective_is_the_transport)
{
    start_job(MOST_RANKS, WAITS);
    verdict(-1);
    assert_contains(said, "have entered all_reduce #7 of Float[4], so the transport is stuck");
    /* Here the sizes may differ. */
    start_job(3, "{" IN_WORLD("all_to_all_single", "Float[4]") "}");
    ranks[1].look = "{" IN_WORLD("all_to_all_single", "Float[9]") "}";
    verdict(-1);
    assert_contains(said, "the transport is stuck");
}

TEST(a_chain_of_waits_leads_to_its_end)
{
    start_job(4, WAITS);
    ranks[2].look = "{" COLLECTIVE("barrier", "", "tp", 3, "[[2, 3, 1]]") "}";
    ranks[3].look = BUSY;
    verdict(3);
    start_job(3, PEER("recv", 1));
    ranks[1].look = PEER("recv", 2);
    ranks[2].look = BUSY;
    verdict(2);
    assert_contains(said, "while others wait in recv from rank 2");
}

TEST(a_busy_rank_outside_the_group_is_not_blamed)
{
    start_job(4, "{" COLLECTIVE("barrier", "", "even", 3, "[[0, 2, 2]]") "}");
    ranks[1].look = ranks[3].look = BUSY;
    verdict(-1);
    assert_contains(said, "barrier #3 in group even, so the transport is stuck");
}

TEST(a_circle_of_waits_is_a_mismatch)
{
    start_job(2, PEER("send", 1));
    ranks[1].look = PEER("send", 0);
    verdict(-1);
    assert_contains(said, "[collective-mismatch]: ranks wait for each other");
}

TEST(a_stall_at_the_start_is_the_rendezvous)
{
    start_job(3, JOINS);
    verdict(-1);
    assert_contains(said, "[rendezvous-failed]: all ranks are inside init_process_group");
    ranks[1].look = BUSY;
    verdict(1);
}

TEST(nothing_is_found_where_nobody_waits)
{
    finding found = {0};
    start_job(3, BUSY);
    ranks[1].state = SIGHT_STOPPED;
    assert_false(stall_explain(ranks, n_ranks, 125000, &found));
}

TEST(status_gives_the_pace)
{
    start_job(3, PACE(41, 0.1));
    ranks[2].look = PACE(40, 0.38);
    job_status job = {"77", "train.py \033", 2, 3, 1, ranks, 3725000, 0};
    text out = {0};
    status_render(&job, &out);
    assert_string_equal(
        keep(&out),
        "run 77: train.py \\x1b\n3 ranks on 2 nodes, running for 1 h 2 min, after 1 restart\n"
        "step 40, 160 samples/s, 400 ms a step\n"
        "slowest: rank 2 on n1, with 380 ms a step of its own; the others average 100 ms\n\n"
        "ranks 0-2: running\n");

    status_write_json(&job, &out);
    hjson_value tree = {0};
    hjson_position failed_at;
    assert_int_equal(hjson_parse(&out, &tree, &failed_at, NULL), 0);
    assert_int_equal(hjson_find(&tree, "step")->integer, 40);
    assert_int_equal(hjson_find(&tree, "slowest_rank")->integer, 2);
    assert_true(hjson_find(&tree, "samples_per_second")->number == 160);
    assert_int_equal(hjson_find(&tree, "ranks")->n_items, 3);
    hjson_clear(&tree);
    text_clear(&out);
}

TEST(status_gives_a_verdict_only_on_a_lasting_wait)
{
    start_job(3, WAITS);
    ranks[2].look = BUSY;
    job_status job = {"77", "train.py", 2, 3, 0, ranks, 9000, 100};
    text out = {0};
    status_render(&job, &out);
    assert_null(strstr(keep(&out), "warning"));
    assert_contains(said, "ranks 0-1 on n0: waiting in all_reduce #7");
    job.stalled_ms = 5000;
    status_render(&job, &out);
    keep(&out);
    assert_contains(said, "rank 2 on n1 has not arrived");
}

TEST(every_stage_shows_its_instruction)
{
    /* 12 stages of 4 replicas, of which only the first stage's differ. */
    static char looks[48][512];
    start_job(48, "");
    for (int rank = 0; rank < n_ranks; rank++) {
        snprintf(looks[rank], sizeof looks[rank], "{%s\"instruction\": \"stage %d: pass %d\"}",
                 rank == 3 ? "" : IN_WORLD("all_reduce", "") ", ", rank / 4, rank < 4 ? rank : 9);
        ranks[rank].look = looks[rank];
    }
    verdict(3);
    assert_contains(said, "  pipe stage 0: pass 3 (rank 3 on n1)\n"
                          "  pipe stage 0: pass 0 (rank 0 on n0)\n"
                          "  pipe stage 0: pass 1 (rank 1 on n0)\n"
                          "  pipe stage 1: pass 9 (ranks 4-7 on n1)\n");
    assert_contains(said, "  pipe stage 11: pass 9 (ranks 44-47 on n1)\n  pipe 1 more: see");
}

TEST(status_shows_instructions_as_short_text)
{
    char look[1024];
    snprintf(look, sizeof look, "{\"instruction\": \"stage 1: \\u001b[2J\\n%0900d\"}", 0);
    start_job(2, "{}");
    ranks[1].look = look;
    job_status job = {.id = "7", .command = "train.py", .ranks = ranks, .n_ranks = n_ranks};
    text out = {0};
    status_render(&job, &out);
    assert_true(strlen(keep(&out)) < 400);
    assert_non_null(strstr(said, "\nstage 1: \\x1"));
    assert_null(strchr(said, '\033'));
    assert_contains(said, "000 (rank 1 on n0)\n");
    status_write_json(&job, &out);
    keep(&out);
    assert_contains(said, "\"instruction\": null}");
    assert_contains(said, "\"instruction\": \"stage 1: ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_missing_rank_is_named_and_the_others_are_grouped),
        cmocka_unit_test(the_kinds_of_absence_are_told_apart),
        cmocka_unit_test(a_rank_that_cannot_run_explains_more_than_a_busy_one),
        cmocka_unit_test(a_rank_that_does_not_answer_is_placed_by_its_dump),
        cmocka_unit_test(the_minority_of_a_mismatch_is_blamed),
        cmocka_unit_test(all_inside_one_collective_is_the_transport),
        cmocka_unit_test(a_chain_of_waits_leads_to_its_end),
        cmocka_unit_test(a_busy_rank_outside_the_group_is_not_blamed),
        cmocka_unit_test(a_circle_of_waits_is_a_mismatch),
        cmocka_unit_test(a_stall_at_the_start_is_the_rendezvous),
        cmocka_unit_test(nothing_is_found_where_nobody_waits),
        cmocka_unit_test(status_gives_the_pace),
        cmocka_unit_test(status_gives_a_verdict_only_on_a_lasting_wait),
        cmocka_unit_test(every_stage_shows_its_instruction),
        cmocka_unit_test(status_shows_instructions_as_short_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

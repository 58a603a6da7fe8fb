/* Programs that are broken on purpose. */
#include "make.h"

static trace t;

static const char *complaint(void)
{
    static muster_error err;
    assert_int_equal(muster_program_verify(&t.program, &err), -1);
    return err.message;
}

#define assert_complaint(part) assert_contains(complaint(), part)

static void transfer(int64_t rank, pipeline_act act, int64_t peer, bool groups)
{
    if (peer < 0 || peer >= t.program.n_ranks)
        return;
    int64_t n = t.scripts[rank].n_steps;
    trace_add(&t, rank, act, peer, 0)->is_grouped = groups && n > 0 &&
                                                    t.steps[rank][n - 1].act == ACT_SEND &&
                                                    t.steps[rank][n - 1].peer == peer;
}

/* Each pass receives its input and sends its result. If it `groups`, a send makes one entry with a
 * receive from the same neighbour that follows it. */
static void trace_textbook(int64_t p, int64_t m, bool groups)
{
    trace_start(&t, p);
    for (int64_t rank = 0; rank < p; rank++) {
        int64_t n_ahead = min_i64(p - 1 - rank, m);
        for (int64_t i = 0; i < m + n_ahead; i++) {
            if (i < m) {
                transfer(rank, ACT_RECEIVE, rank - 1, groups);
                transfer(rank, ACT_SEND, rank + 1, false);
            }
            if (i >= n_ahead) {
                transfer(rank, ACT_RECEIVE, rank + 1, groups);
                transfer(rank, ACT_SEND, rank - 1, false);
            }
        }
    }
}

TEST(textbook_1f1b_deadlocks_unless_its_transfers_are_grouped)
{
    trace_textbook(2, 2, false);
    assert_string_equal(complaint(),
                        "ranks wait for each other in a cycle:\n"
                        "  rank 0, instruction 1 (send data to rank 1 in group 0) waits for 1\n"
                        "  rank 1, instruction 1 (send data to rank 0 in group 0) waits for 0");
    for (int64_t p = 2; p <= MOST_RANKS; p++) {
        trace_textbook(p, 2 * p, false);
        assert_complaint("in a cycle");
        trace_textbook(p, 2 * p, true);
        assert_int_equal(muster_program_verify(&t.program, NULL), 0);
    }
}

TEST(a_long_cycle_is_cut_short)
{
    trace_start(&t, 8);
    for (int64_t rank = 0; rank < 8; rank++) {
        trace_add(&t, rank, ACT_SEND, (rank + 1) % 8, 0);
        trace_add(&t, rank, ACT_RECEIVE, (rank + 7) % 8, 0);
    }
    assert_complaint("(send data to rank 6 in group 0) waits for 6\n  and 2 more");
}

TEST(collectives_must_keep_one_order_across_groups)
{
    trace_start(&t, 2);
    for (int64_t i = 0; i < 4; i++)
        trace_add(&t, i / 2, ACT_COLLECTIVE, 0, i == 1 || i == 2);
    assert_complaint("cycle:\n  rank 0, instruction 0 (share data in group 0) waits for 1\n"
                     "  rank 1, instruction 0 (share data in group 1) waits for 0");
}

TEST(a_group_must_start_with_a_collective)
{
    for (int64_t group = 0; group < 2; group++) {
        trace_start(&t, 2);
        t.groups[1].is_started = false;
        for (int64_t rank = 0; rank < 2; rank++) {
            trace_add(&t, rank, ACT_COLLECTIVE, 0, group);
            trace_add(&t, rank, rank ? ACT_RECEIVE : ACT_SEND, 1 - rank, 1);
        }
        if (group == 1)
            assert_int_equal(muster_program_verify(&t.program, NULL), 0);
        else
            assert_complaint("in group 1) is its group's first operation, which must be a coll");
    }
}

TEST(a_send_needs_a_receive_of_its_size)
{
    trace_start(&t, 2);
    trace_add(&t, 0, ACT_SEND, 1, 0)->n_bytes = 8;
    assert_complaint("waits for 1, which ends without meeting it");
    trace_add(&t, 1, ACT_RECEIVE, 0, 0)->n_bytes = 4;
    assert_complaint("(receive 4 bytes of data from rank 0 in group 0)");
    assert_complaint("(send 8 bytes of data to rank 1 in group 0)");
    assert_complaint("which is for something else");
}

/* Copies a sound program into t. */
static void copy(pipeline_shape shape)
{
    muster_program *program = make(shape);
    trace_start(&t, shape.n_stages);
    t.program.shape = shape;
    for (int64_t rank = 0; rank < shape.n_stages; rank++) {
        for (int64_t i = 0; i < program->scripts[rank].n_steps; i++)
            *trace_add(&t, rank, ACT_AWAIT, 0, 0) = program->scripts[rank].steps[i];
    }
    muster_program_free(program);
}

/* Drops or doubles an instruction. Awaits follow what they name, and go with it. */
static void repeat(int64_t rank, int64_t index, int n_times)
{
    pipeline_step old[MOST_STEPS];
    int64_t places[MOST_STEPS] = {0}, n = t.scripts[rank].n_steps;
    memcpy(old, t.steps[rank], sizeof old);
    t.scripts[rank].n_steps = 0;
    for (int64_t i = 0; i < n; i++) {
        if (old[i].act == ACT_AWAIT && old[i].peer == index && n_times == 0)
            continue;
        if (old[i].act == ACT_AWAIT)
            old[i].peer = places[old[i].peer];
        places[i] = t.scripts[rank].n_steps;
        for (int k = 0; k < (i == index ? n_times : 1); k++)
            *trace_add(&t, rank, ACT_AWAIT, 0, 0) = old[i];
    }
}

static const pipeline_shape USUAL = {PIPELINE_1F1B, 3, 1, 3, 1};

/* Copies a program, and finds stage 1's instruction with these words. */
static int64_t find(pipeline_shape shape, const char *words)
{
    copy(shape);
    for (int64_t i = 0; i < t.scripts[1].n_steps; i++) {
        text line = {0};
        program_add_description(&t.program, 1, i, &line);
        bool is_found = strcmp(text_view(&line), words) == 0;
        text_clear(&line);
        if (is_found)
            return i;
    }
    require(false, "no instruction is to %s\n", words);
}

TEST(a_dropped_or_doubled_instruction_is_named)
{
    const struct {
        const char *words;
        int n_times;
        const char *message;
    } cases[] = {
        {"forward of micro-batch 1", 0, "comes before this stage has made them"},
        {"forward of micro-batch 1", 2, "(forward of micro-batch 1) comes twice"},
        {"backward of micro-batch 2", 2, "(backward of micro-batch 2) comes twice"},
        {"send the gradients of micro-batch 0 to stage 0", 2, "to stage 0) comes twice"},
        {"send the gradients of micro-batch 2 to stage 0", 0,
         "(receive the gradients of micro-batch 2 from stage 1) waits for 1"},
        {"receive the shapes of micro-batch 0 from stage 0", 0, "before their shapes are known"},
        {"share the verdict", 0, "(share the verdict) waits for 1, which ends without meeting"},
        {"wait to receive the shapes of micro-batch 0 from stage 0", 0,
         "before their shapes are known"},
        {"wait to receive the activations of micro-batch 0 from stage 0", 0,
         "(forward of micro-batch 0) comes before its input has arrived"},
        {"wait to receive the gradients of micro-batch 2 from stage 2", 0,
         "(backward of micro-batch 2) comes before its input has arrived"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        repeat(1, find(USUAL, cases[i].words), cases[i].n_times);
        assert_complaint(cases[i].message);
    }
    pipeline_shape halved = {PIPELINE_ZERO_BUBBLE, 3, 1, 3, 1};
    repeat(1, find(halved, "backward to the weights of micro-batch 1"), 0);
    assert_string_equal(complaint(), "stage 1 never finishes micro-batch 1");
}

static void swap(pipeline_shape shape, const char *first, const char *second)
{
    int64_t a = find(shape, first), b = find(shape, second);
    pipeline_step kept = t.steps[1][a];
    t.steps[1][a] = t.steps[1][b];
    t.steps[1][b] = kept;
}

TEST(swapped_instructions_are_named)
{
    swap(USUAL, "forward of micro-batch 0", "forward of micro-batch 1");
    assert_complaint("(forward of micro-batch 1) comes before its input has arrived");
    swap(USUAL, "send the shapes of micro-batch 0 to stage 2",
         "send the activations of micro-batch 0 to stage 2");
    assert_complaint("which is for something else");
    swap((pipeline_shape){PIPELINE_ZERO_BUBBLE, 3, 1, 3, 1},
         "backward to the input of micro-batch 0", "backward to the weights of micro-batch 0");
    assert_complaint("(backward to the weights of micro-batch 0) comes before its other half");
}

TEST(a_misaddressed_instruction_is_named)
{
    static const char SEND[] = "send the activations of micro-batch 0 to stage 2";
    t.steps[1][find(USUAL, SEND)].peer = 0;
    assert_complaint("(send the activations of micro-batch 0 to stage 0)");
    t.steps[1][find(USUAL, SEND)].peer = 1;
    assert_complaint("has no other member of its group as its peer");
    t.steps[1][find(USUAL, SEND)].group = N_GROUPS;
    assert_complaint("is not in a group of this rank's");
    t.steps[1][find(USUAL, "forward of micro-batch 0")].part = 2;
    assert_complaint("is of no part and micro-batch of this stage");
    t.steps[1][find(USUAL, "wait to share the verdict")].peer = MOST_STEPS;
    assert_complaint("names no earlier transfer or collective");
}

static void damage(int64_t rank, int64_t index, int kind)
{
    pipeline_step *step = &t.steps[rank][index];
    if (kind <= 1)
        repeat(rank, index, 2 * kind);
    else if (kind <= 3)
        step->job += kind == 2 ? 1 : -1;
    else if (kind == 4)
        step->part++;
    else
        step->act = (pipeline_act)99;
}

TEST(no_damage_to_one_pass_or_entry_goes_unseen)
{
    const pipeline_shape shapes[] = {
        USUAL,
        {PIPELINE_INTERLEAVED, 2, 2, 2, 1},
        {PIPELINE_GPIPE, 3, 1, 2, 1},
        {PIPELINE_ZERO_BUBBLE, 3, 1, 3, 1},
        {PIPELINE_FORWARD, 3, 1, 2, 2},
    };
    for (const pipeline_shape *s = shapes; s < shapes + ARRAY_LENGTH(shapes); s++) {
        for (int64_t i = 0; i < s->n_stages * MOST_STEPS * 6; i++) {
            int64_t rank = i / 6 / MOST_STEPS, index = i / 6 % MOST_STEPS;
            copy(*s);
            if (index >= t.scripts[rank].n_steps || t.steps[rank][index].act == ACT_AWAIT)
                continue;
            damage(rank, index, (int)(i % 6));
            EXPECT_OF(*s, muster_program_verify(&t.program, NULL) == -1);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(textbook_1f1b_deadlocks_unless_its_transfers_are_grouped),
        cmocka_unit_test(a_long_cycle_is_cut_short),
        cmocka_unit_test(collectives_must_keep_one_order_across_groups),
        cmocka_unit_test(a_group_must_start_with_a_collective),
        cmocka_unit_test(a_send_needs_a_receive_of_its_size),
        cmocka_unit_test(a_dropped_or_doubled_instruction_is_named),
        cmocka_unit_test(swapped_instructions_are_named),
        cmocka_unit_test(a_misaddressed_instruction_is_named),
        cmocka_unit_test(no_damage_to_one_pass_or_entry_goes_unseen),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "make.h"

#include "pipeline/picture.h"

/* Valid until the next call. No columns stand for SVG. */
static const char *draw(pipeline_shape shape, int64_t n_columns)
{
    static text out;
    text_clear(&out);
    muster_program *program = make(shape);
    pipeline_timeline timeline = simulate(program);
    if (n_columns > 0)
        picture_draw_text(&(picture){program, &timeline}, n_columns, &out);
    else
        picture_draw_svg(&(picture){program, &timeline}, &out);
    timeline_clear(&timeline);
    muster_program_free(program);
    return text_view(&out);
}

#define assert_drawn(shape, n_columns, part) assert_contains(draw(shape, n_columns), part)

TEST(a_chart_is_spaced_then_packed_then_wrapped_then_shortened)
{
    pipeline_shape shape = {PIPELINE_1F1B, 2, 1, 3, 1};
    assert_drawn(shape, 80,
                 "1f1b: 2 stages, 3 micro-batches\n\n"
                 "Stage  Peak  Time 0 to 12\n"
                 "    0     2  F0 F1 .. .. B0--- F2 B1--- .. B2---\n"
                 "    1     1  .. F0 B0--- F1 B1--- F2 B2--- .. ..\n");
    assert_drawn(shape, 80, "The bubble is 25.0%: each stage is idle for 3 of 12 units of time.\n");
    assert_drawn(shape, 40, "    0     2  F0F1....B0--F2B1--..B2--\n");
    shape.n_micro_batches = 5;
    assert_drawn(shape, 40, "\nStage        Time 9 to 18\n    0        F3B2--F4B3--..B4--\n");
    shape = (pipeline_shape){PIPELINE_GPIPE, 2, 1, 26, 1};
    assert_drawn(shape, 40,
                 "    0    26  FFFFFFFFfbBBBBBBBBBBBBBBBBB\n"
                 "    1    26  fFFFFFFFFBBBBBBBBBBBBBBBBBb\n");
    assert_drawn(shape, 40, "A column is 3 units");
}

TEST(chunks_and_halves_have_their_letters)
{
    assert_drawn(((pipeline_shape){PIPELINE_INTERLEAVED, 1, 2, 1, 1}), 80,
                 "F0a F0b B0b---- B0a----\n");
    assert_drawn(((pipeline_shape){PIPELINE_ZERO_BUBBLE, 2, 1, 2, 1}), 80,
                 "F0 F1 .. I0 W0 I1 W1\n    1     2  .. F0 I0 F1 I1 W0 W1\n");
}

TEST(rows_keep_within_the_width)
{
    uint64_t seed = 1;
    for (int i = 0; i < 300; i++) {
        pipeline_shape shape = {(pipeline_schedule)(i % PIPELINE_N_SCHEDULES), 1, 1, 1, 1};
        shape.n_stages += random_below(&seed, i % 7 ? 6 : 32);
        shape.n_micro_batches += random_below(&seed, i % 7 ? 12 : 64);
        if (shape.schedule == PIPELINE_INTERLEAVED)
            shape.n_chunks = i % 7 ? 2 + random_below(&seed, 30) : 2;
        int64_t n_columns = 1 + random_below(&seed, 200), n_rows = 0;
        for (const char *line = draw(shape, n_columns); *line; line = strchr(line, '\n') + 1) {
            n_rows += *line == ' ';
            EXPECT_OF(shape,
                      *line != ' ' || (int64_t)strcspn(line, "\n") <= max_i64(n_columns, 40));
        }
        EXPECT_OF(shape, n_rows % shape.n_stages == 0 && n_rows > 0 && n_rows <= 48);
    }
}

TEST(each_pass_of_the_svg_says_what_it_is)
{
    pipeline_shape shape = {PIPELINE_INTERLEAVED, 2, 2, 2, 1};
    assert_drawn(shape, 0, "<title>backward of micro-batch 1 for chunk 1</title></rect>");
    assert_drawn(shape, 0, "<title>interleaved: 2 stages of 2 chunks, 2 micro-batches</title>");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_chart_is_spaced_then_packed_then_wrapped_then_shortened),
        cmocka_unit_test(chunks_and_halves_have_their_letters),
        cmocka_unit_test(rows_keep_within_the_width),
        cmocka_unit_test(each_pass_of_the_svg_says_what_it_is),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

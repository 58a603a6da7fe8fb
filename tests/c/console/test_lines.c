/* Several ranks' streams on one screen, with no clock and no thread. */
#include "check.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/array.h"
#include "base/utf8.h"
#include "console/lines.h"
#include "terminal.h"

enum {
    N_RANKS = 3
};

static int terminal[2];
static screen shared;
static lines ranks[N_RANKS];

static void start(bool is_terminal, bool is_labelled)
{
    screen_clear(&shared);
    shared = (screen){.terminal_fd = is_terminal ? terminal[1] : -1};
    for (int i = 0; i < N_RANKS; i++) {
        text_clear(&ranks[i].row.held);
        ranks[i] = (lines){0};
        if (is_labelled)
            snprintf(ranks[i].row.label, sizeof ranks[i].row.label, "[%d] ", i);
    }
}

static void take_bytes(int rank, const char *bytes, size_t n_bytes)
{
    lines_take(&ranks[rank], &shared, bytes, n_bytes);
    screen_restore(&shared);
}

static void take(int rank, const char *string)
{
    take_bytes(rank, string, strlen(string));
}

/* As when the rest of a line is long in coming. */
static void take_and_show(int rank, const char *string)
{
    take(rank, string);
    if (ranks[rank].row.n_shown < ranks[rank].row.held.n_bytes)
        screen_show(&shared, &ranks[rank].row);
}

static void end_all(void)
{
    for (int i = 0; i < N_RANKS; i++) {
        lines_end(&ranks[i], &shared);
        screen_restore(&shared);
    }
}

#define expect_file(expected) assert_string_equal(text_view(&shared.out), (expected))
#define expect_seen(expected) assert_string_equal(terminal_picture(&shared.out), (expected))

TEST(lines_are_whole_and_labelled)
{
    start(false, true);
    take(0, "ze");
    take(1, "one\n\nwindows\r");
    take(0, "ro\nunfinished");
    take(1, "\n");
    end_all();
    expect_file("[1] one\n[1] \n[0] zero\n[1] windows\r\n[0] unfinished\n");
}

TEST(a_file_gets_every_frame_with_its_label)
{
    start(false, true);
    take_and_show(0, "\r10%");
    take_and_show(0, "\r20%");
    take(1, "note\n");
    take_and_show(0, "\r30%");
    take(1, "more\n");
    take(0, "\n");
    expect_file("\r[0] 10%\r[0] 20%\n[1] note\n\r[0] 30%\n[1] more\n");
}

TEST(a_bar_stays_below_the_lines_of_others)
{
    start(true, true);
    take_and_show(0, "\rloading 10%");
    take(1, "a\n");
    expect_seen("[1] a\n[0] loading 10%\n");
    take_and_show(0, "\rloading 20%");
    take_and_show(2, "\rother");
    expect_seen("[1] a\n[2] other\n");
    take(2, "\n");
    screen_say(&shared, "ours\n");
    screen_restore(&shared);
    expect_seen("[1] a\n[2] other\nours\n[0] loading 20%\n");
}

TEST(a_bar_that_clears_itself_leaves_nothing)
{
    const char *clearings[] = {"\r        \r", "\r\033[K", "\033[2K\033[1G", "\r\033[K\033[?25h"};
    for (size_t i = 0; i < ARRAY_LENGTH(clearings); i++) {
        start(true, true);
        take_and_show(0, "\rhalf way");
        take_and_show(0, clearings[i]);
        take(1, "a\n");
        end_all();
        expect_seen("[1] a\n");
    }
}

TEST(a_nested_bar_never_overwrites_another_rank)
{
    start(true, true);
    take_and_show(0, "\repoch 1\n\rbatch 1\033[A");
    take_and_show(0, "\n\rbatch 2\033[A");
    take_and_show(0, "\repoch 2");
    take_and_show(0, "\n\rbatch 3\033[A");
    expect_seen("[0] epoch 2\n[0] batch 3\n");
    take(1, "keep\n");
    take_and_show(0, "\n\rbatch 4\033[A");
    expect_seen("[0] epoch 2\n[1] keep\n[0] batch 4\n");
    take_and_show(0, "\repoch 3");
    expect_seen("[0] epoch 2\n[1] keep\n[0] epoch 3\n");
}

TEST(a_row_that_has_wrapped_is_left_standing)
{
    start(true, true);
    take_and_show(0, "0123456789012345678901234567890123456789012345678901234567");
    take(1, "a\n");
    take(0, "\n");
    expect_seen("[0] 01234567890123456789012345678901234567890123456789012345\n67\n[1] a\n");
}

static text repeat(const char *piece, int n_times)
{
    text all = {0};
    for (int i = 0; i < n_times; i++)
        text_add(&all, piece);
    return all;
}

TEST(a_huge_line_is_not_held_and_stays_whole_if_it_is_alone)
{
    start(false, true);
    text huge = repeat("0123456789", LINES_MAX_BYTES / 4);
    take(0, huge.bytes);
    assert_true(ranks[0].row.held.n_bytes <= LINES_MAX_BYTES);
    take(0, "\n");
    assert_int_equal(shared.out.n_bytes, strlen("[0] \n") + huge.n_bytes);
    assert_memory_equal(shared.out.bytes + strlen("[0] "), huge.bytes, huge.n_bytes);
    text_clear(&huge);
}

TEST(another_line_breaks_a_huge_one_between_characters)
{
    text huge = repeat("€", LINES_MAX_BYTES / 3 + 2);
    for (size_t n_late = 0; n_late < 8; n_late++) {
        start(n_late % 2, true);
        take_bytes(0, huge.bytes, huge.n_bytes - n_late);
        take(0, huge.bytes + huge.n_bytes - n_late);
        take(1, "a\n");
        end_all();
        assert_true(utf8_is_valid(shared.out.bytes, shared.out.n_bytes));
        assert_non_null(strstr(text_view(&shared.out), "€\n[1] a\n[0] €"));
        assert_int_equal(shared.out.n_bytes, huge.n_bytes + strlen("[0] \n[1] a\n[0] \n"));
    }
    text_clear(&huge);
}

TEST(one_writer_with_no_label_reaches_a_file_unchanged)
{
    static const char BYTES[] = "\r\r\n\033[A2K a\x80\xff"; /* and the NUL */
    for (uint64_t first = 0; first < 2000; first++) {
        uint64_t seed = first;
        text sent = {0};
        start(false, false);
        for (int64_t n = 1 + random_below(&seed, 30); n > 0; n--) {
            const char *byte = BYTES + random_below(&seed, sizeof BYTES);
            text_append(&sent, byte, 1);
            take_bytes(1, byte, 1);
            if (random_below(&seed, 4) == 0)
                take_and_show(1, "");
        }
        end_all();
        require(shared.out.n_bytes == sent.n_bytes &&
                    memcmp(shared.out.bytes, sent.bytes, sent.n_bytes) == 0,
                "seed %d\n", (int)first);
        text_clear(&sent);
    }
}

TEST(unfinished_lines_with_no_label_are_still_kept_apart)
{
    start(false, false);
    take(0, "a");
    take(1, "b");
    end_all();
    expect_file("a\nb");
    take(1, "restarted\n");
    expect_file("a\nb\nrestarted\n");
}

/* Adds what a rank writes for one line to `sent`, and what should be left of it to `kept`. */
static void invent_line(uint64_t *seed, int rank, bool has_bars, text *sent, text *kept)
{
    char line[40] = "";
    int64_t n_letters = 1 + random_below(seed, sizeof line - 1);
    for (int64_t n_frames = has_bars ? random_below(seed, 4) : 0; n_frames >= 0; n_frames--) {
        for (int i = 0; i < n_letters; i++)
            line[i] = (char)('a' + random_below(seed, 26));
        text_format(sent, "%s%c", line, n_frames > 0 ? '\r' : '\n');
    }
    text_format(kept, "[%d] %s\n", rank, line);
}

static void take_in_random_pieces(uint64_t *seed, const text sent[N_RANKS], bool may_show)
{
    size_t n_taken[N_RANKS] = {0}, n_left = 0;
    for (int rank = 0; rank < N_RANKS; rank++)
        n_left += sent[rank].n_bytes;
    while (n_left > 0) {
        int64_t rank = random_below(seed, N_RANKS);
        size_t n_bytes =
            (size_t)min_i64(random_below(seed, 50), (int64_t)(sent[rank].n_bytes - n_taken[rank]));
        take_bytes((int)rank, sent[rank].bytes + n_taken[rank], n_bytes);
        if (may_show && random_below(seed, 2))
            take_and_show((int)rank, "");
        n_taken[rank] += n_bytes;
        n_left -= n_bytes;
    }
}

/* Whether `all` holds each rank's lines in their order, and nothing else. */
static bool is_a_merge(const char *all, const text kept[N_RANKS])
{
    size_t n_matched[N_RANKS] = {0};
    for (size_t n_bytes; *all; all += n_bytes) {
        int rank = all[1] - '0';
        n_bytes = strcspn(all, "\n") + 1;
        if (rank < 0 || rank >= N_RANKS ||
            strncmp(all, kept[rank].bytes + n_matched[rank], n_bytes) != 0)
            return false;
        n_matched[rank] += n_bytes;
    }
    for (int rank = 0; rank < N_RANKS; rank++) {
        if (n_matched[rank] != kept[rank].n_bytes)
            return false;
    }
    return true;
}

TEST(no_line_is_lost_or_mixed_however_the_bytes_arrive)
{
    for (uint64_t first = 0; first < 300; first++) {
        uint64_t seed = first;
        bool is_terminal = first % 2;
        text sent[N_RANKS] = {0}, kept[N_RANKS] = {0};
        for (int i = 0; i < 10 * N_RANKS; i++)
            invent_line(&seed, i % N_RANKS, is_terminal, &sent[i % N_RANKS], &kept[i % N_RANKS]);
        start(is_terminal, true);
        take_in_random_pieces(&seed, sent, is_terminal);
        const char *all = is_terminal ? terminal_picture(&shared.out) : text_view(&shared.out);
        require(is_a_merge(all, kept), "seed %d gave\n%s", (int)first, all);
        for (int rank = 0; rank < N_RANKS; rank++) {
            text_clear(&sent[rank]);
            text_clear(&kept[rank]);
        }
    }
}

int main(void)
{
    dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
    terminal_open(terminal);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lines_are_whole_and_labelled),
        cmocka_unit_test(a_file_gets_every_frame_with_its_label),
        cmocka_unit_test(a_bar_stays_below_the_lines_of_others),
        cmocka_unit_test(a_bar_that_clears_itself_leaves_nothing),
        cmocka_unit_test(a_nested_bar_never_overwrites_another_rank),
        cmocka_unit_test(a_row_that_has_wrapped_is_left_standing),
        cmocka_unit_test(a_huge_line_is_not_held_and_stays_whole_if_it_is_alone),
        cmocka_unit_test(another_line_breaks_a_huge_one_between_characters),
        cmocka_unit_test(one_writer_with_no_label_reaches_a_file_unchanged),
        cmocka_unit_test(unfinished_lines_with_no_label_are_still_kept_apart),
        cmocka_unit_test(no_line_is_lost_or_mixed_however_the_bytes_arrive),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

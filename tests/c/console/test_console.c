/* The console on real files, pipes and terminals, put in place of the standard streams. */
#include "check.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/text.h"
#include "console/console.h"
#include "terminal.h"

enum {
    LIMIT_MS = 20000
};

static console *c;
static int ends[2];  /* of the pipe or the terminal */
static text arrived; /* at ends[0] */

static void redirect(int in_fd, int out_fd, int err_fd)
{
    dup2(in_fd, STDIN_FILENO);
    dup2(out_fd, STDOUT_FILENO);
    dup2(err_fd, STDERR_FILENO);
}

static int clean_up(void **state __attribute__((unused)))
{
    console_close(c);
    c = NULL;
    text_clear(&arrived);
    /* A write that was abandoned may yet go on. */
    int nothing = open("/dev/null", O_RDWR);
    redirect(nothing, nothing, fileno(stderr));
    close(nothing);
    return 0;
}

static void open_on_pipe(int n_ranks, bool is_labelled)
{
    assert_int_equal(pipe(ends), 0);
    redirect(STDIN_FILENO, ends[1], ends[1]);
    c = console_open(n_ranks, is_labelled);
}

static void open_on_terminal(void)
{
    terminal_open(ends);
    redirect(ends[1], ends[1], ends[1]);
    c = console_open(2, true);
}

static void take(int rank, stream s, const char *string)
{
    console_take(c, rank, s, string, strlen(string));
}

/* Waits for the console, or for output at `reader_fd` unless that is -1. */
static void turn(int reader_fd)
{
    struct pollfd entries[] = {{console_fd(c), POLLIN, 0}, {reader_fd, POLLIN, 0}};
    require(poll(entries, 2, LIMIT_MS) > 0, "nothing came after: %.500s\n", text_view(&arrived));
    if (entries[0].revents)
        console_serve(c);
    char block[65536];
    ssize_t n_bytes = entries[1].revents ? read(reader_fd, block, sizeof block) : 0;
    text_append(&arrived, block, n_bytes > 0 ? (size_t)n_bytes : 0);
}

static void drain(void)
{
    while (!console_drain(c))
        turn(-1);
}

static void expect_arrived(const char *expected)
{
    while (arrived.n_bytes < strlen(expected))
        turn(ends[0]);
    require(strcmp(text_view(&arrived), expected) == 0, "got: %.500s\n", text_view(&arrived));
}

static void await_seen(const char *expected)
{
    while (strcmp(terminal_picture(&arrived), expected) != 0)
        turn(ends[0]);
}

static void expect_file(int fd, const char *expected)
{
    char content[256] = "";
    assert_true(pread(fd, content, sizeof content - 1, 0) >= 0);
    assert_string_equal(content, expected);
}

TEST(each_stream_keeps_to_its_own_file)
{
    int out = memfd_create("out", 0), err = memfd_create("err", 0);
    redirect(STDIN_FILENO, out, err);
    c = console_open(11, true);
    take(10, STREAM_OUT, "re");
    take(10, STREAM_ERR, "warning\n");
    take(10, STREAM_OUT, "sult\nlast");
    console_say(c, "ours");
    drain();
    expect_file(out, "[rank 10] result\n[rank 10] last\n");
    expect_file(err, "[rank 10] warning\nours\n");
    assert_int_equal(console_label_width(11), strlen("[rank 10] "));
    assert_int_equal(console_failure(c), 0);
}

TEST(streams_that_share_a_pipe_do_not_mix)
{
    open_on_pipe(2, true);
    take(0, STREAM_ERR, "\rbar");
    take(0, STREAM_OUT, "line\n");
    take(1, STREAM_OUT, "cut");
    take(1, STREAM_OUT, "");
    take(1, STREAM_OUT, "restarted\n");
    expect_arrived("\r[rank 0] bar\n[rank 0] line\n[rank 1] cut\n[rank 1] restarted\n");
}

TEST(a_lone_rank_with_no_label_is_passed_on_at_once)
{
    open_on_pipe(1, false);
    take(0, STREAM_OUT, "\033[Aname? ");
    expect_arrived("\033[Aname? ");
    console_say(c, "ours\n");
    expect_arrived("\033[Aname? \nours\n");
}

TEST(a_prompt_is_shown_and_its_answer_ends_the_line)
{
    open_on_terminal();
    take(0, STREAM_OUT, "name? ");
    await_seen("[rank 0] name?\n");
    take(1, STREAM_OUT, "busy\n");
    await_seen("[rank 1] busy\n[rank 0] name?\n");
    char answer[8];
    assert_int_equal(write(ends[0], "Ada\n", 4), 4);
    assert_int_equal(read(STDIN_FILENO, answer, sizeof answer), 4);
    await_seen("[rank 1] busy\n[rank 0] name? Ada\n");
    take(0, STREAM_OUT, "hello\n");
    await_seen("[rank 1] busy\n[rank 0] name? Ada\n[rank 0] hello\n");
}

static void fill(text *expected)
{
    for (int i = 0; !console_is_full(c); i++) {
        char line[64];
        snprintf(line, sizeof line, "line %d, of a rank with much to say\n", i);
        take(i % 2, STREAM_OUT, line);
        text_format(expected, "[rank %d] %s", i % 2, line);
        require(expected->n_bytes < 8 << 20, "it never filled\n");
    }
}

TEST(a_slow_reader_holds_the_ranks_back_and_loses_nothing)
{
    open_on_pipe(2, true);
    /* Another process that shares the pipe may do this. */
    fcntl(STDOUT_FILENO, F_SETFL, O_NONBLOCK);
    text expected = {0};
    fill(&expected);
    assert_false(console_drain(c));
    while (console_is_full(c))
        turn(ends[0]);
    expect_arrived(text_view(&expected));
    drain();
    text_clear(&expected);
}

TEST(tiny_writes_to_both_streams_count_for_their_memory)
{
    int other[2];
    assert_int_equal(pipe(ends) | pipe(other), 0);
    fcntl(ends[1], F_SETPIPE_SZ, 4096);
    redirect(STDIN_FILENO, ends[1], other[1]);
    c = console_open(1, false);
    for (int i = 0; !console_is_full(c); i++) {
        take(0, i % 2 ? STREAM_OUT : STREAM_ERR, ".");
        require(i < 200000, "it never filled\n");
    }
    close(ends[0]);
    close(other[0]);
    drain();
}

TEST(a_reader_that_leaves_is_a_failure_and_no_signal)
{
    open_on_pipe(2, true);
    text unread = {0};
    fill(&unread);
    text_clear(&unread);
    close(ends[0]);
    while (console_failure(c) == 0)
        turn(-1);
    assert_int_equal(console_failure(c), EPIPE);
    drain();
    assert_false(console_is_full(c));
}

TEST(a_full_disk_leaves_the_other_stream_working)
{
    int err = memfd_create("err", 0);
    redirect(STDIN_FILENO, open("/dev/full", O_WRONLY), err);
    c = console_open(1, true);
    take(0, STREAM_OUT, "lost\n");
    console_say(c, "ours\n");
    drain();
    assert_int_equal(console_failure(c), ENOSPC);
    expect_file(err, "ours\n");
}

TEST(closing_does_not_wait_for_the_reader)
{
    open_on_pipe(2, true);
    text unread = {0};
    fill(&unread);
    assert_int_equal(poll(&(struct pollfd){ends[0], POLLIN, 0}, 1, LIMIT_MS), 1);
    console_close(c);
    c = NULL;
    char start[16];
    assert_int_equal(read(ends[0], start, sizeof start), sizeof start);
    assert_memory_equal(start, unread.bytes, sizeof start);
    text_clear(&unread);
}

int main(void)
{
    /* cmocka's own messages must not follow the descriptors. */
    stdout = fdopen(dup(STDOUT_FILENO), "w");
    stderr = fdopen(dup(STDERR_FILENO), "w");
    clean_up(NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(each_stream_keeps_to_its_own_file, clean_up),
        cmocka_unit_test_teardown(streams_that_share_a_pipe_do_not_mix, clean_up),
        cmocka_unit_test_teardown(a_lone_rank_with_no_label_is_passed_on_at_once, clean_up),
        cmocka_unit_test_teardown(a_prompt_is_shown_and_its_answer_ends_the_line, clean_up),
        cmocka_unit_test_teardown(a_slow_reader_holds_the_ranks_back_and_loses_nothing, clean_up),
        cmocka_unit_test_teardown(tiny_writes_to_both_streams_count_for_their_memory, clean_up),
        cmocka_unit_test_teardown(a_reader_that_leaves_is_a_failure_and_no_signal, clean_up),
        cmocka_unit_test_teardown(a_full_disk_leaves_the_other_stream_working, clean_up),
        cmocka_unit_test_teardown(closing_does_not_wait_for_the_reader, clean_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "check.h"

#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "wire/channel.h"

enum {
    LIMIT_MS = 20000
};

static channel *near, *far;
static int near_out; /* for writing past `near` */

static int join(void **state __attribute__((unused)))
{
    int there[2], back[2];
    if (pipe(there) < 0 || pipe(back) < 0)
        return -1;
    near_out = there[1];
    near = channel_open(back[0], there[1]);
    far = channel_open(there[0], back[1]);
    return 0;
}

static int part(void **state __attribute__((unused)))
{
    channel_close(near);
    channel_close(far);
    return 0;
}

static void close_near(void)
{
    channel_close(near);
    near = NULL;
}

/* Returns whether there was anything to do. */
static bool serve(channel *c)
{
    struct pollfd entries[CHANNEL_N_POLLS];
    channel_prepare(c, entries);
    int n_ready = poll(entries, CHANNEL_N_POLLS, 0);
    channel_serve(c, entries);
    return n_ready > 0;
}

static void write_raw(const char *bytes, size_t n_bytes)
{
    assert_int_equal(write(near_out, bytes, n_bytes), n_bytes);
}

static void expect_kind(channel *c, int kind)
{
    packet p;
    require(channel_await(c, &p, LIMIT_MS), "no message of kind %d\n", kind);
    assert_int_equal(p.kind, kind);
}

static void expect_ending(channel *c, const char *why)
{
    packet p;
    assert_false(channel_await(c, &p, LIMIT_MS));
    require(channel_ending(c), "it is still open\n");
    assert_contains(channel_ending(c), why);
}

static text invent_body(uint64_t *seed)
{
    text body = {0};
    for (int64_t n = random_below(seed, (int64_t)1 << random_below(seed, 17)); n > 0; n--) {
        uint64_t bytes = random_next(seed);
        text_append(&body, (char *)&bytes, 1 + bytes % 8);
    }
    return body;
}

TEST(messages_of_any_size_are_echoed_whole_and_in_order)
{
    uint64_t order = 1, sending = 2, checking = 2;
    for (int n_sent = 0, n_back = 0; n_back < 300;) {
        int64_t move = random_below(&order, 5);
        text body = {0};
        packet p;
        if (move == 0 && n_sent < 300) {
            body = invent_body(&sending);
            channel_send(near, n_sent++ % 256, &body);
        } else if (move == 1 && channel_receive(far, &p)) {
            channel_forward(far, &p);
        } else if (move == 2 && channel_receive(near, &p)) {
            body = invent_body(&checking);
            assert_int_equal(p.kind, n_back++ % 256);
            assert_int_equal(p.n_left, body.n_bytes);
            assert_memory_equal(p.next, text_view(&body), body.n_bytes);
        } else {
            serve(move % 2 ? near : far);
        }
        text_clear(&body);
        require(!channel_ending(near) && !channel_ending(far), "after %d\n", n_back);
    }
}

TEST(an_end_that_receives_nothing_holds_the_other_back)
{
    static char block[10000];
    for (int i = 0; i < 400; i++)
        channel_forward(near, &(packet){.kind = 7, .next = block, .n_left = sizeof block});
    while (serve(near) || serve(far))
        continue;
    assert_in_range(channel_count_queued(near), 2000000, 3000000);
    assert_false(channel_flush(near, 10));
    for (int i = 0; i < 400; i++) {
        serve(near);
        expect_kind(far, 7);
    }
    assert_true(channel_flush(near, 0));
}

TEST(a_message_longer_than_the_backlog_still_arrives)
{
    static char block[3 << 20];
    channel_forward(near, &(packet){.next = block, .n_left = sizeof block});
    while (serve(near) || serve(far))
        continue;
    packet p;
    require(channel_receive(far, &p) && p.n_left == sizeof block, "it did not arrive\n");
}

TEST(what_a_login_script_prints_is_skipped)
{
    static const char NOISE[] = "Welcome!\n\001muster wire 0\002\n\xff\xff\xff\xff\xff\n\001must";
    int tap[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, tap), 0);
    assert_int_equal(write(tap[0], NOISE, sizeof NOISE - 1), sizeof NOISE - 1);
    channel *speaker = channel_open(tap[0], tap[0]);
    channel_announce(speaker);
    channel_send(speaker, 5, NULL);
    channel_close(speaker);
    channel_await_announcement(far);
    packet p;
    for (char byte; read(tap[1], &byte, 1) == 1;) {
        assert_false(channel_receive(far, &p));
        write_raw(&byte, 1);
        serve(far);
    }
    close(tap[1]);
    expect_kind(far, 5);
}

TEST(last_words_are_read_after_a_write_has_failed)
{
    channel_send(near, 1, NULL);
    channel_send(near, 2, NULL);
    close_near();
    channel_send(far, 3, NULL);
    assert_false(channel_flush(far, LIMIT_MS));
    while (serve(far))
        continue;
    assert_null(channel_ending(far));
    expect_kind(far, 1);
    expect_kind(far, 2);
    expect_ending(far, "closed");
}

TEST(half_a_message_is_no_message)
{
    packet p;
    write_raw("\x04\0\0\0\x01xyz", 8);
    assert_false(channel_await(far, &p, 10));
    assert_null(channel_ending(far));
    close_near();
    expect_ending(far, "closed");
}

TEST(text_in_place_of_a_message_ends_the_channel)
{
    channel_send(near, 1, NULL);
    write_raw("Segmentation fault\n", 19);
    expect_kind(far, 1);
    expect_ending(far, "not a message");
}

TEST(a_body_that_lost_bytes_is_never_sent)
{
    channel_send(near, 1, &(text){.failed = true});
    expect_ending(near, "memory");
    close_near();
    expect_ending(far, "closed");
}

int main(void)
{
    signal(SIGPIPE, SIG_IGN);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(messages_of_any_size_are_echoed_whole_and_in_order, join,
                                        part),
        cmocka_unit_test_setup_teardown(an_end_that_receives_nothing_holds_the_other_back, join,
                                        part),
        cmocka_unit_test_setup_teardown(a_message_longer_than_the_backlog_still_arrives, join,
                                        part),
        cmocka_unit_test_setup_teardown(what_a_login_script_prints_is_skipped, join, part),
        cmocka_unit_test_setup_teardown(last_words_are_read_after_a_write_has_failed, join, part),
        cmocka_unit_test_setup_teardown(half_a_message_is_no_message, join, part),
        cmocka_unit_test_setup_teardown(text_in_place_of_a_message_ends_the_channel, join, part),
        cmocka_unit_test_setup_teardown(a_body_that_lost_bytes_is_never_sent, join, part),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

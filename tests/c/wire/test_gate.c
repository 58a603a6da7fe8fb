/* Every call goes to a port of 127.0.0.1 that the test itself holds. */
#include "check.h"

#include <errno.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "wire/gate.h"
#include "wire/handshake.h"
#include "wire/tcp.h"

#define SECRET "open sesame"

enum {
    LIMIT_MS = 20000
};

typedef struct {
    pthread_t thread;
    const char *secret;
    int port;
    atomic_bool is_done;
    gate_result result;
    channel *entered;
    muster_error err;
} caller;

static gate *g;
static channel *admitted; /* the latest */
static int n_admitted;

static int open_gate(void **state __attribute__((unused)))
{
    admitted = NULL;
    n_admitted = 0;
    g = gate_open(0, true, SECRET);
    return g ? 0 : -1;
}

static int close_gate(void **state __attribute__((unused)))
{
    channel_close(admitted);
    gate_close(g);
    return 0;
}

static void serve(void)
{
    poll(&(struct pollfd){gate_fd(g), POLLIN, 0}, 1, 2);
    for (channel *c; (c = gate_admit(g)); n_admitted++) {
        channel_close(admitted);
        admitted = c;
    }
}

static void *enter(void *context)
{
    caller *c = context;
    c->result = gate_enter("127.0.0.1", c->port, c->secret, LIMIT_MS, &c->entered, &c->err);
    c->is_done = true;
    return NULL;
}

static void start_call(caller *c, int port, const char *secret)
{
    *c = (caller){.port = port, .secret = secret};
    assert_int_equal(pthread_create(&c->thread, NULL, enter, c), 0);
}

static gate_result finish_call(caller *c)
{
    while (!c->is_done)
        serve();
    pthread_join(c->thread, NULL);
    return c->result;
}

static void expect_entry(void)
{
    caller c;
    start_call(&c, gate_port(g), SECRET);
    require(finish_call(&c) == GATE_ENTERED, "%s\n", c.err.message);
    channel_close(c.entered);
}

static struct sockaddr_in loopback(int port)
{
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port = htons((uint16_t)port),
                                .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

static int dial(void)
{
    struct sockaddr_in at = loopback(gate_port(g));
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(connect(fd, (struct sockaddr *)&at, sizeof at), 0);
    return fd;
}

/* Binds a free port, without listening yet. */
static int hold_port(int *port)
{
    struct sockaddr_in at = loopback(0);
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(bind(fd, (struct sockaddr *)&at, sizeof at), 0);
    assert_int_equal(getsockname(fd, (struct sockaddr *)&at, &(socklen_t){sizeof at}), 0);
    *port = ntohs(at.sin_port);
    return fd;
}

static void say(int fd, const void *bytes, size_t n_bytes)
{
    assert_int_equal(write(fd, bytes, n_bytes), n_bytes);
}

/* Serves the gate meanwhile. Returns false if the other side hung up. */
static bool hear(int fd, void *out, size_t n_bytes)
{
    int64_t deadline_ms = clock_now_ms() + LIMIT_MS;
    while (poll(&(struct pollfd){fd, POLLIN, 0}, 1, 0) == 0) {
        require(clock_now_ms() < deadline_ms, "nothing came\n");
        serve();
    }
    return recv(fd, out, n_bytes, MSG_WAITALL) == (ssize_t)n_bytes;
}

/* Calls the gate by hand, and works out the right answer. */
static int dial_and_prove(answer *out)
{
    int fd = dial();
    challenge asked;
    assert_true(hear(fd, &asked, sizeof asked) && handshake_challenge(&out->challenge));
    out->proof = handshake_prove(SECRET, SIDE_CALLER, &asked, &out->challenge);
    return fd;
}

TEST(a_caller_with_the_secret_gets_a_channel)
{
    caller c;
    packet p;
    start_call(&c, gate_port(g), SECRET);
    assert_int_equal(finish_call(&c), GATE_ENTERED);
    channel_send(c.entered, 1, NULL);
    assert_true(channel_await(admitted, &p, LIMIT_MS) && p.kind == 1);
    channel_send(admitted, 2, NULL);
    assert_true(channel_flush(admitted, LIMIT_MS));
    assert_true(channel_await(c.entered, &p, LIMIT_MS) && p.kind == 2);
    channel_close(c.entered);
    assert_false(channel_await(admitted, &p, LIMIT_MS));
    assert_non_null(channel_ending(admitted));
}

TEST(a_wrong_secret_is_refused_and_counted)
{
    const char *secrets[] = {"", "open sesam", SECRET " "};
    for (size_t i = 0; i < ARRAY_LENGTH(secrets); i++) {
        caller c;
        start_call(&c, gate_port(g), secrets[i]);
        assert_int_equal(finish_call(&c), GATE_FOREIGN);
        assert_contains(c.err.message, "another secret");
        assert_null(c.entered);
    }
    assert_int_equal(gate_count_refused(g), ARRAY_LENGTH(secrets));
    assert_int_equal(n_admitted, 0);
}

TEST(a_stranger_is_hung_up_on)
{
    int fd = dial();
    challenge asked;
    assert_true(hear(fd, &asked, sizeof asked));
    say(fd, "GET /", 5);
    assert_false(hear(fd, &asked, 1));
    close(fd);
    assert_int_equal(n_admitted + gate_count_refused(g), 0);
    expect_entry();
}

TEST(an_answer_is_good_for_its_own_call_alone)
{
    answer first, second;
    proof reply;
    int fds[] = {dial_and_prove(&first), dial_and_prove(&second)};
    say(fds[1], &first, sizeof first);
    assert_true(hear(fds[1], &reply, sizeof reply));
    assert_memory_equal(&reply, &(proof){{0}}, sizeof reply);
    assert_int_equal(n_admitted, 0);
    say(fds[0], &first, 3);
    serve();
    say(fds[0], (char *)&first + 3, sizeof first - 3);
    assert_true(hear(fds[0], &reply, sizeof reply));
    assert_int_equal(n_admitted, 1);
    close(fds[0]);
    close(fds[1]);
}

TEST(idle_callers_cannot_keep_a_friend_out)
{
    int idle[300]; /* more than the gate has seats */
    for (size_t i = 0; i < ARRAY_LENGTH(idle); i++) {
        idle[i] = dial();
        assert_null(gate_admit(g));
    }
    expect_entry();
    assert_int_equal(n_admitted, 1);
    for (size_t i = 0; i < ARRAY_LENGTH(idle); i++)
        close(idle[i]);
}

TEST(a_crowd_of_friends_all_get_in)
{
    static caller crowd[64];
    for (size_t i = 0; i < ARRAY_LENGTH(crowd); i++)
        start_call(&crowd[i], gate_port(g), SECRET);
    for (size_t i = 0; i < ARRAY_LENGTH(crowd); i++) {
        require(finish_call(&crowd[i]) == GATE_ENTERED, "%s\n", crowd[i].err.message);
        channel_close(crowd[i].entered);
    }
    assert_int_equal(n_admitted, ARRAY_LENGTH(crowd));
}

TEST(a_gate_out_of_descriptors_rests_and_then_goes_on)
{
    int fd = dial(), n_turns = 0;
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, limit.rlim_max});
    for (; n_turns < 100 && poll(&(struct pollfd){gate_fd(g), POLLIN, 0}, 1, 0) > 0; n_turns++)
        gate_admit(g);
    setrlimit(RLIMIT_NOFILE, &limit);
    assert_true(n_turns < 100);
    challenge asked;
    assert_true(hear(fd, &asked, sizeof asked));
    close(fd);
}

TEST(a_port_is_refused_while_held_and_free_straight_after)
{
    int port = gate_port(g);
    assert_null(gate_open(port, true, SECRET));
    assert_int_equal(errno, EADDRINUSE);
    assert_null(gate_open(65536, true, SECRET));
    expect_entry();
    gate_close(g);
    g = gate_open(port, true, SECRET);
    assert_non_null(g);
    expect_entry();
}

TEST(a_caller_tells_absence_from_silence)
{
    int port = 0, fd = hold_port(&port);
    channel *c = NULL;
    muster_error err;
    assert_int_equal(gate_enter("127.0.0.1", port, SECRET, LIMIT_MS, &c, &err), GATE_ABSENT);
    assert_contains(err.message, "nothing listens on port");
    listen(fd, 1);
    assert_int_equal(gate_enter("127.0.0.1", port, SECRET, 50, &c, &err), GATE_UNREACHABLE);
    assert_contains(err.message, "timed out");
    close(fd);
}

TEST(a_caller_enters_nothing_that_lacks_the_secret)
{
    int port = 0, listener = hold_port(&port);
    listen(listener, 1);
    caller c;
    start_call(&c, port, SECRET);
    int fd = accept(listener, NULL, NULL);
    say(fd, "SSH-2.0\r\n", 9);
    assert_int_equal(finish_call(&c), GATE_FOREIGN);
    assert_contains(c.err.message, "another program");
    close(fd);

    /* The caller's own proof, sent back, is none of the gate's. */
    start_call(&c, port, SECRET);
    fd = accept(listener, NULL, NULL);
    answer heard;
    assert_true(handshake_challenge(&heard.challenge));
    say(fd, &heard.challenge, sizeof heard.challenge);
    assert_true(hear(fd, &heard, sizeof heard));
    assert_null(memmem(&heard, sizeof heard, SECRET, strlen(SECRET)));
    say(fd, &heard.proof, sizeof heard.proof);
    assert_int_equal(finish_call(&c), GATE_FOREIGN);
    close(fd);
    close(listener);
}

TEST(a_peer_that_only_stops_reading_is_not_lost)
{
    static char block[65536];
    answer said;
    int fd = dial_and_prove(&said);
    say(fd, &said, sizeof said);
    assert_true(hear(fd, &said.proof, sizeof said.proof));
    while (send(fd, block, sizeof block, MSG_DONTWAIT) > 0)
        continue;
    poll(NULL, 0, 700); /* for the kernel to probe the full window */
    assert_true(tcp_has_unsent(fd));
    assert_false(tcp_is_lost(fd, 100));
    close(fd);
}

TEST(secrets_differ)
{
    char first[GATE_SECRET_SIZE], second[GATE_SECRET_SIZE];
    assert_int_equal(gate_make_secret(first, NULL) | gate_make_secret(second, NULL), 0);
    assert_int_equal(strspn(first, "0123456789abcdef"), 64);
    assert_string_not_equal(first, second);
}

int main(void)
{
    signal(SIGPIPE, SIG_IGN);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_caller_with_the_secret_gets_a_channel, open_gate,
                                        close_gate),
        cmocka_unit_test_setup_teardown(a_wrong_secret_is_refused_and_counted, open_gate,
                                        close_gate),
        cmocka_unit_test_setup_teardown(a_stranger_is_hung_up_on, open_gate, close_gate),
        cmocka_unit_test_setup_teardown(an_answer_is_good_for_its_own_call_alone, open_gate,
                                        close_gate),
        cmocka_unit_test_setup_teardown(idle_callers_cannot_keep_a_friend_out, open_gate,
                                        close_gate),
        cmocka_unit_test_setup_teardown(a_crowd_of_friends_all_get_in, open_gate, close_gate),
        cmocka_unit_test_setup_teardown(a_gate_out_of_descriptors_rests_and_then_goes_on, open_gate,
                                        close_gate),
        cmocka_unit_test_setup_teardown(a_port_is_refused_while_held_and_free_straight_after,
                                        open_gate, close_gate),
        cmocka_unit_test_setup_teardown(a_caller_tells_absence_from_silence, open_gate, close_gate),
        cmocka_unit_test_setup_teardown(a_caller_enters_nothing_that_lacks_the_secret, open_gate,
                                        close_gate),
        cmocka_unit_test_setup_teardown(a_peer_that_only_stops_reading_is_not_lost, open_gate,
                                        close_gate),
        cmocka_unit_test_setup_teardown(secrets_differ, open_gate, close_gate),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Ranks as real processes, which are killed at random moments or find their disk full.
 * An argument sets the number of kills. */
#include "sample.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "store/names.h"

enum {
    N_RANKS = 3
};

static long n_kills = 40;

typedef struct {
    char tag[32];
    hex id;
    int64_t step;
} order;

/* Rank 0 saves for ever, and tells the others through their pipes. */
static void lead(const int *pipes, bool has_one_tag, int64_t step)
{
    for (;; step++) {
        order o = {.step = step};
        snprintf(o.tag, sizeof o.tag, "global_step%ld", has_one_tag ? 0 : (long)step);
        char *id;
        if (muster_save_prepare("ck", o.tag, &id, &last_error))
            _exit(2);
        snprintf(o.id.digits, sizeof o.id.digits, "%s", id);
        for (int rank = 1; rank < N_RANKS; rank++) {
            if (write(pipes[rank], &o, sizeof o) < 0 && errno != EPIPE)
                _exit(2);
        }
        muster_save *save;
        save_options options = {.step = step, .n_kept = 2, .timeout_ms = 100, .moves_latest = true};
        if (sample_write(o.tag, id, 0, N_RANKS, step, &save) || sample_commit(save, options))
            _exit(0);
        muster_save_free(save);
        muster_string_free(id);
    }
}

static void follow(int pipe, int rank)
{
    order o;
    muster_save *save;
    while (read(pipe, &o, sizeof o) == sizeof o &&
           sample_write(o.tag, o.id.digits, rank, N_RANKS, o.step, &save) == 0)
        muster_save_free(save);
    _exit(0);
}

static void start_ranks(pid_t *pids, bool has_one_tag, int64_t step)
{
    int pipes[N_RANKS] = {0};
    for (int rank = N_RANKS - 1; rank >= 0; rank--) {
        int ends[2];
        assert_int_equal(pipe(ends), 0);
        pipes[rank] = ends[1];
        pids[rank] = fork();
        assert_true(pids[rank] >= 0);
        if (pids[rank] == 0 && rank == 0)
            lead(pipes, has_one_tag, step);
        if (pids[rank] == 0) {
            for (int other = rank; other < N_RANKS; other++)
                close(pipes[other]);
            follow(ends[0], rank);
        }
        close(ends[0]);
    }
    for (int rank = 0; rank < N_RANKS; rank++)
        close(pipes[rank]);
}

static int64_t now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void kill_repeatedly(bool has_one_tag)
{
    uint64_t seed = 4 + has_one_tag;
    int64_t start_us = now_us();
    sample_save("global_step0", 1);
    int64_t span_us = 6 * (now_us() - start_us); /* a few saves, however fast the machine */
    int64_t step = 1;
    for (long i = 0; i < n_kills / 2; i++) {
        pid_t pids[N_RANKS];
        start_ranks(pids, has_one_tag, step + 1);
        usleep((useconds_t)(span_us * random_below(&seed, 1000) / 1000));
        /* One victim, whom the others must outlive without hanging; or all. */
        int64_t victim = random_below(&seed, 2L * N_RANKS);
        for (int rank = 0; rank < N_RANKS; rank++) {
            if (victim >= N_RANKS || victim == rank)
                kill(pids[rank], SIGKILL);
        }
        for (int rank = 0; rank < N_RANKS; rank++) {
            int status;
            assert_int_equal(waitpid(pids[rank], &status, 0), pids[rank]);
            assert_true(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
        }
        int64_t found = sample_load(NULL);
        require(found >= step, "kill %ld: %s\n", i, last_error.message);
        step = found;
    }
    print_message("%ld kills, over %ld saves\n", n_kills / 2, (long)step);
    SUCCEEDS(sample_save_with("end", 2, (save_options){.moves_latest = true, .n_kept = 1}));
    assert_string_equal(names_in("ck"), "end latest ");
}

TEST(kills_over_new_tags_leave_a_whole_latest)
{
    kill_repeatedly(false);
}

TEST(kills_over_one_tag_leave_a_whole_latest)
{
    kill_repeatedly(true);
}

static void fail_with_room_for(rlim_t n_bytes, const char *reason)
{
    char *id;
    muster_save *save;
    SUCCEEDS(muster_save_prepare("ck", "t", &id, &last_error));
    pid_t child = fork();
    if (child == 0) {
        signal(SIGXFSZ, SIG_IGN);
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){n_bytes, n_bytes});
        _exit(sample_write("t", id, 1, 2, 2, &save) ? 0 : 1);
    }
    SUCCEEDS(sample_write("t", id, 0, 2, 2, &save));
    FAILS(sample_commit(save, (save_options){.step = 2, .moves_latest = true}), reason);
    assert_contains(last_error.message, "rank 1 failed");
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    muster_save_free(save);
    muster_string_free(id);
    assert_int_equal(sample_load(NULL), 1);
    assert_string_equal(names_in("ck"), "latest t ");
}

TEST(a_full_disk_on_one_rank_fails_the_save)
{
    sample_save("t", 1);
    fail_with_room_for(100001, strerror(EFBIG));
    fail_with_room_for(0, "is its disk full?");
    sample_save("t", 3);
    assert_int_equal(sample_load(NULL), 3);
}

TEST(a_forked_child_leaves_the_save_alone)
{
    char *id;
    muster_save *save;
    SUCCEEDS(muster_save_prepare("ck", "t", &id, &last_error));
    SUCCEEDS(sample_write("t", id, 0, 1, 1, &save));
    pid_t child = fork();
    if (child == 0) {
        muster_save_free(save);
        _exit(0);
    }
    assert_int_equal(waitpid(child, NULL, 0), child);
    SUCCEEDS(sample_commit(save, (save_options){.step = 1}));
    assert_int_equal(sample_load("t"), 1);
    muster_save_free(save);
    muster_string_free(id);
}

int main(int argc, char **argv)
{
    if (argc > 1)
        n_kills = strtol(argv[1], NULL, 10);
    signal(SIGPIPE, SIG_IGN);
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(kills_over_new_tags_leave_a_whole_latest),
        SCRATCH_TEST(kills_over_one_tag_leave_a_whole_latest),
        DISK_TEST(a_full_disk_on_one_rank_fails_the_save),
        SCRATCH_TEST(a_forked_child_leaves_the_save_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

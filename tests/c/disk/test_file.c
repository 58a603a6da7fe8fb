/* The state's file and threads: unlike file systems, failures, signals and fork(). */
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/array.h"
#include "check.h"
#include "faults.h"
#include "twin.h"

enum {
    N_ELEMS = 800000
};

static twin adam(void)
{
    faults_clear();
    return (twin){.seed = 5,
                  .n_elems = N_ELEMS,
                  .rule = MUSTER_ADAM,
                  .options = {.n_moments = 2, .has_masters = true},
                  .grad_type = MUSTER_FP16,
                  .copy_type = MUSTER_FP16,
                  .is_in_place = true};
}

static void train(twin *t)
{
    muster_error err;
    require_ok(twin_update(t, &err) || twin_update(t, &err), err);
    twin_compare(t);
    require_ok(muster_disk_drain(t->disk, &err), err);
}

static bool folder_allows_direct(void)
{
    char path[] = "probe-XXXXXX";
    int fd = mkostemp(path, O_DIRECT);
    unlink(path);
    return fd >= 0 && close(fd) == 0;
}

TEST(the_file_has_no_name_and_all_of_its_space)
{
    for (int is_plain = 0; is_plain < 2; is_plain++) {
        twin t = adam();
        faults.no_tmpfile = faults.no_fallocate = is_plain;
        twin_open(&t);
        struct stat facts;
        assert_int_equal(fstat(faults.fd, &facts), 0);
        assert_int_equal(facts.st_nlink, 0);
        assert_int_equal(facts.st_size, muster_disk_file_bytes(N_ELEMS, 3));
        assert_true(facts.st_blocks * 512 >= facts.st_size ||
                    faults.n_written_bytes >= facts.st_size);
        assert_true(fcntl(faults.fd, F_GETFD) & FD_CLOEXEC);
        train(&t);
        assert_int_equal(muster_disk_is_direct(t.disk), folder_allows_direct());
        twin_close(&t);
        assert_int_equal(fcntl(faults.fd, F_GETFD), -1);
    }
}

static int64_t count_cached_pages(int fd)
{
    static unsigned char pages[N_ELEMS / 256];
    size_t n_bytes = (size_t)muster_disk_file_bytes(N_ELEMS, 3);
    void *map = mmap(NULL, n_bytes, PROT_READ, MAP_SHARED, fd, 0);
    require(map != MAP_FAILED && mincore(map, n_bytes, pages) == 0, "cannot map the file\n");
    munmap(map, n_bytes);
    int64_t n_cached = 0;
    for (size_t i = 0; i < n_bytes / (size_t)sysconf(_SC_PAGESIZE); i++)
        n_cached += pages[i] & 1;
    return n_cached;
}

TEST(without_direct_transfers_the_page_cache_stays_empty)
{
    atomic_bool *refusals[] = {&faults.no_direct_flag, &faults.no_direct_read,
                               &faults.no_direct_write};
    for (size_t i = 0; i < ARRAY_LENGTH(refusals); i++) {
        twin t = adam();
        *refusals[i] = true;
        twin_open(&t);
        assert_false(muster_disk_is_direct(t.disk));
        train(&t);
        /* Dropping is advice: the kernel keeps a page that it is busy with, and all of tmpfs. */
        struct statfs system;
        assert_int_equal(fstatfs(faults.fd, &system), 0);
        int64_t n_cached_bytes = count_cached_pages(faults.fd) * sysconf(_SC_PAGESIZE);
        if (system.f_type != TMPFS_MAGIC)
            assert_in_range(n_cached_bytes, 0, muster_disk_file_bytes(N_ELEMS, 3) / 4);
        twin_close(&t);
    }
}

TEST(short_and_interrupted_transfers_go_on)
{
    twin t = adam();
    faults.is_choppy = true;
    twin_open(&t);
    train(&t);
    twin_close(&t);
}

TEST(direct_transfers_may_stop_working_in_the_middle_of_a_run)
{
    twin t = adam();
    twin_open(&t);
    train(&t);
    faults.no_direct_write = true;
    train(&t);
    assert_false(muster_disk_is_direct(t.disk));
    twin_close(&t);
}

static void require_no_state(twin *t, const char *message)
{
    muster_error err;
    assert_int_equal(twin_create(t, &err), -1);
    assert_null(t->disk);
    assert_contains(err.message, t->folder);
    assert_contains(err.message, message);
    faults_clear();
}

TEST(a_disk_without_room_is_refused_at_creation)
{
    twin t = adam();
    twin_prepare(&t);
    faults.is_nearly_full = true;
    require_no_state(&t, "only 0.5 MiB are free");
    faults.fallocate = (countdown){1, EDQUOT};
    require_no_state(&t, strerror(EDQUOT));
    faults.no_fallocate = true;
    faults.write = (countdown){2, ENOSPC};
    require_no_state(&t, strerror(ENOSPC));

    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 22, usual.rlim_max});
    require_no_state(&t, "limited to 4.0 MiB");
    setrlimit(RLIMIT_FSIZE, &usual);
    twin_close(&t);
}

TEST(a_folder_that_cannot_be_is_named_safely)
{
    muster_error err;
    muster_disk *disk = NULL;
    disk_options options = {0};
    assert_int_equal(muster_disk_create("/dev/null/\033x", &options, NULL, NULL, 0, &disk, &err),
                     -1);
    assert_contains(err.message, "'/dev/null/\\x1");
    assert_contains(err.message, strerror(ENOTDIR));
    assert_int_equal(muster_disk_create("", &options, NULL, NULL, 0, &disk, &err), -1);
    assert_contains(err.message, "set nvme_path");
    assert_null(disk);
}

static void require_lasting(twin *t, const muster_error *first)
{
    muster_error errs[7] = {0};
    float value = 0;
    double sums[40] = {0};
    int status = muster_disk_read(t->disk, 0, 0, 0, 0, &value, &errs[0]) +
                 muster_disk_write(t->disk, 0, 0, 0, 0, &value, &errs[1]) +
                 muster_disk_fill(t->disk, 0, 0, &errs[2]) +
                 muster_disk_prefetch(t->disk, &errs[3]) + muster_disk_drain(t->disk, &errs[4]) +
                 muster_disk_step(t->disk, 0, t->groups, TWIN_GROUPS, 1, &errs[5]) +
                 muster_disk_lamb_apply(t->disk, 0, t->groups, TWIN_GROUPS, sums, &errs[6]);
    assert_int_equal(status, -7);
    for (size_t i = 0; i < ARRAY_LENGTH(errs); i++)
        assert_string_equal(errs[i].message, first->message);
}

/* Only one call fails, at the start, in the middle or near the end of an update's 30 or more. */
TEST(a_failure_in_an_update_is_final)
{
    const struct {
        countdown *call;
        int cause, shown;
        const char *action;
    } cases[] = {{&faults.read, EIO, EIO, "cannot read"},
                 {&faults.read, 0, ENODATA, "cannot read"},
                 {&faults.write, ESTALE, ESTALE, "cannot write"},
                 {&faults.write, 0, ENOSPC, "cannot write"},
                 {&faults.sync, EIO, EIO, "cannot write"}};
    for (size_t i = 0; i < 3 * ARRAY_LENGTH(cases); i++) {
        muster_error err;
        twin t = adam();
        t.options.is_buffered = cases[i / 3].call == &faults.sync;
        twin_open(&t);
        require_ok(twin_update(&t, &err) || muster_disk_drain(t.disk, &err), err);
        cases[i / 3].call->cause = cases[i / 3].cause;
        cases[i / 3].call->n_left = 1 + 14 * (int)(i % 3);
        assert_true(twin_update(&t, &err) || muster_disk_drain(t.disk, &err));
        assert_contains(err.message, cases[i / 3].action);
        assert_contains(err.message, t.folder);
        assert_contains(err.message, strerror(cases[i / 3].shown));
        require_lasting(&t, &err);
        twin_close(&t);
    }
}

static int act_as_child(twin *t)
{
    muster_error err;
    bool is_refused = muster_disk_step(t->disk, 0, t->groups, TWIN_GROUPS, 1, &err) == -1 &&
                      strstr(err.message, "forked");
    bool is_closed = fcntl(faults.fd, F_GETFD) == -1;
    muster_disk_free(t->disk);
    return !is_refused + 2 * !is_closed;
}

TEST(a_forked_child_has_no_part_in_the_state)
{
    twin t = adam();
    twin_open(&t);
    for (int i = 0; i < 5; i++) {
        /* Its last writes and the next one's first reads are still under way. */
        muster_error err;
        require_ok(twin_update(&t, &err), err);
        pid_t child = fork();
        if (child == 0)
            _exit(act_as_child(&t));
        int status;
        assert_int_equal(waitpid(child, &status, 0), child);
        assert_int_equal(status, 0);
    }
    twin_compare(&t);
    twin_close(&t);
}

/* A thread that took it would end the process. */
TEST(a_signal_waits_for_the_callers_thread)
{
    twin t = adam();
    twin_open(&t);
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    kill(getpid(), SIGUSR1);
    train(&t);
    assert_int_equal(sigtimedwait(&set, NULL, &(struct timespec){0}), SIGUSR1);
    pthread_sigmask(SIG_UNBLOCK, &set, NULL);
    twin_close(&t);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_file_has_no_name_and_all_of_its_space),
        cmocka_unit_test(without_direct_transfers_the_page_cache_stays_empty),
        cmocka_unit_test(short_and_interrupted_transfers_go_on),
        cmocka_unit_test(direct_transfers_may_stop_working_in_the_middle_of_a_run),
        cmocka_unit_test(a_disk_without_room_is_refused_at_creation),
        cmocka_unit_test(a_folder_that_cannot_be_is_named_safely),
        cmocka_unit_test(a_failure_in_an_update_is_final),
        cmocka_unit_test(a_forked_child_has_no_part_in_the_state),
        cmocka_unit_test(a_signal_waits_for_the_callers_thread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* A kill, and a failure, at each call that changes the disk. The linker puts this file between the
 * library and those calls. */
#include "sample.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/array.h"
#include "store/export.h"
#include "store/sink.h"

#define WRAP(result, name, ...)                                                                    \
    result real_##name(__VA_ARGS__) __asm__("__real_" #name);                                      \
    result wrap_##name(__VA_ARGS__) __asm__("__wrap_" #name);                                      \
    result wrap_##name(__VA_ARGS__)

static int n_calls_left; /* until the fault; 0 for none */
static bool is_fault_a_kill, refuses_direct;
static char trace[8192];

static bool is_fault(const char *call, const char *name)
{
    if (*call)
        snprintf(trace + strlen(trace), sizeof trace - strlen(trace), "%s %s\n", call, name);
    if (n_calls_left == 0 || --n_calls_left > 0)
        return false;
    if (is_fault_a_kill)
        raise(SIGKILL);
    errno = ENOSPC;
    return true;
}

WRAP(int, renameat, int from, const char *old, int to, const char *new)
{
    return is_fault("rename", new) ? -1 : real_renameat(from, old, to, new);
}

WRAP(int, unlinkat, int folder, const char *name, int flags)
{
    return is_fault("unlink", name) ? -1 : real_unlinkat(folder, name, flags);
}

WRAP(int, mkdirat, int folder, const char *name, mode_t mode)
{
    return is_fault("mkdir", name) ? -1 : real_mkdirat(folder, name, mode);
}

WRAP(ssize_t, pwrite, int fd, const void *bytes, size_t n_bytes, off_t offset)
{
    if (refuses_direct && (fcntl(fd, F_GETFL) & O_DIRECT)) {
        errno = EINVAL;
        return -1;
    }
    return is_fault("", "") ? -1 : real_pwrite(fd, bytes, n_bytes, offset);
}

/* Only noted: a kill loses nothing that the kernel has, and there are thousands. */
WRAP(int, fsync, int fd)
{
    char link[64];
    char path[PATH_MAX] = "/";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    bool is_known = readlink(link, path, sizeof path - 1) > 0;
    return is_fault("sync", is_known ? strrchr(path, '/') + 1 : "") ? -1 : 0;
}

static void expect_in_order(const char *const *calls)
{
    hide_ids(trace);
    for (const char *next = trace; *calls; next += strlen(*calls++)) {
        next = strstr(next, *calls);
        require(next, "no '%s' in its place in:\n%s", *calls, trace);
    }
    trace[0] = '\0';
}

TEST(each_rename_waits_for_what_it_publishes)
{
    trace[0] = '\0';
    sample_save("t", 1);
    expect_in_order((const char *[]){
        "sync shard-00000", "rename receipt-0", "sync shard-00001", "rename receipt-1",
        "sync manifest.json\nsync .muster-ID\nsync .muster-ID.latest\nsync ck\n",
        "rename t\nsync ck\nrename latest\nsync ck\n", NULL});
    sample_save("t", 2);
    expect_in_order((const char *[]){
        "sync shard-00001", "sync manifest.json", "sync ck\nrename shard-00000",
        "rename shard-00001-ID.safetensors\nsync t\nrename manifest.json\nsync t\n",
        "rename latest\nsync ck\n", "unlink shard-00000", "unlink .muster-ID\n", NULL});
}

typedef struct {
    const char *earlier; /* the tag of step 1, or NULL */
    const char *tag;     /* of step 2 */
    const char *users;   /* a folder in which the user has a file, or NULL */
    int64_t n_kept;
} scene;

static const scene SCENES[] = {
    {NULL, "a", NULL, 0}, {NULL, "a", "ck/a", 0}, {"a", "a", NULL, 0},
    {"a", "b", NULL, 0},  {"a", "b", NULL, 1},    {"a", "b", "ck/a", 1},
};

static void set_up(const scene *s)
{
    remove_tree("ck");
    assert_int_equal(mkdir("ck", 0777), 0);
    if (s->users) {
        assert_int_equal(mkdir(s->users, 0777), 0);
        put_file("ck/a/mine", "");
    }
    if (s->earlier)
        sample_save(s->earlier, 1);
}

static int act(const void *context)
{
    const scene *s = context;
    return sample_save_with(s->tag, 2,
                            (save_options){.step = 2, .moves_latest = true, .n_kept = s->n_kept});
}

static size_t count_files(const char *pattern)
{
    glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    size_t n_files = found.gl_pathc;
    globfree(&found);
    return n_files;
}

static void check_aftermath(const scene *s, bool has_succeeded)
{
    int64_t step = sample_load(NULL);
    require(step == 2 || (!has_succeeded && step == (s->earlier != NULL)), "%s\n",
            last_error.message);
    if (!s->users && access("ck/a", F_OK) == 0)
        assert_true(sample_load("a") > 0);
    if (access("ck/b", F_OK) == 0)
        assert_int_equal(sample_load("b"), 2);
    SUCCEEDS(sample_save_with("next", 2, (save_options){.step = 3, .moves_latest = step == 0}));
    assert_int_equal(sample_load(NULL), step == 0 ? 3 : step);
    require(!strstr(names_in("ck"), ".muster"), "%s\n", names_in("ck"));
    assert_int_equal(count_files("ck/*/shard-*"), 2 * count_files("ck/*/manifest.json"));
    assert_int_equal(count_files("ck/a/mine"), s->users != NULL);
}

/* Returns false if the action ended before that call. */
static bool kill_at(int call, int (*action)(const void *), const void *context)
{
    pid_t child = fork();
    if (child == 0) {
        is_fault_a_kill = true;
        n_calls_left = call;
        _exit(action(context) ? 1 : 0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
    return status != 0;
}

TEST(a_kill_at_any_step_leaves_one_whole_save)
{
    for (const scene *s = SCENES; s < SCENES + ARRAY_LENGTH(SCENES); s++) {
        int call = 0;
        for (bool was_killed = true; was_killed;) {
            set_up(s);
            was_killed = kill_at(++call, act, s);
            check_aftermath(s, !was_killed);
        }
        assert_true(call > 20);
    }
}

TEST(a_failure_at_any_step_leaves_one_whole_save)
{
    for (const scene *s = SCENES; s < SCENES + ARRAY_LENGTH(SCENES); s++) {
        for (int call = 1, n_unused = 0; n_unused == 0; call++) {
            set_up(s);
            n_calls_left = call;
            int status = act(s);
            n_unused = n_calls_left;
            n_calls_left = 0;
            if (status)
                assert_contains(last_error.message, strerror(ENOSPC));
            check_aftermath(s, status == 0);
        }
    }
}

static int export(const void *tag)
{
    muster_checkpoint *c;
    export_outcome outcome = {0};
    SUCCEEDS(muster_checkpoint_open(tag, &c, &last_error));
    int status =
        export_run(c, "out", &(export_options){.max_file_bytes = 1}, &outcome, &last_error);
    text_clear(&outcome.warnings);
    muster_checkpoint_free(c);
    return status;
}

TEST(a_killed_export_leaves_no_half_file)
{
    sample_save("a", 1);
    sample_save("b", 2);
    for (int call = 1;; call++) {
        SUCCEEDS(export("ck/a"));
        assert_string_equal(names_in("out"), "model.safetensors ");
        if (!kill_at(call, export, "ck/b"))
            break;
        if (access("out/model.safetensors", F_OK) != 0)
            continue;
        text file = get_file("out/model.safetensors");
        float last;
        memcpy(&last, file.bytes + file.n_bytes - 4, 4);
        assert_true(last == sample_value(1, 0, SAMPLE_ELEMS - 1) ||
                    last == sample_value(2, 0, SAMPLE_ELEMS - 1));
        text_clear(&file);
    }
}

TEST(a_large_file_is_written_with_and_without_direct_io)
{
    static uint64_t words[12345];
    const int64_t n_writes = 6L * SINK_BUFFER_BYTES / (int64_t)sizeof words;
    for (int round = 0; round < 2; round++) {
        refuses_direct = round == 1;
        sink *s = sink_open(AT_FDCWD, "f");
        assert_non_null(s);
        uint64_t seed = 3;
        for (int64_t i = 0; i < n_writes; i++) {
            for (size_t j = 0; j < ARRAY_LENGTH(words); j++)
                words[j] = random_next(&seed);
            assert_int_equal(sink_write(s, words, sizeof words), 0);
        }
        assert_int_equal(sink_finish(s), 0);
        sink_free(s);
        int fd = open("f", O_RDONLY);
        seed = 3;
        for (int64_t i = 0; i < n_writes; i++) {
            assert_int_equal(read(fd, words, sizeof words), sizeof words);
            for (size_t j = 0; j < ARRAY_LENGTH(words); j++)
                require(words[j] == random_next(&seed), "write %ld\n", (long)i);
        }
        assert_int_equal(read(fd, words, 1), 0);
        assert_int_equal(close(fd) || unlink("f"), 0);
    }
    refuses_direct = false;
}

TEST(a_failure_on_the_writers_thread_is_reported)
{
    static char bytes[SINK_BUFFER_BYTES];
    sink *s = sink_open(AT_FDCWD, "f");
    assert_non_null(s);
    n_calls_left = 1;
    assert_int_equal(sink_write(s, bytes, sizeof bytes) || sink_write(s, bytes, 1), 0);
    assert_int_equal(sink_finish(s), -1);
    assert_int_equal(errno, ENOSPC);
    sink_free(s);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(each_rename_waits_for_what_it_publishes),
        SCRATCH_TEST(a_kill_at_any_step_leaves_one_whole_save),
        SCRATCH_TEST(a_failure_at_any_step_leaves_one_whole_save),
        SCRATCH_TEST(a_killed_export_leaves_no_half_file),
        DISK_TEST(a_large_file_is_written_with_and_without_direct_io),
        SCRATCH_TEST(a_failure_on_the_writers_thread_is_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

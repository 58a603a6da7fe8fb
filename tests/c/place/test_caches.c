/* Where the ranks' caches go. */
#include "estimate/machine.h"

#include <sys/statvfs.h>
#include <unistd.h>

#include "place/buildkey.h"
#include "place/caches.h"

#define ZEN "model name\t: AMD EPYC(tm) 7763 64-Core Processor\nflags\t\t: fpu avx2"

static word_list environment, changes;

static void separate(cache_user user, gpu_vendor vendor, bool may_create)
{
    words_clear(&changes);
    caches_separate(root, &environment, user, vendor, may_create, &changes);
}

static void begin(void)
{
    struct statvfs system;
    if (statvfs(root, &system) != 0 || system.f_flag & ST_NOEXEC)
        skip();
    words_clear(&environment);
    words_set(&environment, "HOME", "/home/me");
    put("tmp/other", "\n");
    put("var/tmp/other", "\n");
    put("proc/cpuinfo", ZEN "\n");
}

/* Valid until the next separate(). */
static const char *expect_under(const char *name, const char *start)
{
    const char *path = words_get(&changes, name);
    require(path && strncmp(path, start, strlen(start)) == 0, "%s is %s\n", name, path ? path : "");
    return path;
}

/* Whether torch's extensions go elsewhere than at the last call. */
static bool have_extensions_moved(cache_user user)
{
    static char last[PATH_MAX];
    separate(user, GPU_NONE, false);
    const char *path = expect_under("TORCH_EXTENSIONS_DIR", "/home/me/.cache/torch_extensions/");
    bool have_moved = strcmp(path, last) != 0;
    snprintf(last, sizeof last, "%s", path);
    return have_moved;
}

TEST(extensions_are_kept_by_kind_of_cpu)
{
    begin();
    have_extensions_moved((cache_user){0});
    assert_contains(words_get(&changes, "TORCH_EXTENSIONS_DIR"),
                    "/amd-epyc-7763-64-core-processor-");
    put("proc/cpuinfo", "cpu MHz\t: 1500\n" ZEN "\n\nprocessor\t: 1\n" ZEN "\n");
    assert_false(have_extensions_moved((cache_user){0}));
    put("proc/cpuinfo", ZEN " avx512f\n");
    assert_true(have_extensions_moved((cache_user){0}));
    put("proc/cpuinfo", "Features\t: fp asimd\nCPU part\t: 0xd0c\n");
    have_extensions_moved((cache_user){0});
    put("proc/cpuinfo", "Features\t: fp asimd\nCPU part\t: 0xd4f\n");
    assert_true(have_extensions_moved((cache_user){0}));
}

TEST(extensions_are_kept_by_torch_and_by_image)
{
    begin();
    char python[PATH_MAX];
    snprintf(python, sizeof python, "%s/env/bin/python", root);
    cache_user user = {.python = python};
    put("env/bin/python", "\n");
    put("env/lib/python3.12/site-packages/torch/version.py", "cuda = '12.1'\n");
    have_extensions_moved(user);
    words_set(&environment, "PYTHONPATH", path_of("%s/mine", root));
    assert_false(have_extensions_moved(user));
    put("env/lib/python3.12/site-packages/torch/version.py", "cuda = '12.8'\n");
    assert_true(have_extensions_moved(user));
    put("mine/torch/version.py", "hip = '6.2'\n");
    assert_true(have_extensions_moved(user));
    put("torch.sif", "one");
    user.image = path_of("%s/torch.sif", root);
    assert_true(have_extensions_moved(user));
    assert_false(have_extensions_moved(user));
    put("torch.sif", "rebuilt");
    assert_true(have_extensions_moved(user));
}

TEST(a_key_is_one_part_of_a_path)
{
    put("proc/cpuinfo", "model name\t: ../Intel(R) a/b\n");
    text key = {0};
    buildkey_add_cpu(root, &key);
    assert_string_equal(text_view(&key), "intel-a-b-811c9dc5");
    text_clear(&key);
}

TEST(a_nodes_caches_are_private_and_made_only_for_a_real_run)
{
    begin();
    separate((cache_user){0}, GPU_NVIDIA, false);
    assert_null(words_get(&changes, "MIOPEN_USER_DB_PATH"));
    assert_int_equal(access(expect_under("TRITON_CACHE_DIR", path_of("%s/tmp/", root)), F_OK), -1);
    separate((cache_user){0}, GPU_AMD, true);
    expect_under("MIOPEN_CUSTOM_CACHE_DIR", path_of("%s/tmp/", root));
    const char *path = expect_under("MIOPEN_USER_DB_PATH", path_of("%s/tmp/", root));
    struct stat folder;
    assert_int_equal(stat(path_of("%s/..", path), &folder), 0);
    assert_int_equal(folder.st_mode & 0777, 0700);
    /* A folder that others may write to is passed over. */
    assert_int_equal(chmod(path_of("%s/..", path), 0777), 0);
    separate((cache_user){0}, GPU_AMD, true);
    expect_under("TRITON_CACHE_DIR", path_of("%s/var/tmp/", root));
}

TEST(tmpdir_is_used_except_in_a_container)
{
    begin();
    put("scratch/other", "\n");
    words_set(&environment, "TMPDIR", path_of("%s/scratch", root));
    separate((cache_user){0}, GPU_NONE, false);
    expect_under("TRITON_CACHE_DIR", path_of("%s/scratch/", root));
    separate((cache_user){.image = "torch.sif"}, GPU_NONE, false);
    expect_under("TRITON_CACHE_DIR", path_of("%s/tmp/", root));
}

TEST(the_users_own_choices_stand)
{
    begin();
    words_set(&environment, "XDG_CACHE_HOME", "/cache");
    words_set(&environment, "TRITON_HOME", "/triton");
    words_set(&environment, "MIOPEN_USER_DB_PATH", "/database");
    words_set(&environment, "MIOPEN_CUSTOM_CACHE_DIR", "/kernels");
    separate((cache_user){0}, GPU_AMD, true);
    expect_under("TORCH_EXTENSIONS_DIR", "/cache/torch_extensions/");
    assert_int_equal(changes.count, 1);
    words_set(&environment, "TORCH_EXTENSIONS_DIR", "/extensions");
    separate((cache_user){0}, GPU_AMD, true);
    assert_int_equal(changes.count, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_A_NEW_ROOT(extensions_are_kept_by_kind_of_cpu),
        ON_A_NEW_ROOT(extensions_are_kept_by_torch_and_by_image),
        ON_A_NEW_ROOT(a_key_is_one_part_of_a_path),
        ON_A_NEW_ROOT(a_nodes_caches_are_private_and_made_only_for_a_real_run),
        ON_A_NEW_ROOT(tmpdir_is_used_except_in_a_container),
        ON_A_NEW_ROOT(the_users_own_choices_stand),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

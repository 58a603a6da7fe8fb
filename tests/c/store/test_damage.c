#include "sample.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"
#include "store/manifest_json.h"

#define MANIFEST "ck/new/manifest.json"

static void save_two(void)
{
    sample_save("old", 1);
    sample_save("new", 2);
}

static void expect_refusal(const char *file, const char *fault)
{
    FAILS(sample_load(NULL), fault);
    assert_contains(last_error.message, file);
    char *advice;
    SUCCEEDS(muster_checkpoint_advise("ck", &advice, &last_error));
    assert_contains(advice, "has the tag \"old\" (step 1)");
    muster_string_free(advice);
}

static off_t size_of(const char *path)
{
    struct stat facts;
    assert_int_equal(stat(path, &facts), 0);
    return facts.st_size;
}

static void flip(const char *path, off_t offset, int bit)
{
    int fd = open(path, O_RDWR);
    unsigned char byte = 0;
    assert_int_equal(pread(fd, &byte, 1, offset), 1);
    byte ^= (unsigned char)(1 << bit);
    assert_int_equal(pwrite(fd, &byte, 1, offset), 1);
    close(fd);
}

/* Every byte near the two ends, where the header and the checksums are, and a sample between. */
static void flip_throughout(const char *path, off_t n_near)
{
    uint64_t seed = 2;
    off_t n_bytes = size_of(path);
    for (off_t i = 0; i < n_bytes;) {
        int bit = (int)random_below(&seed, 8);
        flip(path, i, bit);
        FAILS(sample_load(NULL), path);
        flip(path, i, bit);
        bool is_near = i < n_near || i >= n_bytes - 100;
        i = is_near ? i + 1 : min_i64(i + 1 + random_below(&seed, 20000), n_bytes - 100);
    }
}

TEST(any_flipped_bit_is_refused_naming_its_file)
{
    save_two();
    flip_throughout(shard_path("ck/new", 1), 600);
    flip_throughout(MANIFEST, size_of(MANIFEST));
    assert_int_equal(sample_load(NULL), 2);
}

TEST(a_read_touches_only_its_own_blocks)
{
    save_two();
    flip(shard_path("ck/new", 0), 150000, 0);
    assert_int_equal(unlink(shard_path("ck/new", 1)), 0);
    muster_checkpoint *c;
    SUCCEEDS(muster_checkpoint_open("ck/new", &c, &last_error));
    SUCCEEDS(muster_checkpoint_verify(c, 0, 0, SAMPLE_ELEMS / 4, &last_error));
    SUCCEEDS(muster_checkpoint_verify(c, 1, 0, SAMPLE_ELEMS / 4, &last_error));
    FAILS(muster_checkpoint_verify(c, 0, SAMPLE_ELEMS / 2, 20000, &last_error),
          "bytes 131072 to 196607 do not match");
    SUCCEEDS(muster_checkpoint_survey(c, 0, 2, &last_error));
    FAILS(muster_checkpoint_survey(c, 1, 2, &last_error), "is missing");
    muster_checkpoint_free(c);
}

TEST(a_shard_that_is_not_the_manifests_is_refused)
{
    save_two();
    sample_save("other", 2);
    put_file("ck/latest", "new");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", shard_path("ck/new", 1));
    assert_int_equal(rename(path, "aside") || rename(shard_path("ck/other", 1), path), 0);
    expect_refusal(path, "belongs to another save");
    assert_int_equal(unlink(path), 0);
    expect_refusal(path, "is missing");
    assert_int_equal(link(shard_path("ck/new", 0), path), 0);
    expect_refusal(path, "is the shard of rank 0");
    assert_int_equal(unlink(path) || symlink("../../aside", path), 0);
    expect_refusal(path, "is a symbolic link");
    assert_int_equal(unlink(path) || mkfifo(path, 0600), 0);
    expect_refusal(path, "is not a regular file");
    assert_int_equal(rename("aside", path), 0);
    const off_t SIZES[] = {size_of(path) - 1, 100, 0};
    for (size_t i = 0; i < ARRAY_LENGTH(SIZES); i++) {
        assert_int_equal(truncate(path, SIZES[i]), 0);
        expect_refusal(path, "is cut short");
    }
}

/* As a forger would: with a checksum that fits. */
static void forge(const text *original, const char *old, const char *new)
{
    const char *start = text_view(original);
    const char *found = strstr(start, old);
    const char *seal = strstr(start, "\"checksum\"");
    require(found && seal, "%s\n", old);
    text json = {0};
    text_format(&json, "%.*s%s", (int)(found - start), start, new);
    text_append(&json, found + strlen(old), (size_t)(seal - found) - strlen(old));
    manifest_seal(&json);
    put_file(MANIFEST, text_view(&json));
    text_clear(&json);
}

TEST(a_manifest_is_not_trusted_for_its_checksum)
{
    static const char *const CASES[][3] = {
        {"\"version\": 1", "\"version\": 2", "format version 2, which is newer"},
        {"\"file\": \"", "\"file\": \"../old/", "names the file \"../old/shard"},
        {"\"file\": \"", "\"file\": \"/", "names the file \"/shard"},
        {"\"ranks\": 2", "\"ranks\": 3", "not one for each rank"},
        {"\"ranks\": 2", "\"ranks\": 99999999", "no valid \"ranks\""},
        {"[100003]", "[100004]", "in no rank's piece"},
        {"[100003]", "[9223372036854775807, 2]", "no valid \"shape\""},
        {"[0, 25000, 0, 1]", "[0, 25000, 2, 1]", "a rank that the save does not have"},
        {"[0, 25000, 0, 1]", "[0, 9223372036854775807, 0, 2]", "no piece of"},
        {"[0, 25000, 0, 1]", "[0, 25000, 1, 1]", "lacks the piece of weight \"w\""},
        {"\"F32\"", "\"F64\"", "cannot be read as F32"},
        {"\"weight\"", "\"pickle\"", "known role"},
        {"\"aliases\": {", "\"aliases\": {\"a\": \"b\"", "which is not saved"},
    };
    save_two();
    text original = get_file(MANIFEST);
    for (size_t i = 0; i < ARRAY_LENGTH(CASES); i++) {
        forge(&original, CASES[i][0], CASES[i][1]);
        expect_refusal("ck/new", CASES[i][2]);
    }
    forge(&original, "\"shards\"", "\"a_later_field\": [1], \"shards\"");
    assert_int_equal(sample_load(NULL), 2);
    text_clear(&original);
    put_file(MANIFEST, "{\n  \"format\": \"muster-checkpoint\",\n  \"version\" : 7\n}");
    expect_refusal(MANIFEST, "version 7");
    put_file(MANIFEST, "");
    expect_refusal(MANIFEST, "is damaged");
    assert_int_equal(truncate(MANIFEST, 1L << 30), 0);
    expect_refusal(MANIFEST, "larger than the limit");
    assert_int_equal(unlink(MANIFEST), 0);
    expect_refusal(MANIFEST, "is missing");
    sample_save("new", 3);
    assert_string_equal(names_in("ck/new"),
                        "manifest.json shard-00000-ID.safetensors shard-00001-ID.safetensors ");
}

TEST(files_work_as_windows_saves_them)
{
    save_two();
    text original = get_file(MANIFEST);
    text converted = {0};
    text_add(&converted, "\xef\xbb\xbf");
    for (const char *c = text_view(&original); *c; c++)
        text_append(&converted, *c == '\n' ? "\r\n" : c, *c == '\n' ? 2 : 1);
    put_file(MANIFEST, text_view(&converted));
    assert_int_equal(sample_load(NULL), 2);
    put_file("ck/latest", "\xef\xbb\xbfold \r\n");
    assert_int_equal(sample_load(NULL), 1);
    text_clear(&original);
    text_clear(&converted);
}

TEST(a_lost_latest_is_not_a_fresh_start)
{
    assert_int_equal(sample_load(NULL), 0);
    FAILS(sample_load("new"), "cannot open the folder ck");
    assert_int_equal(symlink("unmounted", "ck"), 0);
    FAILS(sample_load(NULL), "cannot open the folder ck");
    assert_int_equal(unlink("ck"), 0);
    save_two();
    put_file("ck/latest", "");
    FAILS(sample_load(NULL), "ck/latest names no checkpoint");
    put_file("ck/latest", "gone");
    FAILS(sample_load(NULL),
          "no tag \"gone\", which its file latest names; it has \"new\", \"old\"");
    assert_int_equal(unlink("ck/latest"), 0);
    FAILS(sample_load(NULL), "ck/latest is missing, though there are checkpoints");
    assert_int_equal(sample_load("old"), 1);
    assert_int_equal(unlink(MANIFEST) || unlink("ck/old/manifest.json"), 0);
    FAILS(sample_load(NULL), "ck/latest is missing");
}

TEST(a_deepspeed_checkpoint_is_called_one)
{
    assert_int_equal(mkdir("ck", 0777) || mkdir("ck/global_step9", 0777), 0);
    put_file("ck/global_step9/mp_rank_00_model_states.pt", "PK");
    FAILS(sample_load(NULL), "ck/latest is missing, though there are checkpoints");
    put_file("ck/latest", "global_step9");
    FAILS(sample_load(NULL), "ck/global_step9 is a DeepSpeed checkpoint");
    SUCCEEDS(sample_save_with("t", 1, (save_options){.moves_latest = true, .n_kept = 1}));
    assert_string_equal(names_in("ck/global_step9"), "mp_rank_00_model_states.pt ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(any_flipped_bit_is_refused_naming_its_file),
        SCRATCH_TEST(a_read_touches_only_its_own_blocks),
        SCRATCH_TEST(a_shard_that_is_not_the_manifests_is_refused),
        SCRATCH_TEST(a_manifest_is_not_trusted_for_its_checksum),
        SCRATCH_TEST(files_work_as_windows_saves_them),
        SCRATCH_TEST(a_lost_latest_is_not_a_fresh_start),
        SCRATCH_TEST(a_deepspeed_checkpoint_is_called_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

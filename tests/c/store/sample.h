/* A small checkpoint whose every value follows from its step, and the means to look at folders. */
#ifndef MUSTER_TESTS_STORE_SAMPLE_H
#define MUSTER_TESTS_STORE_SAMPLE_H

#include "check.h"

#include "base/text.h"
#include "store/load.h"
#include "store/save.h"

enum {
    SAMPLE_ELEMS = 100003 /* in the weight "w" and in its "moment": several blocks each */
};

#define SUCCEEDS(call) require((call) == 0, "%s\n", last_error.message)
#define FAILS(call, part)                                                                          \
    do {                                                                                           \
        assert_int_equal((call), -1);                                                              \
        assert_contains(last_error.message, (part));                                               \
    } while (0)

/* For the calls in those two, and where the functions below leave their failures. */
extern muster_error last_error;

/* Each test runs in a fresh working folder, and saves to "ck" in it. Most make too many saves to
 * wait for a disk, so their folder is in memory if it can be. */
int enter_disk(void **state);
int enter_scratch(void **state);
int leave_scratch(void **state);
#define DISK_TEST(name) cmocka_unit_test_setup_teardown(name, enter_disk, leave_scratch)
#define SCRATCH_TEST(name) cmocka_unit_test_setup_teardown(name, enter_scratch, leave_scratch)

float sample_value(int64_t step, int64_t tensor, int64_t index);

/* One rank's part, from open to finish. The caller frees *out, after a failure too. */
int sample_write(const char *tag, const char *id, int64_t rank, int64_t n_ranks, int64_t step,
                 muster_save **out);
int sample_commit(muster_save *save, save_options options);

/* All of the ranks' parts in turn, and the commit. */
int sample_save_with(const char *tag, int64_t n_ranks, save_options options);
void sample_save(const char *tag, int64_t step);

/* Checks every value of the tag, or of `latest`, and returns its step: 0 if nothing was ever saved,
 * and -1 if it is refused. */
int64_t sample_load(const char *tag);

/* The names in a folder, sorted, with a space after each and "ID" for every id. */
const char *names_in(const char *folder);
void hide_ids(char *string);

/* The path of a shard in a tag's folder, until the next call. */
const char *shard_path(const char *folder, int rank);

void put_file(const char *path, const char *content);
text get_file(const char *path);
void remove_tree(const char *path);

#endif

#include "sample.h"

#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "store/checkpoint.h"

muster_error last_error;

static const int64_t SHAPE[] = {SAMPLE_ELEMS};
static const tensor_spec SPECS[] = {
    {ROLE_WEIGHT, "w", "", "F32", "BF16", 1, SHAPE},
    {ROLE_OPTIMIZER, "w", "moment", "F32", "F32", 1, SHAPE},
};

static float values[SAMPLE_ELEMS];

static int enter(const char *parent, void **state)
{
    static char path[64];
    snprintf(path, sizeof path, "%s/muster-test-XXXXXX", parent);
    *state = mkdtemp(path);
    return *state ? chdir(path) : -1;
}

int enter_disk(void **state)
{
    return enter("/tmp", state);
}

int enter_scratch(void **state)
{
    return enter("/dev/shm", state) == 0 ? 0 : enter_disk(state);
}

int leave_scratch(void **state)
{
    remove_tree(*state);
    return 0;
}

float sample_value(int64_t step, int64_t tensor, int64_t index)
{
    return (float)((step * 7919 + tensor * 104729 + index * 31) % 1000003);
}

/* Each half of a tensor is split among the ranks, as two buckets would be. */
static int64_t boundary(int64_t piece, int64_t n_ranks)
{
    return SAMPLE_ELEMS * piece / (2 * n_ranks);
}

static int write_pieces(muster_save *save, int64_t rank, int64_t n_ranks, int64_t step,
                        bool is_declaring)
{
    for (int64_t i = 0; i < 4; i++) {
        int64_t start = boundary(i % 2 * n_ranks + rank, n_ranks);
        int64_t n_elems = boundary(i % 2 * n_ranks + rank + 1, n_ranks) - start;
        for (int64_t j = 0; j < n_elems; j++)
            values[j] = sample_value(step, i / 2, start + j);
        if (is_declaring ? muster_save_declare(save, &SPECS[i / 2], start, n_elems, &last_error)
                         : muster_save_write(save, values, 4 * n_elems, &last_error))
            return -1;
    }
    return 0;
}

int sample_write(const char *tag, const char *id, int64_t rank, int64_t n_ranks, int64_t step,
                 muster_save **out)
{
    *out = NULL;
    bool failed = muster_save_open("ck", tag, id, rank, n_ranks, out, &last_error) ||
                  write_pieces(*out, rank, n_ranks, step, true) ||
                  write_pieces(*out, rank, n_ranks, step, false) ||
                  muster_save_finish(*out, &last_error);
    return failed ? -1 : 0;
}

int sample_commit(muster_save *save, save_options options)
{
    char *warning = NULL;
    options.timeout_ms = options.timeout_ms ? options.timeout_ms : 60000;
    int status = muster_save_commit(save, &options, &warning, &last_error);
    if (status == 0)
        snprintf(last_error.message, sizeof last_error.message, "%s", warning);
    muster_string_free(warning);
    return status;
}

int sample_save_with(const char *tag, int64_t n_ranks, save_options options)
{
    char *id = NULL;
    muster_save *first = NULL;
    bool failed = muster_save_prepare("ck", tag, &id, &last_error) ||
                  sample_write(tag, id, 0, n_ranks, options.step, &first);
    for (int64_t rank = 1; !failed && rank < n_ranks; rank++) {
        muster_save *other;
        failed = sample_write(tag, id, rank, n_ranks, options.step, &other);
        muster_save_free(other);
    }
    failed = failed || sample_commit(first, options);
    muster_save_free(first);
    muster_string_free(id);
    return failed ? -1 : 0;
}

void sample_save(const char *tag, int64_t step)
{
    SUCCEEDS(sample_save_with(tag, 2, (save_options){.step = step, .moves_latest = true}));
}

static int64_t check_values(muster_checkpoint *c)
{
    const manifest *m = checkpoint_get_manifest(c);
    for (int64_t i = 0; i < 2; i++) {
        int64_t tensor = manifest_find(m, SPECS[i].role, SPECS[i].name, SPECS[i].key);
        if (muster_checkpoint_read(c, tensor, 0, SAMPLE_ELEMS, "F32", values, &last_error))
            return -1;
        for (int64_t j = 0; j < SAMPLE_ELEMS; j++)
            require(values[j] == sample_value(m->head.step, i, j), "element %ld\n", (long)j);
    }
    return m->head.step;
}

int64_t sample_load(const char *tag)
{
    char *path;
    if (muster_checkpoint_find("ck", tag, &path, &last_error))
        return -1;
    muster_checkpoint *c = NULL;
    int64_t step = 0;
    if (*path)
        step = muster_checkpoint_open(path, &c, &last_error) ? -1 : check_values(c);
    muster_checkpoint_free(c);
    muster_string_free(path);
    return step;
}

void hide_ids(char *string)
{
    for (char *next = string; *next; next++) {
        if (strspn(next, "0123456789abcdef") == 16) {
            memmove(next + 2, next + 16, strlen(next + 16) + 1);
            next[0] = 'I';
            next[1] = 'D';
        }
    }
}

const char *names_in(const char *folder)
{
    static char names[4096];
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/*", folder);
    glob_t found = {0};
    glob(pattern, GLOB_PERIOD, NULL, &found);
    names[0] = '\0';
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *name = strrchr(found.gl_pathv[i], '/') + 1;
        if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
            snprintf(names + strlen(names), sizeof names - strlen(names), "%s ", name);
    }
    globfree(&found);
    hide_ids(names);
    return names;
}

const char *shard_path(const char *folder, int rank)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/shard-%05d-*", folder, rank);
    glob_t found;
    require(glob(path, 0, NULL, &found) == 0 && found.gl_pathc == 1, "%s\n", path);
    snprintf(path, sizeof path, "%s", found.gl_pathv[0]);
    globfree(&found);
    return path;
}

void put_file(const char *path, const char *content)
{
    FILE *file = fopen(path, "w");
    require(file && fputs(content, file) >= 0 && fclose(file) == 0, "%s\n", path);
}

text get_file(const char *path)
{
    text content = {0};
    SUCCEEDS(file_read(path, SIZE_MAX, &content, &last_error));
    return content;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place)
{
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

void remove_tree(const char *path)
{
    nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

#include "store/deepspeed.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/array.h"
#include "base/error.h"
#include "store/io.h"
#include "store/names.h"
#include "store/shown.h"
#include "store/tags.h"

#define UNIVERSAL_FOLDER "zero"
#define NVME_FOLDER "offloaded_tensors"

/* In order, since the first kinds have the files of the last too. */
static const struct {
    const char *pattern, *kind;
} UNREAD[] = {
    {UNIVERSAL_FOLDER, "in the universal format"},
    {NVME_FOLDER, "with its state offloaded to NVMe"},
    {"*expert_*_model_states.pt", "of a mixture of experts"},
    {"expp_rank_*_optim_states.pt", "of a mixture of experts"},
    {"layer_*model_states.pt", "of a pipeline"},
    {"*mp_rank_01_*_states.pt", "of a tensor-parallel model"},
};

static bool matches(const char *pattern, const char *name)
{
    return fnmatch(pattern, name, 0) == 0;
}

bool deepspeed_is_its_file(const char *name)
{
    return matches("*model_states.pt", name) || matches("*optim_states.pt", name);
}

static const char *find_file(const io_listing *files)
{
    for (int64_t i = 0; i < files->n_names; i++) {
        if (deepspeed_is_its_file(files->names[i]))
            return files->names[i];
    }
    return NULL;
}

static int check_kind(const char *path, const io_listing *files, muster_error *err)
{
    for (size_t k = 0; k < ARRAY_LENGTH(UNREAD); k++) {
        for (int64_t i = 0; i < files->n_names; i++) {
            if (matches(UNREAD[k].pattern, files->names[i]))
                return FAIL(err,
                            "%s is a DeepSpeed checkpoint %s (it has %s), which muster does not "
                            "read; have DeepSpeed save the whole model, and load those weights",
                            show(path).string, UNREAD[k].kind, show(files->names[i]).string);
        }
    }
    return 0;
}

/* Older ones are those that a killed save has not set aside, and its manifest stands. */
static bool is_newer_than_manifest(int tag, const char *name)
{
    struct stat theirs;
    struct stat ours;
    return fstatat(tag, name, &theirs, 0) == 0 && fstatat(tag, NAME_MANIFEST, &ours, 0) == 0 &&
           theirs.st_mtime > ours.st_mtime;
}

static int judge(int tag, const char *path, const io_listing *files, muster_error *err)
{
    const char *name = find_file(files);
    if (!name)
        return 0;
    if (tag_inspect(tag, ".").kind == TAG_DEEPSPEED)
        return check_kind(path, files, err) ? -1 : 1;
    if (is_newer_than_manifest(tag, name))
        return FAIL(err,
                    "%s holds a checkpoint of muster's and a newer one of DeepSpeed's; move away "
                    "either " NAME_MANIFEST " and shard-*, or *_states.pt",
                    show(path).string);
    return 0;
}

int muster_deepspeed_recognise(const char *path, muster_error *err)
{
    int tag = io_open_folder(AT_FDCWD, path, true);
    io_listing files = {0};
    int status = tag < 0 || io_list(tag, &files)
                     ? FAIL(err, "cannot open %s: %s", show(path).string, strerror(errno))
                     : judge(tag, path, &files, err);
    io_listing_clear(&files);
    io_close(&tag);
    return status;
}

static int make_refuge(int folder, const char *tag, text *name)
{
    for (int n = 1;; n++) {
        text_clear(name);
        text_format(name, "%s.deepspeed", tag);
        if (n > 1)
            text_format(name, "-%d", n);
        if (name->failed)
            return -1;
        if (mkdirat(folder, text_view(name), 0777) == 0)
            return io_open_folder(folder, text_view(name), false);
        if (errno != EEXIST)
            return -1;
    }
}

static int move_files(int from, const io_listing *files, int to)
{
    for (int64_t i = 0; i < files->n_names; i++) {
        const char *name = files->names[i];
        bool is_part = matches(UNIVERSAL_FOLDER, name) || matches(NVME_FOLDER, name);
        if ((is_part || deepspeed_is_its_file(name)) && renameat(from, name, to, name))
            return -1;
    }
    return io_sync_folder(to) || io_sync_folder(from) ? -1 : 0;
}

int deepspeed_set_aside(int folder, const char *tag, text *name)
{
    int from = io_open_folder(folder, tag, false);
    int to = -1;
    io_listing files = {0};
    bool failed = from < 0 || io_list(from, &files);
    if (!failed && find_file(&files)) {
        to = make_refuge(folder, tag, name);
        failed = to < 0 || io_sync_folder(folder) || move_files(from, &files, to);
    }
    int cause = errno;
    io_listing_clear(&files);
    io_close(&from);
    io_close(&to);
    errno = cause;
    return failed ? -1 : 0;
}

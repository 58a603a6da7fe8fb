#include "store/export_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "store/checksum.h"
#include "store/io.h"
#include "store/tags.h"

#define SINGLE "model.safetensors"
#define NUMBERED "model-%05" PRId64 "-of-%05" PRId64 ".safetensors"
#define STAGE ".muster-export"

const char *const EXPORT_EXTRAS[N_EXPORT_EXTRAS] = {"config.json", "generation_config.json"};

file_name export_name_file(int64_t index, int64_t n_files)
{
    file_name out = {SINGLE};
    if (n_files > 1)
        snprintf(out.string, sizeof out.string, NUMBERED, index + 1, n_files);
    return out;
}

/* How many files there are in the model that the name belongs to; 0 if it is no such name. */
static int64_t count_siblings(const char *name)
{
    if (strcmp(name, SINGLE) == 0)
        return 1;
    char first[8];
    char second[8];
    if (sscanf(name, "model-%7[0-9]-of-%7[0-9]", first, second) != 2)
        return 0;
    int64_t n_files = strtoll(second, NULL, 10);
    file_name again = export_name_file(strtoll(first, NULL, 10) - 1, n_files);
    return strcmp(again.string, name) == 0 ? n_files : 0;
}

static bool has_checksum(int folder, const char *name, const hjson_value *recorded)
{
    text content = {0};
    uint64_t sum;
    bool is_so = recorded && hex_parse(recorded->string, &sum) &&
                 io_get(folder, name, 2L * EXPORT_MAX_EXTRA_BYTES, &content) == 0 &&
                 checksum(text_view(&content), (int64_t)content.n_bytes, 0) == sum;
    text_clear(&content);
    return is_so;
}

static int check_ours(export_folder *f, const char *name, muster_error *err)
{
    safetensors_header header = {0};
    text bytes = {0};
    int fd = io_open(f->folder, name);
    if (fd >= 0)
        safetensors_read_open(fd, &header, &bytes, NULL);
    io_close(&fd);
    const hjson_value *metadata = hjson_find(&header.tree, "__metadata__");
    bool is_ours = hjson_find(metadata, EXPORT_MARK);
    for (int i = 0; i < N_EXPORT_EXTRAS; i++) {
        const char *extra = EXPORT_EXTRAS[i];
        f->is_users[i] =
            f->is_users[i] && !has_checksum(f->folder, extra, hjson_find(metadata, extra));
    }
    safetensors_clear(&header);
    text_clear(&bytes);
    if (is_ours)
        return 0;
    return FAIL(err,
                "%s is not from an earlier export, so it is not replaced; remove it, or export "
                "to another folder",
                show_in(f->path, name).string);
}

static int check_contents(export_folder *f, muster_error *err)
{
    if (tag_inspect(f->folder, ".").kind != TAG_NONE)
        return FAIL(err, "%s is a checkpoint; export to another folder", show(f->path).string);
    for (int i = 0; i < N_EXPORT_EXTRAS; i++)
        f->is_users[i] = io_exists(f->folder, EXPORT_EXTRAS[i]);
    io_listing files;
    int status = io_list(f->folder, &files);
    if (status)
        error_format(err, "cannot list %s: %s", show(f->path).string, strerror(errno));
    for (int64_t i = 0; status == 0 && i < files.n_names; i++) {
        if (count_siblings(files.names[i]) > 0)
            status = check_ours(f, files.names[i], err);
    }
    io_listing_clear(&files);
    return status;
}

static void remove_stage(int folder, int stage)
{
    io_listing files;
    io_list(stage, &files);
    for (int64_t i = 0; i < files.n_names; i++)
        unlinkat(stage, files.names[i], 0);
    io_listing_clear(&files);
    unlinkat(folder, STAGE, AT_REMOVEDIR);
}

int export_folder_open(export_folder *f, const char *path, muster_error *err)
{
    *f = (export_folder){.path = path, .folder = io_make_folder(path), .stage = -1};
    if (f->folder < 0)
        return FAIL(err, "cannot make the folder \"%s\": %s", show(path).string, strerror(errno));
    if (check_contents(f, err))
        return -1;
    int killed = io_open_folder(f->folder, STAGE, false);
    if (killed >= 0)
        remove_stage(f->folder, killed);
    io_close(&killed);
    if (mkdirat(f->folder, STAGE, 0777) == 0)
        f->stage = io_open_folder(f->folder, STAGE, false);
    return f->stage < 0 ? FAIL(err, "cannot write in %s: %s", show(path).string, strerror(errno))
                        : 0;
}

static int move_out(const export_folder *f, const char *name)
{
    return renameat(f->stage, name, f->folder, name);
}

static int drop(const export_folder *f, const char *name)
{
    return unlinkat(f->folder, name, 0) && errno != ENOENT ? -1 : 0;
}

/* First the two files that a reader starts from, so that nothing old can be opened any more. */
static int drop_earlier(const export_folder *f)
{
    io_listing files = {0};
    bool failed = drop(f, EXPORT_INDEX) || drop(f, SINGLE) || io_sync_folder(f->folder) ||
                  io_list(f->folder, &files);
    for (int64_t i = 0; !failed && i < files.n_names; i++)
        failed = count_siblings(files.names[i]) > 0 && drop(f, files.names[i]);
    int cause = errno;
    io_listing_clear(&files);
    errno = cause;
    return failed ? -1 : 0;
}

int export_folder_publish(const export_folder *f, int64_t n_files, muster_error *err)
{
    const char *entrance = n_files > 1 ? EXPORT_INDEX : SINGLE;
    if (!io_exists(f->stage, entrance))
        return FAIL(err, "the unfinished export in %s is gone; is another running there?",
                    show(f->path).string);
    bool failed = drop_earlier(f);
    for (int i = 0; !failed && i < N_EXPORT_EXTRAS; i++) {
        const char *extra = EXPORT_EXTRAS[i];
        if (!f->is_users[i])
            failed = io_exists(f->stage, extra) ? move_out(f, extra) : drop(f, extra);
    }
    for (int64_t i = 0; !failed && n_files > 1 && i < n_files; i++)
        failed = move_out(f, export_name_file(i, n_files).string);
    if (failed || io_sync_folder(f->folder) || move_out(f, entrance) || io_sync_folder(f->folder))
        return FAIL(err, "cannot move the export into %s: %s", show(f->path).string,
                    strerror(errno));
    return 0;
}

void export_folder_close(export_folder *f)
{
    if (f->stage >= 0)
        remove_stage(f->folder, f->stage);
    io_close(&f->stage);
    io_close(&f->folder);
}

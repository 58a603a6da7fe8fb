#include "node/folder.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "inside/files.h"

static bool write_file(const run_folder *f, const inside_file *file)
{
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", f->path, file->name) >= PATH_MAX)
        return false;
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return false;
    bool is_whole = write(fd, file->bytes, file->n_bytes) == (ssize_t)file->n_bytes;
    return close(fd) == 0 && is_whole;
}

static bool create_under(const char *parent, run_folder *out)
{
    /* The module finds itself on the path by the name that Python has tidied, so start tidy. */
    char tidy[PATH_MAX];
    if (!parent || !realpath(parent, tidy) || strchr(tidy, ':') || strcmp(tidy, "/") == 0)
        return false;
    if (snprintf(out->path, PATH_MAX, "%s/muster-XXXXXX", tidy) >= PATH_MAX || !mkdtemp(out->path))
        return false;
    for (const inside_file *file = INSIDE_FILES; file->name; file++) {
        if (!write_file(out, file)) {
            folder_remove(out);
            return false;
        }
    }
    return true;
}

void folder_create(run_folder *out)
{
    if (!create_under(getenv("TMPDIR"), out) && !create_under("/tmp", out) &&
        !create_under("/dev/shm", out))
        out->path[0] = '\0';
}

void folder_name(const run_folder *f, const char *kind, int local_rank, char out[PATH_MAX])
{
    if (!f->path[0] || snprintf(out, PATH_MAX, "%s/%s-%d", f->path, kind, local_rank) >= PATH_MAX)
        out[0] = '\0';
}

static int remove_entry(const char *path, const struct stat *file, int kind, struct FTW *place)
{
    (void)file, (void)kind, (void)place;
    remove(path);
    return 0;
}

void folder_remove(const run_folder *f)
{
    if (f->path[0])
        nftw(f->path, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

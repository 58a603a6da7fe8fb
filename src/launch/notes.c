#include "launch/notes.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "sitecustomize.h"

static int open_file(const notes *n, const char *name, int flags)
{
    char path[PATH_MAX];
    if (!n->folder[0] || snprintf(path, sizeof path, "%s/%s", n->folder, name) >= PATH_MAX)
        return -1;
    return open(path, flags | O_CLOEXEC, 0600);
}

static bool write_module(const notes *n)
{
    int fd = open_file(n, "sitecustomize.py", O_WRONLY | O_CREAT | O_EXCL);
    if (fd < 0)
        return false;
    bool whole = write(fd, SITECUSTOMIZE, sizeof SITECUSTOMIZE) == (ssize_t)sizeof SITECUSTOMIZE;
    return close(fd) == 0 && whole;
}

static bool create_under(const char *parent, notes *out)
{
    /* The module finds itself on the path by the name that Python has tidied, so start tidy. */
    char tidy[PATH_MAX];
    if (!parent || !realpath(parent, tidy) || strchr(tidy, ':') || strcmp(tidy, "/") == 0)
        return false;
    if (snprintf(out->folder, PATH_MAX, "%s/muster-XXXXXX", tidy) >= PATH_MAX ||
        !mkdtemp(out->folder))
        return false;
    if (write_module(out))
        return true;
    notes_remove(out);
    return false;
}

void notes_create(notes *out)
{
    if (!create_under(getenv("TMPDIR"), out) && !create_under("/tmp", out))
        out->folder[0] = '\0';
}

int notes_export(const notes *n)
{
    if (!n->folder[0])
        return 0;
    const char *given = getenv("PYTHONPATH");
    text path = {0};
    text_add(&path, n->folder);
    if (given && given[0])
        text_format(&path, ":%s", given);
    int status = path.failed ? -1 : setenv("PYTHONPATH", text_view(&path), 1);
    text_clear(&path);
    return status;
}

void notes_read(const notes *n, int local_rank, rank_fate *fate)
{
    char name[16];
    snprintf(name, sizeof name, "%d", local_rank);
    int fd = open_file(n, name, O_RDONLY);
    if (fd < 0)
        return;
    char note[2 * sizeof fate->exception] = "";
    ssize_t n_bytes = read(fd, note, sizeof note - 1);
    close(fd);
    char *rest = NULL;
    long long leaving_ns = strtoll(note, &rest, 10);
    if (n_bytes <= 0 || leaving_ns <= 0 || *rest != ' ')
        return;
    fate->leaving_ns = leaving_ns;
    error_format(&fate->exception, "%s", rest + 1);
}

static int remove_entry(const char *path, const struct stat *file, int kind, struct FTW *place)
{
    (void)file, (void)kind, (void)place;
    remove(path);
    return 0;
}

void notes_remove(const notes *n)
{
    if (n->folder[0])
        nftw(n->folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

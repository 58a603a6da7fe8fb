/* The folder of filed tickets. Nothing is synced: a ticket is of no use once its host has crashed,
 * and closing a file is what makes NFS show it to others. */
#include "wire/ticket.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "wire/handshake.h"

#define ADVICE "set MUSTER_HOME to a folder of your own that the job's hosts share"

enum {
    LINE_BYTES = 3 * sizeof(ticket) + 64
};

typedef struct {
    int fd;
    char path[PATH_MAX];
    char shown[512]; /* the path, safe in a message */
} folder;

static int locate(folder *f, muster_error *err)
{
    const char *own = getenv("MUSTER_HOME"), *home = getenv("HOME");
    bool has_own = own && own[0];
    if (!has_own && !(home && home[0]))
        return FAIL(err, "HOME is not set, so the job's ticket has no place; " ADVICE);
    if (snprintf(f->path, sizeof f->path, "%s/%s", has_own ? own : home,
                 has_own ? "runs" : ".muster/runs") >= (int)sizeof f->path)
        return FAIL(err, "%s is too long for a path; " ADVICE, has_own ? "MUSTER_HOME" : "HOME");
    text shown = {0};
    text_add_printable(&shown, f->path, strlen(f->path));
    snprintf(f->shown, sizeof f->shown, "%s", text_view(&shown));
    text_clear(&shown);
    return 0;
}

/* Makes the folder and those above it, all private. */
static bool make(char *path)
{
    int status = mkdir(path, 0700);
    char *slash = strrchr(path, '/');
    if (status < 0 && errno == ENOENT && slash && slash > path) {
        *slash = '\0';
        bool has_parent = make(path);
        *slash = '/';
        status = has_parent ? mkdir(path, 0700) : -1;
    }
    if (status == 0)
        chmod(path, 0700); /* whatever the umask */
    return status == 0 || errno == EEXIST;
}

/* NFS remembers for up to a minute that a name was missing, or what it stood for. Opening the
 * folder that holds it makes the client ask the server. So this opens the parents too, if need be.
 */
static int open_afresh(char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    char *slash = strrchr(path, '/');
    if (fd >= 0 || errno != ENOENT || !slash || slash == path)
        return fd;
    *slash = '\0';
    int parent = open_afresh(path);
    *slash = '/';
    if (parent >= 0)
        close(parent);
    return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static int check_private(const folder *f, muster_error *err)
{
    struct stat facts;
    if (fstat(f->fd, &facts) < 0)
        return FAIL(err, "%s cannot be read: %s; " ADVICE, f->shown, strerror(errno));
    if (facts.st_uid != geteuid())
        return FAIL(err, "%s belongs to another user; " ADVICE, f->shown);
    if (facts.st_mode & (S_IWGRP | S_IWOTH))
        return FAIL(err, "%s can be written by other users; `chmod 700` it, or " ADVICE, f->shown);
    return 0;
}

static int open_folder(folder *f, bool may_make, muster_error *err)
{
    if (locate(f, err) < 0)
        return -1;
    if (may_make && !make(f->path))
        return FAIL(err, "%s cannot be made: %s; " ADVICE, f->shown, strerror(errno));
    f->fd = open_afresh(f->path);
    if (f->fd < 0)
        return FAIL(err, "%s cannot be opened: %s; " ADVICE, f->shown, strerror(errno));
    if (check_private(f, err) == 0)
        return 0;
    close(f->fd);
    return -1;
}

static int check_id(const char *id, muster_error *err)
{
    if (ticket_is_id(id))
        return 0;
    return FAIL(err, "a job's id is 1 to 63 letters, digits and ._- with no dot first");
}

/* Writes under a name that is no id, then renames. Sets errno if it fails. */
static bool replace(const folder *f, const char *id, const text *line)
{
    unsigned long long number = 0;
    if (!handshake_randomise((uint8_t *)&number, sizeof number))
        return false;
    char aside[32];
    snprintf(aside, sizeof aside, ".%llx", number);
    int fd = openat(f->fd, aside, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return false;
    fchmod(fd, 0600);
    errno = ENOSPC; /* what a short write means */
    bool is_written = write(fd, line->bytes, line->n_bytes) == (ssize_t)line->n_bytes;
    if (close(fd) == 0 && is_written && renameat(f->fd, aside, f->fd, id) == 0)
        return true;
    int code = errno;
    unlinkat(f->fd, aside, 0);
    errno = code;
    return false;
}

int ticket_file(const ticket *t, muster_error *err)
{
    folder f;
    if (check_id(t->id, err) < 0 || open_folder(&f, true, err) < 0)
        return -1;
    text line = {0};
    ticket_write(t, &line);
    text_add(&line, "\n");
    int status = line.failed ? FAIL_MEMORY(err) : 0;
    if (status == 0 && !replace(&f, t->id, &line))
        status = FAIL(err, "%s cannot be written: %s; " ADVICE, f.shown, strerror(errno));
    text_clear(&line);
    close(f.fd);
    return status;
}

static int read_ticket(const folder *f, const char *id, ticket *out, muster_error *err)
{
    char line[LINE_BYTES] = "";
    int fd = openat(f->fd, id, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    ssize_t n_bytes = fd < 0 ? -1 : read(fd, line, sizeof line - 1);
    int code = errno;
    if (fd >= 0)
        close(fd);
    if (n_bytes < 0 && code == ENOENT)
        return FAIL(err, "%s holds no job named %s", f->shown, id);
    if (n_bytes < 0)
        return FAIL(err, "%s/%s cannot be read: %s", f->shown, id, strerror(code));
    muster_error fault;
    if (ticket_parse(line, out, &fault) < 0)
        return FAIL(err, "%s/%s: %s", f->shown, id, fault.message);
    return 0;
}

int ticket_find(const char *id, ticket *out, muster_error *err)
{
    folder f;
    if (check_id(id, err) < 0 || open_folder(&f, false, err) < 0)
        return -1;
    int status = read_ticket(&f, id, out, err);
    close(f.fd);
    return status;
}

void ticket_withdraw(const ticket *t)
{
    folder f;
    if (!ticket_is_id(t->id) || open_folder(&f, false, NULL) < 0)
        return;
    ticket filed;
    if (read_ticket(&f, t->id, &filed, NULL) == 0 && strcmp(filed.secret, t->secret) == 0)
        unlinkat(f.fd, t->id, 0);
    close(f.fd);
}

static int compare_words(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void ticket_list(word_list *out)
{
    folder f;
    if (open_folder(&f, false, NULL) < 0)
        return;
    DIR *entries = fdopendir(f.fd);
    if (!entries) {
        close(f.fd);
        return;
    }
    int first = out->count;
    for (const struct dirent *entry; (entry = readdir(entries));) {
        if (ticket_is_id(entry->d_name))
            words_add(out, entry->d_name);
    }
    closedir(entries);
    if (out->count > first)
        qsort(out->items + first, (size_t)(out->count - first), sizeof *out->items, compare_words);
}

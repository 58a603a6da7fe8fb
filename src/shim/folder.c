/* Writing the shim's folder. Each file appears whole, and each caller checks them all, so there is
 * no lock, and what a cleaner of /tmp has removed comes back. */
#include "shim/shim.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"
#include "base/error.h"
#include "base/file.h"
#include "base/hash.h"
#include "shim/contents.h"

static bool join(const char *folder, const char *name, char out[PATH_MAX])
{
    errno = ENAMETOOLONG;
    return snprintf(out, PATH_MAX, "%s/%s", folder, name) < PATH_MAX;
}

static void make_private(const char *folder)
{
    if (mkdir(folder, 0700) == 0)
        chmod(folder, 0700); /* whatever the umask */
}

static bool holds(const char *path, const char *body, bool is_program)
{
    text found = {0};
    bool is_same =
        file_read(path, strlen(body), &found, NULL) == 0 && strcmp(text_view(&found), body) == 0;
    text_clear(&found);
    /* This also finds a file system that allows no programs. */
    return is_same && (!is_program || access(path, X_OK) == 0);
}

/* `aside` is a pattern for mkstemp(). */
static bool write_aside(char *aside, const char *body, bool is_program)
{
    int fd = mkstemp(aside);
    if (fd < 0)
        return false;
    bool is_whole = fchmod(fd, is_program ? 0700 : 0600) == 0;
    errno = ENOSPC; /* what a short write means */
    is_whole = is_whole && write(fd, body, strlen(body)) == (ssize_t)strlen(body);
    return close(fd) == 0 && is_whole;
}

static bool place_file(const char *folder, const char *name, const char *body)
{
    char path[PATH_MAX], aside[PATH_MAX];
    bool is_program = strncmp(name, "bin/", strlen("bin/")) == 0;
    if (!join(folder, name, path) || !join(folder, ".XXXXXX", aside))
        return false;
    if (holds(path, body, is_program))
        return true;
    char *slash = strrchr(path, '/');
    *slash = '\0';
    make_private(path);
    *slash = '/';
    /* A link leaves a rival's sound copy alone, which another host may be reading over NFS. */
    bool is_placed =
        write_aside(aside, body, is_program) &&
        (link(aside, path) == 0 || holds(path, body, is_program) || rename(aside, path) == 0) &&
        holds(path, body, is_program);
    int code = errno;
    unlink(aside);
    errno = code;
    return is_placed;
}

/* Whoever can write to the folder, or put another in its place, can run code as its user. */
static int check_private(const char *parent, const char *folder, muster_error *err)
{
    const mode_t others = S_IWGRP | S_IWOTH;
    struct stat above, own;
    if (stat(parent, &above))
        return FAIL(err, "%s", strerror(errno));
    if ((above.st_uid != geteuid() && above.st_uid != 0) ||
        ((above.st_mode & others) && !(above.st_mode & S_ISVTX)))
        return FAIL(err, "other users can change it");
    make_private(folder);
    int code = errno;
    if (lstat(folder, &own))
        return FAIL(err, "%s", strerror(code));
    if (!S_ISDIR(own.st_mode) || own.st_uid != geteuid() || (own.st_mode & others))
        return FAIL(err, "its %s is not this user's alone", strrchr(folder, '/') + 1);
    return 0;
}

static int make_under(const char *parent, const contents *c, char out[PATH_MAX], muster_error *err)
{
    uint64_t hash = HASH_START;
    for (int i = 0; i < c->texts.count; i++)
        hash = hash_add(hash, c->texts.items[i], strlen(c->texts.items[i]));
    char name[64], real[PATH_MAX];
    snprintf(name, sizeof name, SHIM_PREFIX "%lld-%012" PRIx64, (long long)geteuid(), hash >> 16);
    if (!realpath(parent, real) || !join(real, name, out))
        return FAIL(err, "%s", strerror(errno));
    if (strchr(real, ':'))
        return FAIL(err, "PATH cannot hold a colon");
    if (check_private(real, out, err))
        return -1;
    for (int i = 0; i < c->paths.count; i++) {
        if (!place_file(out, c->paths.items[i], c->texts.items[i]))
            return FAIL(err, "%s", strerror(errno));
    }
    return 0;
}

/* MUSTER_HOME or ~/.muster; "" if there is neither. */
static void find_home(char out[PATH_MAX])
{
    const char *own = getenv("MUSTER_HOME"), *home = getenv("HOME");
    if (own && own[0])
        snprintf(out, PATH_MAX, "%s", own);
    else if (!home || !home[0] || !join(home, ".muster", out))
        out[0] = '\0';
    if (out[0])
        make_private(out);
}

/* The home comes first: a cluster's hosts share it, so the exports hold under a plain srun too. */
static int make_anywhere(const contents *c, char out[PATH_MAX], muster_error *err)
{
    char home[PATH_MAX];
    find_home(home);
    const char *parents[] = {home, getenv("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm"};
    text tried = {0};
    int status = -1;
    for (size_t i = 0; status && i < ARRAY_LENGTH(parents); i++) {
        if (!parents[i] || !parents[i][0])
            continue;
        muster_error cause = {0};
        status = make_under(parents[i], c, out, &cause);
        text_add(&tried, tried.n_bytes ? ", " : "");
        text_add_printable(&tried, parents[i], strlen(parents[i]));
        text_format(&tried, " (%s)", cause.message);
    }
    if (status)
        error_format(err,
                     "the shim's files have no place; set MUSTER_HOME to a folder of your own "
                     "that allows programs. Tried: %s",
                     text_view(&tried));
    text_clear(&tried);
    return status;
}

int shim_make_folder(char out[PATH_MAX], muster_error *err)
{
    contents c = {0};
    int status = contents_list(&c, err) ? -1 : make_anywhere(&c, out, err);
    contents_clear(&c);
    return status;
}

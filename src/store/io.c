#include "store/io.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"
#include "base/error.h"

static int fail_with(int cause)
{
    errno = cause;
    return -1;
}

int io_read(int fd, void *bytes, int64_t n_bytes, int64_t offset)
{
    for (int64_t done = 0; done < n_bytes;) {
        ssize_t n = pread(fd, (char *)bytes + done, (size_t)(n_bytes - done), offset + done);
        if (n == 0)
            return fail_with(ENODATA);
        if (n < 0 && errno != EINTR)
            return -1;
        done += max_i64(n, 0);
    }
    return 0;
}

int io_write(int fd, const void *bytes, int64_t n_bytes, int64_t offset)
{
    for (int64_t done = 0; done < n_bytes;) {
        ssize_t n = pwrite(fd, (const char *)bytes + done, (size_t)(n_bytes - done), offset + done);
        if (n == 0)
            return fail_with(ENOSPC);
        if (n < 0 && errno != EINTR)
            return -1;
        done += max_i64(n, 0);
    }
    return 0;
}

int io_open(int folder, const char *name)
{
    int fd = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK | O_NOFOLLOW);
    struct stat facts;
    if (fd >= 0 && fstat(fd, &facts) == 0 && !S_ISREG(facts.st_mode)) {
        close(fd);
        return fail_with(ENXIO);
    }
    return fd;
}

void io_explain_open(muster_error *err)
{
    if (errno == ENOENT)
        error_format(err, "is missing");
    else if (errno == ELOOP)
        error_format(err, "is a symbolic link, which could lead outside the checkpoint; put the "
                          "file itself there (cp -L)");
    else if (errno == ENXIO)
        error_format(err, "is not a regular file");
    else
        error_format(err, "cannot be read: %s", strerror(errno));
}

int io_create(int folder, const char *name)
{
    return openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
}

int io_put(int folder, const char *name, const text *content, bool is_synced)
{
    if (content->failed)
        return fail_with(ENOMEM);
    int fd = io_create(folder, name);
    if (fd < 0)
        return -1;
    if (io_write(fd, content->bytes, (int64_t)content->n_bytes, 0) || (is_synced && fsync(fd))) {
        io_close(&fd);
        return -1;
    }
    /* NFS reports a failed write here. */
    return close(fd);
}

static int get_open(int fd, int64_t max_bytes, text *out)
{
    struct stat facts;
    if (fstat(fd, &facts))
        return -1;
    if (facts.st_size > max_bytes)
        return fail_with(EFBIG);
    char bytes[16384];
    for (int64_t done = 0; done < facts.st_size; done += (int64_t)sizeof bytes) {
        int64_t n_bytes = min_i64(sizeof bytes, facts.st_size - done);
        if (io_read(fd, bytes, n_bytes, done))
            return -1;
        text_append(out, bytes, (size_t)n_bytes);
    }
    return out->failed ? fail_with(ENOMEM) : 0;
}

int io_get(int folder, const char *name, int64_t max_bytes, text *out)
{
    int fd = io_open(folder, name);
    int status = fd < 0 ? -1 : get_open(fd, max_bytes, out);
    io_close(&fd);
    return status;
}

int io_open_folder(int parent, const char *name, bool follows_link)
{
    return openat(parent, name,
                  O_RDONLY | O_DIRECTORY | O_CLOEXEC | (follows_link ? 0 : O_NOFOLLOW));
}

static int make_one(const char *path)
{
    if (access(path, F_OK) == 0)
        return 0;
    if (mkdir(path, 0777))
        return errno == EEXIST ? 0 : -1;
    int made = io_open_folder(AT_FDCWD, path, true);
    int parent = io_open_folder(made, "..", true);
    /* A parent that may be written but not read cannot be synced. */
    int status = parent < 0 ? 0 : io_sync_folder(parent);
    io_close(&parent);
    io_close(&made);
    return status;
}

int io_make_folder(const char *path)
{
    char *part = strdup(path);
    if (!part)
        return -1;
    int status = 0;
    for (size_t i = 0; path[i] && status == 0; i++) {
        if (path[i + 1] == '/' || path[i + 1] == '\0') {
            part[i + 1] = '\0';
            status = make_one(part);
            part[i + 1] = path[i + 1];
        }
    }
    int cause = errno;
    free(part);
    return status ? fail_with(cause) : io_open_folder(AT_FDCWD, path, true);
}

int io_sync_folder(int folder)
{
    return fsync(folder) == 0 || errno == EINVAL || errno == ENOTSUP || errno == ENOSYS ? 0 : -1;
}

bool io_exists(int folder, const char *name)
{
    struct stat facts;
    return fstatat(folder, name, &facts, AT_SYMLINK_NOFOLLOW) == 0;
}

void io_close(int *fd)
{
    int cause = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = cause;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static int list_open(DIR *stream, io_listing *out)
{
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(stream);
        if (!entry)
            return errno ? -1 : 0;
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        char **names = array_extend(out->names, out->n_names, sizeof *names);
        if (!names)
            return -1;
        out->names = names;
        names[out->n_names] = strdup(entry->d_name);
        if (!names[out->n_names])
            return -1;
        out->n_names++;
    }
}

int io_list(int folder, io_listing *out)
{
    *out = (io_listing){0};
    /* Opening it afresh also makes NFS drop what it has cached. */
    int fd = io_open_folder(folder, ".", true);
    DIR *stream = fd < 0 ? NULL : fdopendir(fd);
    if (!stream) {
        io_close(&fd);
        return -1;
    }
    int cause = list_open(stream, out) ? errno : 0;
    closedir(stream);
    if (out->n_names > 0)
        qsort(out->names, (size_t)out->n_names, sizeof *out->names, compare_names);
    return cause ? fail_with(cause) : 0;
}

void io_listing_clear(io_listing *listing)
{
    for (int64_t i = 0; i < listing->n_names; i++)
        free(listing->names[i]);
    free(listing->names);
    *listing = (io_listing){0};
}

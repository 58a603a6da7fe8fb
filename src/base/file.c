#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"

static const char *kind_of(mode_t mode)
{
    if (S_ISDIR(mode))
        return "a directory";
    if (S_ISFIFO(mode))
        return "a pipe";
    return S_ISSOCK(mode) ? "a socket" : "a device";
}

/* Counts as it reads: the size that stat() gives is 0 under /proc, and a file can grow. */
static int read_all(int fd, size_t max_bytes, text *out, muster_error *err)
{
    char block[16384];
    for (size_t n_total = 0; n_total <= max_bytes;) {
        ssize_t n_bytes = read(fd, block, sizeof block);
        if (n_bytes == 0)
            return out->failed ? FAIL_MEMORY(err) : 0;
        if (n_bytes < 0 && errno == EINTR)
            continue;
        if (n_bytes < 0)
            return FAIL(err, "cannot be read: %s", strerror(errno));
        text_append(out, block, (size_t)n_bytes);
        n_total += (size_t)n_bytes;
    }
    return FAIL(err, "is larger than the limit of %zu bytes", max_bytes);
}

int file_read(const char *path, size_t max_bytes, text *out, muster_error *err)
{
    struct stat facts;
    if (stat(path, &facts) == 0 && !S_ISREG(facts.st_mode))
        return FAIL(err, "is %s; give a regular file", kind_of(facts.st_mode));
    /* O_NONBLOCK, in case a pipe has taken the file's place meanwhile. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0)
        return FAIL(err, "cannot be opened: %s", strerror(errno));
    int status = read_all(fd, max_bytes, out, err);
    close(fd);
    return status;
}

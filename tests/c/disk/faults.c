#include "faults.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

fault_set faults;

void faults_clear(void)
{
    memset(&faults, 0, sizeof faults);
}

static int refuse(int cause)
{
    errno = cause;
    return cause ? -1 : 0;
}

static bool is_due(countdown *c)
{
    return c->n_left > 0 && c->n_left-- == 1;
}

static bool is_interrupted(void)
{
    static _Thread_local unsigned n_calls;
    return faults.is_choppy && n_calls++ % 3 == 0;
}

static size_t chop(size_t n_bytes)
{
    return faults.is_choppy && n_bytes > 50000 ? 50000 : n_bytes;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
__typeof__(open) __real_open, __wrap_open;
__typeof__(fcntl) __real_fcntl, __wrap_fcntl;
__typeof__(fallocate) __real_fallocate, __wrap_fallocate;
__typeof__(fstatvfs) __real_fstatvfs, __wrap_fstatvfs;
__typeof__(pread) __real_pread, __wrap_pread;
__typeof__(pwrite) __real_pwrite, __wrap_pwrite;
__typeof__(fdatasync) __real_fdatasync, __wrap_fdatasync;
/* NOLINTEND(bugprone-reserved-identifier) */

static bool is_direct(int fd)
{
    return __real_fcntl(fd, F_GETFL) & O_DIRECT;
}

int __wrap_open(const char *path, int flags, ...)
{
    if (faults.no_tmpfile && (flags & O_TMPFILE) == O_TMPFILE)
        return refuse(EOPNOTSUPP);
    return __real_open(path, flags, 0600);
}

int __wrap_fcntl(int fd, int command, ...)
{
    va_list args;
    va_start(args, command);
    int flags = command == F_SETFL ? va_arg(args, int) : 0;
    va_end(args);
    if (faults.no_direct_flag && (flags & O_DIRECT))
        return refuse(EINVAL);
    return __real_fcntl(fd, command, flags);
}

int __wrap_fallocate(int fd, int mode, off_t offset, off_t n_bytes)
{
    if (is_interrupted())
        return refuse(EINTR);
    if (is_due(&faults.fallocate))
        return refuse(faults.fallocate.cause);
    return faults.no_fallocate ? refuse(EOPNOTSUPP) : __real_fallocate(fd, mode, offset, n_bytes);
}

int __wrap_fstatvfs(int fd, struct statvfs *facts)
{
    int status = __real_fstatvfs(fd, facts);
    if (faults.is_nearly_full)
        facts->f_bavail = (1 << 19) / facts->f_frsize;
    return status;
}

ssize_t __wrap_pread(int fd, void *buffer, size_t n_bytes, off_t offset)
{
    if (is_interrupted())
        return refuse(EINTR);
    if (is_due(&faults.read))
        return refuse(faults.read.cause);
    if (faults.no_direct_read && is_direct(fd))
        return refuse(EINVAL);
    ssize_t n = __real_pread(fd, buffer, chop(n_bytes), offset);
    faults.n_read_bytes += n > 0 ? n : 0;
    return n;
}

ssize_t __wrap_pwrite(int fd, const void *buffer, size_t n_bytes, off_t offset)
{
    faults.fd = fd;
    if (is_interrupted())
        return refuse(EINTR);
    if (is_due(&faults.write))
        return refuse(faults.write.cause);
    if (faults.no_direct_write && is_direct(fd))
        return refuse(EINVAL);
    ssize_t n = __real_pwrite(fd, buffer, chop(n_bytes), offset);
    faults.n_written_bytes += n > 0 ? n : 0;
    return n;
}

int __wrap_fdatasync(int fd)
{
    if (is_interrupted())
        return refuse(EINTR);
    return is_due(&faults.sync) ? refuse(faults.sync.cause) : __real_fdatasync(fd);
}

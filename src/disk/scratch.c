#include "disk/scratch.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/array.h"
#include "base/error.h"
#include "base/text.h"

enum {
    MIB = 1 << 20,
    ZEROS_BYTES = 4 * MIB,
    SHOWN_BYTES = 600, /* of a folder's name, so that the cause fits behind it */
};

struct scratch {
    int fd; /* -1 in the child of a fork() */
    atomic_bool is_direct;
    text folder; /* fit for a message */
    scratch *next;
};

/* The open files, which the child of a fork() closes: a data loader's worker may outlive its rank,
 * and would keep the space taken. */
static pthread_mutex_t files_lock = PTHREAD_MUTEX_INITIALIZER;
static scratch *files;

static void lock_files(void)
{
    pthread_mutex_lock(&files_lock);
}

static void unlock_files(void)
{
    pthread_mutex_unlock(&files_lock);
}

static void disown_files(void)
{
    for (; files; files = files->next) {
        close(files->fd);
        files->fd = -1;
    }
    unlock_files();
}

__attribute__((constructor)) static void set_up(void)
{
    pthread_atfork(lock_files, unlock_files, disown_files);
}

static int fail_to(const scratch *s, const char *action, int cause, muster_error *err)
{
    return FAIL(err, "cannot %s the optimizer's state in '%s': %s", action, text_view(&s->folder),
                strerror(cause));
}

/* Ranks race to make the same folder. Returns 0 or an errno, as do the functions below. */
static int make_folders(const char *folder)
{
    char *path = strdup(folder);
    if (!path)
        return ENOMEM;
    int cause = 0;
    for (char *end = path; *end && !cause;) {
        end = strchrnul(end + 1, '/');
        char kept = *end;
        *end = '\0';
        if (mkdir(path, 0777))
            cause = errno;
        /* A read-only or network file system has other answers than EEXIST. */
        if (cause && access(path, F_OK) == 0)
            cause = 0;
        *end = kept;
    }
    free(path);
    return cause;
}

static int open_and_unlink(scratch *s, const char *folder)
{
    text path = {0};
    text_format(&path, "%s/muster-state-XXXXXX", folder);
    int cause = path.failed ? ENOMEM : 0;
    if (!cause && ((s->fd = mkostemp(path.bytes, O_CLOEXEC)) < 0 || unlink(path.bytes)))
        cause = errno;
    text_clear(&path);
    return cause;
}

static int open_nameless(scratch *s, const char *folder)
{
    lock_files();
    s->fd = open(folder, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
    /* NFS and Lustre have no O_TMPFILE. Any real obstacle stops the second way too. */
    int cause = s->fd < 0 ? open_and_unlink(s, folder) : 0;
    if (s->fd >= 0) {
        s->next = files;
        files = s;
    }
    unlock_files();
    return cause;
}

static void go_buffered(scratch *s)
{
    fcntl(s->fd, F_SETFL, 0);
    /* The window reads ahead. What the kernel read on top of that would stay in its cache. */
    posix_fadvise(s->fd, 0, 0, POSIX_FADV_RANDOM);
    s->is_direct = false;
}

/* The page cache counts against a cgroup's limit, and only clean pages can leave it. */
static int uncache(const scratch *s, bool is_dirty, int64_t n_bytes, int64_t offset)
{
    while (is_dirty && fdatasync(s->fd)) {
        if (errno != EINTR)
            return errno;
    }
    posix_fadvise(s->fd, offset, n_bytes, POSIX_FADV_DONTNEED);
    return 0;
}

static int transfer(scratch *s, bool is_write, char *buffer, int64_t n_bytes, int64_t offset)
{
    for (int64_t done = 0; done < n_bytes;) {
        bool was_direct = s->is_direct;
        size_t n_left = (size_t)(n_bytes - done);
        ssize_t n = is_write ? pwrite(s->fd, buffer + done, n_left, offset + done)
                             : pread(s->fd, buffer + done, n_left, offset + done);
        if (n > 0)
            done += n;
        else if (n == 0)
            return is_write ? ENOSPC : ENODATA;
        /* Some file systems take the flag and refuse the transfer, or the rest of a short one. */
        else if (was_direct && (errno == EINVAL || errno == EOPNOTSUPP))
            go_buffered(s);
        else if (errno != EINTR)
            return errno;
    }
    return s->is_direct ? 0 : uncache(s, is_write, n_bytes, offset);
}

/* Reads back the first page too, so that the file system has seen a transfer each way. */
static int write_zeros(scratch *s, int64_t n_bytes)
{
    char *zeros =
        mmap(NULL, ZEROS_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (zeros == MAP_FAILED)
        return errno;
    int cause = 0;
    for (int64_t offset = 0; offset < n_bytes && !cause; offset += ZEROS_BYTES)
        cause = transfer(s, true, zeros, min_i64(n_bytes - offset, ZEROS_BYTES), offset);
    if (!cause)
        cause = transfer(s, false, zeros, sysconf(_SC_PAGESIZE), 0);
    munmap(zeros, ZEROS_BYTES);
    return cause;
}

/* -1 if the file system does not say. */
static int64_t free_bytes(const scratch *s)
{
    struct statvfs facts;
    if (fstatvfs(s->fd, &facts) || facts.f_blocks == 0)
        return -1;
    return (int64_t)(facts.f_bavail * facts.f_frsize);
}

static int reserve(scratch *s, int64_t n_bytes)
{
    int cause = EINTR;
    while (cause == EINTR)
        cause = fallocate(s->fd, 0, 0, n_bytes) ? errno : 0;
    if (cause == EOPNOTSUPP || cause == ENOSYS || cause == EINVAL)
        return write_zeros(s, n_bytes);
    return cause ? cause : write_zeros(s, sysconf(_SC_PAGESIZE));
}

/* Asks before it tries: a reservation that fails fills the disk for a moment, under everyone who
 * shares it, and one past the process's limit raises SIGXFSZ. */
static int make_room(scratch *s, int64_t n_bytes, muster_error *err)
{
    text why = {0};
    struct rlimit limit;
    int64_t n_free = free_bytes(s);
    int cause = 0;
    if (n_free >= 0 && n_free < n_bytes)
        text_format(&why, "only %.1f MiB are free; make room, or choose another nvme_path",
                    (double)n_free / MIB);
    else if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < (rlim_t)n_bytes)
        text_format(&why, "files are limited to %.1f MiB; raise ulimit -f",
                    (double)limit.rlim_cur / MIB);
    else if ((cause = reserve(s, n_bytes)))
        text_format(&why, "%s; make room, or choose another nvme_path", strerror(cause));
    else
        return 0;
    error_format(err, "cannot reserve %.1f MiB for the optimizer's state in '%s': %s",
                 (double)n_bytes / MIB, text_view(&s->folder), text_view(&why));
    text_clear(&why);
    return -1;
}

static int set_up_file(scratch *s, const char *folder, int64_t n_bytes, bool is_buffered,
                       muster_error *err)
{
    text_add_printable(&s->folder, folder, strnlen(folder, SHOWN_BYTES));
    int cause = make_folders(folder);
    if (cause || (cause = open_nameless(s, folder)))
        return FAIL(err,
                    "cannot keep the optimizer's state in '%s': %s; set nvme_path to a folder "
                    "that this user can write to",
                    text_view(&s->folder), strerror(cause));
    s->is_direct = !is_buffered && fcntl(s->fd, F_SETFL, O_DIRECT) == 0;
    if (!s->is_direct)
        go_buffered(s);
    return n_bytes > 0 ? make_room(s, n_bytes, err) : 0;
}

int scratch_create(const char *folder, int64_t n_bytes, bool is_buffered, scratch **out,
                   muster_error *err)
{
    if (!folder || !*folder)
        return FAIL(err, "the optimizer's state has no folder; set nvme_path");
    scratch *s = calloc(1, sizeof *s);
    if (!s)
        return FAIL_MEMORY(err);
    s->fd = -1;
    if (set_up_file(s, folder, n_bytes, is_buffered, err)) {
        scratch_free(s);
        return -1;
    }
    *out = s;
    return 0;
}

void scratch_free(scratch *s)
{
    if (!s)
        return;
    if (s->fd >= 0) {
        lock_files();
        scratch **link = &files;
        while (*link != s)
            link = &(*link)->next;
        *link = s->next;
        close(s->fd);
        unlock_files();
    }
    text_clear(&s->folder);
    free(s);
}

bool scratch_is_direct(const scratch *s)
{
    return s->is_direct;
}

int scratch_check_owner(const scratch *s, muster_error *err)
{
    if (s->fd >= 0)
        return 0;
    return FAIL(err,
                "the optimizer's state in '%s' belongs to the process that this one was forked "
                "from; use it there",
                text_view(&s->folder));
}

int scratch_read(scratch *s, void *buffer, int64_t n_bytes, int64_t offset, muster_error *err)
{
    int cause = transfer(s, false, buffer, n_bytes, offset);
    return cause ? fail_to(s, "read", cause, err) : 0;
}

int scratch_write(scratch *s, void *buffer, int64_t n_bytes, int64_t offset, muster_error *err)
{
    int cause = transfer(s, true, buffer, n_bytes, offset);
    return cause ? fail_to(s, "write", cause, err) : 0;
}

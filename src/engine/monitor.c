#include "engine/monitor.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/error.h"
#include "base/number.h"
#include "engine/event_file.h"
#include "store/io.h"

struct muster_monitor {
    int events;     /* -1 without tensorboard */
    int csv_folder; /* -1 without csv_monitor */
};

static double wall_time_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* Empties the content. A torn record would hide all later ones from a reader. */
static int append(int fd, text *content)
{
    off_t end = lseek(fd, 0, SEEK_END);
    errno = content->failed ? ENOMEM : errno;
    int status = end < 0 || content->failed ? -1 : 0;
    if (status == 0 && (status = io_write(fd, content->bytes, (int64_t)content->n_bytes, end))) {
        int cause = errno;
        errno = ftruncate(fd, end) ? errno : cause;
    }
    text_clear(content);
    return status;
}

static int fail_in(const char *monitor, const char *name, muster_error *err)
{
    const char *cause = strerror(errno);
    text shown = {0};
    text_add_printable(&shown, name, strlen(name));
    error_format(err, "%s cannot write '%s': %s", monitor, text_view(&shown), cause);
    text_clear(&shown);
    return -1;
}

/* TensorBoard reads a folder's files in the order of their names, which start with the time. */
static int start_events(muster_monitor *monitor, const char *path)
{
    static atomic_int n_made;
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    text name = {0};
    text_format(&name, "events.out.tfevents.%010" PRId64 ".%s.%d.muster%d", (int64_t)time(NULL),
                host, (int)getpid(), n_made++);
    int folder = io_make_folder(path);
    monitor->events = folder < 0 ? -1 : io_create(folder, text_view(&name));
    io_close(&folder);
    text_clear(&name);
    if (monitor->events < 0)
        return -1;
    text record = {0};
    event_file_add_version(&record, wall_time_s());
    return append(monitor->events, &record);
}

int muster_monitor_open(const muster_config *config, muster_monitor **out, muster_error *err)
{
    muster_monitor *monitor = malloc(sizeof *monitor);
    if (!monitor)
        return FAIL_MEMORY(err);
    *monitor = (muster_monitor){.events = -1, .csv_folder = -1};
    int status = 0;
    if (config->tensorboard_folder && start_events(monitor, config->tensorboard_folder))
        status = fail_in("tensorboard", config->tensorboard_folder, err);
    else if (config->csv_folder && (monitor->csv_folder = io_make_folder(config->csv_folder)) < 0)
        status = fail_in("csv_monitor", config->csv_folder, err);
    if (status == 0)
        *out = monitor;
    else
        muster_monitor_free(monitor);
    return status;
}

void muster_monitor_free(muster_monitor *monitor)
{
    if (!monitor)
        return;
    io_close(&monitor->events);
    io_close(&monitor->csv_folder);
    free(monitor);
}

/* The column is named by the tag's last part. */
static void add_csv_header(text *out, const char *tag)
{
    const char *slash = strrchr(tag, '/');
    const char *column = slash ? slash + 1 : tag;
    const char *quote = strpbrk(column, ",\"\r\n") ? "\"" : "";
    text_format(out, "step,%s", quote);
    for (const char *c = column; *c; c++)
        text_append(out, *c == '"' ? "\"\"" : c, *c == '"' ? 2 : 1);
    text_format(out, "%s\n", quote);
}

static int write_csv(int folder, const char *tag, double value, int64_t step, muster_error *err)
{
    text name = {0};
    for (const char *c = tag; *c; c++)
        text_append(&name, *c == '/' || *c == ' ' ? "_" : c, 1);
    text_add(&name, ".csv");
    int flags = O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK;
    int fd = name.failed ? -1 : openat(folder, text_view(&name), flags, 0666);
    int status = -1;
    if (fd >= 0) {
        text rows = {0};
        if (lseek(fd, 0, SEEK_END) == 0)
            add_csv_header(&rows, tag);
        number_text shown = number_show(value);
        text_format(&rows, "%" PRId64 ",%s\n", step, shown.digits);
        status = append(fd, &rows);
    }
    io_close(&fd);
    if (status)
        fail_in("csv_monitor", text_view(&name), err);
    text_clear(&name);
    return status;
}

int muster_monitor_write(muster_monitor *monitor, const char *tag, double value, int64_t step,
                         muster_error *err)
{
    int status =
        monitor->csv_folder < 0 ? 0 : write_csv(monitor->csv_folder, tag, value, step, err);
    if (monitor->events < 0)
        return status;
    text record = {0};
    event_file_add_scalar(&record, wall_time_s(), tag, (float)value, step);
    return append(monitor->events, &record) ? fail_in("tensorboard", tag, err) : status;
}

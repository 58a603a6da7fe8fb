/* Any bytes are read as a hostfile and as a .deepspeed_env, with what follows their last "|" as a
 * filter. Each fails with a printable message, or gives hosts that are safe in a command; and what
 * a filter includes and excludes adds up to the file. */
#include "fuzz.h"

#include <sys/mman.h>
#include <unistd.h>

#include "place/hostfile.h"

static bool has_worked(int status, const muster_error *err)
{
    HOLDS(status == 0 || (err->message[0] && is_safe_to_print(err->message, "")));
    return status == 0;
}

static int64_t count_slots(const hostfile *h)
{
    HOLDS(h->count > 0);
    int64_t n_slots = 0;
    for (int i = 0; i < h->count; i++) {
        const char *name = h->hosts[i].name;
        HOLDS(name[0] && name[0] != '-' && is_safe_to_print(name, ""));
        HOLDS(!strpbrk(name, " '\"\\$`;&|<>()*?[]{}!~#=,/"));
        n_slots += h->hosts[i].slots.count;
    }
    return n_slots;
}

static void check_hosts(const char *path, const char *filter)
{
    hostfile kept = {0};
    hostfile rest = {0};
    muster_error err;
    if (has_worked(hostfile_read(path, &kept, &err), &err)) {
        int64_t n_slots = count_slots(&kept);
        HOLDS(hostfile_read(path, &rest, NULL) == 0);
        bool is_included = has_worked(hostfile_include(&kept, filter, &err), &err);
        if (has_worked(hostfile_exclude(&rest, filter, &err), &err))
            HOLDS(is_included && count_slots(&kept) + count_slots(&rest) == n_slots);
    }
    hostfile_clear(&kept);
    hostfile_clear(&rest);
}

/* What is included strictly is included alike where any slot will do. */
static void check_any_slot(const char *path, const char *filter)
{
    hostfile strict = {0}, lax = {0};
    muster_error err;
    if (hostfile_read(path, &strict, NULL) == 0 && hostfile_read(path, &lax, NULL) == 0) {
        bool is_included = has_worked(hostfile_include_any(&lax, filter, &err), &err);
        if (hostfile_include(&strict, filter, NULL) == 0)
            HOLDS(is_included && count_slots(&lax) == count_slots(&strict));
    }
    hostfile_clear(&strict);
    hostfile_clear(&lax);
}

static void check_variables(const char *path)
{
    word_list variables = {0};
    muster_error err;
    setenv("DS_ENV_FILE", path, 1);
    has_worked(hostfile_read_variables(&variables, &err), &err);
    for (int i = 0; i < variables.count; i++)
        HOLDS(strchr(variables.items[i], '=') > variables.items[i]);
    words_clear(&variables);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
    const uint8_t *bar = memrchr(data, '|', n_bytes);
    size_t n_file = bar ? (size_t)(bar - data) : n_bytes;
    text filter = {0};
    if (bar)
        text_append(&filter, (const char *)bar + 1, n_bytes - n_file - 1);
    int fd = memfd_create("input", 0);
    HOLDS(fd >= 0 && write(fd, data, n_file) == (ssize_t)n_file);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    check_hosts(path, text_view(&filter));
    check_any_slot(path, text_view(&filter));
    check_variables(path);
    close(fd);
    text_clear(&filter);
    return 0;
}

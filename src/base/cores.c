#include "base/cores.h"

#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"

enum {
    MAX_CORES = 1 << 20
};

/* The smaller of two limits, where 0 is none. */
static int tighter(int a, int b)
{
    return a && (!b || a < b) ? a : b;
}

__attribute__((format(printf, 1, 2))) static FILE *open_file(const char *format, ...)
{
    char path[PATH_MAX];
    va_list args;
    va_start(args, format);
    int n_bytes = vsnprintf(path, sizeof path, format, args);
    va_end(args);
    return n_bytes > 0 && n_bytes < (int)sizeof path ? fopen(path, "re") : NULL;
}

/* What follows the prefix on the first line that has it, or NULL. The caller frees that.
 * Closes the file, which may be NULL. */
static char *take_line(FILE *file, const char *prefix)
{
    if (!file)
        return NULL;
    char *line = NULL;
    char *rest = NULL;
    size_t capacity = 0;
    while (!rest && getline(&line, &capacity, file) > 0) {
        if (strncmp(line, prefix, strlen(prefix)) == 0)
            rest = strdup(line + strlen(prefix));
    }
    free(line);
    fclose(file);
    return rest;
}

static long long take_number(FILE *file, const char *prefix)
{
    char *line = take_line(file, prefix);
    long long number = line ? strtoll(line, NULL, 10) : 0;
    free(line);
    return number;
}

/* The number of cores in a list such as "0-3,8", or 0 if it is not one. */
static int count_list(char *list)
{
    long n = 0;
    for (char *end = list;; list = end + 1) {
        long first = strtol(list, &end, 10);
        if (end == list || first < 0)
            return 0;
        long last = *end == '-' ? strtol(end + 1, &end, 10) : first;
        if (last < first || last - first >= MAX_CORES - n)
            return 0;
        n += last - first + 1;
        if (*end != ',')
            return (int)n;
    }
}

static int take_list(FILE *file, const char *prefix)
{
    char *line = take_line(file, prefix);
    int n = line ? count_list(line) : 0;
    free(line);
    return n;
}

static int count_allowed(void)
{
    /* The kernel refuses a mask narrower than its own, and cpu_set_t stops at 1024. */
    for (size_t width = CPU_SETSIZE; width <= MAX_CORES; width *= 2) {
        cpu_set_t *mask = CPU_ALLOC(width);
        if (!mask)
            break;
        size_t n_bytes = CPU_ALLOC_SIZE(width);
        int cause = sched_getaffinity(0, n_bytes, mask) ? errno : 0;
        int n = cause ? 0 : CPU_COUNT_S(n_bytes, mask);
        CPU_FREE(mask);
        if (cause != EINVAL)
            return n;
    }
    return 0;
}

static int count_launcher(const char *root)
{
    long long parent = take_number(open_file("%s/proc/self/status", root), "PPid:");
    return take_list(open_file("%s/proc/%lld/status", root, parent), "Cpus_allowed_list:");
}

static int count_ranks(const char *variable)
{
    const char *value = getenv(variable);
    if (!value)
        return 0;
    char *end;
    long n = strtol(value, &end, 10);
    return !*end && n > 0 && n <= MAX_CORES ? (int)n : 0;
}

static int count_quota(long long quota_us, long long period_us)
{
    if (quota_us <= 0 || period_us <= 0)
        return 0;
    return (int)min_i64(max_i64(quota_us / period_us, 1), MAX_CORES);
}

/* Each of these adds the limits of the cgroup at path to *found. */
typedef void cgroup_reader(const char *root, const char *path, cores *found);

static void read_v2(const char *root, const char *path, cores *found)
{
    char *line = take_line(open_file("%s/sys/fs/cgroup%s/cpu.max", root, path), "");
    if (line) {
        char *period;
        long long quota_us = strtoll(line, &period, 10); /* "max" reads as 0 */
        found->n_quota = tighter(found->n_quota, count_quota(quota_us, strtoll(period, NULL, 10)));
        free(line);
    }
    FILE *cpuset = open_file("%s/sys/fs/cgroup%s/cpuset.cpus.effective", root, path);
    found->n_cpuset = tighter(found->n_cpuset, take_list(cpuset, ""));
}

static void read_v1_cpu(const char *root, const char *path, cores *found)
{
    FILE *quota = open_file("%s/sys/fs/cgroup/cpu%s/cpu.cfs_quota_us", root, path);
    FILE *period = open_file("%s/sys/fs/cgroup/cpu%s/cpu.cfs_period_us", root, path);
    int n = count_quota(take_number(quota, ""), take_number(period, ""));
    found->n_quota = tighter(found->n_quota, n);
}

static void read_v1_cpuset(const char *root, const char *path, cores *found)
{
    FILE *cpuset = open_file("%s/sys/fs/cgroup/cpuset%s/cpuset.cpus", root, path);
    found->n_cpuset = tighter(found->n_cpuset, take_list(cpuset, ""));
}

/* Reads a line of /proc/self/cgroup, "ID:CONTROLLER,...:PATH", and consumes it. */
static void read_hierarchy(const char *root, char *line, cores *found)
{
    strsep(&line, ":");
    char *controllers = strsep(&line, ":");
    char *path = strsep(&line, "\n");
    if (!path)
        return;
    cgroup_reader *readers[3] = {*controllers ? NULL : read_v2};
    for (const char *name; (name = strsep(&controllers, ","));) {
        if (strcmp(name, "cpu") == 0)
            readers[1] = read_v1_cpu;
        if (strcmp(name, "cpuset") == 0)
            readers[2] = read_v1_cpuset;
    }
    /* An ancestor's limit binds too. And a container may see its host's path while only its own
     * cgroup is mounted, at the top. */
    for (char *cut = strchr(path, '\0'); cut; cut = strrchr(path, '/')) {
        *cut = '\0';
        for (size_t i = 0; i < ARRAY_LENGTH(readers); i++) {
            if (readers[i])
                readers[i](root, path, found);
        }
    }
}

static void read_cgroups(const char *root, cores *found)
{
    FILE *file = open_file("%s/proc/self/cgroup", root);
    if (!file)
        return;
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, file) > 0)
        read_hierarchy(root, line, found);
    free(line);
    fclose(file);
}

cores cores_probe(const char *root)
{
    cores found = {
        .n_allowed = count_allowed(),
        .n_launcher = count_launcher(root),
        .n_ranks = count_ranks("LOCAL_WORLD_SIZE"),
    };
    if (!found.n_ranks)
        found.n_ranks = count_ranks("LOCAL_SIZE");
    read_cgroups(root, &found);
    return found;
}

int cores_share(cores found)
{
    /* The parent may be a daemon outside the job's cpuset, as Slurm's is. */
    int n_launcher = found.n_launcher ? tighter(found.n_launcher, found.n_cpuset) : 0;
    int n_shared = (int)max_i64(n_launcher, found.n_allowed);
    int share = tighter(n_shared, found.n_quota) / (int)max_i64(found.n_ranks, 1);
    return tighter((int)max_i64(share, 1), found.n_allowed);
}

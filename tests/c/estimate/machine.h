/* A made-up machine: a folder that stands for "/". */
#ifndef MUSTER_TESTS_ESTIMATE_MACHINE_H
#define MUSTER_TESTS_ESTIMATE_MACHINE_H

#include "check.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/text.h"

#define GIB (INT64_C(1) << 30)
#define ON_A_NEW_ROOT(test) cmocka_unit_test_setup_teardown(test, create_root, remove_root)

static char root[64];

static inline int create_root(void **state __attribute__((unused)))
{
    snprintf(root, sizeof root, "/tmp/muster-machine-XXXXXX");
    return mkdtemp(root) ? 0 : -1;
}

static inline int remove_entry(const char *path, const struct stat *file, int kind, struct FTW *at)
{
    (void)file, (void)kind, (void)at;
    return remove(path);
}

static inline int remove_root(void **state __attribute__((unused)))
{
    return nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

/* A path, valid until the next call. */
__attribute__((format(printf, 1, 2))) static inline const char *path_of(const char *format, ...)
{
    static char path[256];
    va_list args;
    va_start(args, format);
    vsnprintf(path, sizeof path, format, args);
    va_end(args);
    return path;
}

/* Writes a file under the root, with its folders. */
__attribute__((format(printf, 2, 3))) static inline void put(const char *name, const char *format,
                                                             ...)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root) + 1; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");
    require(file, "cannot write %s\n", path);
    va_list args;
    va_start(args, format);
    vfprintf(file, format, args);
    va_end(args);
    fclose(file);
}

static inline void put_host(int total_gib, int available_gib, int swap_gib)
{
    put("proc/meminfo", "MemTotal: %d kB\nMemFree: 1 kB\nMemAvailable: %d kB\nSwapTotal: %d kB\n",
        total_gib << 20, available_gib << 20, swap_gib << 20);
}

#endif

#include "probe/capacity.h"

#include <errno.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/array.h"
#include "base/file.h"

enum {
    MAX_FILE_BYTES = 1 << 20,
    KIB = 1024,
};

/* Beyond any machine, and low enough to add up. It is also how cgroups say "no limit". */
#define UNLIMITED (INT64_C(1) << 56)

/* A file that cannot be read gives no text. The caller clears it. */
static text read_file(const char *folder, const char *name)
{
    text path = {0};
    text contents = {0};
    text_format(&path, "%s/%s", folder, name);
    if (file_read(text_view(&path), MAX_FILE_BYTES, &contents, NULL) < 0)
        text_clear(&contents);
    text_clear(&path);
    return contents;
}

/* The number after `key` at the start of a line, times the unit; or else `otherwise`. */
static int64_t read_number(const char *folder, const char *name, const char *key, int64_t unit,
                           int64_t otherwise)
{
    text contents = read_file(folder, name);
    const char *line = text_view(&contents);
    while (line && strncmp(line, key, strlen(key)) != 0) {
        line = strchr(line, '\n');
        line = line ? line + 1 : NULL;
    }
    int64_t found = otherwise;
    if (line) {
        char *end = NULL;
        int64_t number = strtoll(line + strlen(key), &end, 10);
        if (end != line + strlen(key) && number >= 0)
            found = min_i64(number, UNLIMITED / unit) * unit;
    }
    text_clear(&contents);
    return found;
}

/* FNV-1a. Containers of one host share its boot's id, but so do clones of a virtual machine. With
 * the name as well, two hosts are never taken for one. */
static int64_t identify(const char *root, const char *kind, uint64_t device, uint64_t inode)
{
    char host[HOST_NAME_MAX + 1] = "";
    (void)gethostname(host, sizeof host - 1);
    text words = read_file(root, "proc/sys/kernel/random/boot_id");
    text_format(&words, " %s %s %ju %ju", host, kind, (uintmax_t)device, (uintmax_t)inode);
    uint64_t hash = 0xCBF29CE484222325U;
    for (const char *c = text_view(&words); *c; c++)
        hash = (hash ^ (unsigned char)*c) * 0x100000001B3U;
    text_clear(&words);
    return (int64_t)(hash >> 2) + 1;
}

/* A long path is shown by its end. */
static void name_source(capacity *out, const char *before, const char *path)
{
    text shown = {0};
    text_add_printable(&shown, path, strlen(path));
    const char *tail = text_view(&shown);
    size_t room = sizeof out->source - strlen(before) - sizeof "...";
    bool is_cut = shown.n_bytes > room;
    tail += is_cut ? shown.n_bytes - room : 0;
    while (((unsigned char)*tail & 0xC0) == 0x80)
        tail++;
    snprintf(out->source, sizeof out->source, "%s%s%s", before, is_cut ? "..." : "", tail);
    text_clear(&shown);
}

typedef struct {
    const char *root;
    int64_t host_bytes, swap_bytes;
    capacity *found;
    int n_found;
} survey;

static void read_host(survey *s)
{
    static const char FILE_NAME[] = "proc/meminfo";
    s->host_bytes = read_number(s->root, FILE_NAME, "MemTotal:", KIB, UNLIMITED);
    s->swap_bytes = read_number(s->root, FILE_NAME, "SwapTotal:", KIB, 0);
    if (s->host_bytes == UNLIMITED)
        return;
    int64_t available = read_number(s->root, FILE_NAME, "MemAvailable:", KIB, s->host_bytes);
    s->found[s->n_found++] = (capacity){
        .id = identify(s->root, "host", 0, 0),
        .limit_bytes = s->host_bytes,
        .used_bytes = max_i64(s->host_bytes - available, 0),
        .slack_bytes = s->swap_bytes,
        .source = "the host's memory",
    };
}

static int64_t read_stat(const char *folder, const char *key)
{
    return read_number(folder, "memory.stat", key, 1, 0);
}

static capacity read_v2(const char *folder)
{
    return (capacity){
        .limit_bytes = read_number(folder, "memory.max", "", 1, UNLIMITED),
        .used_bytes = read_stat(folder, "anon ") + read_stat(folder, "shmem "),
        .slack_bytes = read_number(folder, "memory.swap.max", "", 1, UNLIMITED),
    };
}

/* At the top of what is mounted, the statistics also tell of ancestors that a container hides. */
static capacity read_v1(const char *folder, bool is_top)
{
    int64_t limit = read_number(folder, "memory.limit_in_bytes", "", 1, UNLIMITED);
    if (is_top)
        limit = read_number(folder, "memory.stat", "hierarchical_memory_limit ", 1, limit);
    int64_t with_swap =
        read_number(folder, "memory.stat", "hierarchical_memsw_limit ", 1, UNLIMITED);
    return (capacity){
        .limit_bytes = limit,
        .used_bytes = read_stat(folder, "total_rss ") + read_stat(folder, "total_shmem "),
        .slack_bytes = max_i64(with_swap - limit, 0),
    };
}

static void add_cgroup(survey *s, const char *folder, const char *path, capacity found)
{
    struct stat facts;
    if (found.limit_bytes >= s->host_bytes || s->n_found == CAPACITY_MAX_MEMORIES ||
        stat(folder, &facts) < 0)
        return;
    /* Not by its path, which differs between namespaces. */
    found.id = identify(s->root, "cgroup", facts.st_dev, facts.st_ino);
    found.slack_bytes = min_i64(found.slack_bytes, s->swap_bytes);
    name_source(&found, "the limit of cgroup ", *path ? path : "/");
    s->found[s->n_found++] = found;
}

/* A container may see its host's path while only its own cgroup is mounted, at the top. */
static void read_ancestry(survey *s, char *path, bool is_v1)
{
    bool is_own = true;
    for (char *cut = strcmp(path, "/") == 0 ? path : strchr(path, '\0'); cut;
         cut = strrchr(path, '/')) {
        *cut = '\0';
        text folder = {0};
        text_format(&folder, "%s/sys/fs/cgroup%s%s", s->root, is_v1 ? "/memory" : "", path);
        const char *at = text_view(&folder);
        if (!is_v1)
            add_cgroup(s, at, path, read_v2(at));
        else if (is_own || read_number(at, "memory.use_hierarchy", "", 1, 1))
            add_cgroup(s, at, path, read_v1(at, !*path));
        is_own &= access(at, F_OK) < 0;
        text_clear(&folder);
    }
}

/* Reads a line of /proc/self/cgroup, "ID:CONTROLLER,...:PATH", and consumes it. */
static void read_hierarchy(survey *s, char *line)
{
    strsep(&line, ":");
    char *controllers = strsep(&line, ":");
    /* A path that climbs lies outside this namespace, whose limits then do not bind it. */
    if (!line || strncmp(line, "/..", 3) == 0)
        return;
    if (!*controllers) {
        read_ancestry(s, line, false);
        return;
    }
    for (const char *name; (name = strsep(&controllers, ","));) {
        if (strcmp(name, "memory") == 0)
            read_ancestry(s, line, true);
    }
}

int capacity_list_memories(const char *root, capacity out[CAPACITY_MAX_MEMORIES])
{
    survey s = {.root = root, .found = out};
    read_host(&s);
    text cgroups = read_file(root, "proc/self/cgroup");
    for (char *rest = cgroups.bytes, *line; (line = strsep(&rest, "\n"));)
        read_hierarchy(&s, line);
    text_clear(&cgroups);
    return s.n_found;
}

int64_t capacity_own_bytes(const char *root)
{
    return read_number(root, "proc/self/status", "RssAnon:", KIB, 0);
}

static bool find_nearest_existing(const char *folder, char path[PATH_MAX], struct stat *facts)
{
    if (snprintf(path, PATH_MAX, "%s%s", *folder == '/' ? "" : "./", folder) >= PATH_MAX)
        return false;
    while (stat(path, facts) < 0) {
        char *cut = strrchr(path, '/');
        if (errno != ENOENT || !cut || strcmp(path, "/") == 0)
            return false;
        cut[cut == path] = '\0';
    }
    return true;
}

bool capacity_read_disk(const char *root, const char *folder, capacity *out, bool *is_memory)
{
    char path[PATH_MAX];
    struct stat facts;
    struct statfs system;
    *is_memory = false;
    if (!find_nearest_existing(folder, path, &facts) || statfs(path, &system) < 0)
        return false;
    *is_memory = system.f_type == TMPFS_MAGIC || (uint32_t)system.f_type == RAMFS_MAGIC;
    int64_t block_bytes = system.f_frsize > 0 ? system.f_frsize : system.f_bsize;
    /* Some file systems give no figures, and some give absurd ones. */
    if (block_bytes <= 0 || system.f_blocks == 0 || system.f_bavail > system.f_bfree ||
        system.f_bfree > (uint64_t)(UNLIMITED / block_bytes))
        return false;
    int64_t n_reserved = geteuid() == 0 ? (int64_t)(system.f_bfree - system.f_bavail) : 0;
    *out = (capacity){
        .id = identify(root, "disk", facts.st_dev, 0),
        .limit_bytes = (int64_t)system.f_bavail * block_bytes,
        .slack_bytes = n_reserved * block_bytes,
    };
    name_source(out, "the free space under ", path);
    return true;
}

#include "probe/oom.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "base/array.h"
#include "base/file.h"

/* Beyond any machine. It is also how version 1 says "no limit". */
#define UNLIMITED (INT64_C(1) << 56)

enum {
    MAX_FILE_BYTES = 1 << 20
};

/* A memory cgroup. */
typedef struct {
    const char *root;
    bool is_v1;
    char path[PATH_MAX]; /* "" for the top */
} level;

/* The number after `key` at the start of a line, or -1. */
static int64_t read_number(const char *folder, const char *name, const char *key)
{
    text path = {0};
    text contents = {0};
    text_format(&path, "%s/%s", folder, name);
    int64_t found = -1;
    if (file_read(text_view(&path), MAX_FILE_BYTES, &contents, NULL) == 0) {
        for (char *rest = contents.bytes, *line; found < 0 && (line = strsep(&rest, "\n"));) {
            if (strncmp(line, key, strlen(key)) != 0)
                continue;
            char *end = NULL;
            int64_t number = strtoll(line + strlen(key), &end, 10);
            if (end != line + strlen(key) && number >= 0)
                found = min_i64(number, UNLIMITED);
        }
    }
    text_clear(&path);
    text_clear(&contents);
    return found;
}

static int64_t read_level(const level *at, const char *name, const char *key)
{
    text folder = {0};
    text_format(&folder, "%s/sys/fs/cgroup%s%s", at->root, at->is_v1 ? "/memory" : "", at->path);
    int64_t found = read_number(text_view(&folder), name, key);
    text_clear(&folder);
    return found;
}

static bool names_memory(char *controllers)
{
    for (const char *name; (name = strsep(&controllers, ","));) {
        if (strcmp(name, "memory") == 0)
            return true;
    }
    return false;
}

/* Reads lines of "ID:CONTROLLER,...:PATH". Where both versions are mounted, the first has memory.
 */
static bool find_own(const char *root, level *out)
{
    text path = {0};
    text lines = {0};
    text_format(&path, "%s/proc/self/cgroup", root);
    (void)file_read(text_view(&path), MAX_FILE_BYTES, &lines, NULL);
    *out = (level){.root = root};
    bool is_found = false;
    for (char *rest = lines.bytes, *line; !out->is_v1 && (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        if (!line || (*controllers && !names_memory(controllers)))
            continue;
        out->is_v1 = *controllers;
        /* A path that climbs lies outside this namespace. */
        is_found = strncmp(line, "/..", 3) != 0;
        snprintf(out->path, sizeof out->path, "%s", strcmp(line, "/") == 0 ? "" : line);
    }
    text_clear(&path);
    text_clear(&lines);
    return is_found;
}

static bool climb(level *at)
{
    char *slash = strrchr(at->path, '/');
    if (slash)
        *slash = '\0';
    return slash;
}

/* Version 1 also counts a hit that dropping caches has mended. */
static int64_t count_hits(const level *at)
{
    if (!at->is_v1)
        return read_level(at, "memory.events", "oom ");
    return read_level(at, "memory.failcnt", "") +
           max_i64(read_level(at, "memory.memsw.failcnt", ""), 0);
}

/* At the top of what is mounted, version 1 also tells of ancestors that a container hides. */
static int64_t read_limit(const level *at)
{
    if (!at->is_v1)
        return read_level(at, "memory.max", "");
    int64_t above = *at->path ? -1 : read_level(at, "memory.stat", "hierarchical_memory_limit ");
    return above > 0 ? above : read_level(at, "memory.limit_in_bytes", "");
}

/* Some kernels count no hits of the limit that includes swap, but all keep the peak. */
static bool has_peaked(const level *at, int64_t limit_bytes)
{
    return at->is_v1 &&
           read_level(at, "memory.max_usage_in_bytes", "") >= limit_bytes - limit_bytes / 64;
}

oom_mark oom_mark_now(const char *root)
{
    oom_mark mark = {read_number(root, "proc/vmstat", "oom_kill "), -1, {0}};
    level at;
    bool has_level = find_own(root, &at);
    for (int i = 0; i < OOM_MAX_LEVELS && has_level; i++, has_level = climb(&at)) {
        /* The nearest that counts: a leaf may lack the controller, or not be mounted. */
        if (mark.n_own_kills < 0)
            mark.n_own_kills =
                read_level(&at, at.is_v1 ? "memory.oom_control" : "memory.events", "oom_kill ");
        mark.n_hits[i] = count_hits(&at);
    }
    return mark;
}

/* The nearest limit that was hit, since version 2 counts a hit in every ancestor too. */
static void find_limit(const oom_mark *then, const oom_mark *now, const char *root, oom_news *out)
{
    level at;
    bool has_level = find_own(root, &at);
    for (int i = 0; i < OOM_MAX_LEVELS && has_level; i++, has_level = climb(&at)) {
        int64_t limit = read_limit(&at);
        bool is_hit = now->n_hits[i] > then->n_hits[i];
        if (limit <= 0 || limit == UNLIMITED ||
            !(is_hit || (!out->limit_bytes && has_peaked(&at, limit))))
            continue;
        out->limit_bytes = limit;
        snprintf(out->cgroup, sizeof out->cgroup, "%.500s", *at.path ? at.path : "/");
        if (is_hit)
            return;
    }
}

static oom_verdict judge(const oom_mark *then, const oom_mark *now)
{
    bool knows_own = then->n_own_kills >= 0 && now->n_own_kills >= 0;
    bool knows_host = then->n_host_kills >= 0 && now->n_host_kills >= 0;
    if (knows_own && now->n_own_kills > then->n_own_kills)
        return OOM_HERE;
    if (knows_host && now->n_host_kills > then->n_host_kills)
        return knows_own ? OOM_ELSEWHERE : OOM_ON_HOST;
    return knows_own || knows_host ? OOM_NONE : OOM_UNKNOWN;
}

oom_news oom_since(const oom_mark *mark, const char *root)
{
    oom_mark now = oom_mark_now(root);
    int64_t host_kib = read_number(root, "proc/meminfo", "MemTotal:");
    oom_news news = {
        .verdict = judge(mark, &now),
        .host_bytes = min_i64(max_i64(host_kib, 0), UNLIMITED / 1024) * 1024,
    };
    find_limit(mark, &now, root, &news);
    return news;
}

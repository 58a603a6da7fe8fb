#include "probe/oom.h"

#include <stdio.h>

#include "base/array.h"
#include "probe/cgroup.h"
#include "probe/figures.h"

/* -1 if it is not there. */
static int64_t read_level(const cgroup *at, const char *name, const char *key)
{
    text folder = cgroup_folder(at);
    int64_t found = figures_read(text_view(&folder), name, key, 1, -1);
    text_clear(&folder);
    return found;
}

/* Version 1 also counts a hit that dropping caches has mended. */
static int64_t count_hits(const cgroup *at)
{
    if (!at->is_v1)
        return read_level(at, "memory.events", "oom ");
    return read_level(at, "memory.failcnt", "") +
           max_i64(read_level(at, "memory.memsw.failcnt", ""), 0);
}

/* At the top of what is mounted, version 1 also tells of ancestors that a container hides. */
static int64_t read_limit(const cgroup *at)
{
    if (!at->is_v1)
        return read_level(at, "memory.max", "");
    int64_t above = *at->path ? -1 : read_level(at, "memory.stat", "hierarchical_memory_limit ");
    return above > 0 ? above : read_level(at, "memory.limit_in_bytes", "");
}

/* Some kernels count no hits of the limit that includes swap, but all keep the peak. */
static bool has_peaked(const cgroup *at, int64_t limit_bytes)
{
    return at->is_v1 &&
           read_level(at, "memory.max_usage_in_bytes", "") >= limit_bytes - limit_bytes / 64;
}

oom_mark oom_mark_now(const char *root)
{
    oom_mark mark = {figures_read(root, "proc/vmstat", "oom_kill ", 1, -1), -1, {0}};
    cgroup at;
    bool has_level = cgroup_find_own(root, &at);
    for (int i = 0; i < OOM_MAX_LEVELS && has_level; i++, has_level = cgroup_climb(&at)) {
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
    cgroup at;
    bool has_level = cgroup_find_own(root, &at);
    for (int i = 0; i < OOM_MAX_LEVELS && has_level; i++, has_level = cgroup_climb(&at)) {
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
    oom_news news = {
        .verdict = judge(mark, &now),
        .host_bytes = figures_read(root, "proc/meminfo", "MemTotal:", 1024, 0),
    };
    find_limit(mark, &now, root, &news);
    return news;
}

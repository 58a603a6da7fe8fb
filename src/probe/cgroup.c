#include "probe/cgroup.h"

#include <stdio.h>
#include <string.h>

#include "probe/figures.h"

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
bool cgroup_find_own(const char *root, cgroup *out)
{
    text lines = figures_read_file(root, "proc/self/cgroup");
    *out = (cgroup){.root = root};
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
    text_clear(&lines);
    return is_found;
}

bool cgroup_climb(cgroup *at)
{
    char *slash = strrchr(at->path, '/');
    if (slash)
        *slash = '\0';
    return slash;
}

text cgroup_folder(const cgroup *at)
{
    text folder = {0};
    text_format(&folder, "%s/sys/fs/cgroup%s%s", at->root, at->is_v1 ? "/memory" : "", at->path);
    return folder;
}

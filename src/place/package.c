#include "place/package.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "base/text.h"

/* Where installers put packages, from the folder above bin. */
static const char *const PATTERNS[] = {
    "lib/python3*/site-packages/muster",   /* a venv, conda, --user, --prefix */
    "lib64/python3*/site-packages/muster", /* Red Hat, SUSE */
    "lib/python3*/dist-packages/muster",   /* Debian */
    "muster",                              /* --target */
};

/* An editable install has its library here and its sources elsewhere, so it does not count. */
static bool is_package(const char *folder)
{
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/__init__.py", folder) < PATH_MAX &&
           access(path, R_OK) == 0 &&
           snprintf(path, sizeof path, "%s/native/libmuster.so", folder) < PATH_MAX &&
           access(path, R_OK) == 0;
}

static bool search(const char *prefix, const char *pattern, char out[PATH_MAX])
{
    text whole = {0};
    for (; *prefix; prefix++)
        text_format(&whole, "%s%c", strchr("*?[\\", *prefix) ? "\\" : "", *prefix);
    text_format(&whole, "/%s", pattern);
    glob_t matches = {0};
    bool is_found = false;
    if (!whole.failed && glob(text_view(&whole), 0, NULL, &matches) == 0) {
        for (size_t i = 0; i < matches.gl_pathc && !is_found; i++)
            is_found = is_package(matches.gl_pathv[i]) && realpath(matches.gl_pathv[i], out);
    }
    globfree(&matches);
    text_clear(&whole);
    if (!is_found)
        out[0] = '\0';
    return is_found;
}

package package_find_under(const char *prefix)
{
    package found = {0};
    found.is_dist = search(prefix, "python/muster", found.folder);
    for (size_t i = 0; i < ARRAY_LENGTH(PATTERNS) && !found.folder[0]; i++)
        search(prefix, PATTERNS[i], found.folder);
    return found;
}

package package_find(void)
{
    char prefix[PATH_MAX];
    if (!realpath("/proc/self/exe", prefix))
        return (package){0};
    for (int i = 0; i < 2; i++) {
        char *slash = strrchr(prefix, '/');
        if (slash)
            *slash = '\0';
    }
    return package_find_under(prefix);
}

void package_share(const package *p, const word_list *environment, word_list *changes)
{
    if (!p->is_dist)
        return;
    const char *given = words_get(environment, "PYTHONPATH");
    text path = {0}, last = {0};
    text_format(&path, "%s%s", given && given[0] ? ":" : "", given ? given : "");
    text_format(&last, ":%.*s", (int)(strrchr(p->folder, '/') - p->folder), p->folder);
    const char *colon = strrchr(text_view(&path), ':');
    if (!colon || strcmp(colon, text_view(&last)) != 0)
        text_add(&path, text_view(&last));
    changes->failed |= path.failed || last.failed;
    if (!changes->failed)
        words_set(changes, "PYTHONPATH", text_view(&path) + 1);
    text_clear(&path);
    text_clear(&last);
}

/* The shim's entries in PYTHONPATH and PATH. */
#include "shim/shim.h"

#include <string.h>

#include "base/program.h"

/* Whether the entry is .../muster-shim-NAME, followed by `ending`. */
static bool is_shims(const char *entry, size_t n_bytes, const char *ending)
{
    size_t n_ending = strlen(ending);
    if (n_bytes < n_ending || memcmp(entry + n_bytes - n_ending, ending, n_ending) != 0)
        return false;
    const char *slash = memrchr(entry, '/', n_bytes - n_ending);
    return slash && strncmp(slash + 1, SHIM_PREFIX, strlen(SHIM_PREFIX)) == 0;
}

/* Appends each entry that is no shim's behind a colon, and returns whether there was another. */
static bool add_others(const char *entries, const char *ending, text *out)
{
    bool has_shim = false;
    for (const char *next = entries && entries[0] ? entries : NULL; next;) {
        size_t n_bytes = strcspn(next, ":");
        if (is_shims(next, n_bytes, ending))
            has_shim = true;
        else
            text_format(out, ":%.*s", (int)n_bytes, next);
        next = next[n_bytes] ? next + n_bytes + 1 : NULL;
    }
    return has_shim;
}

bool shim_is_on(const char *python_path, const char *path)
{
    text others = {0};
    bool is_on = add_others(python_path, "", &others) || add_others(path, "/bin", &others);
    text_clear(&others);
    return is_on;
}

static void put_first(const char *name, const char *entries, const char *folder, const char *ending,
                      word_list *changes)
{
    text value = {0};
    text_format(&value, "%s%s", folder, ending);
    add_others(entries, ending, &value);
    words_set(changes, name, text_view(&value));
    changes->failed |= value.failed;
    text_clear(&value);
}

void shim_turn_on(const char *folder, const word_list *environment, word_list *changes)
{
    put_first("PYTHONPATH", words_get(environment, "PYTHONPATH"), folder, "", changes);
    const char *path = words_get(environment, "PATH");
    put_first("PATH", path ? path : PROGRAM_DEFAULT_PATH, folder, "/bin", changes);
}

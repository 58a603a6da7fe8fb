#include "probe/processor.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/array.h"
#include "probe/sysfs.h"

/* Of a line "NAME : VALUE". */
static void copy_value(const sysfs_file *file, const char *name, char *out, size_t capacity)
{
    const char *value = sysfs_find(file, name);
    value += strspn(value, ": ");
    snprintf(out, capacity, "%.*s", (int)strcspn(value, "\n"), value);
}

static void remove_all(char *string, const char *part)
{
    for (char *at; (at = strstr(string, part));)
        memmove(at, at + strlen(part), strlen(at + strlen(part)) + 1);
}

/* "Intel(R) Xeon(R) CPU E5-2680 v3 @ 2.50GHz" is "Intel Xeon E5-2680 v3" to people. */
static void shorten(char *model, char *out, size_t capacity)
{
    remove_all(model, "(R)");
    remove_all(model, "(TM)");
    remove_all(model, "(tm)");
    *out = '\0';
    for (const char *word; (word = strsep(&model, " ")) && *word != '@';) {
        size_t n_bytes = strlen(out);
        if (*word && strcmp(word, "CPU") != 0 && strcmp(word, "Processor") != 0 &&
            !strstr(word, "-Core"))
            snprintf(out + n_bytes, capacity - n_bytes, "%s%s", n_bytes ? " " : "", word);
    }
    if (!*out)
        snprintf(out, capacity, "processor");
}

processor processor_read(const char *root)
{
    sysfs_file file = sysfs_read(AT_FDCWD, "%s/proc/cpuinfo", root);
    processor p;
    char model[sizeof p.model];
    copy_value(&file, "model name", model, sizeof model);
    shorten(model, p.model, sizeof p.model);
    copy_value(&file, "flags", p.flags, sizeof p.flags);
    if (!*p.flags)
        copy_value(&file, "Features", p.flags, sizeof p.flags);
    return p;
}

bool processor_has(const processor *p, const char *flag)
{
    for (const char *at = p->flags; *at; at += strspn(at, " ")) {
        size_t n_bytes = strcspn(at, " ");
        if (n_bytes == strlen(flag) && strncmp(at, flag, n_bytes) == 0)
            return true;
        at += n_bytes;
    }
    return false;
}

const char *processor_level(const processor *p)
{
    static const struct {
        const char *name, *flags[9];
    } LEVELS[] = {
        {"x86-64", {"sse2"}},
        {"x86-64-v2", {"cx16", "lahf_lm", "popcnt", "pni", "ssse3", "sse4_1", "sse4_2"}},
        {"x86-64-v3", {"avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe"}},
        {"x86-64-v4", {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}},
    };
    const char *highest = NULL;
    for (size_t i = 0; i < ARRAY_LENGTH(LEVELS); i++) {
        for (const char *const *flag = LEVELS[i].flags; *flag; flag++) {
            if (!processor_has(p, *flag))
                return highest;
        }
        highest = LEVELS[i].name;
    }
    return highest;
}

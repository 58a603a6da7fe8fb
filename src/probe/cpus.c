#include "probe/cpus.h"

#include <ctype.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"

/* On a 64-bit machine the kernel's mask is laid out as ours is. */
cpus cpus_allowed(void)
{
    cpus set = {0};
    return sched_getaffinity(0, sizeof set.bits, (cpu_set_t *)set.bits) == 0 ? set : (cpus){0};
}

int cpus_bind(const cpus *set)
{
    return sched_setaffinity(0, sizeof set->bits, (const cpu_set_t *)set->bits);
}

int cpus_count(const cpus *set)
{
    int n = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(set->bits); i++)
        n += set->bits[i] ? __builtin_popcountll(set->bits[i]) : 0;
    return n;
}

int cpus_next(const cpus *set, int from)
{
    for (; from < CPUS_MAX; from += 64 - from % 64) {
        uint64_t rest = set->bits[from / 64] >> (from % 64);
        if (rest)
            return from + __builtin_ctzll(rest);
    }
    return -1;
}

bool cpus_has(const cpus *set, int cpu)
{
    return cpu >= 0 && cpu < CPUS_MAX && (set->bits[cpu / 64] >> (cpu % 64) & 1);
}

bool cpus_equal(const cpus *a, const cpus *b)
{
    return memcmp(a->bits, b->bits, sizeof a->bits) == 0;
}

void cpus_add(cpus *set, int cpu)
{
    set->bits[cpu / 64] |= UINT64_C(1) << (cpu % 64);
}

void cpus_add_all(cpus *set, const cpus *other)
{
    for (size_t i = 0; i < ARRAY_LENGTH(set->bits); i++)
        set->bits[i] |= other->bits[i];
}

void cpus_keep(cpus *set, const cpus *other)
{
    for (size_t i = 0; i < ARRAY_LENGTH(set->bits); i++)
        set->bits[i] &= other->bits[i];
}

void cpus_remove(cpus *set, const cpus *other)
{
    for (size_t i = 0; i < ARRAY_LENGTH(set->bits); i++)
        set->bits[i] &= ~other->bits[i];
}

cpus cpus_parse(const char *list)
{
    cpus set = {0};
    while (isdigit((unsigned char)*list)) {
        char *end;
        long first = strtol(list, &end, 10);
        long last = *end == '-' ? strtol(end + 1, &end, 10) : first;
        for (long cpu = first; cpu <= last && cpu < CPUS_MAX; cpu++)
            cpus_add(&set, (int)cpu);
        list = *end == ',' ? end + 1 : "";
    }
    return set;
}

void cpus_show(const cpus *set, text *out)
{
    const char *separator = "";
    for (int first, last = -1; (first = cpus_next(set, last + 1)) >= 0; separator = ",") {
        for (last = first; cpus_has(set, last + 1);)
            last++;
        text_format(out, "%s%d", separator, first);
        if (last > first)
            text_format(out, "-%d", last);
    }
}

/* A set of logical CPUs. */
#ifndef MUSTER_PROBE_CPUS_H
#define MUSTER_PROBE_CPUS_H

#include <stdbool.h>
#include <stdint.h>

#include "base/text.h"

enum {
    CPUS_MAX = 4096
};

/* Plain data: zeroed, it is empty. */
typedef struct {
    uint64_t bits[CPUS_MAX / 64];
} cpus;

/* Those that the calling thread may run on; empty if that is unknown. */
cpus cpus_allowed(void);

/* Confines the calling thread. Safe between fork() and exec(). */
int cpus_bind(const cpus *set);

int cpus_count(const cpus *set);

/* The lowest that is at least `from`; -1 if there is none. */
int cpus_next(const cpus *set, int from);

bool cpus_has(const cpus *set, int cpu);
bool cpus_equal(const cpus *a, const cpus *b);
void cpus_add(cpus *set, int cpu);

/* Union, intersection and difference, in place. */
void cpus_add_all(cpus *set, const cpus *other);
void cpus_keep(cpus *set, const cpus *other);
void cpus_remove(cpus *set, const cpus *other);

/* Reads the kernel's list form, as far as it is sound and below CPUS_MAX. */
cpus cpus_parse(const char *list);

/* Appends the kernel's list form, such as "1-7,65-71". */
void cpus_show(const cpus *set, text *out);

#endif

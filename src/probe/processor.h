/* This machine's kind of processor, from /proc/cpuinfo. */
#ifndef MUSTER_PROBE_PROCESSOR_H
#define MUSTER_PROBE_PROCESSOR_H

#include <stdbool.h>

typedef struct {
    char model[96];   /* "AMD EPYC 7763"; "processor" if the kernel names none */
    char flags[4096]; /* with spaces between; "" if unknown */
} processor;

/* `root` is "" for this machine's own /proc. */
processor processor_read(const char *root);

bool processor_has(const processor *p, const char *flag);

/* The highest of "x86-64", "x86-64-v2" and so on that it can run; NULL if it is no x86. */
const char *processor_level(const processor *p);

#endif

/* A death by one of the signals that a process brings upon itself. */
#ifndef MUSTER_DIAGNOSE_CRASH_H
#define MUSTER_DIAGNOSE_CRASH_H

#include "diagnose/finding.h"
#include "diagnose/record.h"

/* Whether it is SIGILL, SIGSEGV, SIGBUS, SIGFPE or SIGABRT. */
bool crash_is_signal(int signal_number);

/* `who` starts the summary. The record may be a zeroed one. */
void crash_explain(const char *who, int signal_number, const record *r, const char *root,
                   finding *out);

#endif

/* Signals by the names that people search for. glibc has them only from 2.32. */
#ifndef MUSTER_DIAGNOSE_SIGNAL_NAME_H
#define MUSTER_DIAGNOSE_SIGNAL_NAME_H

/* "SIGSEGV" for SIGSEGV, and so on for the signals that end a process; else "a signal". */
const char *signal_name(int signal_number);

#endif

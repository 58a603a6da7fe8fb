/* What inside/trap.c leaves in TRAP_PATH.PID when a signal kills a process. It is lines, with
 * numbers in hex, and may stop anywhere:
 *
 *   signal N, code N, forked 0|1, machine x86_64|aarch64
 *   sender PID                        if a process sent the signal; for a fault, instead:
 *   address N, stack N, target PLACE, opcode BYTE...
 *   frame PLACE                       where it happened, then each caller
 *   symbol OFFSET NAME                of the frame before, if the loader knows one
 *   end
 *
 * A PLACE is "OFFSET SIZE MTIME PATH" of the mapped file, or nothing for an unmapped address.
 * Python's stacks come among these lines, or alone, as faulthandler writes them. */
#ifndef MUSTER_DIAGNOSE_RECORD_H
#define MUSTER_DIAGNOSE_RECORD_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/text.h"
#include "probe/symbol.h"

enum {
    RECORD_MAX_FRAMES = 32,
    RECORD_MAX_OPCODE_BYTES = 15,
};

typedef struct {
    bool is_mapped;
    const char *path; /* as the process saw it; "" if no file is there */
    uint64_t offset, file_bytes, file_time_s;
    symbol symbol; /* its name is "" if unknown */
} record_place;

/* Zeroed, it knows nothing. Release it with record_clear(). */
typedef struct {
    int signal; /* 0 without the C handler */
    int code;   /* si_code */
    pid_t pid, sender;
    bool is_forked, is_fault, is_aarch64;
    uint64_t address, stack;
    record_place target;
    uint8_t opcode[RECORD_MAX_OPCODE_BYTES];
    size_t n_opcode_bytes;
    record_place frames[RECORD_MAX_FRAMES];
    int n_frames;
    text python;           /* the stack of the thread that died, or else of the main thread */
    bool is_python_thread; /* the former */
    text source;           /* holds the paths */
} record;

/* Fills the zeroed *out. Any text is safe. */
void record_parse(const char *lines, record *out);

/* Fills the zeroed *out with the record of that process, and returns whether it has one. */
bool record_read(const char *trap_path, pid_t pid, record *out);

/* The same for a rank that died of this signal. Under a shell or a container, Python has another
 * pid than the one that muster started: then it is the newest record of that signal. */
bool record_find(const char *trap_path, pid_t pid, int signal_number, record *out);

void record_clear(record *r);

#endif

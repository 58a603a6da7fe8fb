/* The files that ranks find in the run folder: every *.py beside this header, and muster-trap.so.
 */
#ifndef MUSTER_INSIDE_FILES_H
#define MUSTER_INSIDE_FILES_H

#include <stddef.h>

typedef struct {
    const char *name;
    const unsigned char *bytes;
    size_t n_bytes;
} inside_file;

/* Ends with a NULL name. */
extern const inside_file INSIDE_FILES[];

#endif

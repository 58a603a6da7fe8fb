/* A finding: one thing that went wrong, in the form that every command prints.
 *
 *   error[illegal-instruction]: rank 5 on nid000002 (pid 4711) was killed by SIGILL
 *     then muster ended the 7 other ranks
 *     fix  ...
 */
#ifndef MUSTER_DIAGNOSE_FINDING_H
#define MUSTER_DIAGNOSE_FINDING_H

#include "base/text.h"

typedef enum {
    SEVERITY_ERROR,
    SEVERITY_WARNING,
    SEVERITY_NOTE,
} severity;

enum {
    FINDING_MAX_EVIDENCE = 4
};

typedef struct {
    const char *label; /* a word of at most four letters, or NULL in an unused place */
    muster_error line;
} evidence;

/* Plain data: zeroed, it is an error with nothing said yet. */
typedef struct {
    severity severity;
    const char *cause; /* a stable id; NULL unless the evidence leaves no doubt */
    muster_error summary;
    evidence evidence[FINDING_MAX_EVIDENCE];
    const char *fix; /* may be NULL */
} finding;

/* Adds a line of evidence, and returns it for error_format() to fill. NULL if there is no room. */
muster_error *finding_add_evidence(finding *f, const char *label);

/* Appends whole lines that are safe on a terminal. A finding with no summary adds nothing. */
void finding_render(const finding *f, text *out);

#endif

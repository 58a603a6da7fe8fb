/* Where a process crashed: the library, the function and the Python line. */
#ifndef MUSTER_DIAGNOSE_SITE_H
#define MUSTER_DIAGNOSE_SITE_H

#include "diagnose/finding.h"
#include "diagnose/record.h"

/* The frame to blame: the first outside the C and C++ libraries, which copy memory and abort for
 * others. NULL if there are no frames. */
const record_place *site_blame(const record *r);

/* Adds the evidence "in", "by" and "from", the file, and both stacks as details. */
void site_describe(const record *r, finding *out);

#endif

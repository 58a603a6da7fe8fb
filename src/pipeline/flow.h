/* What can be checked of one rank's instructions alone. */
#ifndef MUSTER_PIPELINE_FLOW_H
#define MUSTER_PIPELINE_FLOW_H

#include "pipeline/program.h"

/* Checks that each is well formed, comes once, and follows all that it needs. Sets *peak to the
 * most forwards whose backward is unfinished. */
int flow_check(const muster_program *program, int64_t rank, int64_t *peak, muster_error *err);

/* Appends such as "stage 2, instruction 7 (forward of micro-batch 1)". */
void flow_add_place(const muster_program *program, int64_t rank, int64_t index, text *out);

#endif

/* The first difference between what two ranks mean to train. */
#ifndef MUSTER_ENGINE_DIFFERENCE_H
#define MUSTER_ENGINE_DIFFERENCE_H

#include "base/export.h"
#include "muster.h"

/* Each description is lines of "SUBJECT\tFACT\n", in an order that matters; each owner reads like
 * "rank 3 on node17". Returns 0 if the two are the same, and otherwise fails with the difference
 * and the advice. */
MUSTER_BINDING int muster_descriptions_compare(const char *first, const char *first_owner,
                                               const char *second, const char *second_owner,
                                               const char *advice, muster_error *err);

#endif

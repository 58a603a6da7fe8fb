/* A key that its section's table lacks: misplaced, misspelt, or just someone else's. */
#ifndef MUSTER_CONFIG_STRAY_H
#define MUSTER_CONFIG_STRAY_H

#include "config/section.h"

/* Each one is compared with every known key, so their number is limited. */
enum {
    STRAY_MAX_KEYS = 1000
};

/* Fails if the member's writer meant a real key, and otherwise at most warns. */
int stray_report(const section *s, const hjson_value *member);

#endif

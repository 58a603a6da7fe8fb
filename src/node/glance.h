/* Looking at every rank of a crew, for the leader. A rank whose side thread does not answer, as
 * when native code holds the GIL, is signalled for its stacks. */
#ifndef MUSTER_NODE_GLANCE_H
#define MUSTER_NODE_GLANCE_H

#include "node/crew.h"

enum {
    GLANCE_ASK_MS = 2000,
    GLANCE_DUMP_MS = 300,
};

/* Zeroed, none is under way. */
typedef struct {
    enum {
        GLANCE_IDLE,
        GLANCE_ASKING,
        GLANCE_DUMPING
    } state;
    int64_t deadline_ms;
} glance;

void glance_begin(glance *g, crew *c);

/* Call it after every event, and at the deadline. In the end it sends SIGHT. */
void glance_step(glance *g, crew *c);

#endif

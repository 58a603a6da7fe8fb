/* Which words may stand for a host in a command. */
#ifndef MUSTER_PLACE_HOSTNAME_H
#define MUSTER_PLACE_HOSTNAME_H

#include "place/reading.h"

enum {
    HOSTNAME_MAX_BYTES = 255
};

/* Takes [USER@]NAME, where NAME may be an IP address. Refuses what ssh or a shell could take for
 * anything else. */
int hostname_check(const origin *at, const char *name);

/* The part after USER@. */
const char *hostname_machine(const char *name);

#endif

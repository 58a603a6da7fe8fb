/* Finding a hostfile's hosts by name, whatever the case and the USER@. */
#ifndef MUSTER_PLACE_HOSTINDEX_H
#define MUSTER_PLACE_HOSTINDEX_H

#include "place/hostfile.h"

typedef struct {
    const char *machine; /* points into the host's name */
    int host;
} host_key;

/* A key for each host, in order of machine and then of the file; NULL if memory ran out. The caller
 * frees it. */
host_key *hostindex_create(const hostfile *h);

/* The host's place in the file, or -1. */
int hostindex_find(const host_key *keys, int n_keys, const char *machine);

#endif

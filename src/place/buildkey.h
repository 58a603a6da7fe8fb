/* Names for what a compiled extension depends on, found without running Python. Each is one safe
 * part of a path. */
#ifndef MUSTER_PLACE_BUILDKEY_H
#define MUSTER_PLACE_BUILDKEY_H

#include "place/caches.h"

/* Appends the CPU's model and a hash of its instruction sets, as in "amd-epyc-7763-1f0c55aa". */
void buildkey_add_cpu(const char *root, text *out);

/* Appends a name that differs between images, Python environments and builds of torch. */
void buildkey_add_torch(const word_list *environment, cache_user user, text *out);

#endif

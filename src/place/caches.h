/* Keeping apart the caches that break when nodes share them. */
#ifndef MUSTER_PLACE_CACHES_H
#define MUSTER_PLACE_CACHES_H

#include "base/words.h"
#include "probe/devices.h"

/* What the ranks will run, as far as it is known. Each may be NULL or "". */
typedef struct {
    const char *python; /* the interpreter's path, with its links unresolved */
    const char *image;  /* the container's */
} cache_user;

/* Sets in *changes each cache's variable that `environment` lacks. `root` is "" for this machine's
 * own /proc and /tmp. Folders that their users would not make are made, privately, if `may_create`.
 * A cache with no sound place keeps its default. */
void caches_separate(const char *root, const word_list *environment, cache_user user,
                     gpu_vendor vendor, bool may_create, word_list *changes);

#endif

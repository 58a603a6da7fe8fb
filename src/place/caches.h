/* Keeping apart the caches that break when nodes share them. */
#ifndef MUSTER_PLACE_CACHES_H
#define MUSTER_PLACE_CACHES_H

#include "base/words.h"
#include "probe/devices.h"

/* Sets in *changes each cache's variable that `environment` lacks. `root` is "" for this machine's
 * own /proc. Folders that their users would not make are made, privately, if `may_create`. */
void caches_separate(const char *root, const word_list *environment, gpu_vendor vendor,
                     bool may_create, word_list *changes);

#endif

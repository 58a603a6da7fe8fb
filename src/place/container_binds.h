/* What of the host a rank must see inside its container, at the same path. */
#ifndef MUSTER_PLACE_CONTAINER_BINDS_H
#define MUSTER_PLACE_CONTAINER_BINDS_H

#include "place/container.h"

/* Adds the runtime's flags that bind the job's folder, the package, `cwd`, the script's folder and
 * the caches that `variables` name. What the user's `arguments` or environment bind is left out. */
void container_add_binds(const container *c, const word_list *arguments, const char *cwd,
                         const word_list *variables, const word_list *command, word_list *out);

#endif

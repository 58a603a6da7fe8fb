/* The file with which a rank starts inside its container: its variables, then container_entry.sh.
 */
#ifndef MUSTER_PLACE_CONTAINER_ENTRY_H
#define MUSTER_PLACE_CONTAINER_ENTRY_H

#include "place/container.h"

/* Writes it at `path`, for this user alone, and links the package into the job's folder. */
int container_write_entry(const container *c, const word_list *variables, const word_list *command,
                          const char *path, muster_error *err);

#endif

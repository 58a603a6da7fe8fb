/* Hostfiles for Python: each call gives {"HOST": [SLOT, ...], ...}, in the file's order, as a
 * string to be freed with muster_string_free(). */
#ifndef MUSTER_PLACE_HOSTFILE_JSON_H
#define MUSTER_PLACE_HOSTFILE_JSON_H

#include <stdint.h>

#include "base/export.h"
#include "muster.h"

/* Fails for a host without a count of slots, which only the host itself could tell. */
MUSTER_BINDING int muster_hosts_read(const char *path, char **out, muster_error *err);

/* At least one of the filters is "". */
MUSTER_BINDING int muster_hosts_filter(const char *const *names, const int64_t *n_slots,
                                       int64_t n_hosts, const char *include, const char *exclude,
                                       char **out, muster_error *err);

#endif

/* A manifest as a file. Messages leave out its path, for the caller to put first. */
#ifndef MUSTER_STORE_MANIFEST_JSON_H
#define MUSTER_STORE_MANIFEST_JSON_H

#include "store/manifest.h"

#define MANIFEST_FORMAT "muster-checkpoint"

enum {
    MANIFEST_VERSION = 1,
    MANIFEST_MAX_BYTES = 64 << 20,
};

/* Into an empty text. */
int manifest_write(const manifest *m, text *json, muster_error *err);

/* Ends the JSON with the checksum of all that it has so far. */
void manifest_seal(text *json);

/* Reads a file into an empty text, as encoding_normalise() leaves it. Keeps the cause in errno. */
int manifest_fetch(int folder, const char *name, text *json, muster_error *err);

/* Both check the format, the version and the checksum first. The second reads a receipt as well, so
 * it leaves manifest_complete() to the caller, who clears *out after a failure too. */
int manifest_parse_head(const text *json, manifest_head *out, muster_error *err);
int manifest_parse(const text *json, manifest *out, muster_error *err);

#endif

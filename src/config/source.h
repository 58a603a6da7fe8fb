/* From what the user passed to a tree, and messages that point back into it. */
#ifndef MUSTER_CONFIG_SOURCE_H
#define MUSTER_CONFIG_SOURCE_H

#include "base/hjson.h"
#include "base/text.h"
#include "config/config.h"

enum {
    SOURCE_MAX_BYTES = 1 << 20,
    SOURCE_MAX_WARNINGS = 20
};

typedef struct {
    text name; /* as messages show it */
    bool has_positions;
    bool is_draft; /* "auto" is yet to be filled in, so it is no news */
    bool stands_in;
    hjson_value root; /* an object */
    text warnings;
    int n_warnings;
    int n_stray_keys;
    muster_error *err;
} source;

/* Fills *out, which keeps `err` for later failures. Clear it after a failure too. */
int source_read(config_source origin, const char *input, source *out, muster_error *err);

void source_clear(source *s);

/* Appends "file:line:column", or as much of that as is known. */
void source_add_place(const source *s, hjson_position at, text *out);

/* Each puts the place before the message. */
void source_error(source *s, hjson_position at, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void source_warn(source *s, hjson_position at, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#define FAIL_AT(s, at, ...) (source_error((s), (at), __VA_ARGS__), -1)

/* Hands over the warnings, as whole lines. */
int source_finish_warnings(source *s, char **out);

#endif

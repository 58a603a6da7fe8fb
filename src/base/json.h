/* Writing JSON on one line. Commas are placed by what the text already ends with, so a writer is
 * just a text. `key` is NULL for an array's item and for the outermost value. */
#ifndef MUSTER_BASE_JSON_H
#define MUSTER_BASE_JSON_H

#include <stdint.h>

#include "base/text.h"

void json_open_object(text *t, const char *key);
void json_close_object(text *t);
void json_open_array(text *t, const char *key);
void json_close_array(text *t);

/* Bytes that are not UTF-8 become U+FFFD, and a NULL string becomes null. */
void json_add_string(text *t, const char *key, const char *string);
/* JSON has no infinity or NaN: they become null. */
void json_add_number(text *t, const char *key, double value);
void json_add_integer(text *t, const char *key, int64_t value);
void json_add_bool(text *t, const char *key, bool value);
/* Adds a value that is JSON already. */
void json_add_raw(text *t, const char *key, const char *json);

#endif

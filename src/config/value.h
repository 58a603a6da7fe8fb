/* What a written value means: users quote numbers and booleans, and clients leave "auto". */
#ifndef MUSTER_CONFIG_VALUE_H
#define MUSTER_CONFIG_VALUE_H

#include "base/hjson.h"
#include "config/key.h"

bool value_is_auto(const hjson_value *value);

/* Whether the value asks for the default: it is NULL, null, "auto", or null in quotes. */
bool value_is_absent(const hjson_value *value);

/* The value, or the null, boolean or number that it has in quotes. Shares the value's memory. */
hjson_value value_unquote(const hjson_value *value);

/* Reads a boolean as 0 or 1, a choice as its value, or a number (one item, if the row takes a
 * list). Returns false if the value is of another kind or out of range. */
bool value_read(const hjson_value *value, const key *row, double *out);

/* Whether the value is true, in any spelling. */
bool value_is_true(const hjson_value *value);

/* Whether the value is false, in any spelling. */
bool value_is_false(const hjson_value *value);

/* Whether a string without quotes took in a comma, a bracket or a comment meant to follow it. */
bool value_overran(const hjson_value *value);

/* Whether it also took in a key. */
bool value_hides_key(const hjson_value *value);

/* Appends the value, briefly and safely. */
void value_show(const hjson_value *value, text *out);

/* Appends, in brackets, why the value may not be what its writer sees; or nothing. */
void value_explain(const hjson_value *value, text *out);

/* The same for a key or a string that has a character from outside ASCII. */
void value_explain_characters(const char *string, text *out);

#endif

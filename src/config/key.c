#include "config/key.h"

#include <float.h>
#include <string.h>

const key_range RANGE_REAL = {0, DBL_MAX, false, "a number, 0 or more"};
const key_range RANGE_FRACTION = {0, 1, false, "a number from 0 to 1"};
const key_range RANGE_COUNT = {0, KEY_MAX_COUNT, true, "a whole number from 0 to 1e15"};
const key_range RANGE_POSITIVE_COUNT = {1, KEY_MAX_COUNT, true, "a whole number from 1 to 1e15"};
/* The upper end is the last double below 1. */
const key_range RANGE_BETA = {0, 0x1.fffffffffffffp-1, false, "a number from 0 to below 1"};

const key *key_find(const key *keys, const char *name)
{
    for (const key *row = keys; row->name; row++) {
        if (strcmp(row->name, name) == 0 || (row->alias && strcmp(row->alias, name) == 0))
            return row;
    }
    return NULL;
}

static int lower(char letter)
{
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

bool key_word_matches(const char *written, const char *word)
{
    written += strspn(written, " \t");
    while (*word && lower(*written) == lower(*word)) {
        written++;
        word++;
    }
    return *word == '\0' && written[strspn(written, " \t")] == '\0';
}

bool key_is_comment(const char *name)
{
    return (*name && strchr("_#/$", *name)) || strstr(name, "comment") || strstr(name, "Comment") ||
           strstr(name, "COMMENT");
}

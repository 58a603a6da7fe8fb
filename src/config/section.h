/* An object of the configuration, seen through its table of keys. A section is checked once, as a
 * whole; reading it afterwards cannot fail, and gives the default for whatever is absent.
 * Every `name` below must be a row of the table. */
#ifndef MUSTER_CONFIG_SECTION_H
#define MUSTER_CONFIG_SECTION_H

#include "config/key.h"
#include "config/source.h"

typedef struct {
    source *source;
    const hjson_value *object; /* NULL if the section is absent */
    hjson_position at;         /* its own, or that of the nearest section around it */
    const key *keys;
    bool is_open;
    char prefix[96]; /* "" at the top level, else such as "zero_optimization." */
} section;

section section_root(source *s);
section section_enter(const section *parent, const char *name);

/* Checks every member, and the sections within whose keys are known. */
int section_check(const section *s);

/* The member as written, or NULL. */
const hjson_value *section_find(const section *s, const char *name);

/* The same, but NULL too if it asks for the default. */
const hjson_value *section_given(const section *s, const char *name);

/* The value of a boolean, a choice or a number; of a list, its first item. */
double section_number(const section *s, const char *name);
bool section_flag(const section *s, const char *name);
int64_t section_count(const section *s, const char *name);

/* Each writes "PLACE: PATH is VALUE", of the default if the member is absent, then the rest. */
void section_error(const section *s, const char *name, const char *rest, ...)
    __attribute__((format(printf, 3, 4)));
void section_warn(const section *s, const char *name, const char *rest, ...)
    __attribute__((format(printf, 3, 4)));

#define FAIL_KEY(s, name, ...) (section_error((s), (name), __VA_ARGS__), -1)

#endif

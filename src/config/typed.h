/* What the optimizer and the scheduler have in common: a type, and params that depend on it. */
#ifndef MUSTER_CONFIG_TYPED_H
#define MUSTER_CONFIG_TYPED_H

#include "config/section.h"

typedef struct {
    const key_type *type; /* NULL if the section names none */
    const char *name;     /* in its proper case, if it is known; lives as long as the source */
    section owner, params;
} typed_section;

/* Finds the type of root's section `name`. The caller goes on to section_check() the params. */
int typed_open(const section *root, const char *name, const key_type *types, typed_section *out);

/* Adds a row's value, or its default, to a JSON object; nothing if it has neither. */
void typed_add_argument(const section *params, const char *name, text *json);

/* Sets *out to a JSON object of every member that was given, for a class of torch's. */
int typed_write_given(const section *params, char **out);

/* Sets *out to "file:line:column" of the type. */
int typed_place(const typed_section *typed, char **out);

#endif

#include "config/section.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/number.h"
#include "config/value.h"

static const key *row_of(const section *s, const char *name)
{
    const key *row = key_find(s->keys, name);
    assert(row);
    return row;
}

section section_root(source *s)
{
    return (section){.source = s, .object = &s->root, .at = s->root.at, .keys = ROOT_KEYS};
}

section section_enter(const section *parent, const char *name)
{
    const key *row = row_of(parent, name);
    const hjson_value *value = section_find(parent, name);
    section child = {.source = parent->source,
                     .object = value && value->kind == HJSON_OBJECT ? value : NULL,
                     .at = value ? value->at : parent->at,
                     .keys = row->keys,
                     .is_open = row->is_open};
    snprintf(child.prefix, sizeof child.prefix, "%.60s%.34s.", parent->prefix,
             value ? value->key : name);
    return child;
}

const hjson_value *section_find(const section *s, const char *name)
{
    const key *row = row_of(s, name);
    const hjson_value *value = hjson_find(s->object, row->name);
    return value || !row->alias ? value : hjson_find(s->object, row->alias);
}

const hjson_value *section_given(const section *s, const char *name)
{
    const hjson_value *value = section_find(s, name);
    return value_is_absent(value) ? NULL : value;
}

double section_number(const section *s, const char *name)
{
    const key *row = row_of(s, name);
    const hjson_value *value = section_given(s, name);
    double number = row->fallback;
    if (value)
        value_read(value->kind == HJSON_ARRAY ? &value->items[0] : value, row, &number);
    return number;
}

bool section_flag(const section *s, const char *name)
{
    return section_number(s, name) != 0;
}

int64_t section_count(const section *s, const char *name)
{
    return (int64_t)section_number(s, name);
}

static hjson_position add_sentence(const section *s, const char *name, const char *rest,
                                   va_list args, text *out) __attribute__((format(printf, 3, 0)));

static hjson_position add_sentence(const section *s, const char *name, const char *rest,
                                   va_list args, text *out)
{
    const hjson_value *value = section_find(s, name);
    text_format(out, "%s%s is ", s->prefix, value ? value->key : name);
    if (value) {
        value_show(value, out);
    } else {
        number_text shown = number_show(row_of(s, name)->fallback);
        text_format(out, "%s by default", shown.digits);
    }
    char ending[sizeof(muster_error)];
    number_vsnprintf(ending, sizeof ending, rest, args);
    text_add(out, ending);
    return value ? value->at : s->at;
}

void section_error(const section *s, const char *name, const char *rest, ...)
{
    text sentence = {0};
    va_list args;
    va_start(args, rest);
    hjson_position at = add_sentence(s, name, rest, args, &sentence);
    va_end(args);
    const hjson_value *value = section_find(s, name);
    if (value)
        value_explain(value, &sentence);
    source_error(s->source, at, "%s", text_view(&sentence));
    text_clear(&sentence);
}

void section_warn(const section *s, const char *name, const char *rest, ...)
{
    text sentence = {0};
    va_list args;
    va_start(args, rest);
    hjson_position at = add_sentence(s, name, rest, args, &sentence);
    va_end(args);
    source_warn(s->source, at, "%s", text_view(&sentence));
    text_clear(&sentence);
}

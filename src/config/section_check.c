/* Holding each member of a section against its row: its kind, its range and its tier. */
#include "config/section.h"

#include <math.h>
#include <string.h>

#include "base/number.h"
#include "config/stray.h"
#include "config/value.h"

/* Lists the first spelling of each value. */
static void add_choices(const key_choice *choices, text *out)
{
    const key_choice *last = choices;
    for (const key_choice *choice = choices; choice->word; choice++)
        last = choice->value != last->value ? choice : last;
    text_format(out, "\"%s\"", choices->word);
    for (const key_choice *choice = choices + 1; choice <= last; choice++) {
        if (choice->value != choice[-1].value)
            text_format(out, "%s\"%s\"", choice == last ? " or " : ", ", choice->word);
    }
}

static void add_wanted(const key *row, text *out)
{
    if (row->kind == KEY_BOOL)
        text_add(out, "true or false");
    else if (row->kind == KEY_NUMBER)
        text_add(out, row->range->wanted);
    else if (row->kind == KEY_PER_GROUP)
        text_format(out, "%s, or a list with one for each parameter group", row->range->wanted);
    else if (row->kind == KEY_PAIR)
        text_format(out, "a list of two, such as [0.9, 0.999], each %s", row->range->wanted);
    else if (row->kind == KEY_CHOICE)
        add_choices(row->choices, out);
    else if (row->kind == KEY_SECTION && row->keys)
        text_format(out, "an object, such as {\"%s\": ...}", row->keys->name);
    else if (row->kind == KEY_SECTION)
        text_add(out, "an object, in { and }");
    else
        text_add(out, row->kind == KEY_STRING ? "a name in quotes" : "quotes");
}

static void add_default(const key *row, text *out)
{
    number_text first = number_show(row->fallback);
    number_text second = number_show(row->second_fallback);
    if (isnan(row->fallback))
        text_add(out, row->derived_as ? row->derived_as : "torch's default");
    else if (row->kind == KEY_PAIR)
        text_format(out, "[%s, %s]", first.digits, second.digits);
    else if (row->kind == KEY_BOOL)
        text_add(out, row->fallback != 0 ? "true" : "false");
    else if (row->kind == KEY_CHOICE)
        text_format(out, "\"%s\"", row->choices->word);
    else
        text_add(out, first.digits);
}

/* What would work. Of a feature that is not built, that is only its absence. */
static void add_advice(const key *row, text *out)
{
    if (row->advice) {
        text_add(out, row->advice);
    } else if (row->tier != TIER_REFUSED) {
        text_add(out, "use ");
        add_wanted(row, out);
    } else if (row->kind == KEY_ANY || row->kind == KEY_SECTION) {
        text_add(out, "remove it");
    } else {
        text_add(out, "remove it or use ");
        add_default(row, out);
    }
}

static int fail_advising(const section *s, const key *row, const char *cause)
{
    text advice = {0};
    add_advice(row, &advice);
    if (section_find(s, row->name))
        section_error(s, row->name, "%s; %s", cause, text_view(&advice));
    else
        source_error(s->source, s->at, "%s%s is missing, and has no default; %s", s->prefix,
                     row->name, text_view(&advice));
    text_clear(&advice);
    return -1;
}

static int check_items(const section *s, const key *row, const hjson_value *list)
{
    for (size_t i = 0; i < list->n_items; i++) {
        double number = 0;
        if (value_read(&list->items[i], row, &number))
            continue;
        text message = {0};
        value_show(&list->items[i], &message);
        text_format(&message, "; use %s", row->range->wanted);
        value_explain(&list->items[i], &message);
        source_error(s->source, list->items[i].at, "%s%s[%zu] is %s", s->prefix, list->key, i,
                     text_view(&message));
        text_clear(&message);
        return -1;
    }
    return 0;
}

/* Whether the value is of the row's kind. A list's items are checked afterwards. */
static bool fits(const key *row, const hjson_value *value)
{
    double number = 0;
    switch (row->kind) {
    case KEY_ANY:
        return !value_hides_key(value);
    case KEY_STRING:
        return value->kind == HJSON_STRING && *value->string && !value_overran(value);
    case KEY_SECTION:
        return value->kind == HJSON_OBJECT || value_is_false(value) ||
               (row->takes_true && value_is_true(value));
    case KEY_PAIR:
        return value->kind == HJSON_ARRAY && value->n_items == 2;
    case KEY_PER_GROUP:
        return value->kind == HJSON_ARRAY ? value->n_items > 0 : value_read(value, row, &number);
    default:
        return value_read(value, row, &number);
    }
}

static bool is_on(const key *row, const hjson_value *value)
{
    if (row->kind == KEY_ANY)
        return !value_is_false(value) && !value_is_false(hjson_find(value, "enabled"));
    double number = row->fallback;
    value_read(value, row, &number);
    return row->kind == KEY_NUMBER ? number > row->fallback : number != row->fallback;
}

static int refuse(const section *s, const key *row)
{
    return fail_advising(s, row, ", which muster does not support and cannot ignore");
}

/* Null asks for the default too, where its writer may have meant "none". */
static void warn_of_default(const section *s, const key *row, const hjson_value *value)
{
    bool is_auto = value_is_auto(value);
    if (!row->warns_of_auto || row->is_required ||
        (is_auto ? s->source->is_draft : isnan(row->fallback)))
        return;
    text used = {0};
    add_default(row, &used);
    section_warn(s, row->name, "%s; using %s", is_auto ? ", and nothing has filled it in" : "",
                 text_view(&used));
    text_clear(&used);
}

static int check_member(const section *s, const key *row, const hjson_value *value)
{
    const hjson_value *twin = section_find(s, row->name);
    if (twin != value && row->tier == TIER_HINT)
        return 0;
    if (twin != value)
        return FAIL_AT(s->source, value->key_at, "%s%s is another name for %s; keep one of them",
                       s->prefix, value->key, twin->key);
    if (value_is_absent(value)) {
        warn_of_default(s, row, value);
        return 0;
    }
    if (row->kind == KEY_SECTION && row->tier == TIER_REFUSED && value_is_true(value))
        return refuse(s, row);
    if (!fits(row, value))
        return fail_advising(s, row, "");
    if (row->kind == KEY_PAIR || row->kind == KEY_PER_GROUP)
        return check_items(s, row, value);
    if (row->kind == KEY_SECTION) {
        section child = section_enter(s, row->name);
        return child.keys ? section_check(&child) : 0;
    }
    if (row->tier == TIER_NOTED && is_on(row, value))
        section_warn(s, row->name, ", but muster does not have this feature; going on without it");
    return row->tier == TIER_REFUSED && is_on(row, value) ? refuse(s, row) : 0;
}

int section_check(const section *s)
{
    for (size_t i = 0; s->object && i < s->object->n_items; i++) {
        const hjson_value *member = &s->object->items[i];
        const key *row = key_find(s->keys, member->key);
        if (row ? check_member(s, row, member) : stray_report(s, member))
            return -1;
    }
    for (const key *row = s->keys; row->name; row++) {
        if (row->is_required && value_is_auto(section_find(s, row->name)))
            return fail_advising(s, row, ", and nothing has filled it in");
        if (row->is_required && !section_given(s, row->name))
            return fail_advising(s, row, "");
    }
    return 0;
}

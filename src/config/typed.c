#include "config/typed.h"

#include <math.h>
#include <string.h>

#include "base/excerpt.h"
#include "base/json.h"
#include "base/suggest.h"
#include "config/value.h"

static int fail_type(const section *owner, const key_type *types, const char *cause)
{
    text names = {0};
    for (const key_type *type = types; type->kind != 0; type++)
        text_format(&names, "%s, ", type->name);
    section_error(owner, "type", "%s; use %sor a class of torch's", cause, text_view(&names));
    text_clear(&names);
    return -1;
}

static bool is_identifier(const char *name)
{
    static const char CHARACTERS[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
    size_t n_bytes = strspn(name, CHARACTERS);
    return name[n_bytes] == '\0' && n_bytes <= 64 && !strchr("0123456789_", name[0]);
}

static int find_type(const section *owner, const key_type *types, const char *name,
                     const key_type **out)
{
    const key_type *type = types;
    const key_type *nearest = NULL;
    int fewest = SUGGEST_FAR;
    for (; type->name && !key_word_matches(name, type->name); type++) {
        int n_slips = suggest_count_slips(name, type->name);
        nearest = n_slips < fewest ? type : nearest;
        fewest = n_slips < fewest ? n_slips : fewest;
    }
    const key_type *meant = type->name || !nearest ? type : nearest;
    if (!meant->keys)
        return fail_type(owner, types, ", which muster does not support");
    if (meant != type)
        return FAIL_KEY(owner, "type", "; did you mean %s?", meant->name);
    if (!type->name && !is_identifier(name))
        return fail_type(owner, types, "");
    *out = type;
    return 0;
}

int typed_open(const section *root, const char *name, const key_type *types, typed_section *out)
{
    *out = (typed_section){.owner = section_enter(root, name)};
    out->params = section_enter(&out->owner, "params");
    if (value_is_auto(section_find(&out->owner, "type")))
        return fail_type(&out->owner, types, ", and nothing has filled it in");
    const hjson_value *written = section_given(&out->owner, "type");
    if (!written) {
        if (out->params.object && out->params.object->n_items > 0)
            source_warn(root->source, out->owner.at, "%s has no type, so its params are ignored",
                        name);
        return 0;
    }
    if (find_type(&out->owner, types, written->string, &out->type))
        return -1;
    out->name = out->type->name ? out->type->name : written->string;
    out->params.keys = out->type->keys;
    out->params.is_open = out->type->kind == 0;
    return 0;
}

/* `list` is NULL for a pair's default. */
static void add_list(text *json, const key *row, const hjson_value *list)
{
    json_open_array(json, row->name);
    for (size_t i = 0; i < (list ? list->n_items : 2); i++) {
        double number = i == 0 ? row->fallback : row->second_fallback;
        if (list)
            value_read(&list->items[i], row, &number);
        hjson_write_real(json, NULL, number);
    }
    json_close_array(json);
}

void typed_add_argument(const section *params, const char *name, text *json)
{
    const key *row = key_find(params->keys, name);
    const hjson_value *value = section_given(params, name);
    double first = section_number(params, name);
    if (isnan(first))
        return;
    if (row->kind == KEY_BOOL) {
        json_add_bool(json, name, first != 0);
    } else if (row->kind == KEY_CHOICE) {
        const key_choice *choice = row->choices;
        while (choice->value != (int)first)
            choice++;
        json_add_string(json, name, choice->word);
    } else if (row->kind == KEY_PAIR || (value && value->kind == HJSON_ARRAY)) {
        add_list(json, row, value);
    } else {
        hjson_write_real(json, name, first);
    }
}

/* No table says what torch takes, but it is never NaN, nor the rest of a line. */
static int add_passed(const section *params, const char *name, const hjson_value *value, text *json)
{
    if (value->kind == HJSON_ARRAY) {
        json_open_array(json, value->key);
        for (size_t i = 0; i < value->n_items; i++) {
            if (add_passed(params, name, &value->items[i], json))
                return -1;
        }
        json_close_array(json);
        return 0;
    }
    hjson_value literal = value_unquote(value);
    if (!isnan(literal.number) && !value_overran(value)) {
        hjson_write(json, value->key, &literal);
        return 0;
    }
    text message = {0};
    excerpt_add(&message, name);
    text_add(&message, " holds ");
    value_show(value, &message);
    text_add(&message, "; use a number, or text in quotes");
    value_explain(value, &message);
    source_error(params->source, value->at, "%s%s", params->prefix, text_view(&message));
    text_clear(&message);
    return -1;
}

static int add_given(const section *params, text *json)
{
    for (size_t i = 0; params->object && i < params->object->n_items; i++) {
        const hjson_value *member = &params->object->items[i];
        const key *row = key_find(params->keys, member->key);
        if (key_is_comment(member->key) || value_is_absent(member))
            continue;
        if (row && row->kind != KEY_ANY) {
            if (row->tier == TIER_HONOURED)
                typed_add_argument(params, row->name, json);
        } else if (add_passed(params, member->key, member, json)) {
            return -1;
        }
    }
    return 0;
}

int typed_write_given(const section *params, char **out)
{
    text json = {0};
    json_open_object(&json, NULL);
    if (add_given(params, &json)) {
        text_clear(&json);
        return -1;
    }
    json_close_object(&json);
    return text_finish(&json, out, params->source->err);
}

int typed_place(const typed_section *typed, char **out)
{
    text place = {0};
    source_add_place(typed->owner.source, section_find(&typed->owner, "type")->at, &place);
    return text_finish(&place, out, typed->owner.source->err);
}

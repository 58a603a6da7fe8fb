#include "config/value.h"

#include <math.h>
#include <string.h>

#include "base/excerpt.h"
#include "base/number.h"
#include "base/utf8.h"

/* What DeepSpeed's typed sections take for a boolean, besides true, false, 1 and 0. */
static const key_choice BOOL_WORDS[] = {{"yes", 1}, {"on", 1}, {"no", 0}, {"off", 0}, {0}};

bool value_is_auto(const hjson_value *value)
{
    return value && value->kind == HJSON_STRING && key_word_matches(value->string, "auto");
}

hjson_value value_unquote(const hjson_value *value)
{
    hjson_value literal = *value;
    if (value->kind == HJSON_STRING) {
        const char *start = value->string + strspn(value->string, " \t");
        size_t n_bytes = strlen(start);
        while (n_bytes > 0 && strchr(" \t", start[n_bytes - 1]))
            n_bytes--;
        hjson_parse_literal(start, n_bytes, &literal);
    }
    return literal;
}

bool value_is_absent(const hjson_value *value)
{
    return !value || value_is_auto(value) || value_unquote(value).kind == HJSON_NULL;
}

static bool read_choice(const hjson_value *value, const key_choice *choices, double *out)
{
    for (; value->kind == HJSON_STRING && choices->word; choices++) {
        if (key_word_matches(value->string, choices->word)) {
            *out = choices->value;
            return true;
        }
    }
    return false;
}

static bool read_bool(const hjson_value *value, double *out)
{
    hjson_value literal = value_unquote(value);
    if (literal.kind == HJSON_BOOL) {
        *out = literal.is_true;
        return true;
    }
    if (literal.kind == HJSON_NUMBER && (literal.number == 0 || literal.number == 1)) {
        *out = literal.number;
        return true;
    }
    return read_choice(value, BOOL_WORDS, out);
}

static bool read_number(const hjson_value *value, const key_range *range, double *out)
{
    hjson_value literal = value_unquote(value);
    double number = literal.number;
    if (literal.kind != HJSON_NUMBER || !(number >= range->least && number <= range->most) ||
        (range->is_whole && number != floor(number)))
        return false;
    *out = number == 0 ? 0 : number; /* never -0 */
    return true;
}

bool value_read(const hjson_value *value, const key *row, double *out)
{
    if (row->kind == KEY_BOOL)
        return read_bool(value, out);
    if (row->kind == KEY_CHOICE)
        return read_choice(value, row->choices, out);
    return read_number(value, row->range, out);
}

bool value_is_true(const hjson_value *value)
{
    double truth = 0;
    return value && read_bool(value, &truth) && truth == 1;
}

bool value_is_false(const hjson_value *value)
{
    double truth = 0;
    return value && read_bool(value, &truth) && truth == 0;
}

bool value_overran(const hjson_value *value)
{
    return value->is_quoteless && (strpbrk(value->string, ",}]") || strstr(value->string, " #") ||
                                   strstr(value->string, " //") || strstr(value->string, " /*"));
}

bool value_hides_key(const hjson_value *value)
{
    const char *comma = value->is_quoteless ? strchr(value->string, ',') : NULL;
    return comma && (strstr(comma, "\":") || strstr(comma, "':"));
}

void value_show(const hjson_value *value, text *out)
{
    if (value->kind == HJSON_STRING) {
        text_add(out, "\"");
        excerpt_add(out, value->string);
        text_add(out, "\"");
    } else if (value->kind == HJSON_ARRAY) {
        text_format(out, "a list of %zu", value->n_items);
    } else if (value->kind == HJSON_OBJECT) {
        text_add(out, "an object");
    } else if (value->kind == HJSON_NUMBER && !value->is_integer) {
        number_text shown = number_show(value->number);
        text_add(out, shown.digits);
    } else {
        text literal = {0};
        hjson_write(&literal, NULL, value);
        text_add(out, text_view(&literal));
        text_clear(&literal);
    }
}

void value_explain_characters(const char *string, text *out)
{
    while (*string && (unsigned char)*string < 0x80)
        string++;
    uint32_t code = 0;
    if (*string && utf8_decode(string, strnlen(string, 4), &code) > 0)
        text_format(out, " (it holds the character U+%04X, which is not ASCII)", code);
}

void value_explain(const hjson_value *value, text *out)
{
    if (value->kind != HJSON_STRING)
        return;
    if (value->is_quoteless && value->at.line > value->key_at.line && strchr(value->string, ':'))
        text_add(out, " (this is read as Hjson, where indenting opens no section as in YAML)");
    else if (value_overran(value))
        text_add(out, " (a value without quotes runs to the end of its line, commas and comments "
                      "included)");
    else
        value_explain_characters(value->string, out);
}

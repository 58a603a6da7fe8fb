/* What is done with a tree once it has been read. */
#include "base/hjson.h"

#include <math.h>
#include <string.h>

#include "base/array.h"
#include "base/json.h"
#include "base/number.h"

void hjson_clear(hjson_value *value)
{
    for (size_t i = 0; i < value->n_items; i++)
        hjson_clear(&value->items[i]);
    free(value->items);
    free(value->string);
    free(value->key);
    *value = (hjson_value){0};
}

const hjson_value *hjson_find(const hjson_value *object, const char *key)
{
    if (!object || object->kind != HJSON_OBJECT)
        return NULL;
    for (size_t i = 0; i < object->n_items; i++) {
        if (strcmp(object->items[i].key, key) == 0)
            return &object->items[i];
    }
    return NULL;
}

static int compare_members(const void *left, const void *right)
{
    const hjson_value *a = left;
    const hjson_value *b = right;
    int order = strcmp(a->key, b->key);
    if (order == 0)
        order = a->key_at.line - b->key_at.line;
    return order != 0 ? order : a->key_at.column - b->key_at.column;
}

hjson_value *hjson_sort_members(const hjson_value *object)
{
    hjson_value *sorted = array_create((int64_t)object->n_items, sizeof *sorted);
    if (sorted && object->n_items > 0) {
        memcpy(sorted, object->items, object->n_items * sizeof *sorted);
        qsort(sorted, object->n_items, sizeof *sorted, compare_members);
    }
    return sorted;
}

void hjson_write_real(text *t, const char *key, double number)
{
    if (isinf(number)) {
        json_add_raw(t, key, number > 0 ? "1e999" : "-1e999");
        return;
    }
    json_add_number(t, key, number);
    number_text shown = number_show(number);
    if (!isnan(number) && !strpbrk(shown.digits, ".e"))
        text_add(t, ".0");
}

static void write_items(text *t, const hjson_value *value)
{
    for (size_t i = 0; i < value->n_items; i++)
        hjson_write(t, value->items[i].key, &value->items[i]);
}

void hjson_write(text *t, const char *key, const hjson_value *value)
{
    switch (value->kind) {
    case HJSON_NULL:
        json_add_raw(t, key, "null");
        break;
    case HJSON_BOOL:
        json_add_bool(t, key, value->is_true);
        break;
    case HJSON_NUMBER:
        if (value->is_integer)
            json_add_integer(t, key, value->integer);
        else
            hjson_write_real(t, key, value->number);
        break;
    case HJSON_STRING:
        json_add_string(t, key, value->string);
        break;
    case HJSON_ARRAY:
        json_open_array(t, key);
        write_items(t, value);
        json_close_array(t);
        break;
    case HJSON_OBJECT:
        json_open_object(t, key);
        write_items(t, value);
        json_close_object(t);
        break;
    }
}

#include "base/list.h"

#include <string.h>

#include "base/array.h"

bool list_add(list *l, int64_t item)
{
    if (l->count == l->capacity) {
        int64_t capacity = max_i64(2 * l->capacity, 4);
        int64_t *items = realloc(l->items, (size_t)capacity * sizeof *items);
        if (!items)
            return false;
        l->items = items;
        l->capacity = capacity;
    }
    l->items[l->count++] = item;
    return true;
}

int64_t list_find(const list *l, int64_t item, int64_t start, int64_t end)
{
    for (int64_t i = start; i < min_i64(end, l->count); i++) {
        if (l->items[i] == item)
            return i;
    }
    return -1;
}

bool list_has(const list *l, int64_t item)
{
    return list_find(l, item, 0, l->count) >= 0;
}

bool list_equals(const list *a, const list *b)
{
    return a->count == b->count &&
           (a->count == 0 || memcmp(a->items, b->items, (size_t)a->count * sizeof *a->items) == 0);
}

void list_swap(list *a, list *b)
{
    list other = *a;
    *a = *b;
    *b = other;
}

void list_clear(list *l)
{
    free(l->items);
    *l = (list){0};
}

/* A growing list of integers. Zero-initialise one, and free it with list_clear(). */
#ifndef MUSTER_BASE_LIST_H
#define MUSTER_BASE_LIST_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    int64_t *items;
    int64_t count, capacity;
} list;

/* Returns false, with the list unchanged, if memory ran out. */
bool list_add(list *l, int64_t item);

/* The first index in [start, end) that holds the item, or -1. `end` may lie past the list's. */
int64_t list_find(const list *l, int64_t item, int64_t start, int64_t end);

bool list_has(const list *l, int64_t item);
bool list_equals(const list *a, const list *b);
void list_swap(list *a, list *b);
void list_clear(list *l);

#endif

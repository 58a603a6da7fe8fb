/* The upper half of the Hjson reader: arrays and objects. A value joins the tree before it is
 * read, so that clearing the root frees everything after a failure. */
#include "base/hjson.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/excerpt.h"
#include "base/hjson_scan.h"

static int parse_value(scanner *s, int depth, hjson_value *out);

/* The room doubles whenever the count reaches a power of two. */
static hjson_value *add_item(hjson_value *parent)
{
    size_t n_items = parent->n_items;
    if ((n_items & (n_items - 1)) == 0) {
        hjson_value *items =
            realloc(parent->items, (n_items > 0 ? 2 * n_items : 1) * sizeof *items);
        if (!items)
            return NULL;
        parent->items = items;
    }
    parent->items[n_items] = (hjson_value){0};
    return &parent->items[parent->n_items++];
}

static int fail_repeated(scanner *s, const hjson_value *first, const hjson_value *second)
{
    text key = {0};
    excerpt_add(&key, first->key);
    s->at = second->key_at;
    error_format(s->err, "the key \"%s\" is already given at line %d, column %d; keep one of them",
                 text_view(&key), first->key_at.line, first->key_at.column);
    text_clear(&key);
    return -1;
}

static int check_keys_differ(scanner *s, const hjson_value *object)
{
    hjson_value *sorted = hjson_sort_members(object);
    if (!sorted)
        return FAIL_MEMORY(s->err);
    int status = 0;
    for (size_t i = 1; i < object->n_items && status == 0; i++) {
        if (strcmp(sorted[i - 1].key, sorted[i].key) == 0)
            status = fail_repeated(s, &sorted[i - 1], &sorted[i]);
    }
    free(sorted);
    return status;
}

static int parse_item(scanner *s, int depth, hjson_value *parent)
{
    hjson_value *item = add_item(parent);
    if (!item)
        return FAIL_MEMORY(s->err);
    hjson_position key_at = s->at;
    char *key = NULL;
    int status = parent->kind == HJSON_OBJECT ? scan_key(s, &key) : 0;
    if (status == 0)
        status = parse_value(s, depth, item);
    item->key = key;
    item->key_at = key_at;
    if (status || scan_blanks(s))
        return -1;
    if (*s->next == ',')
        scan_advance(s, 1);
    return 0;
}

/* Reads up to `closer`, which is NUL for a root without braces. */
static int parse_items(scanner *s, int depth, char closer, hjson_value *out)
{
    for (;;) {
        if (scan_blanks(s))
            return -1;
        if (*s->next == closer)
            return out->kind == HJSON_OBJECT ? check_keys_differ(s, out) : 0;
        if (*s->next == '\0') {
            s->at = out->at;
            return FAIL(s->err, "this bracket is never closed; a '%c' is missing", closer);
        }
        if (parse_item(s, depth, out))
            return -1;
    }
}

static int parse_value(scanner *s, int depth, hjson_value *out)
{
    hjson_position at = s->at;
    bool is_object = *s->next == '{';
    if (!is_object && *s->next != '[') {
        int status = scan_scalar(s, out);
        out->at = at;
        return status;
    }
    if (depth == HJSON_MAX_DEPTH)
        return FAIL(s->err, "the nesting is deeper than the limit of %d levels", HJSON_MAX_DEPTH);
    *out = (hjson_value){.kind = is_object ? HJSON_OBJECT : HJSON_ARRAY, .at = at};
    scan_advance(s, 1);
    if (parse_items(s, depth + 1, is_object ? '}' : ']', out))
        return -1;
    scan_advance(s, 1);
    return 0;
}

static int parse_root(scanner *s, size_t n_bytes, hjson_value *out)
{
    if (strlen(s->next) < n_bytes) {
        scan_advance(s, strlen(s->next));
        return FAIL(s->err, "found a NUL byte, so this is not text; give a JSON or Hjson file");
    }
    if (scan_blanks(s))
        return -1;
    if (strncmp(s->next, "```", 3) == 0)
        return FAIL(s->err, "found a Markdown code fence; remove the lines that start with ```");
    if (*s->next != '{' && *s->next != '[') {
        *out = (hjson_value){.kind = HJSON_OBJECT, .at = s->at};
        return parse_items(s, 1, '\0', out);
    }
    if (parse_value(s, 0, out))
        return -1;
    hjson_position end = s->at;
    if (scan_blanks(s))
        return -1;
    if (*s->next == '\0')
        return 0;
    return FAIL(s->err,
                "more text follows, but the outermost bracket closed at line %d, column %d; "
                "remove the text, or a closing bracket too many",
                end.line, end.column - 1);
}

int hjson_parse(const text *source, hjson_value *out, hjson_position *failed_at, muster_error *err)
{
    scanner s = {.next = text_view(source), .at = {1, 1}, .err = err};
    hjson_value root = {0};
    if (parse_root(&s, source->n_bytes, &root) == 0) {
        *out = root;
        return 0;
    }
    hjson_clear(&root);
    *failed_at = s.at;
    if (!err || s.swallowed_at.line == 0)
        return -1;
    return FAIL(err,
                "%s (the value at line %d, column %d has no quotes, so it runs to the end of its "
                "line, brackets included)",
                err->message, s.swallowed_at.line, s.swallowed_at.column);
}

/* Any bytes either fail with a printable message at a real position, or give a tree that survives
 * being written as JSON and read again. */
#include "fuzz.h"

#include <math.h>

#include "base/encoding.h"
#include "base/hjson.h"

static void check_position(const text *source, hjson_position at)
{
    int n_lines = 1;
    int n_columns = 1;
    for (size_t i = 0; i < source->n_bytes; i++) {
        if (source->bytes[i] == '\n')
            n_lines++;
        else if (n_lines == at.line && ((unsigned char)source->bytes[i] & 0xC0) != 0x80)
            n_columns++;
    }
    HOLDS(at.line >= 1 && at.line <= n_lines);
    HOLDS(at.column >= 1 && at.column <= n_columns);
}

static bool same_string(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static void check_same(const hjson_value *before, const hjson_value *after)
{
    HOLDS(same_string(before->key, after->key));
    if (isnan(before->number)) {
        HOLDS(after->kind == HJSON_NULL);
        return;
    }
    HOLDS(before->kind == after->kind && before->is_true == after->is_true);
    HOLDS(before->number == after->number);
    HOLDS(!before->is_integer || (after->is_integer && before->integer == after->integer));
    HOLDS(same_string(before->string, after->string));
    HOLDS(before->n_items == after->n_items);
    for (size_t i = 0; i < before->n_items; i++)
        check_same(&before->items[i], &after->items[i]);
}

static void check_round_trip(const hjson_value *tree)
{
    text json = {0};
    hjson_write(&json, NULL, tree);
    HOLDS(is_safe_to_print(text_view(&json), ""));
    hjson_value again;
    hjson_position failed_at;
    HOLDS(hjson_parse(&json, &again, &failed_at, NULL) == 0);
    check_same(tree, &again);
    hjson_clear(&again);
    text_clear(&json);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
    text source = {0};
    encoding_normalise((const char *)data, n_bytes, &source);
    hjson_value tree;
    hjson_position failed_at;
    muster_error err;
    if (hjson_parse(&source, &tree, &failed_at, &err)) {
        HOLDS(err.message[0] && is_safe_to_print(err.message, ""));
        check_position(&source, failed_at);
    } else {
        check_position(&source, tree.n_items > 0 ? tree.items[tree.n_items - 1].at : tree.at);
        check_round_trip(&tree);
        hjson_clear(&tree);
    }
    text_clear(&source);
    return 0;
}

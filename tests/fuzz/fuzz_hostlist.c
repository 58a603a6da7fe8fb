/* Any string either fails with a printable message, or gives hosts that expand to themselves. */
#include "fuzz.h"

#include "place/hostlist.h"

static void check_hosts(const word_list *hosts)
{
    HOLDS(hosts->count > 0 && hosts->count <= HOSTLIST_MAX);
    for (int i = 0; i < hosts->count; i += 1 + i / 8) {
        word_list again = {0};
        HOLDS(hosts->items[i][0] != '-' && hostlist_expand(hosts->items[i], &again, NULL) == 0);
        HOLDS(again.count == 1 && strcmp(again.items[0], hosts->items[i]) == 0);
        words_clear(&again);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
    text input = {0};
    text_append(&input, (const char *)data, n_bytes);
    word_list hosts = {0};
    list counts = {0};
    muster_error err;
    if (hostlist_expand(text_view(&input), &hosts, &err) == 0)
        check_hosts(&hosts);
    else
        HOLDS(err.message[0] && is_safe_to_print(err.message, ""));
    if (hostlist_expand_counts(text_view(&input), &counts, &err) == 0)
        HOLDS(counts.count > 0 && counts.count <= HOSTLIST_MAX);
    else
        HOLDS(err.message[0] && is_safe_to_print(err.message, ""));
    words_clear(&hosts);
    list_clear(&counts);
    text_clear(&input);
    return 0;
}

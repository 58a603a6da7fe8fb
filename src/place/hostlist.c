#include "place/hostlist.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "place/hostname.h"

#define SEPARATORS ", \t\n"

enum {
    MAX_COUNT = 1 << 20
};

typedef struct {
    origin at;
    const char *whole;
    char name[HOSTNAME_MAX_BYTES + 1]; /* the one being spelt */
    int n_hosts;
    const char *end; /* of the pattern last spelt */
    word_list *out;
} expansion;

static int expand(expansion *e, const char *pattern, size_t n_spelt);

static int fail_long(const expansion *e)
{
    return FAIL_AT(&e->at, e->whole, "has a name of over %d characters", HOSTNAME_MAX_BYTES);
}

/* `ranges` follows a "[". The low bound of each range sets its width. */
static int expand_ranges(expansion *e, const char *ranges, size_t n_spelt)
{
    const char *close = strchr(ranges, ']');
    for (const char *next = ranges;; next++) {
        int width = (int)strspn(next, "0123456789");
        int64_t low = reading_take_number(&next);
        int64_t high = low;
        if (*next == '-') {
            next++;
            high = reading_take_number(&next);
        }
        if (!close || low < 0 || high < low || (*next != ',' && next != close))
            return FAIL_AT(&e->at, ranges - 1, "is not a list of rising ranges, as in [08-11,5]");
        for (int64_t number = low; number <= high; number++) {
            size_t room = sizeof e->name - n_spelt;
            size_t n_digits =
                (size_t)snprintf(e->name + n_spelt, room, "%0*" PRId64, width, number);
            if (n_digits >= room)
                return fail_long(e);
            if (expand(e, close + 1, n_spelt + n_digits) < 0)
                return -1;
        }
        if (next == close)
            return 0;
    }
}

/* Each bracket spells a digit at least, so a name's length bounds the depth; and each path ends in
 * a host, so HOSTLIST_MAX bounds the time. */
static int expand(expansion *e, const char *pattern, size_t n_spelt)
{
    size_t n_plain = strcspn(pattern, "[" SEPARATORS);
    if (n_spelt + n_plain >= sizeof e->name)
        return fail_long(e);
    memcpy(e->name + n_spelt, pattern, n_plain);
    if (pattern[n_plain] == '[')
        return expand_ranges(e, pattern + n_plain + 1, n_spelt + n_plain);
    e->name[n_spelt + n_plain] = '\0';
    e->end = pattern + n_plain;
    if (++e->n_hosts > HOSTLIST_MAX)
        return FAIL_AT(&e->at, e->whole, "names more than %d hosts", HOSTLIST_MAX);
    if (hostname_check(&e->at, e->name) < 0)
        return -1;
    words_add(e->out, e->name);
    return e->out->failed ? FAIL_MEMORY(e->at.err) : 0;
}

int hostlist_expand(const char *hosts, word_list *out, muster_error *err)
{
    expansion e = {.at = {"host list", 0, err}, .whole = hosts, .end = hosts, .out = out};
    while (*(e.end += strspn(e.end, SEPARATORS))) {
        if (expand(&e, e.end, 0) < 0)
            return -1;
    }
    return e.n_hosts > 0 ? 0 : FAIL_AT(&e.at, hosts, "names no host");
}

/* Reads "(xN)" if it is there. */
static int64_t take_repeats(const char **cursor)
{
    if (strncmp(*cursor, "(x", 2) != 0)
        return 1;
    *cursor += 2;
    int64_t n_repeats = reading_take_number(cursor);
    if (**cursor != ')')
        return -1;
    ++*cursor;
    return n_repeats;
}

int hostlist_expand_counts(const char *counts, list *out, muster_error *err)
{
    origin at = {"list of counts", 0, err};
    int64_t n_hosts = 0;
    for (const char *next = counts;; next++) {
        int64_t count = reading_take_number(&next);
        int64_t n_repeats = take_repeats(&next);
        if (count < 0 || count > MAX_COUNT || n_repeats < 1 || (*next && *next != ','))
            return FAIL_AT(&at, counts, "is not of the form 3,1(x2), with counts up to %d",
                           MAX_COUNT);
        n_hosts += n_repeats;
        if (n_hosts > HOSTLIST_MAX)
            return FAIL_AT(&at, counts, "is for more than %d hosts", HOSTLIST_MAX);
        for (int64_t i = 0; i < n_repeats; i++) {
            if (!list_add(out, count))
                return FAIL_MEMORY(err);
        }
        if (!*next)
            return 0;
    }
}

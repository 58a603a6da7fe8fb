#include "engine/difference.h"

#include <stdbool.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"

typedef struct {
    const char *subject, *fact;
    size_t subject_bytes, fact_bytes;
    const char *next;
} line;

static line read_line(const char *start)
{
    line l = {.subject = start, .subject_bytes = strcspn(start, "\t\n")};
    l.fact = start + l.subject_bytes;
    l.fact += *l.fact == '\t';
    l.fact_bytes = strcspn(l.fact, "\n");
    l.next = l.fact + l.fact_bytes;
    l.next += *l.next == '\n';
    return l;
}

static bool is_end(line l)
{
    return l.next == l.subject;
}

static bool same_subject(line a, line b)
{
    return !is_end(a) && !is_end(b) && a.subject_bytes == b.subject_bytes &&
           memcmp(a.subject, b.subject, a.subject_bytes) == 0;
}

static bool same_fact(line a, line b)
{
    return a.fact_bytes == b.fact_bytes && memcmp(a.fact, b.fact, a.fact_bytes) == 0;
}

/* Whether the subject of `wanted` comes up at `from` or later. */
static bool comes_up(line wanted, line from)
{
    while (!is_end(from) && !same_subject(wanted, from))
        from = read_line(from.next);
    return !is_end(from);
}

static void add_on(text *t, const char *what, size_t n_bytes, const char *owner)
{
    text_add_printable(t, what, n_bytes);
    text_add(t, " on ");
    text_add_printable(t, owner, strlen(owner));
}

static void add_lone(text *t, line l, const char *owner, const char *other)
{
    text_add_printable(t, l.subject, l.subject_bytes);
    text_add(t, " is ");
    add_on(t, l.fact, l.fact_bytes, owner);
    add_on(t, " but absent", strlen(" but absent"), other);
}

static void add_difference(text *t, line a, const char *a_owner, line b, const char *b_owner)
{
    if (same_subject(a, b)) {
        text_add_printable(t, a.subject, a.subject_bytes);
        text_add(t, " is ");
        add_on(t, a.fact, a.fact_bytes, a_owner);
        text_add(t, " but ");
        add_on(t, b.fact, b.fact_bytes, b_owner);
    } else if (!is_end(a) && !comes_up(a, b)) {
        add_lone(t, a, a_owner, b_owner);
    } else if (!comes_up(b, a)) {
        add_lone(t, b, b_owner, a_owner);
    } else {
        text_add(t, "the order is not the same: next comes ");
        add_on(t, a.subject, a.subject_bytes, a_owner);
        text_add(t, " but ");
        add_on(t, b.subject, b.subject_bytes, b_owner);
    }
}

int muster_descriptions_compare(const char *first, const char *first_owner, const char *second,
                                const char *second_owner, const char *advice, muster_error *err)
{
    line a = read_line(first);
    line b = read_line(second);
    while (same_subject(a, b) && same_fact(a, b)) {
        a = read_line(a.next);
        b = read_line(b.next);
    }
    if (is_end(a) && is_end(b))
        return 0;
    text t = {0};
    add_difference(&t, a, first_owner, b, second_owner);
    error_format(err, "ranks differ: %s; %s", text_view(&t), advice);
    text_clear(&t);
    return -1;
}

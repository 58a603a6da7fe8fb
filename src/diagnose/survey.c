#include "diagnose/survey.h"

#include <inttypes.h>
#include <string.h>

#include "base/array.h"

enum {
    MOST_RANGES = 8,
    MOST_CROWDS = 8,
    MOST_CROWDS_OF_STAGE = 3,
};

typedef struct {
    const char *words;
    int rank;
    int order; /* crowds are sorted by it before all else */
} entry;

/* Ranks with the same words. */
typedef struct {
    const entry *entries;
    int count;
    bool leads;
} crowd;

typedef struct {
    entry *entries;
    crowd *crowds; /* the leading one, then the largest first */
    int n_crowds;
} grouping;

bool survey_take(const sight *ranks, int n_ranks, survey *out)
{
    *out = (survey){.looks = array_create(n_ranks, sizeof *out->looks)};
    if (!out->looks)
        return false;
    out->n_ranks = n_ranks;
    for (int rank = 0; rank < n_ranks; rank++)
        look_read(&ranks[rank], rank, &out->looks[rank]);
    return true;
}

void survey_clear(survey *s)
{
    for (int rank = 0; rank < s->n_ranks; rank++)
        look_clear(&s->looks[rank]);
    free(s->looks);
    *s = (survey){0};
}

void survey_add_ranks(text *out, const list *ranks)
{
    text_add(out, ranks->count == 1 ? "rank " : "ranks ");
    int64_t i = 0;
    for (int n_ranges = 0; i < ranks->count && n_ranges < MOST_RANGES; n_ranges++) {
        int64_t start = i++;
        while (i < ranks->count && ranks->items[i] == ranks->items[i - 1] + 1)
            i++;
        text_format(out, "%s%" PRId64, start > 0 ? ", " : "", ranks->items[start]);
        if (i - start > 1)
            text_format(out, "-%" PRId64, ranks->items[i - 1]);
    }
    if (i < ranks->count)
        text_format(out, " and %" PRId64 " more", ranks->count - i);
}

void survey_add_duration(text *out, int64_t ms)
{
    int64_t seconds = ms / 1000, minutes = seconds / 60;
    if (minutes >= 60)
        text_format(out, "%" PRId64 " h %" PRId64 " min", minutes / 60, minutes % 60);
    else if (minutes > 0)
        text_format(out, "%" PRId64 " min %" PRId64 " s", minutes, seconds % 60);
    else
        text_format(out, "%" PRId64 " s", seconds);
}

static int compare_entries(const void *left, const void *right)
{
    const entry *a = left, *b = right;
    int order = strcmp(a->words, b->words);
    return order ? order : a->rank - b->rank;
}

static int compare_crowds(const void *left, const void *right)
{
    const crowd *a = left, *b = right;
    if (a->entries->order != b->entries->order)
        return a->entries->order - b->entries->order;
    if (a->leads != b->leads)
        return b->leads - a->leads;
    return a->count != b->count ? b->count - a->count : a->entries->rank - b->entries->rank;
}

/* Takes over the entries, which may be NULL. It has no crowds if memory ran out. */
static grouping group(entry *entries, int n_entries, int first)
{
    grouping g = {.entries = entries, .crowds = array_create(n_entries, sizeof *g.crowds)};
    if (!entries || !g.crowds)
        return g;
    qsort(entries, (size_t)n_entries, sizeof *entries, compare_entries);
    for (int i = 0; i < n_entries; i++) {
        if (i == 0 || strcmp(entries[i].words, entries[i - 1].words) != 0)
            g.crowds[g.n_crowds++].entries = &entries[i];
        g.crowds[g.n_crowds - 1].count++;
        g.crowds[g.n_crowds - 1].leads |= entries[i].rank == first;
    }
    qsort(g.crowds, (size_t)g.n_crowds, sizeof *g.crowds, compare_crowds);
    return g;
}

static void grouping_clear(grouping *g)
{
    free(g->entries);
    free(g->crowds);
}

static int count_unshown(const grouping *g)
{
    int n_ranks = 0;
    for (int i = MOST_CROWDS; i < g->n_crowds; i++)
        n_ranks += g->crowds[i].count;
    return n_ranks;
}

/* With their host, if they share one. */
static void add_crowd(text *out, const survey *s, const crowd *c)
{
    const char *host = s->looks[c->entries->rank].seen->host;
    bool is_shared = true;
    list ranks = {0};
    for (int i = 0; i < c->count; i++) {
        list_add(&ranks, c->entries[i].rank);
        is_shared &= strcmp(host, s->looks[c->entries[i].rank].seen->host) == 0;
    }
    survey_add_ranks(out, &ranks);
    list_clear(&ranks);
    if (is_shared) {
        text_add(out, " on ");
        text_add_printable(out, host, strlen(host));
    }
}

static void add_doing(text *out, const rank_look *look)
{
    text_add(out, look_state(look));
    if (look->wait.kind != WAIT_NONE) {
        text_add(out, " in ");
        look_add_wait(out, &look->wait);
        text_add(out, look->stacks.is_saving ? " to save" : "");
    }
    if (look->stacks.line.n_bytes > 0)
        text_format(out, " at %s", text_view(&look->stacks.line));
    if (look->state == SIGHT_RUNNING && !look->has_answered)
        text_add(out, look->stacks.line.n_bytes > 0 ? " (holds the GIL)" : " (no answer)");
}

void survey_list_doings(const survey *s, int first, word_list *lines)
{
    text *doings = array_create(s->n_ranks, sizeof *doings);
    if (!doings)
        return;
    entry *entries = array_create(s->n_ranks, sizeof *entries);
    for (int rank = 0; entries && rank < s->n_ranks; rank++) {
        add_doing(&doings[rank], &s->looks[rank]);
        entries[rank] = (entry){text_view(&doings[rank]), rank, 0};
    }
    grouping g = group(entries, s->n_ranks, first);
    for (int i = 0; i < g.n_crowds && i < MOST_CROWDS; i++) {
        text who = {0};
        add_crowd(&who, s, &g.crowds[i]);
        words_format(lines, "%s: %s", text_view(&who), g.crowds[i].entries->words);
        text_clear(&who);
    }
    if (g.n_crowds > MOST_CROWDS)
        words_format(lines, "%d more: see `muster status --json`", count_unshown(&g));
    grouping_clear(&g);
    for (int rank = 0; rank < s->n_ranks; rank++)
        text_clear(&doings[rank]);
    free(doings);
}

void survey_list_instructions(const survey *s, int first, word_list *lines)
{
    entry *entries = array_create(s->n_ranks, sizeof *entries);
    int n_entries = 0;
    for (const rank_look *look = s->looks; entries && look < s->looks + s->n_ranks; look++)
        if (look->instruction.n_bytes > 0)
            entries[n_entries++] = (entry){text_view(&look->instruction), look->rank, look->stage};
    grouping g = group(entries, n_entries, first);
    int n_unshown = 0;
    for (int i = 0; i < g.n_crowds; i++) {
        const crowd *c = &g.crowds[i];
        if (i >= MOST_CROWDS_OF_STAGE &&
            c[-MOST_CROWDS_OF_STAGE].entries->order == c->entries->order) {
            n_unshown += c->count;
            continue;
        }
        text who = {0};
        add_crowd(&who, s, c);
        words_format(lines, "%s (%s)", c->entries->words, text_view(&who));
        text_clear(&who);
    }
    if (n_unshown > 0)
        words_format(lines, "%d more: see `muster status --json`", n_unshown);
    grouping_clear(&g);
}

void survey_add_stacks(const survey *s, int first, text *out)
{
    entry *entries = array_create(s->n_ranks, sizeof *entries);
    int n_entries = 0;
    for (int rank = 0; entries && rank < s->n_ranks; rank++)
        if (s->looks[rank].stacks.shown.n_bytes > 0)
            entries[n_entries++] = (entry){text_view(&s->looks[rank].stacks.shown), rank, 0};
    grouping g = group(entries, n_entries, first);
    for (int i = 0; i < g.n_crowds && i < MOST_CROWDS; i++) {
        text_add(out, "Stack of ");
        add_crowd(out, s, &g.crowds[i]);
        text_format(out, " (most recent call last):\n%s", g.crowds[i].entries->words);
    }
    if (g.n_crowds > MOST_CROWDS)
        text_format(out, "Stacks left out: %d\n", count_unshown(&g));
    grouping_clear(&g);
}

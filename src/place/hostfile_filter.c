/* --include and --exclude: first mark what the filter names, then keep that or the rest. */
#include "place/hostfile.h"

#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "base/suggest.h"
#include "place/hostindex.h"
#include "place/hostname.h"

#define FORM "write HOST[:SLOT,...][@HOST...], as in a@b:0,2"

typedef struct {
    bool is_named, is_whole;
    uint64_t slots[HOSTFILE_MAX_SLOTS / 64];
} mark;

typedef struct {
    origin at;
    bool is_include, takes_any_slot;
    hostfile *h;
    host_key *keys;
    mark *marks; /* for each host */
} selection;

static int fail_unknown(const selection *s, const char *name)
{
    const char *nearest = NULL;
    int fewest = SUGGEST_FAR;
    size_t n_bytes = strlen(name);
    for (int i = 0; i < s->h->count; i++) {
        const char *full = s->h->hosts[i].name;
        const char *machine = hostname_machine(full);
        if (strncmp(full, name, n_bytes) == 0 && full[n_bytes] == '@')
            return FAIL_AT(&s->at, name, "is a user; name the host alone, as in '%s'", machine);
        int n_slips = suggest_count_slips(name, machine);
        if (n_slips < fewest) {
            fewest = n_slips;
            nearest = machine;
        }
    }
    if (nearest)
        return FAIL_AT(&s->at, name, "is not in the hostfile; did you mean '%s'?", nearest);
    return FAIL_AT(&s->at, name, "is not in the hostfile, which begins with '%s'; " FORM,
                   hostname_machine(s->h->hosts[0].name));
}

static int mark_slots(const selection *s, int index, char *slots)
{
    const listed_host *one = &s->h->hosts[index];
    const list *has = &one->slots;
    if (has->count == 0 && !s->is_include)
        return FAIL_AT(&s->at, one->name, "has no slots=N in the hostfile to take slots from");
    for (char *word; (word = strsep(&slots, ","));) {
        const char *next = word = reading_trim(word);
        int64_t slot = reading_take_number(&next);
        if (slot < 0 || slot >= HOSTFILE_MAX_SLOTS || *next)
            return FAIL_AT(&s->at, word, "is not a slot's number; " FORM);
        if (has->count > 0 && !s->takes_any_slot && !list_has(has, slot))
            return FAIL_AT(&s->at, one->name, "has no slot %d; its slots run from %d to %d",
                           (int)slot, (int)has->items[0], (int)has->items[has->count - 1]);
        s->marks[index].slots[slot / 64] |= UINT64_C(1) << (slot % 64);
    }
    return 0;
}

static int mark_entry(const selection *s, char *entry)
{
    /* The colons may be an IPv6 address's own. */
    int index = hostindex_find(s->keys, s->h->count, entry);
    char *colon = index < 0 ? strrchr(entry, ':') : NULL;
    if (colon) {
        *colon = '\0';
        entry = reading_trim(entry);
        index = hostindex_find(s->keys, s->h->count, entry);
    }
    if (!entry[0])
        return FAIL_AT(&s->at, NULL, "a host's name is missing; " FORM);
    if (index < 0)
        return fail_unknown(s, entry);
    s->marks[index].is_named = true;
    s->marks[index].is_whole |= !colon;
    return colon ? mark_slots(s, index, colon + 1) : 0;
}

/* Keeps the slots whose mark is as wanted. A host without a count may have any. */
static bool narrow(listed_host *one, const mark *m, bool wanted)
{
    list kept = {0};
    bool is_done = true;
    int64_t n_slots = one->slots.count;
    for (int64_t i = 0; is_done && i < (n_slots ? n_slots : HOSTFILE_MAX_SLOTS); i++) {
        int64_t slot = n_slots ? one->slots.items[i] : i;
        if ((m->slots[slot / 64] >> (slot % 64) & 1) == wanted)
            is_done = list_add(&kept, slot);
    }
    one->is_narrowed |= kept.count != n_slots;
    list_swap(&kept, &one->slots);
    list_clear(&kept);
    return is_done;
}

static int apply_marks(const selection *s)
{
    hostfile *h = s->h;
    int n_kept = 0;
    bool is_done = true;
    for (int i = 0; i < h->count; i++) {
        listed_host one = h->hosts[i];
        const mark *m = &s->marks[i];
        bool is_kept = m->is_named == s->is_include;
        if (m->is_named && !m->is_whole) {
            if (s->takes_any_slot)
                list_clear(&one.slots);
            is_done &= narrow(&one, m, s->is_include);
            is_kept = one.slots.count > 0;
        }
        if (is_kept) {
            h->hosts[n_kept++] = one;
        } else {
            free(one.name);
            list_clear(&one.slots);
        }
    }
    h->count = n_kept;
    if (!is_done)
        return FAIL_MEMORY(s->at.err);
    return n_kept > 0 ? 0 : FAIL_AT(&s->at, NULL, "leaves no host of the hostfile to run on");
}

static int filter_hosts(hostfile *h, const char *filter, bool is_include, bool takes_any_slot,
                        muster_error *err)
{
    selection s = {
        .at = {is_include ? "--include" : "--exclude", 0, err},
        .is_include = is_include,
        .takes_any_slot = takes_any_slot,
        .h = h,
        .keys = hostindex_create(h),
        .marks = array_create(h->count, sizeof *s.marks),
    };
    char *copy = strdup(filter);
    int status = s.keys && s.marks && copy ? 0 : FAIL_MEMORY(err);
    for (char *rest = copy; status == 0 && rest;)
        status = mark_entry(&s, reading_trim(strsep(&rest, "@")));
    if (status == 0)
        status = apply_marks(&s);
    free(copy);
    free(s.keys);
    free(s.marks);
    return status;
}

int hostfile_include(hostfile *h, const char *filter, muster_error *err)
{
    return filter_hosts(h, filter, true, false, err);
}

int hostfile_include_any(hostfile *h, const char *filter, muster_error *err)
{
    return filter_hosts(h, filter, true, true, err);
}

int hostfile_exclude(hostfile *h, const char *filter, muster_error *err)
{
    return filter_hosts(h, filter, false, false, err);
}

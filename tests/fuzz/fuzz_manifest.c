/* Any bytes, as they are and with a checksum that fits, either fail with a printable message, or
 * give a manifest whose pieces cover its tensors, and which survives being written and read again.
 */
#include "fuzz.h"

#include "base/encoding.h"
#include "store/manifest_json.h"

static void check_cover(const manifest *m)
{
    HOLDS(m->n_shards == m->head.n_ranks);
    for (int64_t i = 0; i < m->n_tensors; i++) {
        const stored_tensor *t = &m->tensors[i];
        HOLDS(manifest_find(m, t->role, t->name, t->key) == i);
        int64_t end = 0;
        for (int64_t j = 0; j < t->n_runs; j++) {
            const piece_run *run = &t->runs[j];
            HOLDS(run->start == end && run->n_elems > 0 && run->n_ranks > 0);
            HOLDS(run->rank >= 0 && run->rank + run->n_ranks <= m->n_shards);
            end += run->n_elems * run->n_ranks;
        }
        HOLDS(end == t->n_elems);
    }
    for (int64_t i = 0; i < m->n_aliases; i++)
        HOLDS(manifest_resolve(m, m->aliases[i].name) == m->aliases[i].tensor);
}

static void check_round_trip(const manifest *m)
{
    text first = {0};
    text second = {0};
    manifest again = {0};
    manifest_head head;
    HOLDS(manifest_write(m, &first, NULL) == 0);
    HOLDS(manifest_parse_head(&first, &head, NULL) == 0 && head.id == m->head.id);
    HOLDS(manifest_parse(&first, &again, NULL) == 0 && manifest_complete(&again, NULL) == 0);
    HOLDS(manifest_write(&again, &second, NULL) == 0);
    HOLDS(strcmp(text_view(&first), text_view(&second)) == 0);
    manifest_clear(&again);
    text_clear(&first);
    text_clear(&second);
}

static void check(const text *json)
{
    manifest m = {0};
    muster_error err;
    if (manifest_parse_head(json, &m.head, &err) || manifest_parse(json, &m, &err) ||
        manifest_complete(&m, &err)) {
        HOLDS(err.message[0] && is_safe_to_print(err.message, ""));
    } else {
        check_cover(&m);
        check_round_trip(&m);
    }
    manifest_clear(&m);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
    text json = {0};
    encoding_normalise((const char *)data, n_bytes, &json);
    check(&json);
    manifest_seal(&json);
    check(&json);
    text_clear(&json);
    return 0;
}

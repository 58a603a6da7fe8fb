/* A model's names and shapes against a checkpoint's. */
#include "store/load.h"

#include <inttypes.h>

#include "base/array.h"
#include "base/error.h"
#include "store/checkpoint.h"

enum {
    MAX_NAMES_SHOWN = 3
};

/* Names that differ in one way: all counted, and the first few spelt out. */
typedef struct {
    int64_t count;
    text names;
} tally;

static bool count(tally *t, const char *name, int64_t max_shown)
{
    if (t->count++ >= max_shown)
        return false;
    text_format(&t->names, "%s\"%s\"", t->count > 1 ? ", " : "", show(name).string);
    return true;
}

static void describe(text *out, tally *t, const char *how, int64_t max_shown)
{
    if (t->count > 0)
        text_format(out, "%s%s: %s", out->n_bytes > 0 ? "; " : "", how, text_view(&t->names));
    if (t->count > max_shown)
        text_format(out, " and %" PRId64 " more", t->count - max_shown);
    text_clear(&t->names);
}

static void compare_shapes(const stored_tensor *t, const tensor_spec *spec, tally *reshaped)
{
    bool is_same = t->n_dims == spec->n_dims;
    for (int64_t i = 0; is_same && i < t->n_dims; i++)
        is_same = t->shape[i] == spec->shape[i];
    if (!is_same && count(reshaped, spec->name, 1))
        text_format(&reshaped->names, " is %s in the checkpoint and %s in the model",
                    shape_show(t->shape, t->n_dims).string,
                    shape_show(spec->shape, spec->n_dims).string);
}

static int match(const manifest *m, const char *path, const tensor_spec *model, int64_t n_tensors,
                 bool is_strict, int64_t *found, muster_error *err)
{
    bool *is_used = array_create(m->n_tensors, sizeof *is_used);
    if (!is_used)
        return FAIL_MEMORY(err);
    tally reshaped = {0};
    tally missing = {0};
    tally unexpected = {0};
    bool has_common = false;
    for (int64_t i = 0; i < n_tensors; i++) {
        found[i] = manifest_resolve(m, model[i].name);
        if (found[i] >= 0) {
            has_common = is_used[found[i]] = true;
            compare_shapes(&m->tensors[found[i]], &model[i], &reshaped);
        } else if (model[i].role != ROLE_FROZEN || !m->head.omits_frozen) {
            count(&missing, model[i].name, MAX_NAMES_SHOWN);
        }
    }
    for (int64_t i = 0; i < m->n_tensors; i++) {
        if (role_is_models(m->tensors[i].role) && !is_used[i])
            count(&unexpected, m->tensors[i].name, MAX_NAMES_SHOWN);
    }
    free(is_used);
    text faults = {0};
    describe(&faults, &reshaped, "of another shape", 1);
    describe(&faults, &missing, "only in the model", MAX_NAMES_SHOWN);
    describe(&faults, &unexpected, "only in the checkpoint", MAX_NAMES_SHOWN);
    bool names_differ = missing.count + unexpected.count > 0;
    bool is_foreign = reshaped.count > 0 || (names_differ && !has_common);
    int status = 0;
    if (is_foreign || (is_strict && names_differ))
        status = FAIL(err, "%s is the checkpoint of another model; %s%s", show(path).string,
                      text_view(&faults),
                      is_foreign ? "" : ". Pass load_module_strict=False to load what they share");
    text_clear(&faults);
    return status;
}

int muster_checkpoint_match(const muster_checkpoint *checkpoint, const tensor_spec *model,
                            int64_t n_tensors, bool is_strict, int64_t *found, muster_error *err)
{
    return match(checkpoint_get_manifest(checkpoint), checkpoint_get_path(checkpoint), model,
                 n_tensors, is_strict, found, err);
}

int muster_listing_match(const tensor_listing *saved, const tensor_spec *model, int64_t n_tensors,
                         bool is_strict, int64_t *found, muster_error *err)
{
    manifest m = {.head.omits_frozen = saved->omits_frozen};
    int status = 0;
    for (int64_t i = 0; status == 0 && i < saved->n_tensors; i++)
        status = manifest_add_tensor(&m, &saved->tensors[i], err) < 0 ? -1 : 0;
    for (int64_t i = 0; status == 0 && i < saved->n_aliases; i++)
        status = manifest_add_alias(&m, saved->aliases[2 * i], saved->aliases[2 * i + 1], err);
    bool failed = status || manifest_sort_aliases(&m, err) ||
                  match(&m, saved->path, model, n_tensors, is_strict, found, err);
    manifest_clear(&m);
    return failed ? -1 : 0;
}

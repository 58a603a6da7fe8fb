/* muster checkpoint verify: every byte of one checkpoint, and every shard that is wrong. */
#include "cli/checkpoint.h"

#include <inttypes.h>

#include "base/json.h"
#include "base/quantity.h"
#include "store/checkpoint.h"

static void find_faults(muster_checkpoint *c, text *faults)
{
    const manifest *m = checkpoint_get_manifest(c);
    muster_error err;
    for (int64_t rank = 0; rank < m->n_shards; rank++) {
        if (checkpoint_verify_shard(c, rank, &err))
            text_format(faults, "%s\n", err.message);
    }
    const stored_tensor *t = manifest_find_not_finite(m);
    if (t)
        text_format(faults, "%s was not finite when %s was saved\n", tensor_show(t).string,
                    show(checkpoint_get_path(c)).string);
}

static void write_verdict(const muster_checkpoint *c, text *out)
{
    const manifest_head *h = &checkpoint_get_manifest(c)->head;
    text_format(out, "%s is sound: step %" PRId64 ", %s in %" PRId64 " shard%s\n",
                show(checkpoint_get_path(c)).string, h->step, quantity_show_bytes(h->n_bytes).words,
                h->n_ranks, h->n_ranks == 1 ? "" : "s");
}

int checkpoint_verify(const checkpoint_request *r)
{
    muster_error err;
    text faults = {0};
    muster_checkpoint *c = checkpoint_open(r, &err);
    if (c)
        find_faults(c, &faults);
    else
        text_format(&faults, "%s\n", err.message);
    bool is_sound = c && faults.n_bytes == 0 && !faults.failed;
    text out = {0};
    if (is_sound && !r->is_json) {
        write_verdict(c, &out);
    } else {
        json_open_object(&out, NULL);
        json_add_string(&out, "path", c ? checkpoint_get_path(c) : NULL);
        json_add_bool(&out, "sound", is_sound);
        text_add(&out, is_sound ? ", \"findings\": []}\n" : "");
    }
    muster_checkpoint_free(c);
    return is_sound ? checkpoint_print(&out) : checkpoint_refuse(r, &faults, &out);
}

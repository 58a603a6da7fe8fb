/* muster checkpoint info: one checkpoint's facts, and the tags beside it. Reads no tensor. */
#include "cli/checkpoint.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/json.h"
#include "base/quantity.h"
#include "store/checkpoint.h"
#include "store/io.h"
#include "store/tags.h"

typedef struct {
    const char *path;
    const manifest_head *head;
    int64_t n_elems[N_ROLES];
    tag_list list;
    latest_tag latest;
} overview;

static const char *tag_state(const tag_facts *t)
{
    if (t->kind == TAG_WHOLE)
        return t->head.is_finite ? "saved" : "not-finite";
    return t->kind == TAG_DEEPSPEED ? "deepspeed" : "unreadable";
}

static void add_head_json(text *t, const manifest_head *h)
{
    json_add_integer(t, "step", h->step);
    json_add_integer(t, "stage", h->stage);
    json_add_integer(t, "ranks", h->n_ranks);
    json_add_integer(t, "bytes", h->n_bytes);
    json_add_string(t, "time", h->time);
}

static void write_json(const overview *o, text *t)
{
    json_open_object(t, NULL);
    json_add_string(t, "path", o->path);
    json_add_string(t, "tag", o->head->tag);
    json_add_string(t, "id", hex_show(o->head->id).digits);
    add_head_json(t, o->head);
    json_add_integer(t, "parameters", o->n_elems[ROLE_WEIGHT] + o->n_elems[ROLE_FROZEN]);
    json_add_integer(t, "trained_parameters", o->n_elems[ROLE_WEIGHT]);
    json_add_bool(t, "has_optimizer_state", o->n_elems[ROLE_OPTIMIZER] > 0);
    json_add_bool(t, "omits_frozen", o->head->omits_frozen);
    json_add_bool(t, "finite", o->head->is_finite);
    json_add_string(t, "latest", *o->latest.name ? o->latest.name : NULL);
    json_open_array(t, "tags");
    for (int64_t i = 0; i < o->list.n_tags; i++) {
        const tag_facts *other = &o->list.tags[i];
        json_open_object(t, NULL);
        json_add_string(t, "tag", other->name);
        json_add_string(t, "state", tag_state(other));
        if (other->kind == TAG_WHOLE)
            add_head_json(t, &other->head);
        json_close_object(t);
    }
    json_close_array(t);
    json_add_raw(t, "findings", "[]");
    text_add(t, "}\n");
}

static void write_tags(const overview *o, text *t)
{
    int width = 0;
    for (int64_t i = 0; i < o->list.n_tags; i++)
        width = (int)max_i64(width, (int64_t)strlen(o->list.tags[i].name));
    text_add(t, o->list.n_tags > 0 ? "\nTags, the last saved first:\n" : "");
    for (int64_t i = 0; i < o->list.n_tags; i++) {
        const tag_facts *other = &o->list.tags[i];
        text_format(t, "  %-*s", width, other->name);
        if (other->kind == TAG_WHOLE)
            text_format(t, "  step %-8" PRId64 "  %9s  %s", other->head.step,
                        quantity_show_bytes(other->head.n_bytes).words,
                        show(other->head.time).string);
        if (other->kind != TAG_WHOLE || !other->head.is_finite)
            text_format(t, "  %s", tag_state(other));
        text_add(t, strcmp(other->name, o->latest.name) == 0 ? "  latest\n" : "\n");
    }
}

static void write_words(const overview *o, text *t)
{
    const manifest_head *h = o->head;
    int64_t n_params = o->n_elems[ROLE_WEIGHT] + o->n_elems[ROLE_FROZEN];
    text_format(t, "%s\n  step        %" PRId64 "\n", show(o->path).string, h->step);
    text_format(t, "  saved       %s, by %" PRId64 " rank%s at stage %" PRId64 "\n",
                show(h->time).string, h->n_ranks, h->n_ranks == 1 ? "" : "s", h->stage);
    text_format(t, "  parameters  %s, %s trained%s%s\n", quantity_show_count(n_params).words,
                n_params == o->n_elems[ROLE_WEIGHT]
                    ? "all"
                    : quantity_show_count(o->n_elems[ROLE_WEIGHT]).words,
                h->omits_frozen ? "; the frozen ones were not saved" : "",
                h->is_finite ? "" : "; some are not finite");
    text_format(t, "  size        %s, %s optimizer state\n", quantity_show_bytes(h->n_bytes).words,
                o->n_elems[ROLE_OPTIMIZER] > 0 ? "with" : "without");
    write_tags(o, t);
}

static void list_neighbours(const char *folder, overview *o)
{
    text home = {0};
    int fd = tags_open_home(folder, &home);
    if (fd >= 0) {
        tags_list(fd, &o->list);
        tags_read_latest(fd, &o->latest, NULL);
    }
    io_close(&fd);
    text_clear(&home);
}

int checkpoint_info(const checkpoint_request *r)
{
    muster_error err;
    text out = {0};
    muster_checkpoint *c = checkpoint_open(r, &err);
    if (!c || muster_checkpoint_survey(c, 0, 1, &err)) {
        muster_checkpoint_free(c);
        text faults = {0};
        text_format(&faults, "%s\n", err.message);
        json_open_object(&out, NULL);
        return checkpoint_refuse(r, &faults, &out);
    }
    const manifest *m = checkpoint_get_manifest(c);
    overview o = {.path = checkpoint_get_path(c), .head = &m->head};
    for (int64_t i = 0; i < m->n_tensors; i++)
        o.n_elems[m->tensors[i].role] += m->tensors[i].n_elems;
    list_neighbours(r->folder, &o);
    if (r->is_json)
        write_json(&o, &out);
    else
        write_words(&o, &out);
    free(o.list.tags);
    muster_checkpoint_free(c);
    return checkpoint_print(&out);
}

#include "store/export_config.h"

#include <string.h>

#include "base/encoding.h"
#include "base/hjson.h"

/* Copies the source from start to end, with changes on the way. */
typedef struct {
    const char *next;
    hjson_position at;
    const char *type;
    text out;
} editor;

static void copy_up_to(editor *e, hjson_position place)
{
    const char *start = e->next;
    while (*e->next && (e->at.line < place.line || e->at.column < place.column)) {
        e->at = *e->next == '\n' ? (hjson_position){e->at.line + 1, 1}
                                 : (hjson_position){e->at.line, e->at.column + 1};
        do
            e->next++;
        while (((unsigned char)*e->next & 0xC0) == 0x80);
    }
    text_append(&e->out, start, (size_t)(e->next - start));
}

static bool is_type_key(const char *key)
{
    return strcmp(key, "dtype") == 0 || strcmp(key, "torch_dtype") == 0;
}

static void replace_type(editor *e, const hjson_value *value)
{
    static const char *const OLD[] = {"null", "\"float32\"", "\"bfloat16\"", "\"float16\"", NULL};
    copy_up_to(e, value->at);
    for (const char *const *old = OLD; *old; old++) {
        if (strncmp(e->next, *old, strlen(*old)) == 0) {
            text_format(&e->out, "\"%s\"", e->type);
            e->next += strlen(*old);
            e->at.column += (int)strlen(*old);
            return;
        }
    }
}

static void edit(editor *e, const hjson_value *object)
{
    for (size_t i = 0; i < object->n_items; i++) {
        const hjson_value *member = &object->items[i];
        if (is_type_key(member->key))
            replace_type(e, member);
        else if (hjson_find(member, "model_type"))
            edit(e, member);
    }
}

bool export_config_set_type(text *config, muster_type type)
{
    static const char *const NAMES[] = {
        [MUSTER_FP32] = "float32", [MUSTER_BF16] = "bfloat16", [MUSTER_FP16] = "float16"};
    text source = {0};
    encoding_normalise(text_view(config), config->n_bytes, &source);
    const char *start = text_view(&source) + strspn(text_view(&source), " \t\n");
    hjson_value root;
    hjson_position failed_at;
    if (*start != '{' || hjson_parse(&source, &root, &failed_at, NULL)) {
        text_clear(&source);
        return false;
    }
    editor e = {.next = source.bytes, .at = {1, 1}, .type = NAMES[type]};
    if (!hjson_find(&root, "dtype") && !hjson_find(&root, "torch_dtype")) {
        copy_up_to(&e, (hjson_position){root.at.line, root.at.column + 1});
        text_format(&e.out, "\n  \"dtype\": \"%s\",\n  \"torch_dtype\": \"%s\"%s", e.type, e.type,
                    root.n_items > 0 ? "," : "");
    }
    edit(&e, &root);
    text_add(&e.out, e.next);
    hjson_clear(&root);
    text_clear(&source);
    text_clear(config);
    *config = e.out;
    return true;
}

#include "store/export.h"

#include <errno.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "base/json.h"
#include "base/type.h"
#include "kernel/kernel.h"
#include "store/checkpoint.h"
#include "store/checksum.h"
#include "store/export_config.h"
#include "store/export_folder.h"
#include "store/io.h"
#include "store/sink.h"

enum {
    CHUNK_ELEMS = 1 << 18
};

typedef struct {
    int64_t tensor, file;
    const dtype *type; /* as exported */
} item;

typedef struct {
    muster_checkpoint *source;
    const manifest *manifest;
    const export_options *options;
    export_outcome *outcome;
    export_folder target;
    item *items; /* file by file */
    text extra_checksums[N_EXPORT_EXTRAS];
    bool has_warned_of_overflow;
    uint64_t chunk[CHUNK_ELEMS];
    uint16_t halves[CHUNK_ELEMS];
} exporter;

/* Within a file the widest types come first, so that every tensor is aligned. */
static int compare_items(const void *left, const void *right)
{
    const item *a = left;
    const item *b = right;
    if (a->file != b->file)
        return a->file < b->file ? -1 : 1;
    if (a->type->n_bits != b->type->n_bits)
        return b->type->n_bits - a->type->n_bits;
    return a->tensor < b->tensor ? -1 : 1;
}

static int plan_files(exporter *x, muster_error *err)
{
    export_outcome *o = x->outcome;
    x->items = array_create(x->manifest->n_tensors, sizeof *x->items);
    if (!x->items)
        return FAIL_MEMORY(err);
    int64_t file_bytes = 0;
    for (int64_t i = 0; i < x->manifest->n_tensors; i++) {
        const stored_tensor *t = &x->manifest->tensors[i];
        if (!role_is_models(t->role))
            continue;
        const dtype *type = dtype_is_castable(t->type, NULL) ? dtype_of(x->options->type) : t->type;
        int64_t n_bytes = t->n_elems * dtype_bytes(type);
        if (o->n_files == 0 ||
            (file_bytes > 0 && file_bytes + n_bytes > x->options->max_file_bytes)) {
            o->n_files++;
            file_bytes = 0;
        }
        x->items[o->n_tensors++] = (item){i, o->n_files - 1, type};
        file_bytes += n_bytes;
        o->n_bytes += n_bytes;
    }
    qsort(x->items, (size_t)o->n_tensors, sizeof *x->items, compare_items);
    if (o->n_tensors == 0)
        return FAIL(err, "%s holds no weights", show(checkpoint_get_path(x->source)).string);
    return 0;
}

static int fail_writing(const exporter *x, const char *name, muster_error *err)
{
    return FAIL(err, "cannot write %s: %s", show_in(x->target.path, name).string, strerror(errno));
}

static int read_chunk(exporter *x, int64_t tensor, int64_t start, int64_t n_elems,
                      const dtype *type, muster_error *err)
{
    if (x->options->stop && *x->options->stop)
        return FAIL(err, "the export was stopped; %s is as it was", show(x->target.path).string);
    int status =
        muster_checkpoint_read(x->source, tensor, start, n_elems, type->name, x->chunk, err);
    x->outcome->is_source_damaged = status != 0;
    return status;
}

static int read_extra(exporter *x, int64_t tensor, text *content, muster_error *err)
{
    const stored_tensor *t = &x->manifest->tensors[tensor];
    if (t->n_elems > EXPORT_MAX_EXTRA_BYTES)
        return FAIL(err, "the checkpoint's %s is larger than the limit of %d bytes", t->name,
                    EXPORT_MAX_EXTRA_BYTES);
    for (int64_t start = 0; start < t->n_elems; start += CHUNK_ELEMS) {
        int64_t n_bytes = min_i64(CHUNK_ELEMS, t->n_elems - start);
        if (read_chunk(x, tensor, start, n_bytes, dtype_find("U8"), err))
            return -1;
        text_append(content, (const char *)x->chunk, (size_t)n_bytes);
    }
    return 0;
}

static int write_extra(exporter *x, int which, muster_error *err)
{
    const char *name = EXPORT_EXTRAS[which];
    text *warnings = &x->outcome->warnings;
    int64_t tensor = manifest_find(x->manifest, ROLE_FILE, name, "");
    if (x->target.is_users[which]) {
        text_format(warnings, "%s was there already, and is kept as it is\n",
                    show_in(x->target.path, name).string);
        return 0;
    }
    if (tensor < 0) {
        if (which == EXPORT_CONFIG)
            text_format(warnings,
                        "the checkpoint has no %s; from_pretrained needs one. If the model was "
                        "wrapped, as by PEFT, the names are the wrapper's, and it will not find "
                        "them: load muster.load_state_dict(DIR) into the wrapper, and use "
                        "save_pretrained\n",
                        name);
        return 0;
    }
    text content = {0};
    int status = read_extra(x, tensor, &content, err);
    if (status == 0 && which == EXPORT_CONFIG &&
        !export_config_set_type(&content, x->options->type))
        text_format(warnings, "the checkpoint's %s is not a JSON object; its dtype is not set\n",
                    name);
    if (status == 0 && io_put(x->target.stage, name, &content, true))
        status = fail_writing(x, name, err);
    text_add(&x->extra_checksums[which],
             hex_show(checksum(text_view(&content), (int64_t)content.n_bytes, 0)).digits);
    text_clear(&content);
    return status;
}

/* Whether a finite fp32 value in the chunk has become infinite among the halves. */
static bool has_overflowed(const exporter *x, int64_t n_elems)
{
    const dtype *narrow = dtype_of(x->options->type);
    const dtype *wide = dtype_of(MUSTER_FP32);
    if (!dtype_exceeds(narrow, x->halves, n_elems, narrow->max_finite))
        return false;
    for (int64_t i = 0; i < n_elems; i++) {
        if (dtype_exceeds(narrow, &x->halves[i], 1, narrow->max_finite) &&
            !dtype_exceeds(wide, (const char *)x->chunk + 4 * i, 1, wide->max_finite))
            return true;
    }
    return false;
}

/* A buffer that overflows is most often a mask, which infinity serves as well. */
static int narrow_chunk(exporter *x, const stored_tensor *t, int64_t n_elems, muster_error *err)
{
    muster_type type = x->options->type;
    if (muster_array_cast(x->chunk, MUSTER_FP32, x->halves, type, n_elems, err))
        return -1;
    if (!has_overflowed(x, n_elems))
        return 0;
    if (t->role != ROLE_BUFFER)
        return FAIL(err, "%s overflows %s; nothing was exported. Use --dtype %s",
                    tensor_show(t).string, type_name(type),
                    type == MUSTER_FP16 ? "bf16 or fp32" : "fp32");
    if (!x->has_warned_of_overflow)
        text_format(&x->outcome->warnings, "%s overflows %s, and holds infinity in the export\n",
                    tensor_show(t).string, type_name(type));
    x->has_warned_of_overflow = true;
    return 0;
}

static int copy_tensor(exporter *x, const item *it, sink *out, const char *name, muster_error *err)
{
    const stored_tensor *t = &x->manifest->tensors[it->tensor];
    bool is_narrowed = it->type != t->type && it->type != dtype_of(MUSTER_FP32);
    for (int64_t start = 0; start < t->n_elems; start += CHUNK_ELEMS) {
        int64_t n_elems = min_i64(CHUNK_ELEMS, t->n_elems - start);
        if (read_chunk(x, it->tensor, start, n_elems,
                       is_narrowed ? dtype_of(MUSTER_FP32) : it->type, err) ||
            (is_narrowed && narrow_chunk(x, t, n_elems, err)))
            return -1;
        if (sink_write(out, is_narrowed ? (void *)x->halves : (void *)x->chunk,
                       n_elems * dtype_bytes(it->type)))
            return fail_writing(x, name, err);
    }
    return 0;
}

static int make_header(const exporter *x, const item *first, const item *end, text *header,
                       muster_error *err)
{
    safetensors_begin(header);
    json_add_string(header, "format", "pt");
    json_add_string(header, EXPORT_MARK, hex_show(x->manifest->head.id).digits);
    for (int i = 0; i < N_EXPORT_EXTRAS; i++) {
        if (x->extra_checksums[i].n_bytes > 0)
            json_add_string(header, EXPORT_EXTRAS[i], x->extra_checksums[i].bytes);
    }
    json_close_object(header);
    int64_t offset = 0;
    for (const item *it = first; it < end; it++) {
        const stored_tensor *t = &x->manifest->tensors[it->tensor];
        safetensors_entry e = {.name = t->name,
                               .type = it->type,
                               .n_dims = t->n_dims,
                               .offset = offset,
                               .n_bytes = t->n_elems * dtype_bytes(it->type)};
        memcpy(e.shape, t->shape, sizeof e.shape);
        safetensors_add(header, &e);
        offset += e.n_bytes;
    }
    return safetensors_end(header, err);
}

static int write_file(exporter *x, const item *first, const item *end, muster_error *err)
{
    file_name name = export_name_file(first->file, x->outcome->n_files);
    text header = {0};
    int status = make_header(x, first, end, &header, err);
    sink *out = status ? NULL : sink_open(x->target.stage, name.string);
    if (status == 0 && (!out || sink_write(out, header.bytes, (int64_t)header.n_bytes)))
        status = fail_writing(x, name.string, err);
    for (const item *it = first; status == 0 && it < end; it++)
        status = copy_tensor(x, it, out, name.string, err);
    if (status == 0 && sink_finish(out))
        status = fail_writing(x, name.string, err);
    sink_free(out);
    text_clear(&header);
    return status;
}

static int write_index(const exporter *x, muster_error *err)
{
    text json = {0};
    json_open_object(&json, NULL);
    json_open_object(&json, "metadata");
    json_add_integer(&json, "total_size", x->outcome->n_bytes);
    json_close_object(&json);
    json_open_object(&json, "weight_map");
    for (const item *it = x->items; it < x->items + x->outcome->n_tensors; it++) {
        text_add(&json, it > x->items ? ",\n" : "\n");
        json_add_string(&json, x->manifest->tensors[it->tensor].name,
                        export_name_file(it->file, x->outcome->n_files).string);
    }
    text_add(&json, "}}\n");
    int status =
        io_put(x->target.stage, EXPORT_INDEX, &json, true) ? fail_writing(x, EXPORT_INDEX, err) : 0;
    text_clear(&json);
    return status;
}

static int write_all(exporter *x, muster_error *err)
{
    for (int i = 0; i < N_EXPORT_EXTRAS; i++) {
        if (write_extra(x, i, err))
            return -1;
    }
    const item *end = x->items + x->outcome->n_tensors;
    for (const item *first = x->items, *next = first; first < end; first = next) {
        while (next < end && next->file == first->file)
            next++;
        if (write_file(x, first, next, err))
            return -1;
    }
    return x->outcome->n_files > 1 ? write_index(x, err) : 0;
}

static void warn_of_source(const manifest *m, text *warnings)
{
    const stored_tensor *t = manifest_find_not_finite(m);
    if (t)
        text_format(warnings, "%s is not finite\n", tensor_show(t).string);
    if (m->head.omits_frozen)
        text_add(warnings, "the frozen weights were not saved, so they are not in the export\n");
}

int export_run(muster_checkpoint *checkpoint, const char *folder, const export_options *options,
               export_outcome *outcome, muster_error *err)
{
    checkpoint_limit_to_export(checkpoint);
    outcome->is_source_damaged = muster_checkpoint_survey(checkpoint, 0, 1, err) != 0;
    if (outcome->is_source_damaged)
        return -1;
    exporter *x = calloc(1, sizeof *x);
    if (!x)
        return FAIL_MEMORY(err);
    x->source = checkpoint;
    x->manifest = checkpoint_get_manifest(checkpoint);
    x->options = options;
    x->outcome = outcome;
    x->target = (export_folder){.folder = -1, .stage = -1};
    warn_of_source(x->manifest, &outcome->warnings);
    bool failed = plan_files(x, err) || export_folder_open(&x->target, folder, err) ||
                  write_all(x, err) || export_folder_publish(&x->target, outcome->n_files, err);
    export_folder_close(&x->target);
    for (int i = 0; i < N_EXPORT_EXTRAS; i++)
        text_clear(&x->extra_checksums[i]);
    free(x->items);
    free(x);
    return failed ? -1 : 0;
}

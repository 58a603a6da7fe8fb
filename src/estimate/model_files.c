/* A model's outline, and where its tensors are, from the headers of its safetensors files. */
#include "estimate/model.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/array.h"
#include "base/encoding.h"
#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "base/quantity.h"
#include "plan/layout.h"
#include "store/safetensors.h"

enum {
    MAX_INDEX_BYTES = 64 << 20
};

static const char INDEX_END[] = ".safetensors.index.json";

typedef struct {
    safetensors_header *headers;
    int64_t n_headers;
    text names;         /* of the files in their folder, each with its NUL */
    const char *bypass; /* ends the advice in an error: how else the user could go on */
} shard_set;

static bool ends_with(const char *name, const char *end)
{
    size_t n_bytes = strlen(name);
    return n_bytes >= strlen(end) && strcmp(name + n_bytes - strlen(end), end) == 0;
}

/* Puts the path before the message that *err holds. */
static int blame(const char *path, muster_error *err)
{
    text message = {0};
    text_add_printable(&message, path, strlen(path));
    text_format(&message, " %s", err->message);
    error_format(err, "%s", text_view(&message));
    text_clear(&message);
    return -1;
}

#define FAIL_PATH(path, err, ...) (error_format((err), __VA_ARGS__), blame((path), (err)))

static bool is_lfs_pointer(const char *path)
{
    static const char START[] = "version https://git-lfs";
    text contents = {0};
    bool is_pointer = file_read(path, 1024, &contents, NULL) == 0 &&
                      strncmp(text_view(&contents), START, strlen(START)) == 0;
    text_clear(&contents);
    return is_pointer;
}

static int read_shard(const char *path, shard_set *set, muster_error *err)
{
    if (safetensors_read_header(path, &set->headers[set->n_headers], err) == 0) {
        const char *slash = strrchr(path, '/');
        const char *name = slash ? slash + 1 : path;
        text_append(&set->names, name, strlen(name) + 1);
        set->n_headers++;
        return set->names.failed ? FAIL_MEMORY(err) : 0;
    }
    if (is_lfs_pointer(path))
        error_format(err, "is a Git LFS pointer; run `git lfs pull` there%s", set->bypass);
    return blame(path, err);
}

static int read_listed_shard(const char *index, const char *name, shard_set *set, muster_error *err)
{
    if (!*name || strchr(name, '/'))
        return FAIL_PATH(index, err, "lists a shard that is not a file beside it");
    const char *slash = strrchr(index, '/');
    text path = {0};
    text_append(&path, index, slash ? (size_t)(slash + 1 - index) : 0);
    text_add(&path, name);
    struct stat facts;
    int status =
        stat(text_view(&path), &facts) < 0 && errno == ENOENT
            ? FAIL_PATH(text_view(&path), err,
                        "is missing, but the index lists it; finish the download%s", set->bypass)
            : read_shard(text_view(&path), set, err);
    text_clear(&path);
    return status;
}

static int compare_files(const void *left, const void *right)
{
    return strcmp(((const hjson_value *)left)->string, ((const hjson_value *)right)->string);
}

static int read_listed_shards(const char *index, const hjson_value *map, shard_set *set,
                              muster_error *err)
{
    bool is_map = map && map->kind == HJSON_OBJECT && map->n_items > 0;
    for (size_t i = 0; is_map && i < map->n_items; i++)
        is_map = map->items[i].kind == HJSON_STRING;
    if (!is_map)
        return FAIL_PATH(index, err, "has no weight_map from tensors to the names of files");
    qsort(map->items, map->n_items, sizeof *map->items, compare_files);
    set->headers = array_create((int64_t)map->n_items, sizeof *set->headers);
    if (!set->headers)
        return FAIL_MEMORY(err);
    for (const hjson_value *item = map->items; item < map->items + map->n_items; item++) {
        bool is_new = item == map->items || compare_files(item - 1, item) != 0;
        if (is_new && read_listed_shard(index, item->string, set, err) < 0)
            return -1;
    }
    return 0;
}

static int read_index(const char *path, shard_set *set, muster_error *err)
{
    text bytes = {0};
    text json = {0};
    hjson_value index = {0};
    hjson_position at;
    int status = file_read(path, MAX_INDEX_BYTES, &bytes, err) < 0 ? blame(path, err) : 0;
    encoding_normalise(text_view(&bytes), status == 0 ? bytes.n_bytes : 0, &json);
    if (status == 0 && hjson_parse(&json, &index, &at, NULL) < 0)
        status = FAIL_PATH(path, err, "is not JSON from line %d on; download it again", at.line);
    if (status == 0)
        status = read_listed_shards(path, hjson_find(&index, "weight_map"), set, err);
    hjson_clear(&index);
    text_clear(&json);
    text_clear(&bytes);
    return status;
}

static int read_file(const char *path, shard_set *set, muster_error *err)
{
    if (ends_with(path, ".json"))
        return read_index(path, set, err);
    set->headers = array_create(1, sizeof *set->headers);
    return set->headers ? read_shard(path, set, err) : FAIL_MEMORY(err);
}

/* Lower is better, as from_pretrained has it. A shard is no model without its index. */
typedef enum {
    USUAL_FILE,
    USUAL_INDEX,
    OTHER_INDEX,
    OTHER_FILE,
    LONE_SHARD,
    PICKLE,
    CACHE_ENTRY,
    NO_MODEL,
} file_kind;

static file_kind classify(const char *name)
{
    if (name[0] == '.')
        return NO_MODEL;
    if (ends_with(name, INDEX_END))
        return strcmp(name, "model.safetensors.index.json") == 0 ? USUAL_INDEX : OTHER_INDEX;
    if (strcmp(name, "model.safetensors") == 0)
        return USUAL_FILE;
    if (ends_with(name, ".safetensors"))
        return strstr(name, "-of-") ? LONE_SHARD : OTHER_FILE;
    if (ends_with(name, ".bin") || ends_with(name, ".pt") || ends_with(name, ".pth"))
        return PICKLE;
    return strcmp(name, "snapshots") == 0 ? CACHE_ENTRY : NO_MODEL;
}

static int choose_file(const char *folder, const char *bypass, text *out, muster_error *err)
{
    static const char *const FAULTS[] = {
        [LONE_SHARD] = "has shards but no model.safetensors.index.json; finish the download",
        [PICKLE] = "has weights only in torch's own format; save them as safetensors",
        [CACHE_ENTRY] = "is an entry of the hub's cache; give a folder under its snapshots",
        [NO_MODEL] = "has no .safetensors file; give the model's folder",
    };
    DIR *entries = opendir(folder);
    if (!entries)
        return FAIL_PATH(folder, err, "cannot be opened: %s", strerror(errno));
    file_kind best = NO_MODEL;
    int n_best = 0;
    for (const struct dirent *entry; (entry = readdir(entries));) {
        file_kind kind = classify(entry->d_name);
        n_best = kind < best ? 1 : n_best + (kind == best);
        if (kind < best) {
            best = kind;
            text_clear(out);
            text_format(out, "%s%s%s", folder, ends_with(folder, "/") ? "" : "/", entry->d_name);
        }
    }
    closedir(entries);
    if (best >= LONE_SHARD)
        return FAIL_PATH(folder, err, "%s%s", FAULTS[best], bypass);
    if (n_best > 1)
        return FAIL_PATH(folder, err, "has %d models; give the file or the index of one", n_best);
    return 0;
}

static int find_file(const char *path, const char *bypass, text *out, muster_error *err)
{
    struct stat facts;
    if (stat(path, &facts) < 0)
        return FAIL_PATH(path, err, "cannot be opened: %s; give a folder on this machine",
                         strerror(errno));
    if (S_ISDIR(facts.st_mode))
        return choose_file(path, bypass, out, err);
    text_add(out, path);
    return 0;
}

/* Files hold a model's buffers too, and nothing marks them. These are the common ones. */
static bool is_parameter(const safetensors_entry *e)
{
    static const char *const ENDS[] = {".masked_bias", ".inv_freq", ".running_mean",
                                       ".running_var"};
    for (size_t i = 0; i < ARRAY_LENGTH(ENDS); i++) {
        if (ends_with(e->name, ENDS[i]))
            return false;
    }
    bool is_mask = e->n_dims == 4 && e->shape[0] == 1 && e->shape[1] == 1 &&
                   (ends_with(e->name, ".bias") || ends_with(e->name, "mask"));
    return e->type->is_float && !is_mask;
}

static int compare_names(const void *left, const void *right)
{
    return strverscmp(((const safetensors_entry *)left)->name,
                      ((const safetensors_entry *)right)->name);
}

static void choose_type(model_outline *model, const int64_t n_elems[MUSTER_FP16 + 1])
{
    for (muster_type type = MUSTER_FP32; type <= MUSTER_FP16; type++) {
        if (2 * n_elems[type] > model->n_elems) {
            model->has_type = true;
            model->type = type;
        }
    }
}

static int add_entries(const char *path, const safetensors_entry *entries, int64_t n_entries,
                       model_outline *out, muster_error *err)
{
    int64_t by_type[MUSTER_FP16 + 1] = {0};
    int64_t n_elems = 0;
    for (const safetensors_entry *e = entries; e < entries + n_entries; e++) {
        if (e > entries && strcmp(e[-1].name, e->name) == 0)
            continue;
        n_elems += e->n_elems;
        if (n_elems > LAYOUT_MAX_ELEMS)
            return FAIL_PATH(path, err, "has more than the limit of 2^50 elements");
        if (!is_parameter(e))
            continue;
        muster_type type;
        if (dtype_is_castable(e->type, &type))
            by_type[type] += e->n_elems;
        if (model_add(out, e->name, e->n_elems, err) < 0)
            return -1;
    }
    if (out->n_elems == 0)
        return FAIL_PATH(path, err, "has no floating-point parameter, so nothing to train");
    choose_type(out, by_type);
    text_format(&out->origin, "%" PRId64 " tensors of ", out->n_params);
    text_add_printable(&out->origin, path, strlen(path));
    text_add(&out->origin, ", all trained");
    quantity_text left_out = quantity_show_count(n_elems - out->n_elems);
    if (n_elems > out->n_elems)
        text_format(&out->origin, ", without %s elements of masks, buffers and integers",
                    left_out.words);
    return 0;
}

static int outline(const char *path, const shard_set *set, model_outline *out, muster_error *err)
{
    int64_t n_entries = 0;
    for (int64_t i = 0; i < set->n_headers; i++)
        n_entries += set->headers[i].n_entries;
    if (model_reserve(out, n_entries, err) < 0)
        return -1;
    safetensors_entry *entries = array_create(n_entries, sizeof *entries);
    if (!entries)
        return FAIL_MEMORY(err);
    safetensors_entry *next = entries;
    for (int64_t i = 0; i < set->n_headers; i++) {
        for (int64_t k = 0; k < set->headers[i].n_entries; k++)
            *next++ = set->headers[i].entries[k];
    }
    qsort(entries, (size_t)n_entries, sizeof *entries, compare_names);
    int status = add_entries(path, entries, n_entries, out, err);
    free(entries);
    return status;
}

static int read_set(const char *path, text *file, shard_set *set, muster_error *err)
{
    return find_file(path, set->bypass, file, err) < 0 ? -1 : read_file(text_view(file), set, err);
}

static void clear_set(shard_set *set)
{
    for (int64_t i = 0; i < set->n_headers; i++)
        safetensors_clear(&set->headers[i]);
    free(set->headers);
    text_clear(&set->names);
}

int model_read(const char *path, model_outline *out, muster_error *err)
{
    *out = (model_outline){0};
    text file = {0};
    shard_set set = {.bypass = ", or give --params"};
    int status = read_set(path, &file, &set, err);
    if (status == 0)
        status = outline(text_view(&file), &set, out, err);
    clear_set(&set);
    text_clear(&file);
    return status;
}

static void list_shard(const safetensors_header *h, const char *file, text *json)
{
    for (const safetensors_entry *e = h->entries; e < h->entries + h->n_entries; e++) {
        json_open_object(json, NULL);
        json_add_string(json, "name", e->name);
        json_add_string(json, "file", file);
        json_add_string(json, "dtype", e->type->name);
        json_add_integer(json, "offset", h->data_start + e->offset);
        json_open_array(json, "shape");
        for (int64_t i = 0; i < e->n_dims; i++)
            json_add_integer(json, NULL, e->shape[i]);
        json_close_array(json);
        json_close_object(json);
    }
}

static int list_set(const shard_set *set, char **out, muster_error *err)
{
    text json = {0};
    const char *file = text_view(&set->names);
    json_open_array(&json, NULL);
    for (int64_t i = 0; i < set->n_headers; i++, file += strlen(file) + 1)
        list_shard(&set->headers[i], file, &json);
    json_close_array(&json);
    if (json.failed) {
        text_clear(&json);
        return FAIL_MEMORY(err);
    }
    *out = json.bytes;
    return 0;
}

int muster_model_list(const char *folder, char **out, muster_error *err)
{
    text file = {0};
    shard_set set = {.bypass = ""};
    int status = read_set(folder, &file, &set, err);
    if (status == 0)
        status = list_set(&set, out, err);
    clear_set(&set);
    text_clear(&file);
    return status;
}

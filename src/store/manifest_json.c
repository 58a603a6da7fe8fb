#include "store/manifest_json.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/array.h"
#include "base/encoding.h"
#include "base/error.h"
#include "base/json.h"
#include "store/checksum.h"
#include "store/io.h"

#define SEAL "\"checksum\": \"%s\"}"

enum {
    SEAL_BYTES = sizeof SEAL - sizeof "%s" + sizeof(hex) - 1
};

static void write_head(text *t, const manifest_head *h)
{
    json_add_string(t, "format", MANIFEST_FORMAT);
    json_add_integer(t, "version", MANIFEST_VERSION);
    json_add_string(t, "writer", "muster " MUSTER_VERSION);
    json_add_string(t, "id", hex_show(h->id).digits);
    json_add_string(t, "tag", h->tag);
    json_add_integer(t, "order", h->order);
    json_add_string(t, "time", h->time);
    json_add_integer(t, "step", h->step);
    json_add_integer(t, "stage", h->stage);
    json_add_integer(t, "ranks", h->n_ranks);
    json_add_integer(t, "bytes", h->n_bytes);
    json_add_bool(t, "finite", h->is_finite);
    json_add_bool(t, "omits_frozen", h->omits_frozen);
}

static void write_integers(text *t, const char *key, const int64_t *values, int64_t n_values)
{
    json_open_array(t, key);
    for (int64_t i = 0; i < n_values; i++)
        json_add_integer(t, NULL, values[i]);
    json_close_array(t);
}

static void write_tensor(text *t, const stored_tensor *s)
{
    json_open_object(t, NULL);
    json_add_string(t, "role", role_name(s->role));
    json_add_string(t, "name", s->name);
    if (*s->key)
        json_add_string(t, "key", s->key);
    json_add_string(t, "dtype", s->type->name);
    if (s->model_type != s->type)
        json_add_string(t, "model_dtype", s->model_type->name);
    write_integers(t, "shape", s->shape, s->n_dims);
    if (!s->is_finite)
        json_add_bool(t, "finite", false);
    json_open_array(t, "pieces");
    for (int64_t i = 0; i < s->n_runs; i++) {
        const piece_run *r = &s->runs[i];
        write_integers(t, NULL, (int64_t[]){r->start, r->n_elems, r->rank, r->n_ranks}, 4);
    }
    json_close_array(t);
    json_close_object(t);
}

static void write_shard(text *t, uint64_t id, const stored_shard *s)
{
    json_open_object(t, NULL);
    json_add_integer(t, "rank", s->rank);
    json_add_string(t, "file", name_shard(id, s->rank).string);
    json_add_integer(t, "bytes", s->n_bytes);
    json_add_string(t, "header_checksum", hex_show(s->header_checksum).digits);
    json_close_object(t);
}

void manifest_seal(text *json)
{
    text_format(json, SEAL "\n",
                hex_show(checksum(text_view(json), (int64_t)json->n_bytes, 0)).digits);
}

int manifest_write(const manifest *m, text *json, muster_error *err)
{
    json_open_object(json, NULL);
    write_head(json, &m->head);
    text_add(json, ",\n\"shards\": [");
    for (int64_t i = 0; i < m->n_shards; i++) {
        text_add(json, i > 0 ? ",\n" : "\n");
        write_shard(json, m->head.id, &m->shards[i]);
    }
    text_add(json, "],\n\"tensors\": [");
    for (int64_t i = 0; i < m->n_tensors; i++) {
        text_add(json, i > 0 ? ",\n" : "\n");
        write_tensor(json, &m->tensors[i]);
    }
    text_add(json, "],\n\"aliases\": {");
    for (int64_t i = 0; i < m->n_aliases; i++)
        json_add_string(json, m->aliases[i].name, m->tensors[m->aliases[i].tensor].name);
    text_add(json, "},\n");
    manifest_seal(json);
    if (json->n_bytes > MANIFEST_MAX_BYTES)
        return FAIL(err, "too many tensors: the manifest would take %zu bytes, and the limit is %d",
                    json->n_bytes, MANIFEST_MAX_BYTES);
    return json->failed ? FAIL_MEMORY(err) : 0;
}

int manifest_fetch(int folder, const char *name, text *json, muster_error *err)
{
    text raw = {0};
    int cause = io_get(folder, name, MANIFEST_MAX_BYTES, &raw) ? errno : 0;
    if (cause == 0) {
        encoding_normalise(text_view(&raw), raw.n_bytes, json);
        cause = json->failed ? ENOMEM : 0;
    }
    text_clear(&raw);
    errno = cause;
    if (cause == EFBIG)
        error_format(err, "is larger than the limit of %d bytes", MANIFEST_MAX_BYTES);
    else if (cause)
        io_explain_open(err);
    errno = cause;
    return cause ? -1 : 0;
}

/* Found in the bare text, since nothing else about a newer format can be relied on. */
static long find_version(const char *json)
{
    static const char KEY[] = "\"version\"";
    for (const char *next = json; (next = strstr(next, KEY));) {
        next += strlen(KEY);
        next += strspn(next, " \t\n");
        if (*next == ':')
            return strtol(next + 1, NULL, 10);
    }
    return 0;
}

static int check_envelope(const text *json, muster_error *err)
{
    const char *bytes = text_view(json);
    if (!strstr(bytes, "\"" MANIFEST_FORMAT "\""))
        return FAIL(err, "is damaged, or is not the manifest of a muster checkpoint");
    long version = find_version(bytes);
    if (version > MANIFEST_VERSION)
        return FAIL(err,
                    "has format version %ld, which is newer than the %d that muster " MUSTER_VERSION
                    " reads; upgrade muster",
                    version, MANIFEST_VERSION);
    size_t end = json->n_bytes;
    while (end > 0 && (bytes[end - 1] == '\n' || bytes[end - 1] == ' '))
        end--;
    size_t start = end > SEAL_BYTES ? end - SEAL_BYTES : 0;
    char seal[SEAL_BYTES + 1];
    snprintf(seal, sizeof seal, SEAL, hex_show(checksum(bytes, (int64_t)start, 0)).digits);
    if (strncmp(bytes + start, seal, SEAL_BYTES) != 0)
        return FAIL(err, "has been altered or cut short: its checksum does not match");
    return 0;
}

/* Reads members, and remembers the first that was absent or wrong. */
typedef struct {
    const hjson_value *object;
    const char *wrong;
} fields;

static const hjson_value *get(fields *f, const char *key, hjson_kind kind)
{
    static const hjson_value NOTHING = {.string = ""};
    const hjson_value *value = hjson_find(f->object, key);
    if (value && value->kind == kind)
        return value;
    f->wrong = f->wrong ? f->wrong : key;
    return &NOTHING;
}

static void expect(fields *f, const char *key, bool is_right)
{
    if (!is_right && !f->wrong)
        f->wrong = key;
}

static int64_t get_integer(fields *f, const char *key, int64_t low, int64_t high)
{
    const hjson_value *value = get(f, key, HJSON_NUMBER);
    expect(f, key, value->is_integer && value->integer >= low && value->integer <= high);
    return value->integer;
}

static const char *get_string(fields *f, const char *key, const char *otherwise)
{
    return otherwise && !hjson_find(f->object, key) ? otherwise : get(f, key, HJSON_STRING)->string;
}

static void copy_string(fields *f, const char *key, char *out, size_t capacity)
{
    expect(f, key, (size_t)snprintf(out, capacity, "%s", get_string(f, key, NULL)) < capacity);
}

static uint64_t get_hex(fields *f, const char *key)
{
    uint64_t value = 0;
    expect(f, key, hex_parse(get_string(f, key, NULL), &value));
    return value;
}

static int check_fields(const fields *f, muster_error *err)
{
    if (!f->wrong)
        return 0;
    return FAIL(err, "the entry at line %d has no valid \"%s\"", f->object->at.line, f->wrong);
}

static int parse_head(const hjson_value *root, manifest_head *h, muster_error *err)
{
    fields f = {.object = root};
    get_integer(&f, "version", MANIFEST_VERSION, MANIFEST_VERSION);
    h->id = get_hex(&f, "id");
    copy_string(&f, "tag", h->tag, sizeof h->tag);
    copy_string(&f, "time", h->time, sizeof h->time);
    h->order = get_integer(&f, "order", 0, SAFETENSORS_MAX_SIZE);
    h->step = get_integer(&f, "step", INT64_MIN, INT64_MAX);
    h->stage = get_integer(&f, "stage", INT64_MIN, INT64_MAX);
    h->n_ranks = get_integer(&f, "ranks", 1, MAX_RANKS);
    h->n_bytes = get_integer(&f, "bytes", 0, INT64_MAX);
    h->is_finite = get(&f, "finite", HJSON_BOOL)->is_true;
    h->omits_frozen = get(&f, "omits_frozen", HJSON_BOOL)->is_true;
    return check_fields(&f, err);
}

static int parse_shard(const hjson_value *item, manifest *m, muster_error *err)
{
    fields f = {.object = item};
    stored_shard s = {.rank = get_integer(&f, "rank", 0, m->head.n_ranks - 1)};
    s.n_bytes = get_integer(&f, "bytes", 0, SAFETENSORS_MAX_SIZE);
    s.header_checksum = get_hex(&f, "header_checksum");
    const char *file = get_string(&f, "file", NULL);
    if (check_fields(&f, err))
        return -1;
    file_name right = name_shard(m->head.id, s.rank);
    if (strcmp(file, right.string) != 0)
        return FAIL(err, "it names the file \"%s\" in place of %s", show(file).string,
                    right.string);
    return manifest_add_shard(m, s, err);
}

static int parse_run(const hjson_value *item, manifest *m, int64_t tensor, muster_error *err)
{
    int64_t v[4] = {-1, -1, -1, -1};
    for (size_t i = 0; item->kind == HJSON_ARRAY && item->n_items == 4 && i < 4; i++)
        v[i] = item->items[i].is_integer ? item->items[i].integer : -1;
    return manifest_add_run(m, tensor, (piece_run){v[0], v[1], v[2], v[3]}, err);
}

static int parse_tensor(const hjson_value *item, manifest *m, muster_error *err)
{
    fields f = {.object = item};
    safetensors_entry sizes = {0};
    expect(&f, "shape", safetensors_parse_shape(hjson_find(item, "shape"), &sizes));
    tensor_spec spec = {.n_dims = sizes.n_dims, .shape = sizes.shape};
    const char *role = get_string(&f, "role", NULL);
    while (spec.role < N_ROLES && strcmp(role_name(spec.role), role) != 0)
        spec.role++;
    spec.name = get_string(&f, "name", NULL);
    spec.key = get_string(&f, "key", "");
    spec.dtype = get_string(&f, "dtype", NULL);
    spec.model_dtype = get_string(&f, "model_dtype", spec.dtype);
    const hjson_value *pieces = get(&f, "pieces", HJSON_ARRAY);
    bool is_finite = !hjson_find(item, "finite") || get(&f, "finite", HJSON_BOOL)->is_true;
    int64_t index = m->n_tensors;
    if (check_fields(&f, err) || manifest_add_tensor(m, &spec, err) < 0)
        return -1;
    if (m->n_tensors == index)
        return FAIL(err, "\"%s\" is listed twice", show(spec.name).string);
    m->tensors[index].is_finite = is_finite;
    for (size_t i = 0; i < pieces->n_items; i++) {
        if (parse_run(&pieces->items[i], m, index, err))
            return -1;
    }
    return 0;
}

static int parse_body(const hjson_value *root, manifest *m, muster_error *err)
{
    fields f = {.object = root};
    const hjson_value *shards = get(&f, "shards", HJSON_ARRAY);
    const hjson_value *tensors = get(&f, "tensors", HJSON_ARRAY);
    const hjson_value *aliases = get(&f, "aliases", HJSON_OBJECT);
    int status = check_fields(&f, err);
    for (size_t i = 0; status == 0 && i < shards->n_items; i++)
        status = parse_shard(&shards->items[i], m, err);
    for (size_t i = 0; status == 0 && i < tensors->n_items; i++)
        status = parse_tensor(&tensors->items[i], m, err);
    for (size_t i = 0; status == 0 && i < aliases->n_items; i++) {
        const hjson_value *alias = &aliases->items[i];
        status = alias->string ? manifest_add_alias(m, alias->key, alias->string, err)
                               : FAIL(err, "an alias at line %d is no name", alias->at.line);
    }
    return status;
}

/* Reads the body too, unless `whole` is NULL. */
static int parse(const text *json, manifest_head *head, manifest *whole, muster_error *err)
{
    hjson_value root;
    hjson_position at;
    muster_error cause;
    if (hjson_parse(json, &root, &at, &cause))
        return FAIL(err, "is not valid: at line %d, column %d, %s", at.line, at.column,
                    cause.message);
    bool failed = parse_head(&root, head, &cause) || (whole && parse_body(&root, whole, &cause));
    hjson_clear(&root);
    return failed ? FAIL(err, "is not valid: %s", cause.message) : 0;
}

int manifest_parse_head(const text *json, manifest_head *out, muster_error *err)
{
    if (check_envelope(json, err))
        return -1;
    text line = {0};
    text_append(&line, json->bytes, strcspn(json->bytes, "\n"));
    text_add(&line, "}");
    int status = parse(&line, out, NULL, NULL);
    text_clear(&line);
    /* Another writer may have laid it out differently. */
    return status == 0 ? 0 : parse(json, out, NULL, err);
}

int manifest_parse(const text *json, manifest *out, muster_error *err)
{
    return check_envelope(json, err) ? -1 : parse(json, &out->head, out, err);
}

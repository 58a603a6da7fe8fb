#include "store/tags.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/array.h"
#include "base/encoding.h"
#include "base/error.h"
#include "store/deepspeed.h"
#include "store/io.h"
#include "store/manifest_json.h"

enum {
    MAX_LATEST_BYTES = 4096
};

/* Shards whose save still has a stage were on their way in or out. */
static tag_kind judge_by_names(int folder, int tag)
{
    tag_kind kind = TAG_NONE;
    io_listing files;
    io_list(tag, &files);
    for (int64_t i = 0; i < files.n_names && kind != TAG_UNREADABLE; i++) {
        const char *name = files.names[i];
        uint64_t id;
        if (name_is_shard(name, &id) && !io_exists(folder, name_stage(id).string))
            kind = TAG_UNREADABLE;
        else if (deepspeed_is_its_file(name))
            kind = TAG_DEEPSPEED;
    }
    io_listing_clear(&files);
    return kind;
}

tag_facts tag_inspect(int folder, const char *name)
{
    tag_facts t = {.kind = TAG_NONE};
    snprintf(t.name, sizeof t.name, "%s", name);
    struct stat facts;
    t.is_link = fstatat(folder, name, &facts, AT_SYMLINK_NOFOLLOW) == 0 && S_ISLNK(facts.st_mode);
    int fd = io_open_folder(folder, name, true);
    if (fd < 0)
        return t;
    text json = {0};
    manifest_head head;
    int status = manifest_fetch(fd, NAME_MANIFEST, &json, NULL);
    t.has_manifest = status == 0 || errno != ENOENT;
    if (status == 0 && manifest_parse_head(&json, &head, NULL) == 0) {
        t.kind = TAG_WHOLE;
        t.head = head;
    } else {
        bool is_ours = strstr(text_view(&json), "\"" MANIFEST_FORMAT "\"");
        t.kind = is_ours ? TAG_UNREADABLE : judge_by_names(folder, fd);
    }
    text_clear(&json);
    io_close(&fd);
    return t;
}

static int compare_tags(const void *left, const void *right)
{
    const tag_facts *a = left;
    const tag_facts *b = right;
    if (a->head.order != b->head.order)
        return a->head.order > b->head.order ? -1 : 1;
    return a->is_link != b->is_link ? a->is_link - b->is_link : strcmp(a->name, b->name);
}

static int add_tag(tag_list *list, tag_facts t)
{
    if (t.kind == TAG_NONE)
        return 0;
    tag_facts *tags = array_extend(list->tags, list->n_tags, sizeof *tags);
    if (!tags)
        return -1;
    list->tags = tags;
    tags[list->n_tags++] = t;
    return 0;
}

int tags_list(int folder, tag_list *out)
{
    *out = (tag_list){0};
    io_listing entries;
    int status = io_list(folder, &entries);
    for (int64_t i = 0; status == 0 && i < entries.n_names; i++) {
        if (name_check_tag(entries.names[i], NULL) == 0)
            status = add_tag(out, tag_inspect(folder, entries.names[i]));
    }
    int cause = errno;
    io_listing_clear(&entries);
    if (out->n_tags > 0)
        qsort(out->tags, (size_t)out->n_tags, sizeof *out->tags, compare_tags);
    errno = cause;
    return status;
}

static int parse_tag(const text *raw, latest_tag *out, muster_error *err)
{
    static const char BLANKS[] = " \t\n";
    text clean = {0};
    encoding_normalise(text_view(raw), raw->n_bytes, &clean);
    while (clean.n_bytes > 0 && strchr(BLANKS, clean.bytes[clean.n_bytes - 1]))
        clean.bytes[--clean.n_bytes] = '\0';
    const char *tag = text_view(&clean) + strspn(text_view(&clean), BLANKS);
    muster_error cause;
    int status = name_check_tag(tag, &cause);
    if (status == 0)
        snprintf(out->name, sizeof out->name, "%s", tag);
    text_clear(&clean);
    return status ? FAIL(err, "names no checkpoint: %s", cause.message) : 0;
}

static int read_tag(int folder, const char *name, latest_tag *out, muster_error *err)
{
    text raw = {0};
    int status = io_get(folder, name, MAX_LATEST_BYTES, &raw);
    if (status == 0)
        status = parse_tag(&raw, out, err);
    else if (errno == EFBIG || errno == ENXIO || errno == ELOOP)
        error_format(err, "should be a small regular file that holds a tag's name");
    else
        io_explain_open(err);
    text_clear(&raw);
    return status;
}

bool tags_read_pending(int folder, uint64_t id, latest_tag *out)
{
    latest_tag pending;
    if (read_tag(folder, name_pending(id).string, &pending, NULL))
        return false;
    tag_facts t = tag_inspect(folder, pending.name);
    if (t.kind != TAG_WHOLE || t.head.id != id)
        return false;
    *out = pending;
    return true;
}

int tags_read_latest(int folder, latest_tag *out, muster_error *err)
{
    *out = (latest_tag){""};
    if (!io_exists(folder, NAME_LATEST)) {
        io_listing entries;
        io_list(folder, &entries);
        for (int64_t i = 0; i < entries.n_names && !*out->name; i++) {
            uint64_t id;
            if (name_is_pending(entries.names[i], &id))
                tags_read_pending(folder, id, out);
        }
        io_listing_clear(&entries);
    }
    /* Asked again, since a running job may have just renamed the pending file. */
    return io_exists(folder, NAME_LATEST) ? read_tag(folder, NAME_LATEST, out, err) : 0;
}

int tags_open_home(const char *folder, text *path)
{
    int fd = io_open_folder(AT_FDCWD, folder, true);
    char *parent = NULL;
    if (fd >= 0 && !io_exists(fd, NAME_LATEST) && io_exists(fd, "../" NAME_LATEST) &&
        tag_inspect(fd, ".").kind != TAG_NONE) {
        text up = {0};
        text_format(&up, "%s/..", folder);
        parent = realpath(text_view(&up), NULL);
        text_clear(&up);
    }
    if (parent) {
        io_close(&fd);
        fd = io_open_folder(AT_FDCWD, parent, true);
    }
    text_add(path, parent ? parent : folder);
    free(parent);
    return fd;
}

bool tags_are_same(int folder, const char *a, const char *b)
{
    struct stat first;
    struct stat second;
    return strcmp(a, b) == 0 ||
           (fstatat(folder, a, &first, 0) == 0 && fstatat(folder, b, &second, 0) == 0 &&
            first.st_dev == second.st_dev && first.st_ino == second.st_ino);
}

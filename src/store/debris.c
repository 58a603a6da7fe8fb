#include "store/debris.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "store/io.h"
#include "store/tags.h"

typedef bool name_test(const char *name, uint64_t id);

static bool is_own_shard(const char *name, uint64_t id)
{
    uint64_t found;
    return name_is_shard(name, &found) && found == id;
}

static bool is_other_shard(const char *name, uint64_t id)
{
    uint64_t found;
    return name_is_shard(name, &found) && found != id;
}

static bool is_ours(const char *name, uint64_t id)
{
    word_kind kind;
    int64_t rank;
    return name_is_shard(name, &id) || name_is_word(name, &kind, &rank) ||
           strcmp(name, NAME_MANIFEST) == 0;
}

static int remove_files(int parent, const char *name, name_test *is_doomed, uint64_t id)
{
    int folder = io_open_folder(parent, name, false);
    if (folder < 0)
        return 0;
    io_listing files;
    int cause = io_list(folder, &files) ? errno : 0;
    bool is_synced = false;
    for (int64_t i = 0; i < files.n_names; i++) {
        if (!is_doomed(files.names[i], id))
            continue;
        /* Whatever made these files needless must reach the disk before their removal does. */
        if (!is_synced && (io_sync_folder(folder) || io_sync_folder(parent))) {
            cause = errno;
            break;
        }
        is_synced = true;
        if (unlinkat(folder, files.names[i], 0) && errno != ENOENT)
            cause = errno;
    }
    io_listing_clear(&files);
    io_close(&folder);
    errno = cause;
    return cause ? -1 : 0;
}

static int clear_tag(int folder, const char *name, uint64_t id)
{
    tag_facts t = tag_inspect(folder, name);
    if (t.kind == TAG_WHOLE && t.head.id == id)
        return remove_files(folder, name, is_other_shard, id);
    /* Nobody knows which shards an unreadable manifest needs. */
    if (t.kind != TAG_WHOLE && t.has_manifest)
        return 0;
    return remove_files(folder, name, is_own_shard, id);
}

static int clear_tags(int folder, uint64_t id)
{
    io_listing entries;
    int cause = io_list(folder, &entries) ? errno : 0;
    for (int64_t i = 0; i < entries.n_names; i++) {
        if (name_check_tag(entries.names[i], NULL) == 0 && clear_tag(folder, entries.names[i], id))
            cause = errno;
    }
    io_listing_clear(&entries);
    errno = cause;
    return cause ? -1 : 0;
}

static void settle_pending(int folder, uint64_t id)
{
    file_name pending = name_pending(id);
    latest_tag tag;
    if (!io_exists(folder, NAME_LATEST) && tags_read_pending(folder, id, &tag))
        renameat(folder, pending.string, folder, NAME_LATEST);
    else
        unlinkat(folder, pending.string, 0);
}

/* If the save is still running, in a job that should not be using this folder, it should fail
 * rather than commit what is left of it. So its manifest goes first. */
static bool disarm(int folder, const char *name)
{
    int stage = io_open_folder(folder, name, false);
    if (stage < 0)
        return false;
    unlinkat(stage, NAME_MANIFEST, 0);
    io_close(&stage);
    return true;
}

int debris_clear(int folder, uint64_t id, const char *tag)
{
    file_name stage = name_stage(id);
    bool has_stage = disarm(folder, stage.string);
    settle_pending(folder, id);
    if (!has_stage)
        return 0;
    if (remove_files(folder, stage.string, is_ours, id) ||
        (tag ? clear_tag(folder, tag, id) : clear_tags(folder, id)))
        return -1;
    /* A rank that is still writing may keep it from going, until the next save. */
    unlinkat(folder, stage.string, AT_REMOVEDIR);
    return 0;
}

void debris_clear_all(int folder)
{
    io_listing entries;
    io_list(folder, &entries);
    for (int64_t i = 0; i < entries.n_names; i++) {
        uint64_t id;
        if (name_is_stage(entries.names[i], &id) || name_is_pending(entries.names[i], &id))
            debris_clear(folder, id, NULL);
    }
    io_listing_clear(&entries);
}

static bool holds_only_ours(int tag)
{
    io_listing files;
    bool is_all = io_list(tag, &files) == 0;
    for (int64_t i = 0; is_all && i < files.n_names; i++)
        is_all = is_ours(files.names[i], 0);
    io_listing_clear(&files);
    return is_all;
}

/* One rename makes the tag a stage; or, beside the user's files, one unlink ends the checkpoint. */
static int retire(int folder, const tag_facts *t)
{
    file_name stage = name_stage(t->head.id);
    int tag = io_open_folder(folder, t->name, false);
    if (tag < 0)
        return -1;
    bool failed = holds_only_ours(tag)
                      ? renameat(folder, t->name, folder, stage.string)
                      : mkdirat(folder, stage.string, 0777) || io_sync_folder(folder) ||
                            unlinkat(tag, NAME_MANIFEST, 0);
    io_close(&tag);
    return failed || io_sync_folder(folder) ? -1 : debris_clear(folder, t->head.id, t->name);
}

int debris_prune(int folder, int64_t n_kept, muster_error *err)
{
    latest_tag latest;
    muster_error cause;
    if (tags_read_latest(folder, &latest, &cause))
        return FAIL(err, NAME_LATEST " %s", cause.message);
    tag_list list;
    int status = tags_list(folder, &list) ? FAIL(err, "%s", strerror(errno)) : 0;
    int64_t n_tags = status == 0 ? list.n_tags : 0;
    for (int64_t i = 0, n_seen = 0; i < n_tags; i++) {
        const tag_facts *t = &list.tags[i];
        if (t->kind != TAG_WHOLE || t->is_link || strcmp(t->name, t->head.tag) != 0)
            continue;
        if (n_seen < n_kept)
            n_seen += t->head.is_finite;
        else if (!tags_are_same(folder, t->name, latest.name) && retire(folder, t))
            status = FAIL(err, "%s: %s", show(t->name).string, strerror(errno));
    }
    free(list.tags);
    return status;
}

#include "store/commit.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "base/array.h"
#include "base/error.h"
#include "store/debris.h"
#include "store/deepspeed.h"
#include "store/io.h"
#include "store/manifest_json.h"
#include "store/tags.h"

int commit_check_tag(int folder, const char *path, const char *tag, muster_error *err)
{
    struct stat facts;
    if (fstatat(folder, NAME_LATEST, &facts, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(facts.st_mode))
        return FAIL(err, "%s is a folder, but that name is needed for a file; rename it",
                    show_in(path, NAME_LATEST).string);
    if (fstatat(folder, tag, &facts, AT_SYMLINK_NOFOLLOW))
        return 0;
    if (S_ISLNK(facts.st_mode))
        return FAIL(err,
                    "%s is a symbolic link, and a save never writes through one; use another "
                    "tag, or save in the folder that holds the link's target",
                    show_in(path, tag).string);
    if (!S_ISDIR(facts.st_mode))
        return FAIL(err, "%s is a file; use another tag", show_in(path, tag).string);
    tag_facts t = tag_inspect(folder, tag);
    if (t.has_manifest && t.kind != TAG_WHOLE && t.kind != TAG_UNREADABLE)
        return FAIL(err,
                    "%s holds a " NAME_MANIFEST " that is not muster's; move it, or use another "
                    "tag",
                    show_in(path, tag).string);
    return 0;
}

static int fill_head(const save_site *site, const save_options *options, manifest *m,
                     muster_error *err)
{
    manifest_head *h = &m->head;
    h->step = options->step;
    h->stage = options->stage;
    h->omits_frozen = options->omits_frozen;
    h->is_finite = !manifest_find_not_finite(m);
    for (int64_t i = 0; i < m->n_shards; i++)
        h->n_bytes += m->shards[i].n_bytes;
    struct tm utc;
    if (gmtime_r(&(time_t){time(NULL)}, &utc))
        strftime(h->time, sizeof h->time, "%Y-%m-%dT%H:%M:%SZ", &utc);
    tag_list list;
    int status = tags_list(site->folder, &list);
    if (status)
        error_format(err, "cannot list %s: %s", show(site->path).string, strerror(errno));
    h->order = min_i64(1 + (list.n_tags > 0 ? list.tags[0].head.order : 0), SAFETENSORS_MAX_SIZE);
    free(list.tags);
    return status;
}

static int check_finite(const save_site *site, const save_options *options, const manifest *m,
                        text *warning, muster_error *err)
{
    const stored_tensor *t = manifest_find_not_finite(m);
    if (!t)
        return 0;
    latest_tag latest;
    tags_read_latest(site->folder, &latest, NULL);
    const char *fault = t->role == ROLE_WEIGHT ? "NaN or infinity" : "NaN";
    if (options->moves_latest || tags_are_same(site->folder, latest.name, site->head.tag))
        return FAIL(err,
                    "%s holds %s, and weights that are not finite never become " NAME_LATEST
                    "; nothing was saved. To keep them for study, save under a new tag with "
                    "save_latest=False",
                    tensor_show(t).string, fault);
    text_format(warning, "%s holds %s, so %s is marked as not finite", tensor_show(t).string, fault,
                show_in(site->path, site->head.tag).string);
    return 0;
}

/* Everything that needs room on the disk is written before anything moves. */
static int stage_files(const save_site *site, bool moves_latest, const text *json)
{
    text tag = {0};
    text_add(&tag, site->head.tag);
    bool failed =
        io_put(site->stage, NAME_MANIFEST, json, true) || io_sync_folder(site->stage) ||
        (moves_latest && io_put(site->folder, name_pending(site->head.id).string, &tag, true)) ||
        io_sync_folder(site->folder);
    int cause = errno;
    text_clear(&tag);
    errno = cause;
    return failed ? -1 : 0;
}

/* The new shards lie beside the old until the manifest's rename chooses between them. */
static int move_into_tag(const save_site *site)
{
    int tag = io_open_folder(site->folder, site->head.tag, false);
    bool failed = tag < 0;
    for (int64_t rank = 0; !failed && rank < site->head.n_ranks; rank++) {
        file_name shard = name_shard(site->head.id, rank);
        failed = renameat(site->stage, shard.string, tag, shard.string);
    }
    failed = failed || io_sync_folder(tag) ||
             renameat(site->stage, NAME_MANIFEST, tag, NAME_MANIFEST) || io_sync_folder(tag);
    io_close(&tag);
    return failed ? -1 : 0;
}

static int become_tag(const save_site *site)
{
    /* Another job that clears this save away as debris starts with the first shard. */
    if (!io_exists(site->stage, name_shard(site->head.id, 0).string))
        return -1;
    if (io_exists(site->folder, site->head.tag))
        return move_into_tag(site);
    if (renameat(site->folder, name_stage(site->head.id).string, site->folder, site->head.tag) == 0)
        return io_sync_folder(site->folder);
    return errno == ENOTEMPTY || errno == EEXIST ? move_into_tag(site) : -1;
}

static int become_latest(const save_site *site)
{
    if (renameat(site->folder, name_pending(site->head.id).string, site->folder, NAME_LATEST))
        return -1;
    return io_sync_folder(site->folder);
}

static int publish(const save_site *site, bool moves_latest, const manifest *m, muster_error *err)
{
    text json = {0};
    int status = manifest_write(m, &json, err);
    if (status == 0 && (stage_files(site, moves_latest, &json) || become_tag(site) ||
                        (moves_latest && become_latest(site))))
        status = FAIL(err, "cannot commit %s: %s", show_in(site->path, site->head.tag).string,
                      strerror(errno));
    text_clear(&json);
    return status;
}

/* Left in the tag, they would be what DeepSpeed loads from it. */
static void part_from_deepspeed(const save_site *site, text *warning)
{
    const char *gap = warning->n_bytes > 0 ? "; " : "";
    shown tag = show_in(site->path, site->head.tag);
    text name = {0};
    int cause = deepspeed_set_aside(site->folder, site->head.tag, &name) ? errno : 0;
    if (name.n_bytes > 0 && cause)
        text_format(warning, "%sDeepSpeed's files in %s could not all be moved to %s: %s", gap,
                    tag.string, show(text_view(&name)).string, strerror(cause));
    else if (name.n_bytes > 0)
        text_format(warning, "%sDeepSpeed's checkpoint in %s is kept, under the tag \"%s\"", gap,
                    tag.string, show(text_view(&name)).string);
    text_clear(&name);
}

static void tidy(const save_site *site, int64_t n_kept, text *warning)
{
    muster_error cause = {""};
    if (debris_clear(site->folder, site->head.id, site->head.tag))
        error_format(&cause, "%s", strerror(errno));
    if (n_kept > 0)
        debris_prune(site->folder, n_kept, &cause);
    if (*cause.message)
        text_format(warning, "%sthe save is whole, but older ones in %s could not be removed: %s",
                    warning->n_bytes > 0 ? "; " : "", show(site->path).string, cause.message);
}

int commit_publish(const save_site *site, const save_options *options, manifest *m, text *warning,
                   muster_error *err)
{
    for (int64_t i = 0; i < options->n_aliases; i++) {
        if (manifest_add_alias(m, options->aliases[2 * i], options->aliases[2 * i + 1], err))
            return -1;
    }
    if (manifest_complete(m, err) || check_finite(site, options, m, warning, err) ||
        commit_check_tag(site->folder, site->path, site->head.tag, err) ||
        fill_head(site, options, m, err) || publish(site, options->moves_latest, m, err))
        return -1;
    part_from_deepspeed(site, warning);
    tidy(site, options->n_kept, warning);
    return 0;
}

/* Which checkpoint to load, and which to suggest when that one fails. */
#include "store/load.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "store/checkpoint.h"
#include "store/io.h"
#include "store/tags.h"

enum {
    MAX_TAGS_SHOWN = 4
};

static void join(text *path, const char *folder, const char *name)
{
    bool needs_slash = *folder && folder[strlen(folder) - 1] != '/';
    text_format(path, "%s%s%s", folder, needs_slash ? "/" : "", name);
}

static void name_tags(const tag_list *list, text *out)
{
    for (int64_t i = 0; i < list->n_tags && i < MAX_TAGS_SHOWN; i++)
        text_format(out, "%s\"%s\"", i > 0 ? ", " : "", list->tags[i].name);
    if (list->n_tags > MAX_TAGS_SHOWN)
        text_format(out, " and %" PRId64 " more", list->n_tags - MAX_TAGS_SHOWN);
}

/* With no tag: succeeds only if the folder holds no checkpoint at all. */
static int refuse_absent(int fd, const char *folder, const char *tag, bool is_latest,
                         muster_error *err)
{
    tag_list list;
    text names = {0};
    int cause = tags_list(fd, &list) ? errno : 0;
    name_tags(&list, &names);
    shown others = show(list.n_tags > 0 ? text_view(&names) : "none");
    text_clear(&names);
    free(list.tags);
    if (cause)
        return FAIL(err, "cannot list %s: %s", show(folder).string, strerror(cause));
    if (tag)
        return FAIL(err, "%s has no tag \"%s\"%s; it has %s", show(folder).string, show(tag).string,
                    is_latest ? ", which its file " NAME_LATEST " names" : "", others.string);
    if (list.n_tags == 0)
        return 0;
    return FAIL(err,
                "%s is missing, though there are checkpoints beside it (%s): it was lost, or they "
                "were saved with save_latest=False. Name the tag to load, or write it into that "
                "file",
                show_in(folder, NAME_LATEST).string, others.string);
}

static int find_open(int fd, const char *folder, const char *tag, text *path, muster_error *err)
{
    latest_tag latest;
    muster_error cause;
    if (!tag && tags_read_latest(fd, &latest, &cause))
        return FAIL(err, "%s %s", show_in(folder, NAME_LATEST).string, cause.message);
    bool is_latest = !tag && *latest.name;
    tag = is_latest ? latest.name : tag;
    if (tag && io_exists(fd, tag))
        join(path, folder, tag);
    else if (!tag && tag_inspect(fd, ".").kind != TAG_NONE)
        text_add(path, folder);
    else
        return refuse_absent(fd, folder, tag, is_latest, err);
    return 0;
}

int muster_checkpoint_find(const char *folder, const char *tag, char **path, muster_error *err)
{
    if (tag && name_check_tag(tag, err))
        return -1;
    int fd = io_open_folder(AT_FDCWD, folder, true);
    int cause = errno;
    /* A link that leads nowhere is storage that is not mounted, rather than a first run. */
    if (fd < 0 && (tag || cause != ENOENT || io_exists(AT_FDCWD, folder)))
        return FAIL(err, "cannot open the folder %s: %s", show(folder).string, strerror(cause));
    text found = {0};
    int status = fd < 0 ? 0 : find_open(fd, folder, tag, &found, err);
    io_close(&fd);
    return status ? -1 : text_finish(&found, path, err);
}

static bool is_sound(const char *folder, const tag_facts *t)
{
    if (t->kind != TAG_WHOLE || !t->head.is_finite)
        return false;
    text path = {0};
    join(&path, folder, t->name);
    muster_checkpoint *c = NULL;
    /* The survey finds most faults without reading the data. */
    bool is_so = muster_checkpoint_open(text_view(&path), &c, NULL) == 0 &&
                 muster_checkpoint_survey(c, 0, 1, NULL) == 0;
    for (int64_t rank = 0; is_so && rank < checkpoint_get_manifest(c)->n_shards; rank++)
        is_so = checkpoint_verify_shard(c, rank, NULL) == 0;
    muster_checkpoint_free(c);
    text_clear(&path);
    return is_so;
}

static bool has_deepspeeds(const tag_list *list)
{
    for (int64_t i = 0; i < list->n_tags; i++) {
        if (list->tags[i].kind == TAG_DEEPSPEED)
            return true;
    }
    return false;
}

int muster_checkpoint_advise(const char *folder, char **advice, muster_error *err)
{
    text home = {0};
    int fd = tags_open_home(folder, &home);
    tag_list list = {0};
    if (fd >= 0)
        tags_list(fd, &list);
    io_close(&fd);
    int64_t i = 0;
    while (i < list.n_tags && !is_sound(text_view(&home), &list.tags[i]))
        i++;
    text words = {0};
    if (i < list.n_tags)
        text_format(&words,
                    "the newest sound checkpoint in %s has the tag \"%s\" (step %" PRId64 ")",
                    show(text_view(&home)).string, list.tags[i].name, list.tags[i].head.step);
    else if (has_deepspeeds(&list))
        text_format(&words, "DeepSpeed's checkpoints in %s are checked only as they are loaded",
                    show(text_view(&home)).string);
    else
        text_format(&words, "there is no sound checkpoint in %s", show(text_view(&home)).string);
    free(list.tags);
    text_clear(&home);
    return text_finish(&words, advice, err);
}

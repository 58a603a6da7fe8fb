/* What a folder of checkpoints holds: its tags, and `latest`. Changes nothing. */
#ifndef MUSTER_STORE_TAGS_H
#define MUSTER_STORE_TAGS_H

#include "store/manifest.h"

typedef enum {
    TAG_NONE,       /* nothing that a finished save has left */
    TAG_WHOLE,      /* its manifest is sound; its shards have not been looked at */
    TAG_UNREADABLE, /* muster's, but the manifest is lost, damaged or newer */
    TAG_DEEPSPEED,
} tag_kind;

typedef struct {
    char name[MAX_TAG_BYTES + 1];
    tag_kind kind;
    bool is_link;       /* a symbolic link: read through, never written or removed through */
    bool has_manifest;  /* a file of that name, perhaps someone else's */
    manifest_head head; /* zero unless the tag is whole */
} tag_facts;

/* The name may be ".", for a folder that is a tag's own. */
tag_facts tag_inspect(int folder, const char *name);

typedef struct {
    tag_facts *tags; /* the last saved first, then those that are not whole; none is TAG_NONE */
    int64_t n_tags;
} tag_list;

/* The caller frees out->tags, after a failure too. Leaves the cause in errno. */
int tags_list(int folder, tag_list *out);

typedef struct {
    char name[MAX_TAG_BYTES + 1]; /* "" if there is none */
} latest_tag;

/* Reads `latest`. If there is none because the first save was killed between its tag appearing and
 * `latest` being renamed into place, it gives that tag. The message leaves out the path. */
int tags_read_latest(int folder, latest_tag *out, muster_error *err);

/* Whether the save's pending `latest` names a tag that the save has been committed to. */
bool tags_read_pending(int folder, uint64_t id, latest_tag *out);

/* Opens the folder, or its parent if it is a tag's own folder beside a `latest`, and appends the
 * path of the one that it opens. */
int tags_open_home(const char *folder, text *path);

/* Whether two names lead to one folder. */
bool tags_are_same(int folder, const char *a, const char *b);

#endif

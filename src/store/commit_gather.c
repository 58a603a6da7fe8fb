#include "store/commit.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/array.h"
#include "base/error.h"
#include "store/io.h"
#include "store/manifest_json.h"

enum {
    MAX_PAUSE_MS = 200,
    N_LOOKS = 4, /* at the files' sizes, within one timeout */
};

typedef struct {
    int64_t start_ms, look_ms;
    int64_t n_bytes, n_idle_looks;
} watch;

static int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static int relay_failure(const save_site *site, int64_t rank, muster_error *err)
{
    text reason = {0};
    io_get(site->stage, name_word(WORD_FAILURE, rank).string, sizeof err->message, &reason);
    error_format(err, "rank %" PRId64 " failed: %s", rank,
                 reason.n_bytes > 0 ? reason.bytes
                                    : "it could not even write why; is its disk full?");
    text_clear(&reason);
    return -1;
}

static int note_words(const save_site *site, const io_listing *files, bool *has_receipt,
                      muster_error *err)
{
    for (int64_t i = 0; i < files->n_names; i++) {
        word_kind kind;
        int64_t rank;
        if (!name_is_word(files->names[i], &kind, &rank) || rank < 0 || rank >= site->head.n_ranks)
            continue;
        if (kind == WORD_FAILURE)
            return relay_failure(site, rank, err);
        has_receipt[rank] |= kind == WORD_RECEIPT;
    }
    return 0;
}

/* Sizes are seldom asked for: on a parallel file system, that disturbs the writers. */
static bool has_stalled(watch *w, int stage, const io_listing *files, int64_t timeout_ms)
{
    if (now_ms() - w->look_ms < timeout_ms / N_LOOKS)
        return false;
    int64_t n_bytes = 0;
    for (int64_t i = 0; i < files->n_names; i++) {
        struct stat facts;
        if (fstatat(stage, files->names[i], &facts, AT_SYMLINK_NOFOLLOW) == 0)
            n_bytes += facts.st_size;
    }
    w->n_idle_looks = n_bytes == w->n_bytes ? w->n_idle_looks + 1 : 0;
    w->n_bytes = n_bytes;
    w->look_ms = now_ms();
    return w->n_idle_looks >= N_LOOKS;
}

/* Returns the first rank without a receipt, which is n_ranks if there is none; or -1. It lists the
 * folder rather than ask for names, because NFS remembers for a while that a name was absent. */
static int64_t look(const save_site *site, bool *has_receipt, watch *w, int64_t timeout_ms,
                    muster_error *err)
{
    io_listing files;
    int64_t rank = -1;
    if (io_list(site->stage, &files) || files.n_names == 0) {
        error_format(err, "the unfinished save in %s is gone; does another job save there too?",
                     show(site->path).string);
    } else if (note_words(site, &files, has_receipt, err) == 0) {
        for (rank = 0; rank < site->head.n_ranks && has_receipt[rank];)
            rank++;
        if (rank < site->head.n_ranks && has_stalled(w, site->stage, &files, timeout_ms))
            rank = FAIL(err,
                        "rank %" PRId64 " has not finished its shard in %s, and nothing has been "
                        "written there for %g s; it has died, or has lost that file system",
                        rank, show(site->path).string, (double)timeout_ms / 1000);
    }
    io_listing_clear(&files);
    return rank;
}

static int wait_for_receipts(const save_site *site, int64_t timeout_ms,
                             const atomic_bool *is_cancelled, bool *has_receipt, muster_error *err)
{
    watch w = {.start_ms = now_ms(), .look_ms = now_ms()};
    for (;;) {
        int64_t rank = look(site, has_receipt, &w, timeout_ms, err);
        if (rank < 0 || rank == site->head.n_ranks)
            return rank < 0 ? -1 : 0;
        if (*is_cancelled)
            return FAIL(err, "the save was called off before rank %" PRId64 " had finished", rank);
        int64_t pause_ms = min_i64(1 + (now_ms() - w.start_ms) / 16, MAX_PAUSE_MS);
        nanosleep(&(struct timespec){.tv_nsec = pause_ms * 1000000}, NULL);
    }
}

static int check_receipt(const save_site *site, int64_t rank, const manifest *part,
                         muster_error *err)
{
    if (part->head.n_ranks != site->head.n_ranks || strcmp(part->head.tag, site->head.tag) != 0 ||
        part->n_shards != 1)
        return FAIL(err,
                    "rank %" PRId64 " saved the tag \"%s\" as one of %" PRId64
                    " ranks, but rank 0 \"%s\" as one of %" PRId64 "; all must give the same tag",
                    rank, show(part->head.tag).string, part->head.n_ranks,
                    show(site->head.tag).string, site->head.n_ranks);
    int fd = io_open(site->stage, name_shard(site->head.id, rank).string);
    bool is_whole = fd >= 0 && lseek(fd, 0, SEEK_END) == part->shards[0].n_bytes;
    io_close(&fd);
    if (!is_whole)
        return FAIL(err,
                    "rank %" PRId64 " has written its shard in %s, but rank 0 does not find it "
                    "whole",
                    rank, show(site->path).string);
    return 0;
}

static int merge_receipt(const save_site *site, int64_t rank, manifest *m, muster_error *err)
{
    file_name name = name_word(WORD_RECEIPT, rank);
    text json = {0};
    manifest part = {0};
    muster_error cause;
    int status = -1;
    if (manifest_fetch(site->stage, name.string, &json, &cause) ||
        manifest_parse(&json, &part, &cause))
        error_format(err, "the receipt of rank %" PRId64 " in %s %s", rank, show(site->path).string,
                     cause.message);
    else if (check_receipt(site, rank, &part, err) == 0)
        status = manifest_merge(m, &part, err);
    manifest_clear(&part);
    text_clear(&json);
    unlinkat(site->stage, name.string, 0);
    return status;
}

int commit_gather(const save_site *site, int64_t timeout_ms, const atomic_bool *is_cancelled,
                  manifest *m, muster_error *err)
{
    bool *has_receipt = array_create(site->head.n_ranks, sizeof *has_receipt);
    if (!has_receipt)
        return FAIL_MEMORY(err);
    int status = wait_for_receipts(site, timeout_ms, is_cancelled, has_receipt, err);
    free(has_receipt);
    for (int64_t rank = 0; status == 0 && rank < site->head.n_ranks; rank++)
        status = merge_receipt(site, rank, m, err);
    return status;
}

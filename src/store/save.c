#include "store/save.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/array.h"
#include "base/error.h"
#include "store/checksum.h"
#include "store/commit.h"
#include "store/debris.h"
#include "store/io.h"
#include "store/manifest_json.h"
#include "store/shard.h"

enum {
    N_STAGE_TRIES = 12,            /* with pauses that double from 1 ms: 4 s in all */
    FP16_MAX_IN_FP32 = 0x477FEFFF, /* the bits of the largest fp32 that is finite in fp16 */
};

/* A save goes down this list. A failed write or an abandon takes it straight to the end. */
typedef enum {
    SAVE_DECLARING,
    SAVE_WRITING,
    SAVE_UNPOSTED, /* the shard is on disk, but rank 0 has no receipt */
    SAVE_FINISHED,
    SAVE_OVER,
} save_state;

struct muster_save {
    save_site site;
    int64_t rank;
    pid_t owner;
    save_state state;
    atomic_bool is_cancelled;
    manifest receipt;
    shard_piece *pieces;
    int64_t n_pieces;
    int64_t next_piece, n_done; /* the piece being written, and its elements so far */
    shard_writer writer;
};

/* Unique without a source of randomness, which old kernels and sandboxes may lack. */
static uint64_t make_id(void)
{
    static atomic_int_least64_t n_made;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    int64_t facts[] = {now.tv_sec, now.tv_nsec, getpid(), n_made++, (intptr_t)&now};
    return checksum(facts, sizeof facts, checksum(host, sizeof host, 0));
}

int muster_save_prepare(const char *folder, const char *tag, char **id, muster_error *err)
{
    if (name_check_tag(tag, err))
        return -1;
    int fd = io_make_folder(folder);
    if (fd < 0)
        return FAIL(err, "cannot make the folder \"%s\": %s", show(folder).string, strerror(errno));
    debris_clear_all(fd);
    uint64_t fresh = make_id();
    int status = commit_check_tag(fd, folder, tag, err);
    if (status == 0 && mkdirat(fd, name_stage(fresh).string, 0777))
        status = FAIL(err, "cannot write in %s: %s", show(folder).string, strerror(errno));
    io_close(&fd);
    if (status)
        return -1;
    *id = strdup(hex_show(fresh).digits);
    return *id ? 0 : FAIL_MEMORY(err);
}

/* NFS may remember that a name was absent, until the folder that holds it is opened again. */
static void refresh(char *path)
{
    int fd = io_open_folder(AT_FDCWD, *path == '/' ? "/" : ".", true);
    io_close(&fd);
    for (char *slash = path; (slash = strchr(slash, '/')); slash++) {
        *slash = '\0';
        fd = io_open_folder(AT_FDCWD, path, true);
        io_close(&fd);
        *slash = '/';
    }
}

static int find_stage(save_site *site, int64_t rank, muster_error *err)
{
    for (int i = 0; i < N_STAGE_TRIES; i++) {
        site->folder = io_open_folder(AT_FDCWD, site->path, true);
        if (site->folder >= 0)
            site->stage = io_open_folder(site->folder, name_stage(site->head.id).string, false);
        if (site->stage >= 0)
            return 0;
        if (errno != ENOENT && errno != ESTALE)
            return FAIL(err, "cannot open %s: %s", show(site->path).string, strerror(errno));
        io_close(&site->folder);
        long pause_ms = 1L << i;
        nanosleep(&(struct timespec){pause_ms / 1000, pause_ms % 1000 * 1000000}, NULL);
        refresh(site->path);
    }
    return FAIL(err,
                "rank %" PRId64 " does not see the save that rank 0 began in %s; all ranks must "
                "save to one folder, on a file system that is shared between their nodes",
                rank, show(site->path).string);
}

static void release(muster_save *save)
{
    io_close(&save->site.stage);
    io_close(&save->site.folder);
    manifest_clear(&save->receipt);
    free(save->site.path);
    free(save->pieces);
    free(save);
}

int muster_save_open(const char *folder, const char *tag, const char *id, int64_t rank,
                     int64_t n_ranks, muster_save **out, muster_error *err)
{
    manifest_head head = {.n_ranks = n_ranks};
    if (name_check_tag(tag, err))
        return -1;
    if (!hex_parse(id, &head.id))
        return FAIL(err, "\"%s\" is not the id of a save", show(id).string);
    if (rank < 0 || rank >= n_ranks || n_ranks > MAX_RANKS)
        return FAIL(err, "cannot save as rank %" PRId64 " of %" PRId64 "; the limit is %d ranks",
                    rank, n_ranks, MAX_RANKS);
    snprintf(head.tag, sizeof head.tag, "%s", tag);
    muster_save *s = calloc(1, sizeof *s);
    if (!s)
        return FAIL_MEMORY(err);
    s->site = (save_site){.path = strdup(folder), .folder = -1, .stage = -1, .head = head};
    s->rank = rank;
    s->owner = getpid();
    s->receipt.head = head;
    if (s->site.path ? find_stage(&s->site, rank, err) : FAIL_MEMORY(err)) {
        release(s);
        return -1;
    }
    *out = s;
    return 0;
}

int muster_save_declare(muster_save *save, const tensor_spec *tensor, int64_t start,
                        int64_t n_elems, muster_error *err)
{
    if (save->state != SAVE_DECLARING)
        return FAIL(err, "pieces must be declared before the first write");
    int64_t index = manifest_add_tensor(&save->receipt, tensor, err);
    if (index < 0 || n_elems == 0)
        return index < 0 ? -1 : 0;
    shard_piece *pieces = array_extend(save->pieces, save->n_pieces, sizeof *pieces);
    if (!pieces)
        return FAIL_MEMORY(err);
    save->pieces = pieces;
    if (manifest_add_run(&save->receipt, index, (piece_run){start, n_elems, save->rank, 1}, err))
        return -1;
    pieces[save->n_pieces++] = (shard_piece){index, start, n_elems};
    return 0;
}

/* After a failed system call. What was written is freed at once, and rank 0 is told. */
static int fail_writing(muster_save *s, muster_error *err)
{
    muster_error reason;
    shown place = show_in(s->site.path, s->site.head.tag);
    if (errno == ENOENT || errno == ESTALE)
        error_format(&reason,
                     "the unfinished save of %s is gone: rank 0 has called it off, or another job "
                     "saves there too",
                     place.string);
    else
        error_format(&reason, "cannot write %s for %s: %s; earlier checkpoints are untouched",
                     name_shard(s->site.head.id, s->rank).string, place.string, strerror(errno));
    muster_save_abandon(s, reason.message);
    return FAIL(err, "%s", reason.message);
}

static int start_writing(muster_save *s, muster_error *err)
{
    if (s->state != SAVE_DECLARING)
        return s->state == SAVE_WRITING ? 0 : FAIL(err, "this rank's part of the save is over");
    text header = {0};
    int status = shard_make_header(&s->receipt, s->rank, s->pieces, s->n_pieces, &header, err);
    if (status == 0) {
        s->state = SAVE_WRITING;
        file_name name = name_shard(s->site.head.id, s->rank);
        if (shard_begin(&s->writer, s->site.stage, name.string, &header))
            status = fail_writing(s, err);
    }
    text_clear(&header);
    return status;
}

/* A frozen weight may be a mask of infinities. A master counts as the model would hold it. */
static void test_values(stored_tensor *t, const char *bytes, int64_t n_elems)
{
    if (t->role != ROLE_WEIGHT && t->role != ROLE_FROZEN)
        return;
    uint64_t limit = t->role == ROLE_WEIGHT ? t->type->max_finite : t->type->max_number;
    if (t->role == ROLE_WEIGHT && t->type == dtype_of(MUSTER_FP32) &&
        t->model_type == dtype_of(MUSTER_FP16))
        limit = FP16_MAX_IN_FP32;
    if (limit > 0 && dtype_exceeds(t->type, bytes, n_elems, limit))
        t->is_finite = false;
}

int muster_save_write(muster_save *save, const void *bytes, int64_t n_bytes, muster_error *err)
{
    if (start_writing(save, err))
        return -1;
    for (int64_t done = 0; done < n_bytes;) {
        if (save->next_piece == save->n_pieces)
            return FAIL(err, "%" PRId64 " bytes more were written than declared", n_bytes - done);
        const shard_piece *piece = &save->pieces[save->next_piece];
        stored_tensor *t = &save->receipt.tensors[piece->tensor];
        int64_t width = dtype_bytes(t->type);
        /* A block at a time, so that memory is read once for the test, the copy and the sum. */
        int64_t n_elems = min_i64(piece->n_elems - save->n_done,
                                  min_i64(n_bytes - done, SHARD_BLOCK_BYTES) / width);
        if (n_elems == 0)
            return FAIL(err, "a write ends inside an element of %s", tensor_show(t).string);
        test_values(t, (const char *)bytes + done, n_elems);
        if (shard_append(&save->writer, (const char *)bytes + done, n_elems * width))
            return fail_writing(save, err);
        done += n_elems * width;
        save->n_done = (save->n_done + n_elems) % piece->n_elems;
        save->next_piece += save->n_done == 0;
    }
    return 0;
}

static int post(const muster_save *s, word_kind kind, const text *content)
{
    int stage = s->site.stage;
    file_name draft = name_word(WORD_DRAFT, s->rank);
    unlinkat(stage, draft.string, 0);
    /* On a full disk, an empty file still says that the rank has failed. */
    if (io_put(stage, draft.string, content, false) && kind != WORD_FAILURE)
        return -1;
    return renameat(stage, draft.string, stage, name_word(kind, s->rank).string);
}

int muster_save_finish(muster_save *save, muster_error *err)
{
    if (start_writing(save, err))
        return -1;
    if (save->next_piece < save->n_pieces)
        return FAIL(
            err, "%s was declared, but not all written",
            tensor_show(&save->receipt.tensors[save->pieces[save->next_piece].tensor]).string);
    if (shard_end(&save->writer))
        return fail_writing(save, err);
    stored_shard shard = {save->rank, save->writer.n_bytes, save->writer.seed};
    shard_writer_clear(&save->writer);
    text json = {0};
    int status = -1;
    save->state = SAVE_UNPOSTED;
    if (manifest_add_shard(&save->receipt, shard, err) == 0 &&
        manifest_write(&save->receipt, &json, err) == 0)
        status = post(save, WORD_RECEIPT, &json) ? fail_writing(save, err) : 0;
    text_clear(&json);
    if (status == 0)
        save->state = SAVE_FINISHED;
    return status;
}

void muster_save_abandon(muster_save *save, const char *reason)
{
    /* Once its receipt is out, a shard is rank 0's, which may be committing it at this moment. */
    if (save->state == SAVE_OVER || (save->state == SAVE_FINISHED && save->rank != 0))
        return;
    save->state = SAVE_OVER;
    shard_writer_clear(&save->writer);
    if (save->rank == 0) {
        debris_clear(save->site.folder, save->site.head.id, save->site.head.tag);
        return;
    }
    unlinkat(save->site.stage, name_shard(save->site.head.id, save->rank).string, 0);
    muster_error cut;
    error_format(&cut, "%s", reason);
    post(save, WORD_FAILURE, &(text){.bytes = cut.message, .n_bytes = strlen(cut.message)});
}

int muster_save_commit(muster_save *save, const save_options *options, char **warning,
                       muster_error *err)
{
    if (save->rank != 0 || save->state != SAVE_FINISHED)
        return FAIL(err, "only rank 0 commits a save, once, after finishing its shard");
    manifest m = {.head = save->site.head};
    text note = {0};
    bool failed = commit_gather(&save->site, options->timeout_ms, &save->is_cancelled, &m, err) ||
                  commit_publish(&save->site, options, &m, &note, err);
    manifest_clear(&m);
    if (failed) {
        text_clear(&note);
        muster_save_abandon(save, "");
        return -1;
    }
    save->state = SAVE_OVER;
    return text_finish(&note, warning, err);
}

void muster_save_cancel(muster_save *save)
{
    save->is_cancelled = true;
}

void muster_save_free(muster_save *save)
{
    /* The child of a fork has neither the writer's thread nor a say in the save. */
    if (!save || save->owner != getpid())
        return;
    muster_save_abandon(save, "it gave up the save");
    release(save);
}

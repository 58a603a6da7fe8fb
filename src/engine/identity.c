#include "engine/identity.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "base/text.h"

#define UNSET (-1)

static int read_count(const char *name, int64_t *out, muster_error *err)
{
    const char *value = getenv(name);
    *out = UNSET;
    if (!value || !*value)
        return 0;
    /* Scripts for torch's older launchers say "not distributed" this way. */
    if (strcmp(value, "-1") == 0)
        return 0;
    char *end = NULL;
    long long number = strtoll(value, &end, 10);
    if (isdigit((unsigned char)*value) && *end == '\0' && number <= INT32_MAX) {
        *out = number;
        return 0;
    }
    text shown = {0};
    text_add_printable(&shown, value, strlen(value));
    error_format(err, "%s is \"%s\"; it must be a whole number, or unset", name, text_view(&shown));
    text_clear(&shown);
    return -1;
}

/* Under mpirun, Slurm's variables describe its daemons, so its own comes first. */
static int64_t count_unaware_tasks(void)
{
    int64_t n_tasks = UNSET;
    read_count("OMPI_COMM_WORLD_SIZE", &n_tasks, NULL);
    if (n_tasks == UNSET)
        read_count("SLURM_STEP_NUM_TASKS", &n_tasks, NULL);
    return n_tasks > 1 ? n_tasks : 0;
}

int muster_identity_read(rank_identity *out, muster_error *err)
{
    rank_identity found = {.is_launched = true};
    if (read_count("RANK", &found.rank, err) < 0 ||
        read_count("WORLD_SIZE", &found.n_ranks, err) < 0 ||
        read_count("LOCAL_RANK", &found.local_rank, err) < 0)
        return -1;
    if (found.rank == UNSET && found.n_ranks <= 1) {
        found.is_launched = false;
        found.rank = 0;
        found.n_ranks = 1;
        found.n_unaware_tasks = count_unaware_tasks();
    }
    if (found.rank == UNSET || found.n_ranks == UNSET)
        return FAIL(err, "%s is not set although %s is; start the script with `muster run`",
                    found.rank == UNSET ? "RANK" : "WORLD_SIZE",
                    found.rank == UNSET ? "WORLD_SIZE" : "RANK");
    if (found.rank >= found.n_ranks)
        return FAIL(err, "RANK is %" PRId64 " but WORLD_SIZE is %" PRId64 "; ranks count from 0",
                    found.rank, found.n_ranks);
    found.local_rank = max_i64(found.local_rank, 0);
    *out = found;
    return 0;
}

/* Then each rank's one GPU may be a different one, as under Slurm's --gpus-per-task. */
static bool gpus_are_filtered(void)
{
    return getenv("CUDA_VISIBLE_DEVICES") || getenv("HIP_VISIBLE_DEVICES") ||
           getenv("ROCR_VISIBLE_DEVICES");
}

int64_t muster_identity_choose_gpu(const rank_identity *identity, int64_t n_visible, bool may_share,
                                   muster_error *err)
{
    if (identity->local_rank < n_visible || may_share || (n_visible == 1 && gpus_are_filtered()))
        return identity->local_rank % n_visible;
    return FAIL(err,
                "rank %" PRId64 " is number %" PRId64 " on its node, which shows it only %" PRId64
                " GPU%s; start at most one rank per GPU",
                identity->rank, identity->local_rank + 1, n_visible, n_visible == 1 ? "" : "s");
}

#include "launch/grant.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "probe/devices.h"

enum {
    MAX_GPUS = 1 << 24
};

/* From "4" or "a100:4". */
static int read_count(const char *name)
{
    const char *value = getenv(name);
    const char *colon = value ? strrchr(value, ':') : NULL;
    long count = value ? strtol(colon ? colon + 1 : value, NULL, 10) : 0;
    return count > 0 && count <= MAX_GPUS ? (int)count : 0;
}

static int64_t count_tasks_gpus(const site *s, int index)
{
    return read_count("SLURM_GPUS_PER_TASK") * max_i64(site_count(s, index), 1);
}

/* 0 unless the job asked for each task, and every member has as many. */
static int count_even_share(const site *s)
{
    for (int i = 1; i < s->n_members; i++) {
        if (site_count(s, i) != site_count(s, 0))
            return 0;
    }
    return (int)min_i64(count_tasks_gpus(s, 0), MAX_GPUS);
}

int grant_count_gpus(const site *s)
{
    if (s->kind != SITE_ALLOCATION)
        return 0;
    int64_t total = 0;
    for (int i = 0; i < s->n_members; i++)
        total += count_tasks_gpus(s, i);
    if (total == 0 && s->hosts.count > 0)
        total = (int64_t)read_count("SLURM_GPUS") * s->n_members / s->hosts.count;
    return (int)min_i64(total, MAX_GPUS);
}

int grant_guess_gpus(const site *s, int index)
{
    int64_t count = count_tasks_gpus(s, index);
    int total = read_count("SLURM_GPUS");
    count = count ? count : read_count("SLURM_GPUS_PER_NODE");
    count = count ? count : total / s->hosts.count + (index < total % s->hosts.count);
    count = count ? count : read_count("SLURM_GPUS_ON_NODE");
    return (int)min_i64(count, DEVICES_MAX_GPUS);
}

void grant_add_flag(const site *s, word_list *command)
{
    if (count_even_share(s) > 0)
        words_format(command, "--gpus-per-node=%d", count_even_share(s));
    else if (grant_count_gpus(s) > 0)
        words_format(command, "--gpus=%d", grant_count_gpus(s));
}

/* Slurm 22.05 gives an overlapping step less than the total that it asks for. But the shell of
 * `srun --pty` holds all there is, and a step that does not overlap it waits for ever. */
bool grant_may_overlap(const site *s)
{
    return count_even_share(s) > 0 || grant_count_gpus(s) == 0 || site_is_in_step();
}

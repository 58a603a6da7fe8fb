#include "estimate/bounds.h"

#include "base/array.h"
#include "base/text.h"

void bounds_add_memories(bounds *all, const char *root, int64_t n_ranks)
{
    capacity found[CAPACITY_MAX_MEMORIES];
    int n_found = capacity_list_memories(root, found);
    /* Cgroups first: each is lower than the host's memory, and so the better one to name. */
    for (int i = 1; i <= n_found; i++)
        all->items[all->count++] =
            (bound){.place = PLACE_HOST, .capacity = found[i % n_found], .n_ranks = n_ranks};
}

void bounds_add_disk(bounds *all, const char *root, const char *folder, int64_t n_ranks)
{
    /* The engine expands "~". Where only it can tell what that means, the disk is unknown. */
    const char *home = folder[0] == '~' ? getenv("HOME") : "";
    if (!home || (folder[0] == '~' && folder[1] && folder[1] != '/'))
        return;
    text path = {0};
    text_format(&path, "%s%s", home, folder + (folder[0] == '~'));
    bound disk = {.place = PLACE_DISK, .n_ranks = n_ranks};
    if (!path.failed &&
        capacity_read_disk(root, text_view(&path), &disk.capacity, &all->disk_is_memory))
        all->items[all->count++] = disk;
    text_clear(&path);
}

int64_t bounds_multiply(int64_t n_bytes, int64_t n_ranks)
{
    return min_i64(n_bytes, INT64_MAX / 4 / n_ranks) * n_ranks;
}

int64_t bounds_rank_need(const bounds *all, usage_place place, const usage *u, usage_extent extent)
{
    int64_t n_bytes = usage_total(u, place, extent);
    if (place != PLACE_HOST)
        return n_bytes;
    n_bytes += usage_total(u, PLACE_PINNED, extent);
    return n_bytes + (all->disk_is_memory ? usage_total(u, PLACE_DISK, extent) : 0);
}

int64_t bounds_need(const bounds *all, const bound *b, const usage *u, int64_t n_ranks)
{
    return bounds_multiply(bounds_rank_need(all, b->place, u, EXTENT_PEAK),
                           min_i64(b->n_ranks, n_ranks));
}

const bound *bounds_find_exceeded(const bounds *all, const usage *u, int64_t n_ranks)
{
    for (const bound *b = all->items; b < all->items + all->count; b++) {
        int64_t need = bounds_need(all, b, u, n_ranks);
        if (need > 0 && need + b->other_bytes > b->capacity.limit_bytes)
            return b;
    }
    return NULL;
}

#include "plan/sites.h"

#include "base/array.h"

bool sites_start(site_tree *tree, int64_t n_blocks)
{
    *tree = (site_tree){.by_block = array_create(n_blocks, sizeof *tree->by_block)};
    tree->n_blocks = tree->by_block ? n_blocks : 0;
    return tree->by_block != NULL;
}

void sites_clear(site_tree *tree)
{
    for (int64_t i = 0; i < tree->n_blocks; i++)
        list_clear(&tree->by_block[i]);
    free(tree->by_block);
    list_clear(&tree->blocks);
    list_clear(&tree->callers);
}

static int64_t find_call(const site_tree *tree, int64_t caller, int64_t block)
{
    const list *sites = &tree->by_block[block];
    for (int64_t i = 0; i < sites->count; i++) {
        if (site_caller(tree, sites->items[i]) == caller)
            return sites->items[i];
    }
    return SITE_NONE;
}

int64_t sites_enter(site_tree *tree, int64_t caller, int64_t block)
{
    int64_t site = find_call(tree, caller, block);
    if (site != SITE_NONE)
        return site;
    site = tree->blocks.count;
    bool is_added = list_add(&tree->callers, caller) && list_add(&tree->blocks, block) &&
                    list_add(&tree->by_block[block], site);
    return is_added ? site : SITE_NONE;
}

bool sites_enclose(const site_tree *tree, int64_t outer, int64_t site)
{
    while (site != outer && site != SITE_NONE)
        site = site_caller(tree, site);
    return site == outer;
}

int64_t sites_find(const site_tree *tree, int64_t site, int64_t block)
{
    while (site != SITE_NONE && site_block(tree, site) != block)
        site = site_caller(tree, site);
    return site;
}

int64_t sites_find_caller(const site_tree *tree, int64_t site, int64_t block)
{
    int64_t caller = site;
    while (caller != SITE_NONE && find_call(tree, caller, block) == SITE_NONE)
        caller = site_caller(tree, caller);
    return find_call(tree, caller, block) == SITE_NONE ? site : caller;
}

/* The tree of calls seen so far. See Note [Sites] in gatherer.h. */
#ifndef MUSTER_PLAN_SITES_H
#define MUSTER_PLAN_SITES_H

#include "base/list.h"

/* The caller of an outermost block. */
#define SITE_NONE (-1)

typedef struct {
    list blocks, callers; /* by site */
    list *by_block;       /* each block's sites */
    int64_t n_blocks;
} site_tree;

/* False if memory ran out. Either way the caller ends with sites_clear(). */
bool sites_start(site_tree *tree, int64_t n_blocks);
void sites_clear(site_tree *tree);

static inline int64_t site_block(const site_tree *tree, int64_t site)
{
    return tree->blocks.items[site];
}

static inline int64_t site_caller(const site_tree *tree, int64_t site)
{
    return tree->callers.items[site];
}

/* The site of that block under that caller, made if it is new. SITE_NONE if memory ran out. */
int64_t sites_enter(site_tree *tree, int64_t caller, int64_t block);

/* Whether `outer` is the site itself, or in its chain of callers. */
bool sites_enclose(const site_tree *tree, int64_t outer, int64_t site);

/* Where in the chain that block is, or SITE_NONE. */
int64_t sites_find(const site_tree *tree, int64_t site, int64_t block);

/* The innermost of the chain that has been seen to call that block; if none has, the site itself.
 * A block that is recomputed in backward has no caller on the stack, and this stands in. */
int64_t sites_find_caller(const site_tree *tree, int64_t site, int64_t block);

#endif

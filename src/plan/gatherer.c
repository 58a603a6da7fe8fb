#include "plan/gatherer.h"

#include <inttypes.h>

#include "base/array.h"
#include "base/error.h"
#include "plan/presence.h"
#include "plan/sites.h"

/* What is remembered of one kind of pass. */
typedef struct {
    list uses;
    script script;
} routine;

typedef struct {
    list needs;
    int64_t n_open;      /* its calls on the stack, and in backward's chain */
    routine forwards[2]; /* when it is outermost; without gradients, and with */
} block_state;

typedef struct {
    bool is_trained, is_pinned;
    bool is_reduced; /* in this backward, and not needed since */
    int64_t n_owed;  /* visits that the forwards since the last backward foretell */
} slab_state;

typedef enum {
    PASS_NONE,
    PASS_PLAIN,
    PASS_RECORDED,
    PASS_BACKWARD,
} pass_kind;

struct muster_gatherer {
    int64_t n_blocks, n_slabs;
    block_state *blocks;
    slab_state *slabs;
    site_tree sites;
    presence presence;
    prompter prompter;
    routine backwards[2]; /* the engine's, and another's */
    bool is_foreign;      /* the latest backward is another's */
    pass_kind pass;
    list stack;        /* sites whose forward is running */
    bool is_quiet;     /* the outermost of them is: see enter() */
    int64_t just_left; /* the site of the latest move, if that was a LEAVE */
    int64_t chain;     /* the site that backward is in */
    list left_slabs;   /* by backward, in this move */
    list pins;
    bool has_failed; /* memory ran out */
};

static void open_block(muster_gatherer *g, int64_t index)
{
    block_state *block = &g->blocks[index];
    if (block->n_open++ == 0) {
        for (int64_t i = 0; i < block->needs.count; i++)
            presence_hold(&g->presence, block->needs.items[i]);
    }
}

static void close_block(muster_gatherer *g, int64_t index)
{
    block_state *block = &g->blocks[index];
    if (--block->n_open == 0) {
        for (int64_t i = 0; i < block->needs.count; i++)
            presence_release(&g->presence, block->needs.items[i]);
    }
}

static const list *site_needs(const muster_gatherer *g, int64_t site)
{
    return &g->blocks[site_block(&g->sites, site)].needs;
}

static void pin(muster_gatherer *g, int64_t slab)
{
    if (g->slabs[slab].is_pinned)
        return;
    g->slabs[slab].is_pinned = true;
    g->has_failed |= !list_add(&g->pins, slab);
    presence_hold(&g->presence, slab);
}

static void unpin_all(muster_gatherer *g)
{
    for (; g->pins.count > 0; g->pins.count--) {
        int64_t slab = g->pins.items[g->pins.count - 1];
        g->slabs[slab].is_pinned = false;
        presence_release(&g->presence, slab);
    }
}

static void reduce(muster_gatherer *g, int64_t slab)
{
    bool is_owed = g->slabs[slab].is_trained && !g->slabs[slab].is_reduced && !g->is_foreign;
    if (is_owed && g->prompter.has_peers)
        prompter_order(&g->prompter, ORDER_REDUCE, slab);
    g->slabs[slab].is_reduced = true;
}

/* Reductions go after fetches, which backward needs sooner, and before the wait for them.
 * The count of visits can be too high, as when a forward's result was dropped; then the last
 * backward tells. If both are wrong the slab is reduced twice, which costs only time. */
static void carry_out(muster_gatherer *g)
{
    presence_refresh(&g->presence, &g->prompter);
    for (int64_t i = 0; i < g->left_slabs.count; i++) {
        int64_t slab = g->left_slabs.items[i];
        bool is_done = g->slabs[slab].n_owed <= 0 || presence_is_past(&g->presence, slab);
        if (is_done && g->presence.slabs[slab].n_holds == 0)
            reduce(g, slab);
    }
    g->left_slabs.count = 0;
    presence_show(&g->presence, &g->prompter);
}

static void start_pass(muster_gatherer *g, pass_kind kind, routine *r)
{
    g->pass = kind;
    presence_start_pass(&g->presence, &r->uses);
    prompter_start_pass(&g->prompter, &r->script);
}

static void end_pass(muster_gatherer *g)
{
    g->pass = PASS_NONE;
    presence_end_pass(&g->presence);
    carry_out(g);
    prompter_end_pass(&g->prompter);
}

static int64_t innermost(const muster_gatherer *g)
{
    return g->stack.count > 0 ? g->stack.items[g->stack.count - 1] : SITE_NONE;
}

/* Backward sees two calls in a row as one visit. */
static void expect_visit(muster_gatherer *g, int64_t site)
{
    const list *needs = site_needs(g, site);
    for (int64_t i = 0; g->pass == PASS_RECORDED && site != g->just_left && i < needs->count; i++)
        g->slabs[needs->items[i]].n_owed++;
}

/* To recompute a block that backward is in changes nothing, and is not noted: inside a leaf,
 * ranks may do so unequally often. */
static int64_t enter(muster_gatherer *g, gatherer_move move, int64_t block)
{
    bool is_outermost = g->stack.count == 0;
    int64_t site = is_outermost ? sites_find(&g->sites, g->chain, block) : SITE_NONE;
    if (is_outermost)
        g->is_quiet = site != SITE_NONE;
    if (site == SITE_NONE) {
        int64_t caller =
            is_outermost ? sites_find_caller(&g->sites, g->chain, block) : innermost(g);
        site = sites_enter(&g->sites, caller, block);
        prompter_note(&g->prompter, move, block);
    }
    if (site == SITE_NONE || !list_add(&g->stack, site)) {
        g->has_failed = true;
        return SITE_NONE;
    }
    bool records = move == MOVE_ENTER;
    if (g->pass == PASS_NONE)
        start_pass(g, records ? PASS_RECORDED : PASS_PLAIN, &g->blocks[block].forwards[records]);
    expect_visit(g, site);
    open_block(g, block);
    carry_out(g);
    return site;
}

static int64_t leave(muster_gatherer *g)
{
    int64_t site = g->stack.items[--g->stack.count];
    if (g->stack.count > 0 || !g->is_quiet)
        prompter_note(&g->prompter, MOVE_LEAVE, site_block(&g->sites, site));
    close_block(g, site_block(&g->sites, site));
    if (g->stack.count == 0 && g->pass != PASS_BACKWARD)
        end_pass(g);
    else
        carry_out(g);
    return site;
}

/* A block that has needed a slab once is given it from then on, in backward too. */
static void touch(muster_gatherer *g, int64_t slab)
{
    prompter_note(&g->prompter, MOVE_TOUCH, slab);
    g->slabs[slab].is_reduced = false;
    if (g->stack.count == 0) {
        pin(g, slab);
    } else {
        list *needs = &g->blocks[site_block(&g->sites, innermost(g))].needs;
        g->has_failed |= !list_add(needs, slab);
        g->slabs[slab].n_owed += g->pass == PASS_RECORDED;
        presence_hold(&g->presence, slab);
    }
    carry_out(g);
}

static void open_chain(muster_gatherer *g, int64_t site)
{
    for (; !sites_enclose(&g->sites, site, g->chain); site = site_caller(&g->sites, site)) {
        const list *needs = site_needs(g, site);
        for (int64_t i = 0; i < needs->count; i++)
            g->slabs[needs->items[i]].is_reduced = false;
        open_block(g, site_block(&g->sites, site));
    }
}

/* Closes the chain up to where it meets the site's, and makes the site's the chain. */
static void move_chain(muster_gatherer *g, int64_t site)
{
    open_chain(g, site);
    for (int64_t old = g->chain; !sites_enclose(&g->sites, old, site);
         old = site_caller(&g->sites, old)) {
        const list *needs = site_needs(g, old);
        for (int64_t i = 0; i < needs->count; i++) {
            g->slabs[needs->items[i]].n_owed--;
            g->has_failed |= !list_add(&g->left_slabs, needs->items[i]);
        }
        close_block(g, site_block(&g->sites, old));
    }
    g->chain = site;
}

/* Returns whether any pin is new. */
static bool pin_chain(muster_gatherer *g, int64_t site)
{
    int64_t n_pins = g->pins.count;
    for (; site != SITE_NONE; site = site_caller(&g->sites, site)) {
        const list *needs = site_needs(g, site);
        for (int64_t i = 0; i < needs->count; i++)
            pin(g, needs->items[i]);
    }
    return g->pins.count > n_pins;
}

static void revisit(muster_gatherer *g, int64_t site)
{
    bool is_ours = g->pass == PASS_BACKWARD && g->stack.count == 0;
    if (is_ours ? sites_enclose(&g->sites, site, g->chain) : !pin_chain(g, site))
        return;
    prompter_note(&g->prompter, MOVE_REVISIT, site_block(&g->sites, site));
    if (is_ours)
        move_chain(g, site);
    carry_out(g);
}

/* An interrupt skips the hooks that would have left these. */
static void empty_stack(muster_gatherer *g)
{
    for (; g->stack.count > 0; g->stack.count--)
        close_block(g, site_block(&g->sites, innermost(g)));
}

static void end_backward(muster_gatherer *g, gatherer_move move)
{
    prompter_note(&g->prompter, move, 0);
    empty_stack(g);
    move_chain(g, SITE_NONE);
    g->left_slabs.count = 0;
    presence_end_pass(&g->presence);
    presence_refresh(&g->presence, &g->prompter);
    for (int64_t slab = g->n_slabs - 1; slab >= 0; slab--) {
        if (move == MOVE_END)
            reduce(g, slab);
        g->slabs[slab].is_reduced = false;
        g->slabs[slab].n_owed = 0;
    }
    end_pass(g);
}

static bool is_legal(const muster_gatherer *g, gatherer_move move, int64_t subject)
{
    switch (move) {
    case MOVE_ENTER:
    case MOVE_ENTER_PLAIN:
        return subject >= 0 && subject < g->n_blocks;
    case MOVE_LEAVE:
        return g->stack.count > 0;
    case MOVE_TOUCH:
        return subject >= 0 && subject < g->n_slabs && g->presence.slabs[subject].n_holds == 0;
    case MOVE_REVISIT:
        return subject >= 0 && subject < g->sites.blocks.count;
    case MOVE_END:
    case MOVE_ABORT:
        return g->pass == PASS_BACKWARD;
    case MOVE_BEGIN:
    case MOVE_SETTLE:
        return g->pass == PASS_NONE;
    case MOVE_UNPIN:
        return true;
    }
    return false;
}

static int64_t make_move(muster_gatherer *g, gatherer_move move, int64_t subject)
{
    switch (move) {
    case MOVE_ENTER:
    case MOVE_ENTER_PLAIN:
        return enter(g, move, subject);
    case MOVE_LEAVE:
        return leave(g);
    case MOVE_TOUCH:
        touch(g, subject);
        break;
    case MOVE_REVISIT:
        revisit(g, subject);
        break;
    case MOVE_BEGIN:
        g->is_foreign = subject != 0;
        prompter_note(&g->prompter, move, g->is_foreign);
        start_pass(g, PASS_BACKWARD, &g->backwards[g->is_foreign]);
        carry_out(g);
        break;
    case MOVE_END:
    case MOVE_ABORT:
        end_backward(g, move);
        break;
    case MOVE_SETTLE:
    case MOVE_UNPIN:
        if (g->pass != PASS_NONE || (move == MOVE_UNPIN && g->pins.count == 0))
            break;
        prompter_note(&g->prompter, move, 0);
        unpin_all(g);
        end_pass(g);
        break;
    }
    return SITE_NONE;
}

int muster_gatherer_advance(muster_gatherer *g, gatherer_move move, int64_t subject,
                            gatherer_answer *out, muster_error *err)
{
    if (!is_legal(g, move, subject)) {
        if (move == MOVE_BEGIN || move == MOVE_SETTLE)
            return FAIL(err, "at stage 3, backward() and step() cannot be called from inside the "
                             "model's forward or backward, nor after an interrupt of either");
        return FAIL(err, "internal error: move %d (%" PRId64 ") in pass %d of the gatherer",
                    (int)move, subject, (int)g->pass);
    }
    g->prompter.n_orders = 0;
    int64_t site = make_move(g, move, subject);
    g->just_left = move == MOVE_LEAVE ? site : SITE_NONE;
    if (g->has_failed || g->presence.has_failed || g->prompter.has_failed)
        return FAIL_MEMORY(err);
    *out = (gatherer_answer){g->prompter.orders, g->prompter.n_orders, site};
    return 0;
}

int muster_gatherer_describe(const muster_gatherer *g, const char *const *blocks,
                             const char *const *slabs, char **out, muster_error *err)
{
    return prompter_describe(&g->prompter, blocks, slabs, out, err);
}

static bool fill(muster_gatherer *g, const gatherer_slab *slabs, const int64_t *needs,
                 int64_t n_needs)
{
    g->slabs = array_create(g->n_slabs, sizeof *g->slabs);
    g->presence.slabs = array_create(g->n_slabs, sizeof *g->presence.slabs);
    g->blocks = array_create(g->n_blocks, sizeof *g->blocks);
    if (!g->slabs || !g->presence.slabs || !g->blocks || !sites_start(&g->sites, g->n_blocks))
        return false;
    for (int64_t i = 0; i < g->n_slabs; i++) {
        g->slabs[i].is_trained = slabs[i].is_trained;
        g->presence.slabs[i] = (slab_presence){.n_elems = slabs[i].n_elems, .last_use = -1};
    }
    for (const int64_t *pair = needs; pair < needs + 2 * n_needs; pair += 2) {
        list *own = &g->blocks[pair[0]].needs;
        if (!list_has(own, pair[1]) && !list_add(own, pair[1]))
            return false;
    }
    return true;
}

int muster_gatherer_create(const muster_config *config, int64_t bucket_elems,
                           const gatherer_slab *slabs, int64_t n_slabs, int64_t n_blocks,
                           const int64_t *needs, int64_t n_needs, muster_gatherer **out,
                           muster_error *err)
{
    for (const int64_t *pair = needs; pair < needs + 2 * n_needs; pair += 2) {
        if (pair[0] < 0 || pair[0] >= n_blocks || pair[1] < 0 || pair[1] >= n_slabs)
            return FAIL(err, "internal error: block %" PRId64 " needs slab %" PRId64, pair[0],
                        pair[1]);
    }
    muster_gatherer *g = malloc(sizeof *g);
    if (!g)
        return FAIL_MEMORY(err);
    *g = (muster_gatherer){
        .n_blocks = n_blocks,
        .n_slabs = n_slabs,
        .just_left = SITE_NONE,
        .chain = SITE_NONE,
        .prompter.has_peers = config->n_ranks > 1,
        .presence.ahead_elems = min_i64(config->max_prefetch_elems, bucket_elems),
        .presence.max_live_elems = config->max_live_elems,
    };
    if (!fill(g, slabs, needs, n_needs)) {
        muster_gatherer_free(g);
        return FAIL_MEMORY(err);
    }
    *out = g;
    return 0;
}

static void clear_routine(routine *r)
{
    list_clear(&r->uses);
    list_clear(&r->script.collectives);
}

void muster_gatherer_free(muster_gatherer *g)
{
    if (!g)
        return;
    for (int64_t i = 0; g->blocks && i < g->n_blocks; i++) {
        list_clear(&g->blocks[i].needs);
        clear_routine(&g->blocks[i].forwards[0]);
        clear_routine(&g->blocks[i].forwards[1]);
    }
    clear_routine(&g->backwards[0]);
    clear_routine(&g->backwards[1]);
    sites_clear(&g->sites);
    presence_clear(&g->presence);
    prompter_clear(&g->prompter);
    list_clear(&g->stack);
    list_clear(&g->left_slabs);
    list_clear(&g->pins);
    free(g->blocks);
    free(g->slabs);
    free(g);
}

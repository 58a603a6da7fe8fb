/* Keeps the collectives of stage 3 matched, even when ranks part ways.
 *
 * Collectives that do not match hang, or silently mix two slabs of one size. So before each, ranks
 * compare a digest of their moves in this pass. That makes the host wait for the device, and so is
 * left out once two passes of a kind have had the same collectives: that list is then a script,
 * and ranks compare only at the two ends of a pass. A rank whose next collective is not the
 * script's first mimes all that remain, since the others may be waiting in them. That brings it to
 * the same comparison as they come to. If all had left the script together the digests agree, and
 * the pass goes on with a comparison before each collective. */
#ifndef MUSTER_PLAN_SCRIPT_H
#define MUSTER_PLAN_SCRIPT_H

#include "base/list.h"
#include "plan/gatherer.h"

/* What is remembered of one kind of pass. */
typedef struct {
    list collectives;
    bool has_repeated;
} script;

/* Zero-initialise one, and set has_peers. */
typedef struct {
    bool has_peers;
    bool has_failed; /* memory ran out */
    script *current; /* NULL between passes */
    bool follows;
    bool has_checked; /* in this move */
    bool is_over;     /* the moves are those of a pass that has ended */
    list collectives; /* of this pass */
    list moves;       /* pairs of a move and the block or slab that it is about */
    uint64_t digest;
    gatherer_order *orders; /* of this move */
    int64_t n_orders, capacity;
} prompter;

/* Starts a move that all ranks must make. */
void prompter_note(prompter *p, gatherer_move move, int64_t subject);

void prompter_start_pass(prompter *p, script *s);

/* Adds an order, and whatever must come before it. */
void prompter_order(prompter *p, gatherer_op op, int64_t slab);

/* Ends with a comparison, also between passes. */
void prompter_end_pass(prompter *p);

int prompter_describe(const prompter *p, const char *const *blocks, const char *const *slabs,
                      char **out, muster_error *err);

void prompter_clear(prompter *p);

#endif

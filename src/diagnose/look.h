/* A sight of one rank, read: see look() in inside/look.py. */
#ifndef MUSTER_DIAGNOSE_LOOK_H
#define MUSTER_DIAGNOSE_LOOK_H

#include "base/hjson.h"
#include "diagnose/sight.h"
#include "diagnose/stacks.h"

typedef enum {
    WAIT_NONE,
    WAIT_JOIN, /* for the others to form a group */
    WAIT_COLLECTIVE,
    WAIT_PEER,
    WAIT_UNKNOWN, /* for something that torch kept no record of */
} wait_kind;

/* The strings are never NULL, and not yet safe to print. */
typedef struct {
    wait_kind kind;
    const char *name, *sizes, *group, *backend;
    const hjson_value *members; /* runs of [first, last, stride]; NULL stands for all ranks */
    int first_member;           /* disjoint groups can share a name */
    int64_t number;             /* -1 if it has none */
    bool is_exact; /* the number is the recorder's, and not a count with sends and receives */
    int peer;      /* -1 for any */
} rank_wait;

/* The latest updates of muster's engine. */
typedef struct {
    int64_t step; /* -1 without one */
    double n_updates, n_samples, seconds;
    double own_s; /* of an update, without its waits for other ranks */
} rank_pace;

typedef struct {
    int rank;
    const sight *seen;
    sight_state state; /* as seen, but a save that waits for its disk is running */
    bool has_answered;
    rank_wait wait;
    rank_pace pace;
    text instruction; /* of a pipeline's stage: short, and safe to print; or empty */
    int stage;        /* the one that it names, or -1 */
    stacks stacks;
    hjson_value tree;
} rank_look;

/* Fills the zeroed *out, which points into *seen. What cannot be read counts as no answer. */
void look_read(const sight *seen, int rank, rank_look *out);
void look_clear(rank_look *look);

/* How far the rank has come in the group of another's wait, to compare with that wait's number; -1
 * if that is unknown. */
int64_t look_reached(const rank_look *look, const rank_wait *wait);

/* "running", "waiting", "saving", "finished", "stopped", "blocked" or "unknown": public words. */
const char *look_state(const rank_look *look);

/* Appends "all_reduce #17 of Float[4]", safe on a terminal. */
void look_add_wait(text *out, const rank_wait *wait);

#endif

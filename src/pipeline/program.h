/* A pipeline's schedule as data: a list of instructions for each rank. order.h has the words.
 *
 * Sends, receives and collectives only enter the rank's queue; verify.h says when they leave it.
 * An await holds the rank until an entry, and so each one before it, is complete. */
#ifndef MUSTER_PIPELINE_PROGRAM_H
#define MUSTER_PIPELINE_PROGRAM_H

#include "base/export.h"
#include "base/text.h"
#include "pipeline/order.h"

typedef enum {
    CARGO_SHAPES, /* the header, from which the receiver makes room for what follows */
    CARGO_ACTIVATIONS,
    CARGO_TOKENS,
    CARGO_GRADIENTS, /* their shapes are those of the activations */
    CARGO_VERDICT,   /* a collective: whether any stage has failed */
    CARGO_TIE,       /* a collective: the gradient of tied weight number `job` */
    CARGO_RESULT,    /* a collective: what the last stage has made */
    CARGO_DATA,      /* anything, in the trace of a run */
} pipeline_cargo;

typedef struct {
    pipeline_act act;
    pipeline_cargo cargo;
    bool is_grouped;   /* a transfer that makes one entry with the one before it */
    int64_t part, job; /* of a pass; for a transfer, of the pass that takes what it carries */
    int64_t peer;      /* a transfer's other rank; the index of the instruction that is awaited */
    int64_t group;
    int64_t n_bytes; /* 0 unless it is known */
} pipeline_step;

typedef struct {
    pipeline_step *steps;
    int64_t n_steps;
} pipeline_script;

typedef struct {
    int64_t *ranks;
    int64_t n_ranks;
    bool is_started; /* it has had a collective before the program */
} pipeline_group;

static inline bool group_has(const pipeline_group *group, int64_t rank)
{
    bool is_in_place = rank >= 0 && rank < group->n_ranks && group->ranks[rank] == rank;
    for (int64_t i = 0; !is_in_place && i < group->n_ranks; i++) {
        if (group->ranks[i] == rank)
            return true;
    }
    return is_in_place;
}

typedef struct muster_program {
    pipeline_shape shape; /* all zero for a trace, which has no passes */
    int64_t n_ranks, n_groups;
    pipeline_script *scripts;
    pipeline_group *groups; /* 0 has all stages; 1 + i those that share tied weight i */
} muster_program;

/* Makes a program, and verifies it. Only the ranks of `ties` are read, and only for training.
 * On success the caller frees *out with muster_program_free(). */
MUSTER_BINDING int muster_program_create(const pipeline_shape *shape, const pipeline_group *ties,
                                         int64_t n_ties, muster_program **out, muster_error *err);

MUSTER_BINDING void muster_program_free(muster_program *program);

/* Such as "send the gradients of micro-batch 3 to stage 1". The step need not be a sound one. */
void program_add_description(const muster_program *program, int64_t rank, int64_t index, text *out);

/* Sets *out to a line for each of the rank's instructions. Free it with muster_string_free(). */
MUSTER_BINDING int muster_program_describe(const muster_program *program, int64_t rank, char **out,
                                           muster_error *err);

#endif

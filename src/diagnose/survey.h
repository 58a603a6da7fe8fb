/* All ranks of a job at one moment, with those that are alike grouped. O(n log n) throughout. */
#ifndef MUSTER_DIAGNOSE_SURVEY_H
#define MUSTER_DIAGNOSE_SURVEY_H

#include "base/list.h"
#include "base/words.h"
#include "diagnose/look.h"

typedef struct {
    rank_look *looks; /* by rank */
    int n_ranks;
} survey;

/* Returns false if memory ran out. Either way, release *out with survey_clear(). */
bool survey_take(const sight *ranks, int n_ranks, survey *out);
void survey_clear(survey *s);

/* Appends "rank 3" or "ranks 0-2, 4-7", from ascending ranks. A long list ends in their number. */
void survey_add_ranks(text *out, const list *ranks);

/* Adds a line for each thing that ranks do, "ranks 0-2: waiting in ...", and counts the rest when
 * there are many. The line of the rank `first`, unless that is -1, leads. */
void survey_list_doings(const survey *s, int first, word_list *lines);

/* Adds a line for each of a pipeline's stages, in their order: "stage 1: forward of micro-batch 3
 * (rank 1 on node0)". Replicas that differ get more, up to a few, with that of `first` leading. */
void survey_list_instructions(const survey *s, int first, word_list *lines);

/* Appends the stacks as survey_list_doings() groups them, as whole lines. */
void survey_add_stacks(const survey *s, int first, text *out);

/* Appends "45 s", "2 min 5 s" or "3 h 20 min". */
void survey_add_duration(text *out, int64_t ms);

#endif

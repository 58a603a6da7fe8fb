/* "Did you mean": the known word that a misspelt one was meant to be. */
#ifndef MUSTER_BASE_SUGGEST_H
#define MUSTER_BASE_SUGGEST_H

#include <stddef.h>

enum {
    SUGGEST_FAR = 1000
};

/* The slips of typing that turn `candidate` into `word`: a character added, dropped or replaced,
 * or two neighbours swapped. Case and the separators "_- " are free. Returns SUGGEST_FAR when there
 * are too many for words of this length. Takes bounded time on words of any length. */
int suggest_count_slips(const char *word, const char *candidate);

/* The candidate with the fewest slips, the first of equals; NULL if none is near. */
const char *suggest_nearest(const char *word, const char *const *candidates, size_t n_candidates);

#endif

#include "base/suggest.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_LETTERS = 64,
    MAX_SLIPS = 4
};

/* A word in lower case and without its separators. */
typedef struct {
    char letters[MAX_LETTERS];
    int n_letters;
} spelling;

static bool spell(const char *word, spelling *out)
{
    size_t n_bytes = strnlen(word, MAX_LETTERS + 1);
    if (n_bytes > MAX_LETTERS)
        return false;
    for (size_t i = 0; i < n_bytes; i++) {
        bool is_upper = word[i] >= 'A' && word[i] <= 'Z';
        if (!strchr("_- ", word[i]))
            out->letters[out->n_letters++] = (char)(is_upper ? word[i] - 'A' + 'a' : word[i]);
    }
    return true;
}

static int smaller(int a, int b)
{
    return a < b ? a : b;
}

/* The "optimal string alignment" distance. Only the last three rows of its table are kept. */
static int distance(const spelling *a, const spelling *b)
{
    int rows[3][MAX_LETTERS + 1] = {{0}};
    for (int j = 0; j <= b->n_letters; j++)
        rows[0][j] = j;
    for (int i = 1; i <= a->n_letters; i++) {
        int *row = rows[i % 3];
        const int *above = rows[(i + 2) % 3];
        const int *two_above = rows[(i + 1) % 3];
        row[0] = i;
        for (int j = 1; j <= b->n_letters; j++) {
            int replaced = above[j - 1] + (a->letters[i - 1] != b->letters[j - 1]);
            row[j] = smaller(replaced, smaller(above[j], row[j - 1]) + 1);
            if (i > 1 && j > 1 && a->letters[i - 1] == b->letters[j - 2] &&
                a->letters[i - 2] == b->letters[j - 1])
                row[j] = smaller(row[j], two_above[j - 2] + 1);
        }
    }
    return rows[a->n_letters % 3][b->n_letters];
}

int suggest_count_slips(const char *word, const char *candidate)
{
    spelling a = {0};
    spelling b = {0};
    if (!spell(word, &a) || !spell(candidate, &b))
        return SUGGEST_FAR;
    /* None in 1 letter, one in 2 to 6, two in 7 to 11, three in 12 to 16, then four. */
    int n_longer = a.n_letters > b.n_letters ? a.n_letters : b.n_letters;
    int n_allowed = smaller((n_longer + 3) / 5, MAX_SLIPS);
    if (abs(a.n_letters - b.n_letters) > n_allowed)
        return SUGGEST_FAR;
    int n_slips = distance(&a, &b);
    return n_slips <= n_allowed ? n_slips : SUGGEST_FAR;
}

const char *suggest_nearest(const char *word, const char *const *candidates, size_t n_candidates)
{
    const char *nearest = NULL;
    int fewest = SUGGEST_FAR;
    for (size_t i = 0; i < n_candidates; i++) {
        int n_slips = suggest_count_slips(word, candidates[i]);
        if (n_slips < fewest) {
            fewest = n_slips;
            nearest = candidates[i];
        }
    }
    return nearest;
}

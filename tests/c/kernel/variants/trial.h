/* What the checks of a variant share. They do without cmocka, so that they can be cross-built. */
#ifndef MUSTER_TESTS_TRIAL_H
#define MUSTER_TESTS_TRIAL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

#include "muster.h"

#define expect(condition, ...)                                                                     \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: failed: %s\n  ", __FILE__, __LINE__, #condition);              \
            fprintf(stderr, __VA_ARGS__);                                                          \
            fputc('\n', stderr);                                                                   \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

/* For a call whose last argument is &err. */
#define expect_success(...)                                                                        \
    do {                                                                                           \
        muster_error err;                                                                          \
        expect((__VA_ARGS__) == 0, "%s", err.message);                                             \
    } while (0)

void trial_seed(uint64_t seed);
int64_t trial_below(int64_t bound);
double trial_between(double low, double high);

/* Mostly short lengths, 0 among them; now and then one of several blocks. */
int64_t trial_length(void);

/* Equal with the same sign, or both NaN. */
bool trial_same(double a, double b);

/* Adds a result to a digest that every variant must arrive at. */
void trial_record(double value);
uint64_t trial_digest(void);

/* An array among guard bytes, at any alignment, and often right against an unmapped page. */
typedef struct {
    void *start;
    size_t n_bytes;
    unsigned char *room;
    size_t room_bytes;
} guarded;

guarded guarded_create(int64_t n_elems, muster_type type);

/* Checks the guard bytes, and frees. */
void guarded_close(guarded array);

void check_updates(void);
void check_casts(void);
void check_norms(void);

#endif

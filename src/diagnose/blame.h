/* What the waits of a job's ranks add up to. */
#ifndef MUSTER_DIAGNOSE_BLAME_H
#define MUSTER_DIAGNOSE_BLAME_H

#include "diagnose/survey.h"

/* Where several hold, the latest of these is the verdict. */
typedef enum {
    BLAME_NONE,     /* no rank waits */
    BLAME_UNCLEAR,  /* all wait, for things that cannot be told apart */
    BLAME_CIRCLE,   /* ranks wait for each other in different operations */
    BLAME_INSIDE,   /* every member has entered the waiter's operation */
    BLAME_ABSENT,   /* the culprits are awaited, and wait for nobody */
    BLAME_MISMATCH, /* the culprits called another operation under the waiter's number */
} blame_kind;

typedef struct {
    blame_kind kind;
    const rank_look *waiter; /* one that is held up */
    list culprits;           /* ascending; the caller clears it */
} blame;

/* BLAME_NONE also if memory ran out. */
blame blame_find(const survey *s);

#endif

/* The Python stacks of one rank, from text in faulthandler's form. */
#ifndef MUSTER_DIAGNOSE_STACKS_H
#define MUSTER_DIAGNOSE_STACKS_H

#include "base/text.h"

/* All text is safe on a terminal. Release it with stacks_clear(). */
typedef struct {
    text shown; /* whole lines: the main thread, then others at work; the latest call last */
    text line;  /* "train.py:88 in main": the main thread's latest call outside any library */
    bool is_saving, is_ending;
    bool is_in_distributed; /* its latest call is one of torch.distributed's */
} stacks;

/* Fills the zeroed *out. Any text is safe. muster's own thread is left out. */
void stacks_read(const char *dump, stacks *out);

void stacks_clear(stacks *s);

#endif

/* Following one log to the line that tells why its job failed. docs/explain.md has the reasoning.
 */
#ifndef MUSTER_EXPLAIN_STORY_H
#define MUSTER_EXPLAIN_STORY_H

#include <stdio.h>

#include "explain/event.h"

/* What the logs so far say. Start with it zeroed. */
typedef struct {
    event root, hint;
} story;

/* Adds a log, whose name must outlive the story. What was read before a failure counts. An empty
 * log is a success, with *is_empty set. */
int story_read(story *s, FILE *in, const char *name, bool *is_empty, muster_error *err);

/* Returns whether the job failed, and if so fills the zeroed *out. */
bool story_conclude(const story *s, finding *out);

#endif

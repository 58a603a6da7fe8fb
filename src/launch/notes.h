/* The notes in which Python ranks say when and why they began to leave.
 *
 * A private folder holds sitecustomize.py and goes first on the ranks' PYTHONPATH. As Python starts
 * to shut down, that module writes "NANOSECONDS EXCEPTION" to a file named by the local rank.
 * Notes only sharpen the report: a job runs as well where the folder cannot be made. */
#ifndef MUSTER_LAUNCH_NOTES_H
#define MUSTER_LAUNCH_NOTES_H

#include <limits.h>

#include "diagnose/failure.h"

/* Zeroed, it stands for no notes. */
typedef struct {
    char folder[PATH_MAX];
} notes;

void notes_create(notes *out);

/* Puts the folder on this process's PYTHONPATH. Fails only if memory runs out. */
int notes_export(const notes *n);

/* Fills in leaving_ns and exception, if the rank has left a note. */
void notes_read(const notes *n, int local_rank, rank_fate *fate);

/* Removes the folder, if it is still there. */
void notes_remove(const notes *n);

#endif

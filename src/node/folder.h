/* A job's private folder on one node. It holds the files of src/inside, goes first on the ranks'
 * PYTHONPATH, and takes what they record as they die. It only sharpens the report: outside a
 * container, a job runs as well where it cannot be made. */
#ifndef MUSTER_NODE_FOLDER_H
#define MUSTER_NODE_FOLDER_H

#include <limits.h>

typedef struct {
    char path[PATH_MAX]; /* "" for none */
} run_folder;

void folder_create(run_folder *out);

/* The path of a rank's file, such as trap-3; "" if there is no folder. */
void folder_name(const run_folder *f, const char *kind, int local_rank, char out[PATH_MAX]);

/* Removes it, if it is still there. */
void folder_remove(const run_folder *f);

#endif

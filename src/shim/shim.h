/* The shim is on where its folder is first on PYTHONPATH, and that folder's bin/ first on PATH.
 *
 * The folder outlives the process, since a shell may keep it on. Its name holds a hash of what is
 * in it, the program's path included, so two installations of muster never write the same one. */
#ifndef MUSTER_SHIM_SHIM_H
#define MUSTER_SHIM_SHIM_H

#include <limits.h>

#include "base/words.h"

/* How the folder's name begins. */
#define SHIM_PREFIX "muster-shim-"

/* Finds, makes or mends the folder, in the first place where only this user could have written it.
 * Any number of processes, on any hosts, may do so at once. */
int shim_make_folder(char out[PATH_MAX], muster_error *err);

/* Whether either variable names a shim's folder, which may be another host's. */
bool shim_is_on(const char *python_path, const char *path);

/* Sets in *changes the PYTHONPATH and PATH that turn this folder on, and any other off. */
void shim_turn_on(const char *folder, const word_list *environment, word_list *changes);

#endif

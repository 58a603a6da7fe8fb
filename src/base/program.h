/* Finding a program as a shell would. */
#ifndef MUSTER_BASE_PROGRAM_H
#define MUSTER_BASE_PROGRAM_H

#include <limits.h>
#include <stdbool.h>

/* What stands for PATH where that is unset. */
#define PROGRAM_DEFAULT_PATH "/usr/local/bin:/usr/bin:/bin"

/* Sets errno if it is not. */
bool program_is_runnable(const char *path);

/* `folders` is a value of PATH, or NULL where that is unset. */
bool program_search(const char *folders, const char *name, char out[PATH_MAX]);

#endif

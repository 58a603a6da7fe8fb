/* The command that each rank runs. */
#ifndef MUSTER_LAUNCH_COMMAND_H
#define MUSTER_LAUNCH_COMMAND_H

#include <limits.h>

#include "muster.h"

typedef enum {
    COMMAND_SCRIPT,  /* python -u SCRIPT */
    COMMAND_MODULE,  /* python -u -m MODULE */
    COMMAND_PROGRAM, /* PROGRAM, looked up on PATH */
} command_kind;

typedef struct {
    char program[PATH_MAX];
    char **argv; /* ends with NULL; points to `program` and into the words given */
} command;

/* Builds the command from words, which are the script and its arguments and end with NULL. Fails
 * if the script, the program or the interpreter is missing. Release *out with command_clear(). */
int command_build(command_kind kind, char *const *words, command *out, muster_error *err);

void command_clear(command *c);

#endif

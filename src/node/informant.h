/* The supervisor's end of the socket to inside/sitecustomize.py in a rank. Each message is a letter
 * and some text. */
#ifndef MUSTER_NODE_INFORMANT_H
#define MUSTER_NODE_INFORMANT_H

#include <signal.h>
#include <sys/types.h>

#include "base/text.h"

/* Has the rank write its stacks to its file "stacks". It is ignored where nothing handles it. */
#define INFORMANT_DUMP_SIGNAL SIGURG

typedef enum {
    TELLS_NOTHING = 0,
    TELLS_HERE = 'H',
    TELLS_RAISED = 'R',  /* "Type: message", a newline, and the traceback */
    TELLS_LEAVING = 'E', /* Python has begun to shut down */
    TELLS_PULSE = 'P',
    TELLS_LOOK = 'L',
} telling;

/* Sets the supervisor's end and the rank's. */
bool informant_open(int ends[2]);

/* Takes one message without blocking. *sender is its process, which in a container is not the one
 * that was started. At the socket's end, closes *fd and sets it to -1. */
telling informant_receive(int *fd, text *said, pid_t *sender);

bool informant_ask_for_look(int fd);

#endif

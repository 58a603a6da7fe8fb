/* A pseudo-terminal, and what a person would see on it. */
#ifndef MUSTER_TESTS_TERMINAL_H
#define MUSTER_TESTS_TERMINAL_H

#include "base/text.h"

enum {
    TERMINAL_COLUMNS = 60
};

/* fds[0] is the person's side, and fds[1] the program's. */
void terminal_open(int fds[2]);

/* The rows that ASCII output leaves, without trailing spaces or empty rows at the end. A newline
 * also returns, as the kernel makes it. Valid until the next call. */
const char *terminal_picture(const text *written);

#endif

/* Splitting a line into words, as a POSIX shell would. */
#ifndef MUSTER_PLACE_SHELL_H
#define MUSTER_PLACE_SHELL_H

#include "base/words.h"

/* Adds the line's words to *out. Quotes and backslashes work, and nothing is expanded: $, ~, * and
 * # are text. The message leaves out whose line it is, for the caller to put first. */
int shell_split(const char *line, word_list *out, muster_error *err);

#endif

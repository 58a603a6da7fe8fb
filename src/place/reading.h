/* What the readers of hosts and variables share: lines, numbers, and errors that quote the text. */
#ifndef MUSTER_PLACE_READING_H
#define MUSTER_PLACE_READING_H

#include <stdint.h>

#include "base/text.h"

#define READING_BLANKS " \t\v\f"

/* Where some text stands, for messages. */
typedef struct {
    const char *source; /* a path, or a name such as "--include" */
    int line;           /* 0 for none */
    muster_error *err;
} origin;

/* Writes "SOURCE:LINE: 'FOUND' ...", safe to print whatever the text. `found` may be NULL. */
void reading_complain(const origin *at, const char *found, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* As FAIL(). */
#define FAIL_AT(...) (reading_complain(__VA_ARGS__), -1)

/* Takes a line, trimmed, which it may change. */
typedef int line_reader(const origin *at, char *line, void *context);

/* Calls `read_line`, until it fails, on each line that is neither blank nor a # comment. The file
 * may be a pipe, in any encoding of base/encoding.h. */
int reading_walk(const char *path, size_t max_bytes, line_reader *read_line, void *context,
                 muster_error *err);

/* Cuts blanks off both ends, in place. */
char *reading_trim(char *string);

/* Reads digits and steps past them; -1 if there are none, or more than 18. */
int64_t reading_take_number(const char **cursor);

#endif

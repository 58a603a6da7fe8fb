/* Reading a whole file. */
#ifndef MUSTER_BASE_FILE_H
#define MUSTER_BASE_FILE_H

#include <stddef.h>

#include "base/text.h"

/* Appends a regular file of at most max_bytes to *out. Pipes and devices are refused unread, since
 * they may never end. The message leaves out the path, for the caller to put first. */
int file_read(const char *path, size_t max_bytes, text *out, muster_error *err);

#endif

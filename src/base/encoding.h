/* Text as editors and shells save it, to one form. */
#ifndef MUSTER_BASE_ENCODING_H
#define MUSTER_BASE_ENCODING_H

#include <stddef.h>

#include "base/text.h"

/* Appends the bytes as valid UTF-8 with no byte order mark, and with "\n" for CRLF and for CR.
 * UTF-16 and UTF-32 of either order are known by their mark, or else by a first character in ASCII;
 * their broken units become U+FFFD. In UTF-8, a byte that does not fit is read as Latin-1, or as
 * one of Windows-1252's curly quotes. */
void encoding_normalise(const char *bytes, size_t n_bytes, text *out);

#endif

/* Decoding base64. */
#ifndef MUSTER_BASE_BASE64_H
#define MUSTER_BASE_BASE64_H

#include <stdbool.h>

#include "base/text.h"

/* Appends the bytes of either alphabet, standard or URL-safe. Padding is optional, and white space
 * is skipped. Returns false, perhaps having appended some, if the string is not base64. */
bool base64_decode(const char *string, text *out);

#endif

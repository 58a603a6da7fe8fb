#include "base/excerpt.h"

#include <string.h>

enum {
    MAX_BYTES = 64
};

void excerpt_add(text *t, const char *string)
{
    size_t n_bytes = strnlen(string, MAX_BYTES);
    while (n_bytes > 0 && ((unsigned char)string[n_bytes] & 0xC0) == 0x80)
        n_bytes--;
    text_add_printable(t, string, n_bytes);
    if (string[n_bytes])
        text_add(t, "...");
}

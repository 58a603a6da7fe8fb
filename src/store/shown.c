#include "store/shown.h"

#include <errno.h>
#include <stdio.h>

#include "base/text.h"

enum {
    HEAD_BYTES = 100,
    TAIL_BYTES = 200,
};

static size_t character_start(const char *bytes, size_t i)
{
    while (((unsigned char)bytes[i] & 0xC0) == 0x80)
        i--;
    return i;
}

static shown show_parts(const char *first, const char *between, const char *last)
{
    int cause = errno;
    text raw = {0};
    text safe = {0};
    text_format(&raw, "%s%s%s", first, between, last);
    text_add_printable(&safe, text_view(&raw), raw.n_bytes);
    const char *bytes = text_view(&safe);
    shown out;
    if (safe.n_bytes < sizeof out.string)
        snprintf(out.string, sizeof out.string, "%s", bytes);
    else
        snprintf(out.string, sizeof out.string, "%.*s...%s",
                 (int)character_start(bytes, HEAD_BYTES), bytes,
                 bytes + character_start(bytes, safe.n_bytes - TAIL_BYTES));
    text_clear(&raw);
    text_clear(&safe);
    errno = cause;
    return out;
}

shown show(const char *string)
{
    return show_parts(string, "", "");
}

shown show_in(const char *folder, const char *name)
{
    return show_parts(folder, "/", name);
}

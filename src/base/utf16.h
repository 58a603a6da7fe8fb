/* UTF-16's surrogate pairs, which JSON's \u escapes use too. */
#ifndef MUSTER_BASE_UTF16_H
#define MUSTER_BASE_UTF16_H

#include <stdbool.h>
#include <stdint.h>

static inline bool utf16_is_surrogate(uint32_t unit)
{
    return unit >= 0xD800 && unit < 0xE000;
}

/* Sets *code if the two units are a pair. */
static inline bool utf16_join(uint32_t high, uint32_t low, uint32_t *code)
{
    if (high < 0xD800 || high >= 0xDC00 || low < 0xDC00 || low >= 0xE000)
        return false;
    *code = 0x10000 + ((high - 0xD800) << 10 | (low - 0xDC00));
    return true;
}

#endif

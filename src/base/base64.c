#include "base/base64.h"

#include <stdint.h>
#include <string.h>

static int digit_value(char digit)
{
    if (digit >= 'A' && digit <= 'Z')
        return digit - 'A';
    if (digit >= 'a' && digit <= 'z')
        return digit - 'a' + 26;
    if (digit >= '0' && digit <= '9')
        return digit - '0' + 52;
    if (digit == '+' || digit == '-')
        return 62;
    return digit == '/' || digit == '_' ? 63 : -1;
}

bool base64_decode(const char *string, text *out)
{
    uint32_t bits = 0;
    int n_bits = 0;
    for (; *string && *string != '='; string++) {
        if (strchr(" \t\r\n", *string))
            continue;
        int value = digit_value(*string);
        if (value < 0)
            return false;
        bits = (bits & 0xFF) << 6 | (uint32_t)value;
        n_bits += 6;
        if (n_bits >= 8) {
            n_bits -= 8;
            char byte = (char)(bits >> n_bits & 0xFF);
            text_append(out, &byte, 1);
        }
    }
    return string[strspn(string, "= \t\r\n")] == '\0';
}

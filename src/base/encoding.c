#include "base/encoding.h"

#include <stdbool.h>
#include <stdint.h>

#include "base/array.h"
#include "base/utf16.h"
#include "base/utf8.h"

enum {
    BYTE_ORDER_MARK = 0xFEFF,
    REPLACEMENT = 0xFFFD
};

typedef struct {
    size_t unit_bytes;
    bool is_big_endian;
} encoding;

static uint32_t read_unit(encoding form, const char *bytes)
{
    uint32_t unit = 0;
    for (size_t i = 0; i < form.unit_bytes; i++)
        unit = unit << 8 | (unsigned char)bytes[form.is_big_endian ? i : form.unit_bytes - 1 - i];
    return unit;
}

static encoding detect(const char *bytes, size_t n_bytes)
{
    /* UTF-32 comes first, since its little-endian text also starts like UTF-16's. */
    static const encoding WIDE[] = {{4, false}, {4, true}, {2, false}, {2, true}};
    for (size_t i = 0; i < ARRAY_LENGTH(WIDE); i++) {
        uint32_t first = n_bytes >= WIDE[i].unit_bytes ? read_unit(WIDE[i], bytes) : 0;
        if (first == BYTE_ORDER_MARK || (first > 0 && first < 0x80))
            return WIDE[i];
    }
    return (encoding){1, false};
}

static size_t read_narrow(const char *bytes, size_t n_bytes, uint32_t *code)
{
    static const uint32_t CURLY_QUOTES[] = {0x2018, 0x2019, 0x201C, 0x201D};
    size_t width = utf8_decode(bytes, n_bytes, code);
    if (width > 0)
        return width;
    unsigned char byte = (unsigned char)bytes[0];
    *code = byte >= 0x91 && byte <= 0x94 ? CURLY_QUOTES[byte - 0x91] : byte;
    return 1;
}

static size_t read_wide(encoding form, const char *bytes, size_t n_bytes, uint32_t *code)
{
    *code = REPLACEMENT;
    if (n_bytes < form.unit_bytes)
        return n_bytes;
    uint32_t unit = read_unit(form, bytes);
    if (form.unit_bytes == 2 && n_bytes >= 4 && utf16_join(unit, read_unit(form, bytes + 2), code))
        return 4;
    if (unit <= 0x10FFFF && !utf16_is_surrogate(unit))
        *code = unit;
    return form.unit_bytes;
}

void encoding_normalise(const char *bytes, size_t n_bytes, text *out)
{
    encoding form = detect(bytes, n_bytes);
    uint32_t previous = 0;
    for (size_t i = 0; i < n_bytes;) {
        bool is_first = i == 0;
        uint32_t code = 0;
        i += form.unit_bytes == 1 ? read_narrow(bytes + i, n_bytes - i, &code)
                                  : read_wide(form, bytes + i, n_bytes - i, &code);
        bool is_dropped = is_first ? code == BYTE_ORDER_MARK : previous == '\r' && code == '\n';
        previous = code;
        char encoded[4];
        if (!is_dropped)
            text_append(out, encoded, utf8_encode(code == '\r' ? '\n' : code, encoded));
    }
}

#include "base/quantity.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>
#include <strings.h>

#include "base/hjson.h"
#include "base/number.h"

__attribute__((format(printf, 1, 2))) static quantity_text show(const char *format, ...)
{
    quantity_text shown;
    va_list args;
    va_start(args, format);
    number_vsnprintf(shown.words, sizeof shown.words, format, args);
    va_end(args);
    return shown;
}

quantity_text quantity_show_count(int64_t n)
{
    if (n >= 1000000000)
        return show("%.2fB", (double)n / 1e9);
    return n >= 100000 ? show("%.1fM", (double)n / 1e6) : show("%" PRId64, n);
}

quantity_text quantity_show_bytes(int64_t n_bytes)
{
    double size = (double)n_bytes;
    if (size < 0x1p20)
        return show("%.0f KiB", ceil(size / 0x1p10));
    if (size < 0x1p30)
        return show("%.0f MiB", size / 0x1p20);
    bool is_huge = size >= 0x1p40;
    size /= is_huge ? 0x1p40 : 0x1p30;
    return show("%.*f %s", size < 10 ? 2 : 1, size, is_huge ? "TiB" : "GiB");
}

/* Reads the number, and returns the letters after it; or NULL. */
static const char *read_number(const char *words, double *out)
{
    size_t n_bytes = strlen(words);
    while (n_bytes > 0 && isalpha((unsigned char)words[n_bytes - 1]))
        n_bytes--;
    const char *unit = words + n_bytes;
    while (n_bytes > 0 && words[n_bytes - 1] == ' ')
        n_bytes--;
    hjson_value literal = {0};
    if (!hjson_parse_literal(words, n_bytes, &literal) || literal.kind != HJSON_NUMBER)
        return NULL;
    *out = literal.number;
    return unit;
}

/* The letter's place among `letters`, from 1; or 0. */
static int find_power(char letter, const char *letters)
{
    const char *found = letter ? strchr(letters, toupper((unsigned char)letter)) : NULL;
    return found ? (int)(found - letters) + 1 : 0;
}

bool quantity_read_count(const char *words, int64_t most, int64_t *out)
{
    double n = 0;
    const char *unit = read_number(words, &n);
    int power = unit ? find_power(*unit, "KMBT") : 0;
    if (!unit || unit[power > 0])
        return false;
    n = round(n * pow(1000, power));
    if (!(n >= 1 && n <= (double)most))
        return false;
    *out = (int64_t)n;
    return true;
}

bool quantity_read_bytes(const char *words, int64_t *out)
{
    double n = 0;
    const char *unit = read_number(words, &n);
    int power = unit ? find_power(*unit, "KMGTP") : 0;
    if (power == 0 ||
        (unit[1] && strcasecmp(unit + 1, "B") != 0 && strcasecmp(unit + 1, "iB") != 0))
        return false;
    n = ldexp(n, 10 * power);
    if (!(n >= 0 && n <= 0x1p60))
        return false;
    *out = (int64_t)n;
    return true;
}

/* The spellings of null, the booleans and numbers. */
#include "base/hjson.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/number.h"

/* Longer than any double written out in full by printf's %f. */
enum {
    MAX_BYTES = 511
};

static const struct {
    const char *spelling;
    hjson_value value;
} WORDS[] = {
    {"null", {.kind = HJSON_NULL}},
    {"none", {.kind = HJSON_NULL}},
    {"true", {.kind = HJSON_BOOL, .is_true = true}},
    {"false", {.kind = HJSON_BOOL}},
    {"infinity", {.kind = HJSON_NUMBER, .number = INFINITY}},
    {"-infinity", {.kind = HJSON_NUMBER, .number = -INFINITY}},
    {"inf", {.kind = HJSON_NUMBER, .number = INFINITY}},
    {"-inf", {.kind = HJSON_NUMBER, .number = -INFINITY}},
    {"nan", {.kind = HJSON_NUMBER, .number = NAN}},
};

static bool is_digit(char byte)
{
    return byte >= '0' && byte <= '9';
}

/* Copies in lower case, without the underscores that stand between digits. */
static void simplify(const char *bytes, size_t n_bytes, char *out)
{
    for (size_t i = 0; i < n_bytes; i++) {
        bool is_inner = i > 0 && i + 1 < n_bytes;
        if (bytes[i] == '_' && is_inner && is_digit(bytes[i - 1]) && is_digit(bytes[i + 1]))
            continue;
        *out++ = (char)(bytes[i] >= 'A' && bytes[i] <= 'Z' ? bytes[i] - 'A' + 'a' : bytes[i]);
    }
    *out = '\0';
}

static bool parse_number(const char *word, hjson_value *out)
{
    /* This leaves strtod() its decimal forms alone. */
    if (*word == '\0' || word[strspn(word, "0123456789+-.e")] != '\0')
        return false;
    char *end = NULL;
    double number = number_strtod(word, &end);
    if (*end != '\0')
        return false;
    *out = (hjson_value){.kind = HJSON_NUMBER, .number = number};
    if (!strpbrk(word, ".e")) {
        errno = 0;
        out->integer = strtoll(word, NULL, 10);
        out->is_integer = errno == 0;
    } else if (!strchr(word, '.') && number == floor(number) && fabs(number) < 1e15) {
        out->integer = (int64_t)number;
        out->is_integer = true;
    }
    return true;
}

bool hjson_parse_literal(const char *bytes, size_t n_bytes, hjson_value *out)
{
    char word[MAX_BYTES + 1];
    if (n_bytes > MAX_BYTES)
        return false;
    simplify(bytes, n_bytes, word);
    for (size_t i = 0; i < ARRAY_LENGTH(WORDS); i++) {
        if (strcmp(word, WORDS[i].spelling) == 0) {
            *out = WORDS[i].value;
            return true;
        }
    }
    return parse_number(word, out);
}

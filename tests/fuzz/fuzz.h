/* What the fuzz targets share. */
#ifndef MUSTER_TESTS_FUZZ_H
#define MUSTER_TESTS_FUZZ_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/utf8.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes);

/* A property of every input. Unlike assert(), it holds in every build. */
#define HOLDS(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: does not hold: %s\n", __FILE__, __LINE__, #condition);         \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

/* Whether the string is UTF-8, with no control character but those allowed. */
static inline bool is_safe_to_print(const char *string, const char *allowed)
{
    for (size_t n_bytes = strlen(string); n_bytes > 0;) {
        uint32_t code = 0;
        size_t width = utf8_decode(string, n_bytes, &code);
        bool is_control = code < 0x20 || (code >= 0x7F && code < 0xA0);
        if (width == 0 || (is_control && !strchr(allowed, (int)code)))
            return false;
        string += width;
        n_bytes -= width;
    }
    return true;
}

#endif

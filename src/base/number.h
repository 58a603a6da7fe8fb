/* Numbers to and from text, with a decimal point whatever locale the host program has set. */
#ifndef MUSTER_BASE_NUMBER_H
#define MUSTER_BASE_NUMBER_H

#include <stdarg.h>
#include <stddef.h>

int number_vsnprintf(char *out, size_t capacity, const char *format, va_list args)
    __attribute__((format(printf, 3, 0)));

double number_strtod(const char *digits, char **end);

typedef struct {
    char digits[32];
} number_text;

/* The fewest digits that read back as the same value; "inf", "-inf" or "nan" if not finite. */
number_text number_show(double value);

#endif

#include "base/number.h"

#include <locale.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static locale_t plain_locale;

static void create_plain_locale(void)
{
    /* On failure this is 0, which uselocale() takes as "change nothing". */
    plain_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

static locale_t enter_plain_locale(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_plain_locale);
    return uselocale(plain_locale);
}

int number_vsnprintf(char *out, size_t capacity, const char *format, va_list args)
{
    locale_t previous = enter_plain_locale();
    int n_bytes = vsnprintf(out, capacity, format, args);
    uselocale(previous);
    return n_bytes;
}

double number_strtod(const char *digits, char **end)
{
    locale_t previous = enter_plain_locale();
    double value = strtod(digits, end);
    uselocale(previous);
    return value;
}

number_text number_show(double value)
{
    number_text shown = {"nan"};
    if (isnan(value))
        return shown;
    locale_t previous = enter_plain_locale();
    for (int n_digits = 15; n_digits <= 17; n_digits++) {
        snprintf(shown.digits, sizeof shown.digits, "%.*g", n_digits, value);
        if (strtod(shown.digits, NULL) == value)
            break;
    }
    uselocale(previous);
    return shown;
}

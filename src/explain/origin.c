#include "explain/origin.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"

enum {
    MAX_PREFIXES = 8
};

/* In a form, R is the rank, H the host, # any number, @ a word of letters, ~ any blanks, and * all
 * up to the next character of the form. */
static const char *const BRACKETED[] = {
    "[rankR]:",         /* torch */
    "[rank R]",         /* muster */
    "[rank: R]",        /* Lightning */
    "[default#]:",      /* torchrun --tee, whose number is the local rank */
    "[#,R]<std@>:",     /* Open MPI */
    "[R] ",             /* MPICH */
    "[H:#] ",           /* Open MPI's own messages */
    "[#-#-#*]",         /* a date */
    "[#:#:#*]",         /* a time */
    "[~#.#]",           /* dmesg */
    "[@ @ ~# #:#:# #]", /* dmesg -T */
    "[pod/H/*]",        /* kubectl --prefix */
};
static const char *const NUMBERED[] = {
    "R: ", /* srun --label */
    "#-#-#T* ",     "#-#-# #:#:#,# ", "#-#-# #:#:#.# ",
    "#-#-# #:#:# ", "#:#:# ",         "#.#.#.#: ", /* pdsh, by address */
};
static const char *const WORDED[] = {
    "(@ pid=#, ip=H)",
    "(@ pid=#)",            /* Ray */
    "@ ~# #:#:# H kernel:", /* syslog */
    "H: ",                  /* pdsh */
    "H:#:# [#] ",           /* NCCL */
};
static const char *const IN_MESSAGES[] = {
    "srun: error: Node failure on H",
    "srun: error: H: task",
    "error[*]: rank R on H",
    "error: rank R on H",
    "*[Rank R]",
};

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool is_letter(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

static const char *skip_digits(const char *at)
{
    while (is_digit(*at))
        at++;
    return at;
}

static const char *skip_word(const char *at)
{
    while (is_letter(*at))
        at++;
    return at;
}

/* A program's name comes before a colon too, so a host's must have a digit, or be localhost. */
static const char *skip_host(const char *start)
{
    const char *at = start;
    bool has_digit = false;
    for (; is_digit(*at) || (*at >= 'a' && *at <= 'z') || *at == '-' || *at == '.'; at++)
        has_digit |= is_digit(*at);
    static const char *const PROGRAMS[] = {"python", "collect2", "cc1", "lib", "x86"};
    for (size_t i = 0; has_digit && i < ARRAY_LENGTH(PROGRAMS); i++)
        has_digit = strncmp(start, PROGRAMS[i], strlen(PROGRAMS[i])) != 0;
    return has_digit || (at - start == 9 && memcmp(start, "localhost", 9) == 0) ? at : start;
}

/* Returns the end of one part of a form, or NULL. */
static const char *match_part(const char *form, const char *at, origin *o)
{
    const char *end;
    switch (*form) {
    case '~':
        return at + strspn(at, " ");
    case '*':
        return strchr(at, form[1]);
    case '@':
        end = skip_word(at);
        break;
    case '#':
        end = skip_digits(at);
        break;
    case 'R':
        end = skip_digits(at);
        if (end == at || end - at > 7)
            return NULL;
        o->rank = (int)strtol(at, NULL, 10);
        break;
    case 'H':
        end = skip_host(at);
        o->host = at;
        o->n_host_bytes = (size_t)(end - at);
        break;
    default:
        /* A line with nothing after its prefix lacks the blank. */
        if (*form == ' ' && !*at && !form[1])
            return at;
        return *at == *form ? at + 1 : NULL;
    }
    return end > at ? end : NULL;
}

/* Moves past the first of the forms that the message starts with. */
static bool strip(const char *const *forms, size_t n_forms, origin *o)
{
    for (size_t i = 0; i < n_forms; i++) {
        origin found = *o;
        for (const char *form = forms[i]; *form && found.message; form++) {
            /* "[Rank" is a word, and not a number to read. */
            bool is_literal = *form == 'R' && form[1] == 'a' && *found.message == 'R';
            found.message =
                is_literal ? found.message + 1 : match_part(form, found.message, &found);
        }
        if (found.message) {
            *o = found;
            return true;
        }
    }
    return false;
}

/* A bar leaves its line open, so another message can follow its closing bracket. */
static bool strip_bar(origin *o)
{
    const char *bar = strstr(o->message, "%|");
    const char *end = bar ? strchr(bar, ']') : NULL;
    if (!end || !end[1 + strspn(end + 1, " ")])
        return false;
    o->message = end + 1;
    return true;
}

static bool strip_prefix(origin *o)
{
    if (*o->message == '[')
        return strip(BRACKETED, ARRAY_LENGTH(BRACKETED), o);
    if (is_digit(*o->message))
        return strip(NUMBERED, ARRAY_LENGTH(NUMBERED), o);
    return strip(WORDED, ARRAY_LENGTH(WORDED), o);
}

origin origin_of(const char *line, size_t n_bytes)
{
    origin o = {.message = line, .rank = -1};
    for (int i = 0;; i++) {
        for (o.indent = 0; *o.message == ' '; o.message++)
            o.indent++;
        if (i == MAX_PREFIXES || !(strip_prefix(&o) || strip_bar(&o)))
            break;
    }
    o.n_bytes = n_bytes - (size_t)(o.message - line);
    while (o.n_bytes > 0 && o.message[o.n_bytes - 1] == ' ')
        o.n_bytes--;
    return o;
}

void origin_complete(origin *o)
{
    origin named = {.message = o->message, .rank = -1};
    const char *tag = strstr(o->message, "[Rank ");
    named.message = tag ? tag : o->message;
    strip(IN_MESSAGES, ARRAY_LENGTH(IN_MESSAGES), &named);
    if (o->rank < 0)
        o->rank = named.rank;
    if (o->n_host_bytes == 0) {
        o->host = named.host;
        o->n_host_bytes = named.n_host_bytes;
    }
}

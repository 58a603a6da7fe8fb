#include "explain/origin.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"

enum {
    MAX_PREFIXES = 8,
    MAX_RANK_DIGITS = 7,
};

typedef struct {
    const char *rank, *host, *host_end;
} names;

/* In a form, $ is the rank, & the host, # any number, @ a word of letters, ~ any blanks, and * all
 * up to the next character of the form. Forms are grouped by how they start, which saves time. */
static const char *const BRACKETED_WORDS[] = {
    "[rank$]:",         /* torch */
    "[rank $]",         /* muster */
    "[rank: $]",        /* Lightning */
    "[default#]:",      /* torchrun --tee, whose number is the local rank */
    "[&:#] ",           /* Open MPI's own messages */
    "[@ @ ~# #:#:# #]", /* dmesg -T */
    "[ ~#.#]",          /* dmesg */
    "[pod/&/*]",        /* kubectl --prefix */
};
static const char *const BRACKETED_NUMBERS[] = {
    "[#-#-#*]",     /* a date */
    "[#,$]<std@>:", /* Open MPI */
    "[$] ",         /* MPICH */
    "[#:#:*]",      /* a time */
    "[#.#]",        /* dmesg */
};
static const char *const NUMBERS[] = {
    "$: ", /* srun --label */
    "#-#-#T* ",     "#-#-# #:#:#,# ", "#-#-# #:#:#.# ",
    "#-#-# #:#:# ", "#:#:# ",         "#.#.#.#: ", /* pdsh, by address */
};
static const char *const SMALL_LETTERS[] = {
    "&: ",        /* pdsh */
    "&:#:# [#] ", /* NCCL */
};
static const char *const OTHERS[] = {
    "(@ pid=#, ip=&)", "(@ pid=#)", /* Ray */
    "@ ~# #:#:# & kernel:",         /* syslog */
};
static const char *const IN_MESSAGES[] = {
    "srun: error: Node failure on &",
    "srun: error: &: task",
    "error[*]: rank $ on &",
    "error: rank $ on &",
    "[Rank $]",
    "@ noticed that process rank $ with PID # on node &",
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

static const char *skip_host(const char *at)
{
    while (is_digit(*at) || (*at >= 'a' && *at <= 'z') || *at == '-' || *at == '.')
        at++;
    return at;
}

static bool starts_with_any(const char *string, const char *const *starts, size_t n_starts)
{
    for (size_t i = 0; i < n_starts; i++) {
        if (*string == *starts[i] && strncmp(string, starts[i], strlen(starts[i])) == 0)
            return true;
    }
    return false;
}

/* Programs put their names before a colon too. A host's has a digit, or else is followed by what
 * only starts a line. */
static bool is_host_label(const char *name, const char *end)
{
    static const char *const PROGRAMS[] = {"python", "collect2", "cc1",    "lib",
                                           "x86",    "error",    "warning"};
    static const char *const OPENINGS[] = {"Traceback", "  ", "[rank", "[20"};
    if (starts_with_any(name, PROGRAMS, ARRAY_LENGTH(PROGRAMS)))
        return false;
    for (const char *at = name; at < end; at++) {
        if (is_digit(*at))
            return true;
    }
    const char *rest = end + 2, *word_end = rest;
    while (is_letter(*word_end) || *word_end == '.')
        word_end++;
    return starts_with_any(rest, OPENINGS, ARRAY_LENGTH(OPENINGS)) ||
           (word_end - rest > 5 && memcmp(word_end - 5, "Error", 5) == 0);
}

/* Returns the end of one field of a form, or NULL. */
static const char *match_field(const char *form, const char *at, names *out)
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
    case '&':
        out->host = at;
        out->host_end = end = skip_host(at);
        if (strcmp(form, "&: ") == 0 && end[0] == ':' && end[1] == ' ' && !is_host_label(at, end))
            return NULL;
        break;
    default:
        out->rank = *form == '$' ? at : out->rank;
        end = skip_digits(at);
        if (*form == '$' && end - at > MAX_RANK_DIGITS)
            return NULL;
    }
    return end > at ? end : NULL;
}

static const char *match(const char *form, const char *at, names *out)
{
    static const bool IS_FIELD[256] = {
        ['$'] = true, ['&'] = true, ['#'] = true, ['@'] = true, ['~'] = true, ['*'] = true};
    for (; *form && at; form++) {
        if (IS_FIELD[(unsigned char)*form])
            at = match_field(form, at, out);
        else if (*at == *form)
            at++;
        else /* A line with nothing after its prefix lacks the blank. */
            return *form == ' ' && !*at && !form[1] ? at : NULL;
    }
    return at;
}

/* Moves past the first of the forms that the message starts with. */
static bool strip(const char *const *forms, size_t n_forms, origin *o)
{
    for (size_t i = 0; i < n_forms; i++) {
        names found = {0};
        const char *end = match(forms[i], o->message, &found);
        if (!end)
            continue;
        o->message = end;
        if (found.rank)
            o->rank = (int)strtol(found.rank, NULL, 10);
        if (found.rank && *forms[i] == '$')
            o->task = o->rank;
        if (found.host) {
            o->host = found.host;
            o->n_host_bytes = (size_t)(found.host_end - found.host);
        }
        return true;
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
    if (*o->message == '[' && is_digit(o->message[1]))
        return strip(BRACKETED_NUMBERS, ARRAY_LENGTH(BRACKETED_NUMBERS), o);
    if (*o->message == '[')
        return strip(BRACKETED_WORDS, ARRAY_LENGTH(BRACKETED_WORDS), o);
    if (is_digit(*o->message))
        return strip(NUMBERS, ARRAY_LENGTH(NUMBERS), o);
    if (*o->message >= 'a' && *o->message <= 'z')
        return strip(SMALL_LETTERS, ARRAY_LENGTH(SMALL_LETTERS), o);
    return strip(OTHERS, ARRAY_LENGTH(OTHERS), o);
}

origin origin_of(const char *line, size_t n_bytes)
{
    origin o = {.message = line, .rank = -1, .task = -1};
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

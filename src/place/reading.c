#include "place/reading.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/encoding.h"
#include "base/error.h"
#include "base/excerpt.h"

#define NO_BREAK_SPACE "\xC2\xA0"

enum {
    MAX_SHOWN_BYTES = 160,
    MAX_DIGITS = 18,
};

void reading_complain(const origin *at, const char *found, const char *format, ...)
{
    text start = {0};
    size_t n_bytes = strlen(at->source);
    size_t n_cut = n_bytes > MAX_SHOWN_BYTES ? n_bytes - MAX_SHOWN_BYTES : 0;
    text_add(&start, n_cut ? "..." : "");
    text_add_printable(&start, at->source + n_cut, n_bytes - n_cut);
    if (at->line)
        text_format(&start, ":%d", at->line);
    text_add(&start, ": ");
    if (found) {
        text_add(&start, "'");
        excerpt_add(&start, found);
        text_add(&start, "' ");
    }
    muster_error rest;
    va_list args;
    va_start(args, format);
    vsnprintf(rest.message, sizeof rest.message, format, args);
    va_end(args);
    error_format(at->err, "%s%s", text_view(&start), rest.message);
    text_clear(&start);
}

/* Unlike file_read(), this waits for a pipe, such as the shell's <(...). */
static int read_bytes(const origin *at, size_t max_bytes, text *out)
{
    FILE *file = fopen(at->source, "re");
    if (!file)
        return FAIL_AT(at, NULL, "cannot be opened: %s", strerror(errno));
    char block[16384];
    while (out->n_bytes <= max_bytes && !out->failed && !feof(file) && !ferror(file))
        text_append(out, block, fread(block, 1, sizeof block, file));
    int status = ferror(file) ? FAIL_AT(at, NULL, "cannot be read: %s", strerror(errno)) : 0;
    fclose(file);
    if (out->n_bytes > max_bytes)
        return FAIL_AT(at, NULL, "is larger than the limit of %zu bytes", max_bytes);
    return status;
}

/* Text copied from a web page has these where it shows spaces. */
static void break_spaces(char *line)
{
    char *to = line;
    for (; *line; line++) {
        if (strncmp(line, NO_BREAK_SPACE, 2) == 0)
            *++line = ' ';
        *to++ = *line;
    }
    *to = '\0';
}

static int walk_lines(origin *at, text *source, line_reader *read_line, void *context)
{
    for (size_t start = 0, end; start < source->n_bytes; start = end + 1) {
        at->line++;
        char *line = source->bytes + start;
        end = start + strcspn(line, "\n");
        if (end < source->n_bytes && source->bytes[end] == '\0')
            return FAIL_AT(at, NULL, "holds a NUL byte; give a text file");
        source->bytes[end] = '\0';
        break_spaces(line);
        line = reading_trim(line);
        if (line[0] && line[0] != '#' && read_line(at, line, context) < 0)
            return -1;
    }
    return 0;
}

int reading_walk(const char *path, size_t max_bytes, line_reader *read_line, void *context,
                 muster_error *err)
{
    origin at = {.source = path, .err = err};
    text bytes = {0};
    text source = {0};
    int status = read_bytes(&at, max_bytes, &bytes);
    if (status == 0) {
        encoding_normalise(text_view(&bytes), bytes.n_bytes, &source);
        status = bytes.failed || source.failed ? FAIL_MEMORY(err)
                                               : walk_lines(&at, &source, read_line, context);
    }
    text_clear(&bytes);
    text_clear(&source);
    return status;
}

char *reading_trim(char *string)
{
    string += strspn(string, READING_BLANKS);
    for (size_t n = strlen(string); n > 0 && strchr(READING_BLANKS, string[n - 1]);)
        string[--n] = '\0';
    return string;
}

int64_t reading_take_number(const char **cursor)
{
    size_t n_digits = strspn(*cursor, "0123456789");
    if (n_digits == 0 || n_digits > MAX_DIGITS)
        return -1;
    int64_t number = strtoll(*cursor, NULL, 10);
    *cursor += n_digits;
    return number;
}

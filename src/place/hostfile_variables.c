/* .deepspeed_env. DeepSpeed hands each line to a shell, so people quote and comment as in one.
 * No shell sees it here, and a $ is text except in a path. A value may be a secret: no message
 * quotes it. */
#include "place/hostfile.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "place/reading.h"

enum {
    MAX_FILE_BYTES = 4 << 20,    /* Accelerate appends its whole environment at every start */
    MAX_VALUE_BYTES = 128 << 10, /* the kernel's limit */
    MAX_VARIABLES = 2048,
    MAX_NAME_BYTES = 127,
};

static size_t measure_name(const char *string)
{
    size_t n = 0;
    while (string[n] == '_' || (n ? isalnum : isalpha)((unsigned char)string[n]))
        n++;
    return n;
}

static void cut_comment(char *string)
{
    for (char *hash = string; (hash = strchr(hash, '#')); hash++) {
        if (hash > string && strchr(READING_BLANKS, hash[-1])) {
            *hash = '\0';
            return;
        }
    }
}

/* Reads, in place, a shell's word that begins with a quote. Returns what is wrong, or NULL. */
static const char *unquote(char *value)
{
    char *to = value;
    const char *from = value;
    char quote = '\0';
    for (; *from && (quote || !strchr(READING_BLANKS, *from)); from++) {
        if (quote ? *from == quote : *from == '"' || *from == '\'') {
            quote = (char)(quote ? '\0' : *from);
            continue;
        }
        if (*from == '\\' && from[1] && (!quote || (quote == '"' && strchr("\"\\$`", from[1]))))
            from++;
        *to++ = *from;
    }
    from += strspn(from, READING_BLANKS);
    bool has_more = *from && *from != '#';
    *to = '\0';
    if (quote)
        return "has a quote that is not closed on its line";
    return has_more ? "has more text after its quoted value; put it all in the quotes" : NULL;
}

/* What the $NAME or ${NAME} at *cursor stands for, if it begins a path or is the variable being
 * set; the cursor then steps past it. Otherwise NULL. */
static const char *take_reference(const char **cursor, const char *own, const word_list *variables)
{
    if (**cursor != '$')
        return NULL;
    bool has_braces = (*cursor)[1] == '{';
    const char *start = *cursor + 1 + has_braces;
    int n_bytes = (int)measure_name(start);
    if (n_bytes > MAX_NAME_BYTES || (has_braces && start[n_bytes] != '}'))
        return NULL;
    const char *end = start + n_bytes + has_braces;
    char name[MAX_NAME_BYTES + 1];
    snprintf(name, sizeof name, "%.*s", n_bytes, start);
    bool is_own = strcmp(name, own) == 0;
    if (!is_own && *end != '/')
        return NULL;
    const char *value = words_get(variables, name);
    value = value ? value : getenv(name);
    if (!value && !is_own)
        return NULL;
    *cursor = end;
    return value ? value : "";
}

/* Left as text, PATH=$HOME/bin:$PATH would break every command of the job. */
static int set_expanded(const origin *at, const char *name, const char *value, word_list *variables)
{
    text expanded = {0};
    while (*value && expanded.n_bytes <= MAX_VALUE_BYTES) {
        const char *start = take_reference(&value, name, variables);
        text_add(&expanded, start ? start : "");
        size_t n_bytes = strcspn(value, ":");
        n_bytes += value[n_bytes] == ':';
        text_append(&expanded, value, n_bytes);
        value += n_bytes;
    }
    bool fits = expanded.n_bytes <= MAX_VALUE_BYTES;
    variables->failed |= expanded.failed;
    words_set(variables, name, text_view(&expanded));
    text_clear(&expanded);
    return fits ? 0 : FAIL_AT(at, name, "grows beyond the limit of %d bytes", MAX_VALUE_BYTES);
}

static int read_variable(const origin *at, char *line, void *context)
{
    word_list *variables = context;
    if (variables->count > MAX_VARIABLES || strlen(line) > MAX_VALUE_BYTES)
        return FAIL_AT(at, NULL, "the limit is %d variables, of %d bytes each", MAX_VARIABLES,
                       MAX_VALUE_BYTES);
    size_t n_export = strlen("export");
    if (strncmp(line, "export", n_export) == 0 && isblank((unsigned char)line[n_export]))
        line = reading_trim(line + n_export);
    const char *name = reading_trim(strsep(&line, "="));
    if (!line)
        return FAIL_AT(at, NULL, "has no '='; write NAME=VALUE");
    if (!name[0] || name[measure_name(name)])
        return FAIL_AT(at, name, "is not a variable's name; write NAME=VALUE");
    char *value = line + strspn(line, READING_BLANKS);
    bool is_literal = *value == '\'' || strstr(value, "\\$");
    if (*value == '"' || *value == '\'') {
        const char *fault = unquote(value);
        if (fault)
            return FAIL_AT(at, name, "%s", fault);
    } else {
        cut_comment(line);
        value = reading_trim(line);
    }
    if (!is_literal)
        return set_expanded(at, name, value, variables);
    words_set(variables, name, value);
    return 0;
}

/* Returns how many files it read, or -1. */
static int read_if_there(const char *folder, const char *name, word_list *variables,
                         muster_error *err)
{
    text path = {0};
    text_format(&path, "%s%s%s", folder, folder[0] ? "/" : "", name);
    int n_read = path.failed ? FAIL_MEMORY(err) : access(text_view(&path), F_OK) == 0;
    if (n_read > 0 && reading_walk(path.bytes, MAX_FILE_BYTES, read_variable, variables, err) < 0)
        n_read = -1;
    text_clear(&path);
    return n_read;
}

int hostfile_read_variables(word_list *variables, muster_error *err)
{
    const char *chosen = getenv("DS_ENV_FILE");
    bool is_chosen = chosen && chosen[0];
    const char *name = is_chosen ? chosen : ".deepspeed_env";
    const char *home = name[0] == '/' ? NULL : getenv("HOME");
    int n_home = home && home[0] ? read_if_there(home, name, variables, err) : 0;
    int n_here = n_home < 0 ? -1 : read_if_there("", name, variables, err);
    if (n_here < 0)
        return -1;
    origin at = {"DS_ENV_FILE", 0, err};
    if (is_chosen && n_home + n_here == 0)
        return FAIL_AT(&at, name, "does not exist%s; name a file of NAME=VALUE lines, or unset it",
                       home ? " here or in the home folder" : "");
    return variables->failed ? FAIL_MEMORY(err) : 0;
}

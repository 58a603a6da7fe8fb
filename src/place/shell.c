#include "place/shell.h"

#include <string.h>

#include "base/error.h"

static const char BLANKS[] = " \t\r\n";

static const char *skip_blanks(const char *at)
{
    for (;; at += 2) {
        at += strspn(at, BLANKS);
        if (at[0] != '\\' || at[1] != '\n')
            return at;
    }
}

/* Returns where the word ends. *quote is then the quote that is still open, or NUL. */
static const char *read_word(const char *at, text *word, char *quote)
{
    for (; *at && (*quote || !strchr(BLANKS, *at)); at++) {
        if (*quote ? *at == *quote : *at == '\'' || *at == '"') {
            *quote = (char)(*quote ? '\0' : *at);
            continue;
        }
        bool escapes =
            *at == '\\' && at[1] && (!*quote || (*quote == '"' && strchr("$`\"\\\n", at[1])));
        at += escapes;
        if (!escapes || *at != '\n')
            text_append(word, at, 1);
    }
    return at;
}

int shell_split(const char *line, word_list *out, muster_error *err)
{
    char quote = '\0';
    for (const char *at = skip_blanks(line); *at; at = skip_blanks(at)) {
        text word = {0};
        at = read_word(at, &word, &quote);
        words_add(out, text_view(&word));
        out->failed |= word.failed;
        text_clear(&word);
    }
    if (quote)
        return FAIL(err, "a %c is never closed; close it, or write \\%c", quote, quote);
    return out->failed ? FAIL_MEMORY(err) : 0;
}

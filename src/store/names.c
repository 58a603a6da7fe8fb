#include "store/names.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/utf8.h"
#include "store/shown.h"

#define HIDDEN ".muster-"

static const char *const WORDS[N_WORDS] = {"draft-", "receipt-", "failure-"};

hex hex_show(uint64_t value)
{
    hex out;
    snprintf(out.digits, sizeof out.digits, "%016" PRIx64, value);
    return out;
}

bool hex_parse(const char *digits, uint64_t *out)
{
    if (!digits)
        return false;
    *out = strtoull(digits, NULL, 16);
    return strcmp(hex_show(*out).digits, digits) == 0;
}

/* Names are recognised by reading their numbers loosely, and making the name again. */
static const char *after(const char *name, const char *prefix)
{
    return strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : "";
}

file_name name_shard(uint64_t id, int64_t rank)
{
    file_name out;
    snprintf(out.string, sizeof out.string, "shard-%05" PRId64 "-%s.safetensors", rank,
             hex_show(id).digits);
    return out;
}

bool name_is_shard(const char *name, uint64_t *id)
{
    char *end;
    int64_t rank = strtoll(after(name, "shard-"), &end, 10);
    *id = strtoull(after(end, "-"), NULL, 16);
    return strcmp(name_shard(*id, rank).string, name) == 0;
}

static file_name name_hidden(uint64_t id, const char *suffix)
{
    file_name out;
    snprintf(out.string, sizeof out.string, HIDDEN "%s%s", hex_show(id).digits, suffix);
    return out;
}

file_name name_stage(uint64_t id)
{
    return name_hidden(id, "");
}

file_name name_pending(uint64_t id)
{
    return name_hidden(id, "." NAME_LATEST);
}

bool name_is_stage(const char *name, uint64_t *id)
{
    return hex_parse(after(name, HIDDEN), id);
}

bool name_is_pending(const char *name, uint64_t *id)
{
    *id = strtoull(after(name, HIDDEN), NULL, 16);
    return strcmp(name_pending(*id).string, name) == 0;
}

file_name name_word(word_kind kind, int64_t rank)
{
    file_name out;
    snprintf(out.string, sizeof out.string, "%s%" PRId64, WORDS[kind], rank);
    return out;
}

bool name_is_word(const char *name, word_kind *kind, int64_t *rank)
{
    for (*kind = 0; *kind < N_WORDS; (*kind)++) {
        *rank = strtoll(after(name, WORDS[*kind]), NULL, 10);
        if (strcmp(name_word(*kind, *rank).string, name) == 0)
            return true;
    }
    return false;
}

static bool is_plain_text(const char *string, size_t n_bytes)
{
    uint32_t code = 0;
    for (size_t i = 0, width; i < n_bytes; i += width) {
        width = utf8_decode(string + i, n_bytes - i, &code);
        if (width == 0 || code < 0x20 || (code >= 0x7F && code < 0xA0) || code == 0xFEFF)
            return false;
    }
    return true;
}

static const char *tag_fault(const char *tag)
{
    size_t n_bytes = strlen(tag);
    if (n_bytes == 0)
        return "is empty";
    if (n_bytes > MAX_TAG_BYTES)
        return "is longer than 255 bytes";
    if (strchr(tag, '/') || strcmp(tag, ".") == 0 || strcmp(tag, "..") == 0)
        return "is a path";
    if (strcmp(tag, NAME_LATEST) == 0)
        return "is the name of the file that holds the newest tag";
    if (strncmp(tag, HIDDEN, strlen(HIDDEN)) == 0)
        return "starts as muster's unfinished files do";
    if (tag[0] == ' ' || tag[n_bytes - 1] == ' ')
        return "starts or ends with a space";
    return is_plain_text(tag, n_bytes) ? NULL : "holds a control character, or is not UTF-8";
}

int name_check_tag(const char *tag, muster_error *err)
{
    const char *fault = tag_fault(tag);
    if (!fault)
        return 0;
    return FAIL(err, "the tag \"%s\" %s; use a folder's plain name, such as global_step100",
                show(tag).string, fault);
}

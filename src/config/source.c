#include "config/source.h"

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#include "base/base64.h"
#include "base/encoding.h"
#include "base/error.h"
#include "base/file.h"
#include "base/number.h"

/* For faults of the source as a whole. */
static const hjson_position NOWHERE = {0, 0};

void source_add_place(const source *s, hjson_position at, text *out)
{
    text_add(out, text_view(&s->name));
    if (s->has_positions && at.line > 0)
        text_format(out, ":%d:%d", at.line, at.column);
}

static void add_message(const source *s, hjson_position at, const char *format, va_list args,
                        text *out) __attribute__((format(printf, 3, 0)));

static void add_message(const source *s, hjson_position at, const char *format, va_list args,
                        text *out)
{
    char message[2 * sizeof(muster_error)];
    number_vsnprintf(message, sizeof message, format, args);
    source_add_place(s, at, out);
    text_format(out, ": %s", message);
}

void source_error(source *s, hjson_position at, const char *format, ...)
{
    text message = {0};
    va_list args;
    va_start(args, format);
    add_message(s, at, format, args, &message);
    va_end(args);
    error_format(s->err, "%s", message.failed ? "out of host memory" : text_view(&message));
    text_clear(&message);
}

void source_warn(source *s, hjson_position at, const char *format, ...)
{
    if (++s->n_warnings > SOURCE_MAX_WARNINGS)
        return;
    va_list args;
    va_start(args, format);
    add_message(s, at, format, args, &s->warnings);
    va_end(args);
    text_add(&s->warnings, "\n");
}

int source_finish_warnings(source *s, char **out)
{
    if (s->n_warnings > SOURCE_MAX_WARNINGS)
        text_format(&s->warnings, "%s: and %d more warnings\n", text_view(&s->name),
                    s->n_warnings - SOURCE_MAX_WARNINGS);
    return text_finish(&s->warnings, out, s->err);
}

/* A long path is shown by its end, which leaves room for the message. */
static void name_after_path(source *s, const char *path)
{
    enum {
        MAX_BYTES = 300
    };
    size_t n_bytes = strlen(path);
    size_t n_cut = n_bytes > MAX_BYTES ? n_bytes - MAX_BYTES : 0;
    text_add(&s->name, n_cut > 0 ? "..." : "");
    text_add_printable(&s->name, path + n_cut, n_bytes - n_cut);
}

static int read_file(source *s, const char *path, text *bytes)
{
    muster_error cause;
    name_after_path(s, path);
    if (file_read(path, SOURCE_MAX_BYTES, bytes, &cause))
        return FAIL_AT(s, NOWHERE, "%s", cause.message);
    return 0;
}

/* Ranks on other hosts often start in another directory than their user thinks. */
static int fail_missing(source *s, const char *path)
{
    char directory[PATH_MAX];
    text where = {0};
    if (*path != '/' && getcwd(directory, sizeof directory)) {
        text_add(&where, " (looked in ");
        text_add_printable(&where, directory, strlen(directory));
        text_add(&where, ")");
    }
    name_after_path(s, path);
    source_error(s, NOWHERE, "there is no such file%s", text_view(&where));
    text_clear(&where);
    return -1;
}

/* A path such as "configs/zero2" is valid base64 too, but it decodes to noise. */
static bool decode_base64(const char *input, text *bytes)
{
    enum {
        MIN_BYTES = 16
    }; /* no usable configuration is shorter */
    if (!base64_decode(input, bytes) || bytes->n_bytes == 0)
        return false;
    size_t n_plain = 0;
    for (size_t i = 0; i < bytes->n_bytes; i++) {
        unsigned char byte = (unsigned char)bytes->bytes[i];
        n_plain += byte == '\0' || byte == '\n' || byte == '\t' || (byte >= ' ' && byte <= '~');
    }
    bool has_key = memchr(bytes->bytes, ':', bytes->n_bytes);
    return strchr(input, '=') ||
           (bytes->n_bytes >= MIN_BYTES && has_key && 4 * n_plain >= 3 * bytes->n_bytes);
}

static bool is_inline_text(const char *input)
{
    return input[strspn(input, " \t\r\n")] == '{' || (strchr(input, '\n') && strchr(input, ':'));
}

static int read_argument(source *s, const char *input, text *bytes)
{
    if (*input == '\0')
        return FAIL(s->err, "config: is an empty string; give a path, a dict or base64");
    if (access(input, F_OK) == 0 || errno == EACCES || errno == ELOOP)
        return read_file(s, input, bytes);
    if (decode_base64(input, bytes)) {
        text_add(&s->name, "config (base64)");
        return 0;
    }
    if (!is_inline_text(input))
        return fail_missing(s, input);
    text_clear(bytes);
    text_add(bytes, input);
    text_add(&s->name, "config (text)");
    return 0;
}

static int parse(source *s, const text *bytes)
{
    if (bytes->n_bytes > SOURCE_MAX_BYTES)
        return FAIL_AT(s, NOWHERE, "is larger than the limit of %d bytes", SOURCE_MAX_BYTES);
    text plain = {0};
    encoding_normalise(text_view(bytes), bytes->n_bytes, &plain);
    hjson_position at = NOWHERE;
    muster_error cause;
    int status = bytes->failed || plain.failed ? FAIL_MEMORY(&cause)
                                               : hjson_parse(&plain, &s->root, &at, &cause);
    text_clear(&plain);
    if (status)
        return FAIL_AT(s, at, "%s", cause.message);
    if (s->root.kind != HJSON_OBJECT)
        return FAIL_AT(s, s->root.at, "the configuration is a list; use an object, in { and }");
    return 0;
}

int source_read(config_source origin, const char *input, source *out, muster_error *err)
{
    bool is_dict = origin & CONFIG_FROM_DICT;
    *out = (source){.has_positions = !is_dict, .stands_in = origin & CONFIG_STANDS_IN, .err = err};
    /* Twice the limit leaves room for base64; parse() applies the limit itself. */
    if (strnlen(input, 2 * (size_t)SOURCE_MAX_BYTES) == 2 * (size_t)SOURCE_MAX_BYTES)
        return FAIL(err, "config: is larger than the limit of %d bytes", SOURCE_MAX_BYTES);
    text bytes = {0};
    int status = 0;
    if (is_dict) {
        text_add(&out->name, "config");
        text_add(&bytes, input);
    } else {
        status = read_argument(out, input, &bytes);
    }
    if (status == 0)
        status = parse(out, &bytes);
    text_clear(&bytes);
    return status;
}

void source_clear(source *s)
{
    text_clear(&s->name);
    text_clear(&s->warnings);
    hjson_clear(&s->root);
}

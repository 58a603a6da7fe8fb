/* A ticket's line is its fields in order, between colons. Bytes that a shell, or srun's list of
 * variables, might take for something are written %XX. */
#include "wire/ticket.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

#define FORMAT "muster1"

static const char PLAIN[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";

bool ticket_is_id(const char *id)
{
    size_t n_bytes = strspn(id, PLAIN);
    return n_bytes > 0 && n_bytes < sizeof((ticket *)0)->id && id[n_bytes] == '\0' && id[0] != '.';
}

static void write_string(text *out, const char *string)
{
    for (; *string; string++) {
        if (strchr(PLAIN, *string))
            text_append(out, string, 1);
        else
            text_format(out, "%%%02X", (unsigned char)*string);
    }
    text_add(out, ":");
}

void ticket_write(const ticket *t, text *out)
{
    write_string(out, FORMAT);
    write_string(out, t->id);
    write_string(out, t->host);
    text_format(out, "%d:%d:", t->port, t->is_loopback);
    write_string(out, t->secret);
    write_string(out, t->slurm_job);
    write_string(out, t->command);
    text_format(out, "%" PRId64 ":", t->started_s);
}

/* Reads a field and its colon. */
static bool parse_string(const char **next, char *out, size_t capacity)
{
    const char *at = *next;
    size_t n_bytes = 0;
    for (; *at != ':'; at++) {
        char byte = *at;
        if (byte == '%' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2])) {
            byte = (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
            at += 2;
        } else if (!strchr(PLAIN, byte)) {
            return false;
        }
        if (byte == '\0' || n_bytes + 1 == capacity)
            return false;
        out[n_bytes++] = byte;
    }
    out[n_bytes] = '\0';
    *next = at + 1;
    return true;
}

static bool parse_number(const char **next, int64_t low, int64_t high, int64_t *out)
{
    char digits[24], *end = NULL;
    if (!parse_string(next, digits, sizeof digits))
        return false;
    errno = 0;
    *out = strtoll(digits, &end, 10);
    return errno == 0 && end > digits && *end == '\0' && *out >= low && *out <= high;
}

/* Returns the name of the first field that is wrong, or NULL. */
static const char *parse_fields(const char *next, ticket *t)
{
    int64_t port = 0, is_loopback = 0;
    if (!parse_string(&next, t->id, sizeof t->id) || !ticket_is_id(t->id))
        return "id";
    if (!parse_string(&next, t->host, sizeof t->host))
        return "host";
    if (!parse_number(&next, 0, UINT16_MAX, &port) || !parse_number(&next, 0, 1, &is_loopback))
        return "port";
    t->port = (int)port;
    t->is_loopback = is_loopback;
    if (!parse_string(&next, t->secret, sizeof t->secret))
        return "secret";
    if (!parse_string(&next, t->slurm_job, sizeof t->slurm_job))
        return "Slurm job";
    if (!parse_string(&next, t->command, sizeof t->command))
        return "command";
    if (!parse_number(&next, INT64_MIN, INT64_MAX, &t->started_s))
        return "time";
    return next[strspn(next, "\r\n")] ? "end" : NULL;
}

/* The messages quote nothing, since the line holds a secret. */
int ticket_parse(const char *line, ticket *out, muster_error *err)
{
    if (strncmp(line, FORMAT ":", sizeof FORMAT) != 0)
        return FAIL(err, "the job's ticket is not one that this version of muster writes; "
                         "use the same version on every host");
    ticket t = {0};
    const char *field = parse_fields(line + sizeof FORMAT, &t);
    if (field)
        return FAIL(err, "the job's ticket is damaged at its %s", field);
    *out = t;
    return 0;
}

#include "diagnose/finding.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/json.h"
#include "base/number.h"

static const char *const SEVERITIES[] = {"error", "warning", "note"};

void finding_add_evidence(finding *f, const char *label, const char *format, ...)
{
    char line[2 * sizeof(muster_error)];
    va_list args;
    va_start(args, format);
    number_vsnprintf(line, sizeof line, format, args);
    va_end(args);
    muster_error cut;
    error_format(&cut, "%-4s %s", label, line);
    words_add(&f->evidence, cut.message);
}

void finding_place(finding *f, const char *host, int rank)
{
    snprintf(f->host, sizeof f->host, "%s", host);
    f->has_rank = rank >= 0;
    f->rank = rank;
}

static void add_line(text *out, const char *lead, const char *line, size_t n_bytes)
{
    text_add(out, lead);
    text_add_printable(out, line, n_bytes);
    text_add(out, "\n");
}

void finding_render(const finding *f, text *out)
{
    if (f->summary.message[0] == '\0')
        return;
    for (const char *line = text_view(&f->details); *line;) {
        size_t n_bytes = strcspn(line, "\n");
        add_line(out, "", line, n_bytes);
        line += n_bytes + (line[n_bytes] == '\n');
    }
    text_add(out, SEVERITIES[f->severity]);
    if (f->cause != CAUSE_UNKNOWN)
        text_format(out, "[%s]", cause_id(f->cause));
    add_line(out, ": ", f->summary.message, strlen(f->summary.message));
    for (int i = 0; i < f->evidence.count; i++)
        add_line(out, "  ", f->evidence.items[i], strlen(f->evidence.items[i]));
    if (f->fix.message[0])
        add_line(out, "  fix  ", f->fix.message, strlen(f->fix.message));
}

static void add_if_known(text *json, const char *key, const char *string)
{
    if (string[0])
        json_add_string(json, key, string);
}

void finding_write_json(const finding *f, text *json)
{
    json_open_object(json, NULL);
    json_add_string(json, "cause", cause_id(f->cause));
    json_add_string(json, "severity", SEVERITIES[f->severity]);
    json_add_string(json, "summary", f->summary.message);
    json_open_array(json, "evidence");
    for (int i = 0; i < f->evidence.count; i++)
        json_add_string(json, NULL, f->evidence.items[i]);
    json_close_array(json);
    json_add_string(json, "fix", f->fix.message[0] ? f->fix.message : NULL);
    add_if_known(json, "host", f->host);
    if (f->has_rank)
        json_add_integer(json, "rank", f->rank);
    add_if_known(json, "file", f->file.message);
    if (f->line > 0)
        json_add_integer(json, "line", f->line);
    add_if_known(json, "details", text_view(&f->details));
    json_close_object(json);
}

void finding_copy(const finding *f, finding *out)
{
    *out = *f;
    out->evidence = (word_list){0};
    out->details = (text){0};
    words_add_all(&out->evidence, f->evidence.items);
    text_add(&out->details, text_view(&f->details));
}

void finding_clear(finding *f)
{
    words_clear(&f->evidence);
    text_clear(&f->details);
    *f = (finding){0};
}

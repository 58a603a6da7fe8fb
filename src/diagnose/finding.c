#include "diagnose/finding.h"

#include <string.h>

muster_error *finding_add_evidence(finding *f, const char *label)
{
    for (int i = 0; i < FINDING_MAX_EVIDENCE; i++) {
        if (!f->evidence[i].label) {
            f->evidence[i].label = label;
            return &f->evidence[i].line;
        }
    }
    return NULL;
}

static void add_line(text *out, const char *line)
{
    text_add_printable(out, line, strlen(line));
    text_add(out, "\n");
}

static void add_detail(text *out, const char *label, const char *line)
{
    text_format(out, "  %-4s ", label);
    add_line(out, line);
}

void finding_render(const finding *f, text *out)
{
    static const char *const severities[] = {"error", "warning", "note"};
    if (f->summary.message[0] == '\0')
        return;
    text_add(out, severities[f->severity]);
    if (f->cause)
        text_format(out, "[%s]", f->cause);
    text_add(out, ": ");
    add_line(out, f->summary.message);
    for (int i = 0; i < FINDING_MAX_EVIDENCE && f->evidence[i].label; i++)
        add_detail(out, f->evidence[i].label, f->evidence[i].line.message);
    if (f->fix)
        add_detail(out, "fix", f->fix);
}

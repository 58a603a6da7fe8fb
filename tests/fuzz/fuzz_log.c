/* Any bytes, taken for a log or for the inside of a gzip file, give a report that is safe. */
#include "fuzz.h"

#include "explain/story.h"

static void explain(const char *head, size_t n_head_bytes, const uint8_t *data, size_t n_bytes)
{
    text log = {0}, shown = {0}, json = {0};
    text_append(&log, head, n_head_bytes);
    text_append(&log, (const char *)data, n_bytes);
    FILE *in = fmemopen(log.bytes, log.n_bytes, "r");
    HOLDS(in);
    story s = {0};
    finding f = {0};
    bool is_empty;
    story_read(&s, in, "log", &is_empty, NULL);
    fclose(in);
    if (story_conclude(&s, &f)) {
        finding_render(&f, &shown);
        finding_write_json(&f, &json);
        HOLDS(!is_empty && f.line >= 1 && shown.n_bytes > 0);
        HOLDS(is_safe_to_print(text_view(&shown), "\n") && is_safe_to_print(text_view(&json), ""));
    }
    finding_clear(&f);
    text_clear(&json);
    text_clear(&shown);
    text_clear(&log);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
    static const char GZIP_HEADER[10] = "\x1F\x8B\x08";
    if (n_bytes > 0)
        explain("", 0, data, n_bytes);
    explain(GZIP_HEADER, sizeof GZIP_HEADER, data, n_bytes);
    return 0;
}

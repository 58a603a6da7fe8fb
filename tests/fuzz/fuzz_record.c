/* Any text, taken for the record of any crash, gives a report that is safe on a terminal. */
#include "fuzz.h"

#include <signal.h>

#include "base/array.h"
#include "diagnose/crash.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
    static const int SIGNALS[] = {SIGILL, SIGSEGV, SIGBUS, SIGFPE, SIGABRT};
    text lines = {0};
    record r = {0};
    text_append(&lines, (const char *)data, n_bytes);
    record_parse(text_view(&lines), &r);
    HOLDS(r.n_frames <= RECORD_MAX_FRAMES && r.n_opcode_bytes <= RECORD_MAX_OPCODE_BYTES);
    /* The input must not choose files of this machine. */
    for (int i = 0; i < r.n_frames; i++)
        r.frames[i].path = *r.frames[i].path == '/' ? "/dev/null/library.so" : "";
    for (size_t i = 0; i < ARRAY_LENGTH(SIGNALS); i++) {
        finding f = {0};
        text shown = {0};
        crash_explain("rank 0", SIGNALS[i], &r, "/dev/null", &f);
        finding_render(&f, &shown);
        HOLDS(strstr(text_view(&shown), ": rank 0 ") && is_safe_to_print(text_view(&shown), "\n"));
        text_clear(&shown);
        finding_clear(&f);
    }
    record_clear(&r);
    text_clear(&lines);
    return 0;
}

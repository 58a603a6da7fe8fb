#include "diagnose/site.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"
#include "base/error.h"
#include "diagnose/stacks.h"

static bool is_runtime(const record_place *place)
{
    static const char *const STEMS[] = {"/libc.so", "/libc-2.", "/libpthread", "/libstdc++",
                                        "/libgcc_s."};
    for (size_t i = 0; i < ARRAY_LENGTH(STEMS); i++) {
        if (strstr(place->path, STEMS[i]))
            return true;
    }
    return false;
}

const record_place *site_blame(const record *r)
{
    for (int i = 0; i < r->n_frames; i++) {
        if (!is_runtime(&r->frames[i]))
            return &r->frames[i];
    }
    return r->n_frames > 0 ? &r->frames[0] : NULL;
}

/* The file has the names of static functions too. But a path of a container's may be missing here,
 * or be another file. */
static symbol find_symbol(const record_place *place)
{
    symbol found = place->symbol;
    struct stat file;
    if (stat(place->path, &file) < 0 || !S_ISREG(file.st_mode) ||
        (uint64_t)file.st_size != place->file_bytes ||
        (uint64_t)file.st_mtime != place->file_time_s)
        return found;
    int fd = open(place->path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
        symbol_find(fd, place->offset, &found);
        close(fd);
    }
    return found;
}

static void add_place(const record_place *place, text *out)
{
    if (*place->path != '/') {
        text_add(out, place->is_mapped ? "memory that is no file's, such as generated code"
                                       : "no code at all, after a jump to a bad address");
        return;
    }
    symbol found = find_symbol(place);
    text_format(out, "%s (", place->path);
    if (*found.name)
        symbol_show(&found, out);
    else
        text_format(out, "at byte 0x%" PRIx64, place->offset);
    text_add(out, ")");
}

static void add_evidence(const char *label, const record_place *place, finding *out)
{
    text shown = {0};
    add_place(place, &shown);
    finding_add_evidence(out, label, "%s", text_view(&shown));
    text_clear(&shown);
}

static void describe_python(const record *r, finding *out)
{
    stacks python = {0};
    stacks_read(text_view(&r->python), &python);
    if (python.line.n_bytes > 0) {
        text_format(&out->details, "Python stack%s (most recent call last):\n%s",
                    r->is_python_thread ? "" : " of the main thread", text_view(&python.shown));
        finding_add_evidence(out, "from", "%s%s",
                             r->is_python_thread ? "" : "a thread outside Python, during ",
                             text_view(&python.line));
    }
    stacks_clear(&python);
}

/* The interpreter's frames say nothing that the Python stack does not. */
static void describe_native(const record *r, finding *out)
{
    int n_shown = r->n_frames;
    for (int i = r->n_frames - 1; i > 0; i--) {
        if (strcmp(r->frames[i].symbol.name, "_PyEval_EvalFrameDefault") == 0)
            n_shown = i;
    }
    if (n_shown > 1)
        text_add(&out->details, "Native stack (most recent call last):\n");
    for (int i = n_shown - 1; n_shown > 1 && i >= 0; i--) {
        text_add(&out->details, "    ");
        add_place(&r->frames[i], &out->details);
        text_add(&out->details, "\n");
    }
}

void site_describe(const record *r, finding *out)
{
    const record_place *blamed = site_blame(r);
    if (blamed) {
        /* Where in the C library a signal was raised is of no interest. */
        const record_place *first = r->is_fault ? &r->frames[0] : blamed;
        add_evidence("in", first, out);
        if (blamed != first)
            add_evidence("by", blamed, out);
        if (*blamed->path == '/')
            error_format(&out->file, "%s", blamed->path);
    }
    describe_python(r, out);
    describe_native(r, out);
}

#include "diagnose/stacks.h"

#include <string.h>

#include "base/array.h"

enum {
    MOST_FRAMES = 100, /* as many as faulthandler writes */
    MOST_THREADS = 4,
};

typedef struct {
    const char *start, *end;
} slice;

typedef struct {
    slice file, line, function;
} frame;

/* The latest call first. */
typedef struct {
    frame frames[MOST_FRAMES];
    int n_frames;
} thread;

static size_t length(slice s)
{
    return (size_t)(s.end - s.start);
}

static const char *find(slice s, const char *part)
{
    return memmem(s.start, length(s), part, strlen(part));
}

static bool equals(slice s, const char *word)
{
    return length(s) == strlen(word) && find(s, word);
}

static bool read_frame(slice line, frame *out)
{
    static const char OPEN[] = "  File \"", MIDDLE[] = "\", line ", CLOSE[] = " in ";
    if (find(line, OPEN) != line.start)
        return false;
    line.start += strlen(OPEN);
    const char *middle = find(line, MIDDLE);
    const char *close = middle ? find((slice){middle + strlen(MIDDLE), line.end}, CLOSE) : NULL;
    if (!close)
        return false;
    out->file = (slice){line.start, middle};
    out->line = (slice){middle + strlen(MIDDLE), close};
    out->function = (slice){close + strlen(CLOSE), line.end};
    return true;
}

/* Reads one thread, and returns where the next one starts: at the text's end after the last. */
static const char *read_thread(const char *at, thread *out)
{
    out->n_frames = 0;
    bool has_header = false;
    while (*at) {
        slice line = {at, at + strcspn(at, "\n")};
        bool is_header = *at != ' ' && find(line, "(most recent call first)");
        if (is_header && has_header)
            break;
        has_header |= is_header;
        if (out->n_frames < MOST_FRAMES)
            out->n_frames += read_frame(line, &out->frames[out->n_frames]);
        at = line.end + (*line.end == '\n');
    }
    return at;
}

/* A file of a library, from its package's name on; NULL for one of the user's. */
static const char *within_library(slice file)
{
    const char *at = find(file, "-packages/");
    if (at)
        return at + strlen("-packages/");
    at = find(file, "/lib/python3");
    if (at)
        return at + strlen("/lib/");
    return find(file, "<frozen ");
}

static void add_frame(text *out, const frame *f)
{
    const char *library = within_library(f->file);
    slice file = {library ? library : f->file.start, f->file.end};
    text_add_printable(out, file.start, length(file));
    text_add(out, ":");
    text_add_printable(out, f->line.start, length(f->line));
    text_add(out, " in ");
    text_add_printable(out, f->function.start, length(f->function));
}

/* torch puts these around every module's forward and every collective. */
static bool is_wrapper(const frame *f)
{
    return find(f->file, "torch/distributed/c10d_logger.py") ||
           (find(f->file, "torch/nn/modules/module.py") && find(f->function, "_call_impl"));
}

static void add_thread(text *out, const thread *t)
{
    for (int i = t->n_frames - 1; i >= 0; i--) {
        if (i > 0 && is_wrapper(&t->frames[i]))
            continue;
        text_add(out, "    ");
        add_frame(out, &t->frames[i]);
        text_add(out, "\n");
    }
}

static bool saves(const frame *f)
{
    static const char *const FILES[] = {"torch/serialization.py", "torch/distributed/checkpoint/",
                                        "safetensors/"};
    static const char *const FUNCTIONS[] = {"save_checkpoint", "wait_for_checkpoint",
                                            "save_16bit_model", "save_pretrained"};
    for (size_t i = 0; i < ARRAY_LENGTH(FILES); i++)
        if (find(f->file, FILES[i]) && find(f->function, "save"))
            return true;
    for (size_t i = 0; i < ARRAY_LENGTH(FUNCTIONS); i++)
        if (equals(f->function, FUNCTIONS[i]))
            return true;
    return false;
}

static void read_main(const thread *t, stacks *out)
{
    const frame *own = NULL;
    for (int i = 0; i < t->n_frames; i++) {
        const frame *f = &t->frames[i];
        if (!own && !within_library(f->file))
            own = f;
        out->is_saving |= saves(f);
        out->is_ending |= equals(f->function, "destroy_process_group") ||
                          (find(f->file, "/threading.py") && equals(f->function, "_shutdown"));
    }
    if (t->n_frames == 0)
        return;
    add_frame(&out->line, own ? own : &t->frames[0]);
    out->is_in_distributed = find(t->frames[0].file, "torch/distributed/distributed_c10d.py") ||
                             find(t->frames[0].file, "torch/distributed/rendezvous.py");
    add_thread(&out->shown, t);
}

static bool is_at_work(const thread *t)
{
    return t->n_frames > 0 && !find(t->frames[t->n_frames - 1].file, "sitecustomize.py") &&
           !find(t->frames[0].file, "/threading.py") && !find(t->frames[0].file, "/selectors.py");
}

void stacks_read(const char *dump, stacks *out)
{
    thread t;
    text others = {0};
    int n_threads = 1;
    /* The main thread comes last. */
    for (dump = read_thread(dump, &t); *dump; dump = read_thread(dump, &t)) {
        if (is_at_work(&t) && n_threads++ < MOST_THREADS) {
            text_add(&others, "  and on another thread:\n");
            add_thread(&others, &t);
        }
    }
    read_main(&t, out);
    text_add(&out->shown, text_view(&others));
    text_clear(&others);
}

void stacks_clear(stacks *s)
{
    text_clear(&s->shown);
    text_clear(&s->line);
    *s = (stacks){0};
}

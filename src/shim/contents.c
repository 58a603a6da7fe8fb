#include "shim/contents.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

#define RECORDS "deepspeed-" SHIM_VERSION ".dist-info/"

static const char STUB[] = {
#include "stub.py.inc"
    '\0'};

static const char COMMAND[] = {
#include "command.sh.inc"
    '\0'};

static const char METADATA[] =
    "Metadata-Version: 2.1\n"
    "Name: deepspeed\n"
    "Version: " SHIM_VERSION "\n"
    "Summary: Not DeepSpeed: muster " MUSTER_VERSION " stands in for it while its shim is on\n";

static void add(contents *c, const char *path, const char *body)
{
    words_add(&c->paths, path);
    words_add(&c->texts, body);
}

static void add_command(contents *c, const char *path, const char *program, const char *command)
{
    text script = {0};
    text_add(&script, "#!/bin/sh\nmuster_program=");
    words_quote(&script, program);
    text_format(&script, "\nmuster_command=%s\n%s", command, COMMAND);
    add(c, path, text_view(&script));
    c->texts.failed |= script.failed;
    text_clear(&script);
}

int contents_list(contents *out, muster_error *err)
{
    char program[PATH_MAX];
    if (!realpath("/proc/self/exe", program))
        return FAIL(err, "muster cannot find its own program: %s", strerror(errno));
    add(out, "deepspeed/__init__.py", STUB);
    /* With no RECORD of files, pip has nothing to remove, and refuses to uninstall. */
    add(out, RECORDS "METADATA", METADATA);
    add(out, RECORDS "INSTALLER", "muster\n");
    add(out, RECORDS "top_level.txt", "deepspeed\n");
    add_command(out, "bin/deepspeed", program, "deepspeed");
    add_command(out, "bin/ds", program, "deepspeed");
    add_command(out, "bin/torchrun", program, "run");
    add_command(out, "bin/ds_report", program, "ds_report");
    return out->paths.failed || out->texts.failed ? FAIL_MEMORY(err) : 0;
}

void contents_clear(contents *c)
{
    words_clear(&c->paths);
    words_clear(&c->texts);
}

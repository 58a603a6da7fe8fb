#include "place/container.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/program.h"
#include "place/container_binds.h"
#include "place/container_entry.h"
#include "place/shell.h"

/* Fails with: BEFORE 'word'AFTER. */
static int refuse(const char *before, const char *word, const char *after, muster_error *err)
{
    text shown = {0};
    text_add_printable(&shown, word, strlen(word));
    error_format(err, "%s '%.500s'%s", before, text_view(&shown), after);
    text_clear(&shown);
    return -1;
}

static int find_runtime(const container *c, char out[PATH_MAX], muster_error *err)
{
    const char *folders = words_get(c->environment, "PATH");
    if (program_search(folders, "apptainer", out) || program_search(folders, "singularity", out))
        return 0;
    return refuse("cannot enter the image", c->image,
                  ": neither apptainer nor singularity is on PATH; load its module", err);
}

static int check_image(const char *image, muster_error *err)
{
    struct stat file;
    if (stat(image, &file) == 0 && access(image, R_OK) == 0) {
        if (S_ISDIR(file.st_mode) || (S_ISREG(file.st_mode) && file.st_size > 0))
            return 0;
        return refuse("the image", image, " is empty, or is neither a file nor a folder", err);
    }
    char cause[128];
    snprintf(cause, sizeof cause, ": %s", strerror(errno));
    if (strstr(image, "://"))
        return refuse("the image", image,
                      " is a URL, which every rank would fetch; make a file of it with "
                      "`apptainer pull`, and name that",
                      err);
    return refuse("cannot read the image", image, cause, err);
}

static int split_arguments(const container *c, word_list *out, muster_error *err)
{
    muster_error cause;
    if (shell_split(c->arguments, out, &cause))
        return FAIL(err, "in the container's arguments, %s", cause.message);
    /* The runtime would take a stray word for the image, and the real one for the command. */
    bool may_be_value = false;
    for (int i = 0; i < out->count; i++) {
        const char *word = out->items[i];
        if (word[0] == '-' ? strcmp(word, "--") == 0 : !may_be_value)
            return refuse("in the container's arguments,", word,
                          " is neither a flag nor a flag's value; give only flags of "
                          "`apptainer exec`, such as --bind /scratch",
                          err);
        may_be_value = word[0] == '-' && !strchr(word, '=');
    }
    return 0;
}

static int prepare(const container *c, char runtime[PATH_MAX], word_list *arguments,
                   muster_error *err)
{
    if (check_image(c->image, err) || split_arguments(c, arguments, err) ||
        find_runtime(c, runtime, err))
        return -1;
    if (c->folder && strchr(c->folder, ':'))
        return refuse("the job's folder", c->folder,
                      " holds a colon, which PYTHONPATH cannot; set TMPDIR to a folder without one",
                      err);
    return 0;
}

int container_check(const container *c, muster_error *err)
{
    char runtime[PATH_MAX];
    word_list arguments = {0};
    int status = prepare(c, runtime, &arguments, err);
    words_clear(&arguments);
    return status;
}

/* The user's flags follow ours, so that theirs win: --rocm=false, --pwd. */
static void add_runtime(const container *c, const char *runtime, const char *cwd,
                        const word_list *arguments, word_list *out)
{
    words_add(out, runtime);
    words_add(out, "--quiet");
    words_add(out, "exec");
    if (c->vendor != GPU_NONE)
        words_add(out, c->vendor == GPU_NVIDIA ? "--nv" : "--rocm");
    words_add(out, "--pwd");
    words_add(out, cwd);
    words_add_all(out, arguments->items);
}

int container_wrap(const container *c, int local_rank, const word_list *variables,
                   const word_list *command, bool is_dry, word_list *out, muster_error *err)
{
    char cwd[PATH_MAX];
    char entry[PATH_MAX];
    if (!getcwd(cwd, sizeof cwd))
        return FAIL(err, "cannot find the working directory: %s", strerror(errno));
    if (snprintf(entry, sizeof entry, "%s/enter-%d.sh", c->folder, local_rank) >= PATH_MAX)
        return refuse("the job's folder", c->folder, " has too long a name", err);

    char runtime[PATH_MAX];
    word_list arguments = {0};
    int status = prepare(c, runtime, &arguments, err);
    if (status == 0 && !is_dry)
        status = container_write_entry(c, variables, command, entry, err);
    if (status == 0) {
        add_runtime(c, runtime, cwd, &arguments, out);
        container_add_binds(c, &arguments, cwd, variables, command, out);
        /* With ./ it is neither a flag nor a URL. */
        words_format(out, "%s%s", c->image[0] == '/' ? "" : "./", c->image);
        words_add(out, "/bin/sh");
        words_add(out, entry);
        words_add(out, command->items[0][0] ? command->items[0] : "--python");
        words_add_all(out, command->items + 1);
        status = out->failed ? FAIL_MEMORY(err) : 0;
    }
    words_clear(&arguments);
    return status;
}

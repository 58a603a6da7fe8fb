#include "node/setup.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "base/error.h"
#include "node/machine.h"
#include "node/variables.h"
#include "place/caches.h"
#include "place/container.h"
#include "shim/shim.h"

static container describe_container(const setup *s)
{
    return (container){
        .image = s->job->image,
        .arguments = s->job->container_arguments,
        .vendor = s->gpus.vendor,
        .folder = s->folder->path,
        .package = s->package.folder,
        .shim = s->shim,
        .environment = &s->environment,
    };
}

static int check_container(const setup *s, muster_error *err)
{
    if (!s->job->image[0])
        return 0;
    if (!s->folder->path[0])
        return FAIL(err, "cannot make a folder for the container in TMPDIR, /tmp or /dev/shm");
    container c = describe_container(s);
    return container_check(&c, err);
}

static int plan_cores(setup *s, const assignment *a, muster_error *err)
{
    s->cores = array_create(a->n_local, sizeof *s->cores);
    if (!s->cores)
        return FAIL_MEMORY(err);
    cpus allowed = cpus_allowed();
    binding mode = a->keeps_cores ? BINDING_OFF : s->job->binding;
    int root_fd = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    int status = binding_plan(root_fd, &s->gpus, &allowed, mode, a->n_local, s->cores, err);
    if (root_fd >= 0)
        close(root_fd);
    return status;
}

/* A container may be told to drop the environment, but not muster's choice of GPUs. */
static void share_choice_of_gpus(setup *s, const assignment *a)
{
    static const char *const names[] = {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"};
    for (size_t i = 0; a->visible[0] && i < ARRAY_LENGTH(names); i++) {
        if (words_get(&s->environment, names[i]))
            words_set(&s->shared, names[i], a->visible);
    }
}

/* In a container its entry does this, since the image has a PATH of its own. */
static int share_paths(setup *s, muster_error *err)
{
    if (s->job->has_shim && shim_make_folder(s->shim, err))
        return -1;
    if (s->job->image[0])
        return 0;
    if (s->shim[0])
        shim_turn_on(s->shim, &s->environment, &s->shared);
    package_share(&s->package, s->shim[0] ? &s->shared : &s->environment, &s->shared);
    return 0;
}

int setup_create(const job *j, const assignment *a, const run_folder *folder, bool is_dry,
                 setup *out, muster_error *err)
{
    out->job = j;
    out->folder = folder;
    out->is_dry = is_dry;
    out->package = package_find();
    words_add_all(&out->environment, environ);
    variables_drop_private(&out->environment);
    machine_list_gpus(a->visible, &out->environment, &out->gpus);
    if (check_container(out, err) ||
        command_build(j->kind, j->words, j->image[0], &out->command, err) ||
        plan_cores(out, a, err) || share_paths(out, err))
        return -1;
    out->is_python = folder->path[0] && command_is_python(j->kind, &out->command);
    variables_list_defaults(j, a, &out->environment, &out->shared);
    share_choice_of_gpus(out, a);
    cache_user user = {j->kind == COMMAND_PROGRAM ? NULL : out->command.items[0], j->image};
    caches_separate("", &out->environment, user, out->gpus.vendor, !is_dry, &out->shared);
    return out->environment.failed || out->shared.failed ? FAIL_MEMORY(err) : 0;
}

void setup_list_variables(const setup *s, const assignment *a, int index, word_list *out)
{
    variables_list(s->job, a, index, &s->environment, out);
    words_add_all(out, s->shared.items);
}

int setup_list_command(const setup *s, int local_rank, const word_list *variables, word_list *out,
                       muster_error *err)
{
    if (s->job->image[0]) {
        container c = describe_container(s);
        return container_wrap(&c, local_rank, variables, &s->command, s->is_dry, out, err);
    }
    words_add_all(out, s->command.items);
    return out->failed ? FAIL_MEMORY(err) : 0;
}

void setup_list_environment(const setup *s, const word_list *variables, word_list *out)
{
    words_add_all(out, s->environment.items);
    words_set_all(out, variables);
    if (!s->is_python || s->job->image[0])
        return;
    const char *given = words_get(out, "PYTHONPATH");
    text path = {0};
    text_add(&path, s->folder->path);
    if (given && given[0])
        text_format(&path, ":%s", given);
    words_set(out, "PYTHONPATH", text_view(&path));
    out->failed |= path.failed;
    text_clear(&path);
}

void setup_clear(setup *s)
{
    words_clear(&s->command);
    words_clear(&s->environment);
    words_clear(&s->shared);
    free(s->cores);
    memset(s, 0, sizeof *s);
}

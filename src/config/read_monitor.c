/* The monitors: where rank 0 logs each update's figures. */
#include "base/array.h"
#include "base/json.h"
#include "config/read.h"

/* A name that is left out or empty gives the fallback. One that reads as a number is still a name.
 */
static int add_name(const section *s, const char *name, const char *fallback, text *out)
{
    const hjson_value *value = section_given(s, name);
    if (value && (value->kind == HJSON_OBJECT || value->kind == HJSON_ARRAY))
        return FAIL_KEY(s, name, "; use a name in quotes");
    if (value && value->kind != HJSON_STRING)
        hjson_write(out, NULL, value);
    else
        text_add(out, value && *value->string ? value->string : fallback);
    return 0;
}

static int read_folder(const section *root, const char *monitor, char **out)
{
    section s = section_enter(root, monitor);
    if (!section_flag(&s, "enabled"))
        return 0;
    text path = {0};
    int status = add_name(&s, "output_path", ".", &path);
    text_add(&path, "/");
    if (status == 0 && (status = add_name(&s, "job_name", "DeepSpeedJobName", &path)) == 0)
        status = text_finish(&path, out, root->source->err);
    text_clear(&path);
    return status;
}

static int read_wandb(const section *root, char **out)
{
    static const struct {
        const char *key, *argument, *fallback;
    } NAMES[] = {
        {"project", "project", "deepspeed"}, {"group", "group", ""}, {"team", "entity", ""}};
    section s = section_enter(root, "wandb");
    if (!section_flag(&s, "enabled"))
        return 0;
    text json = {0};
    int status = 0;
    json_open_object(&json, NULL);
    for (size_t i = 0; i < ARRAY_LENGTH(NAMES) && status == 0; i++) {
        text name = {0};
        status = add_name(&s, NAMES[i].key, NAMES[i].fallback, &name);
        json_add_string(&json, NAMES[i].argument, name.n_bytes ? text_view(&name) : NULL);
        json.failed |= name.failed;
        text_clear(&name);
    }
    json_close_object(&json);
    if (status == 0)
        status = text_finish(&json, out, root->source->err);
    text_clear(&json);
    return status;
}

int read_monitors(const section *root, muster_config *config)
{
    if (read_folder(root, "tensorboard", &config->tensorboard_folder) ||
        read_folder(root, "csv_monitor", &config->csv_folder))
        return -1;
    return read_wandb(root, &config->wandb_arguments);
}

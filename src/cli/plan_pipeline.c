/* muster plan --stages: from flags to the timeline of a pipeline's schedule. */
#include "cli/plan.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/error.h"
#include "base/hjson.h"
#include "base/json.h"
#include "cli/flags.h"
#include "cli/report.h"
#include "config/value.h"
#include "pipeline/picture.h"
#include "plan/storage.h"

enum {
    USUAL_COLUMNS = 100
};

/* Leaves *out alone if the flag was not given. */
static int read_count(const char *name, const char *value, int most, int64_t *out,
                      muster_error *err)
{
    int n = 0;
    if (!value)
        return 0;
    if (!flags_read_number(value, 1, most, &n))
        return FAIL(err, "%s is '%s'; use a number from 1 to %d", name, value, most);
    *out = n;
    return 0;
}

static int read_schedule(const char *name, pipeline_schedule *out, muster_error *err)
{
    for (pipeline_schedule schedule = 0; schedule < PIPELINE_N_SCHEDULES; schedule++) {
        if (strcasecmp(name, PIPELINE_SCHEDULES[schedule]) == 0) {
            *out = schedule;
            return 0;
        }
    }
    return FAIL(err, "--schedule is '%s'; use 1f1b, interleaved, gpipe, zero-bubble or forward",
                name);
}

/* A draft takes "auto" for 1, which would draw a pipeline that nobody meant. */
static int check_accumulation(const muster_config *config, muster_error *err)
{
    hjson_value document = {0};
    if (plan_parse(config->document, &document, err) < 0)
        return -1;
    bool is_open = value_is_auto(hjson_find(&document, "gradient_accumulation_steps"));
    hjson_clear(&document);
    return is_open ? FAIL(err, "gradient_accumulation_steps is \"auto\"; give --micro-batches") : 0;
}

static int read_config(const pipeline_request *r, int64_t n_replicas, pipeline_shape *shape,
                       muster_error *err)
{
    muster_config *config = NULL;
    if (muster_config_load_draft(CONFIG_FROM_ARGUMENT, r->config, n_replicas, &config, err) < 0)
        return -1;
    plan_report_warnings(config->warnings);
    shape->schedule = config->pipeline_schedule;
    shape->n_micro_batches = config->n_accumulation_steps;
    int status = muster_storage_fit_division(config, true, &(storage_plan){0}, err);
    if (status == 0 && !r->micro_batches)
        status = check_accumulation(config, err);
    muster_config_free(config);
    return status;
}

static int read_shape(const pipeline_request *r, pipeline_shape *shape, muster_error *err)
{
    *shape = (pipeline_shape){PIPELINE_1F1B, 1, 1, 1, 1};
    if (read_count("--stages", r->stages, PIPELINE_MAX_STAGES, &shape->n_stages, err) < 0)
        return -1;
    if (r->n_ranks % shape->n_stages != 0)
        return FAIL(err, "--ranks is %" PRId64 "; use a multiple of the %" PRId64 " stages",
                    r->n_ranks, shape->n_stages);
    if (!r->config && !r->micro_batches)
        return FAIL(err, "--micro-batches is missing; give it, or a configuration");
    int64_t n_replicas = r->n_ranks > 0 ? r->n_ranks / shape->n_stages : 1;
    if ((r->config && read_config(r, n_replicas, shape, err) < 0) ||
        (r->schedule && read_schedule(r->schedule, &shape->schedule, err) < 0))
        return -1;
    shape->n_chunks = shape->schedule == PIPELINE_INTERLEAVED ? 2 : 1;
    if (read_count("--chunks", r->chunks, PIPELINE_MAX_PASSES, &shape->n_chunks, err) < 0)
        return -1;
    return read_count("--micro-batches", r->micro_batches, PIPELINE_MAX_PASSES,
                      &shape->n_micro_batches, err);
}

static int count_columns(void)
{
    const char *wish = getenv("COLUMNS");
    int n_columns = 0;
    if (wish && flags_read_number(wish, 1, USHRT_MAX, &n_columns))
        return n_columns;
    struct winsize size = {0};
    bool is_known = ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
    return is_known ? size.ws_col : USUAL_COLUMNS;
}

static int save_svg(const picture *p, const char *path, muster_error *err)
{
    text svg = {0};
    char *document = NULL;
    picture_draw_svg(p, &svg);
    if (text_finish(&svg, &document, err) < 0)
        return -1;
    FILE *file = fopen(path, "we");
    bool is_written = file && fputs(document, file) >= 0;
    is_written = file && fclose(file) == 0 && is_written;
    int status = is_written ? 0 : FAIL(err, "cannot write --svg '%s': %s", path, strerror(errno));
    muster_string_free(document);
    return status;
}

static int print_picture(const picture *p, bool as_json, muster_error *err)
{
    text out = {0};
    if (as_json) {
        json_open_object(&out, NULL);
        json_open_object(&out, "pipeline");
        picture_add_json(p, &out);
        json_close_object(&out);
        json_close_object(&out);
        text_add(&out, "\n");
    } else {
        picture_draw_text(p, count_columns(), &out);
    }
    char *printed = NULL;
    if (text_finish(&out, &printed, err) < 0)
        return -1;
    fputs(printed, stdout);
    muster_string_free(printed);
    return 0;
}

int plan_pipeline(const pipeline_request *request)
{
    pipeline_shape shape;
    muster_program *program = NULL;
    pipeline_timeline timeline = {0};
    muster_error err;
    bool has_failed = read_shape(request, &shape, &err) < 0 ||
                      muster_program_create(&shape, NULL, 0, &program, &err) < 0 ||
                      program_simulate(program, &timeline, &err) < 0;
    picture p = {program, &timeline};
    has_failed = has_failed || (request->svg && save_svg(&p, request->svg, &err) < 0) ||
                 print_picture(&p, request->as_json, &err) < 0;
    timeline_clear(&timeline);
    muster_program_free(program);
    return has_failed ? report_usage(&err, NULL) : report_flush();
}

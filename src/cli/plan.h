/* What the parts of `muster plan` share: plan.c reads the flags, plan_assume.c fills in what they
 * and the configuration leave open, and plan_print.c writes the result. With --stages,
 * plan_pipeline.c takes over from plan.c. */
#ifndef MUSTER_CLI_PLAN_H
#define MUSTER_CLI_PLAN_H

#include "base/hjson.h"
#include "estimate/advice.h"
#include "estimate/model.h"

typedef struct {
    muster_config *config;
    model_outline model;
    usage_job job;
    char **leaves;
    int64_t n_node_ranks; /* at most: the job may have fewer in all */
    bounds limits;
    text assumptions; /* whole lines */
    usage usage;
    bool exceeds;
    advice advice; /* if it does */
} forecast;

/* Fills in f->job, but for has_device, and settles the configuration's precision. */
int plan_assume(forecast *f, muster_error *err);

void plan_write_table(const forecast *f, text *out);
void plan_write_json(const forecast *f, text *out);

/* For JSON that the configuration holds. The caller releases *out with hjson_clear(). */
int plan_parse(const char *json, hjson_value *out, muster_error *err);

void plan_report_warnings(const char *lines);

/* The flags as they were written; NULL, or 0, if they were not given. */
typedef struct {
    const char *config, *stages, *micro_batches, *schedule, *chunks, *svg;
    int64_t n_ranks;
    bool as_json;
} pipeline_request;

/* Returns the exit status. */
int plan_pipeline(const pipeline_request *request);

#endif

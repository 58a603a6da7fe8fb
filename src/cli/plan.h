/* What the parts of `muster plan` share: plan.c reads the flags, plan_assume.c fills in what they
 * and the configuration leave open, and plan_print.c writes the result. */
#ifndef MUSTER_CLI_PLAN_H
#define MUSTER_CLI_PLAN_H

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

#endif

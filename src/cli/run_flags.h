/* The flags of `muster run`. */
#ifndef MUSTER_CLI_RUN_FLAGS_H
#define MUSTER_CLI_RUN_FLAGS_H

#include "launch/site.h"
#include "node/job.h"

typedef struct {
    job job;
    site_request site;
    char endpoint_host[256];
    bool is_dry, wants_help;
} run_request;

/* Reads all that follows `muster run`. *out points into it, and into itself. */
int run_flags_read(char **words, run_request *out, muster_error *err);

void run_flags_print_help(void);

#endif

/* The parts of `muster checkpoint`. Each returns the program's exit status. */
#ifndef MUSTER_CLI_CHECKPOINT_H
#define MUSTER_CLI_CHECKPOINT_H

#include "store/export.h"

typedef struct {
    const char *folder, *tag; /* the tag is NULL for `latest` */
    bool is_json;
    const char *out; /* this and the options are an export's */
    export_options options;
} checkpoint_request;

int checkpoint_info(const checkpoint_request *r);
int checkpoint_verify(const checkpoint_request *r);
int checkpoint_export(const checkpoint_request *r);

/* Opens the checkpoint that the request names. NULL on failure. */
muster_checkpoint *checkpoint_open(const checkpoint_request *r, muster_error *err);

/* Reports what is wrong with the checkpoint, a line for each fault, and then the newest sound one.
 * As JSON, it prints the findings, and ends the object that *json has begun. */
int checkpoint_refuse(const checkpoint_request *r, text *faults, text *json);

/* Prints the text and clears it. */
int checkpoint_print(text *t);

#endif

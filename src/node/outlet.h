/* A rank's standard output and error, and its log. */
#ifndef MUSTER_NODE_OUTLET_H
#define MUSTER_NODE_OUTLET_H

#include "node/protocol.h"

/* Start with OUTLET_CLOSED. */
typedef struct {
    int fds[N_STREAMS]; /* the supervisor's ends; -1 once closed */
    stream errors;      /* the one that standard error goes into */
    int log_fd;
    text last_words; /* the end of standard error */
} outlet;

#define OUTLET_CLOSED ((outlet){.fds = {-1, -1}, .log_fd = -1})

/* Where this process's own streams go, less the columns that labels take. */
terminal outlet_find_terminal(int label_width);

/* Appends to FOLDER/rank-N.log, making the folder if need be. */
int outlet_open_log(outlet *o, const char *folder, int rank, muster_error *err);

/* Sets the rank's ends, for the caller to close. The two may be the same. */
int outlet_open(outlet *o, const terminal *t, int ends[N_STREAMS], muster_error *err);

void outlet_resize(const outlet *o, const terminal *t);

/* Logs what the rank has written, up to a small limit, and sends it unless `to` is NULL. Returns
 * the number of bytes. */
size_t outlet_pass(outlet *o, stream s, int rank, channel *to);

void outlet_log(const outlet *o, const char *bytes, size_t n_bytes);

/* Passes on all that is waiting in standard error, and returns the end of it. */
const char *outlet_last_words(outlet *o, int rank, channel *to);

/* Passes on what is left, and ends the streams. */
void outlet_drain(outlet *o, int rank, channel *to);

void outlet_close(outlet *o);

#endif

/* DeepSpeed's and Open MPI's hostfiles, DeepSpeed's filters on them, and its .deepspeed_env. */
#ifndef MUSTER_PLACE_HOSTFILE_H
#define MUSTER_PLACE_HOSTFILE_H

#include "base/list.h"
#include "base/words.h"

enum {
    HOSTFILE_MAX_SLOTS = 1024
};

typedef struct {
    char *name;       /* never begins with a hyphen; may be user@host */
    list slots;       /* the GPUs to use, by index; empty if the file gives no count */
    bool is_narrowed; /* a filter has taken slots away */
} listed_host;

/* Zero-initialise one, and release it with hostfile_clear(), after a failure too. */
typedef struct {
    listed_host *hosts; /* in the file's order; at least one */
    int count;
} hostfile;

/* The path may be a pipe's. A message begins with the path, and the line if one is at fault. */
int hostfile_read(const char *path, hostfile *out, muster_error *err);

/* Adds a host with slots from 0, or with no count for 0. The name is not checked. */
int hostfile_add(hostfile *h, const char *name, int n_slots, muster_error *err);

/* Keeps only, or takes away, HOST[:SLOT,...][@HOST...]. Fails if nothing would be left. Hosts and
 * slots stay in the file's order. A message begins with the flag's name. */
int hostfile_include(hostfile *h, const char *filter, muster_error *err);
int hostfile_exclude(hostfile *h, const char *filter, muster_error *err);

/* As hostfile_include(), but as in DeepSpeed a slot may lie beyond its host's count. */
int hostfile_include_any(hostfile *h, const char *filter, muster_error *err);

void hostfile_clear(hostfile *h);

/* Sets the variables of .deepspeed_env, or of DS_ENV_FILE, from home and then from here.
 * A $NAME that begins a path, or that is the variable being set, is taken from *variables or else
 * from this process. */
int hostfile_read_variables(word_list *variables, muster_error *err);

#endif

/* Where `muster run` has been started, and so how it reaches the job's other nodes. A member is one
 * front with its supervisor: one for each node, or under srun and mpirun one for each task. */
#ifndef MUSTER_LAUNCH_SITE_H
#define MUSTER_LAUNCH_SITE_H

#include "base/list.h"
#include "place/hostfile.h"

typedef enum {
    SITE_ALONE,
    SITE_ALLOCATION, /* a batch script or salloc: the leader starts the members with srun */
    SITE_HOSTFILE,   /* the leader starts them with ssh */
    SITE_TASKS,      /* srun or mpirun has started them, and task 0 leads */
    SITE_NODES,      /* the user has, and has named a meeting point */
} site_kind;

/* The flags that bear on it. A string that was not given is NULL. */
typedef struct {
    const char *hostfile, *include, *exclude, *ssh_port;
    bool is_standalone;
    bool is_by_hand;        /* SITE_NODES, whatever else has started this process */
    const char *nodes_flag; /* its name, for messages */
    int n_nodes;            /* 0 if not given */
    int node_rank;          /* -1 if not given */
    const char *endpoint_host;
    int endpoint_port;
    const char *rendezvous_id;
    int join_ms; /* 0 for the site's own */
} site_request;

/* Zero-initialise one, and release it with site_clear(), after a failure too. */
typedef struct {
    site_kind kind;
    site_request request;
    int n_members;
    int index;            /* of this process among the members; -1 if that is left to the leader */
    word_list hosts;      /* by member, where they are known beforehand */
    list counts;          /* by member: the ranks that Slurm suggests, or 0; or empty */
    hostfile file;        /* by member, if there is one; in a Slurm job only its slots count */
    word_list srun_flags; /* the user's */
    word_list variables;  /* of .deepspeed_env */
    char meeting[64];     /* the id of the leader's ticket, where members must look it up */
    int join_ms;
} site;

/* Reads the environment and the hostfile. Starts nothing, and asks no other host. Hosts that
 * out->file has already are taken as read and filtered. */
int site_find(const site_request *request, site *out, muster_error *err);

/* Whether this process descends from a task of srun. */
bool site_is_in_step(void);

/* Adds those of .deepspeed_env to s->variables. */
int site_read_variables(site *s, muster_error *err);

/* The ranks that Slurm suggests for a member, or 0; and those of the hostfile. */
int site_count(const site *s, int index);
int site_count_slots(const site *s, int index);

/* Appends the GPUs that a filter has left a member, if it took any away. */
void site_list_slots(const site *s, int index, text *out);

/* The member's host, without a user's name; NULL if only the member itself can tell. */
const char *site_host(const site *s, int index);

void site_clear(site *s);

#endif

/* Where a running job's gate is, and its secret. Tickets are filed where only their user can read
 * them: in MUSTER_HOME/runs, by default under ~/.muster, which a cluster's hosts share. */
#ifndef MUSTER_WIRE_TICKET_H
#define MUSTER_WIRE_TICKET_H

#include <stdint.h>

#include "base/text.h"
#include "base/words.h"

/* Plain data. */
typedef struct {
    char id[64]; /* letters, digits and ._- alone, and no dot first: it names the file */
    char host[256];
    int port;
    bool is_loopback; /* the gate can be reached from `host` alone */
    char secret[256];
    char slurm_job[32]; /* or "" */
    char command[256];  /* for people */
    int64_t started_s;  /* since 1970 */
} ticket;

bool ticket_is_id(const char *id);

/* Appends it as one line of ASCII, which a variable can hold. */
void ticket_write(const ticket *t, text *out);
int ticket_parse(const char *line, ticket *out, muster_error *err);

/* Files it atomically, over any with its id. Refuses a folder that is another user's, or that
 * others may write to. */
int ticket_file(const ticket *t, muster_error *err);

/* Reads a filed ticket, also one that another host has only just written over NFS. */
int ticket_find(const char *id, ticket *out, muster_error *err);

/* Removes it, unless the one filed under its id has another secret. */
void ticket_withdraw(const ticket *t);

/* Adds the ids of all filed tickets, sorted. */
void ticket_list(word_list *out);

#endif

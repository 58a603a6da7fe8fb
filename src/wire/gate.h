/* A TCP listener that lets in only those who know the job's secret, and the way through it. Each
 * side proves itself to the other, and the secret is never sent. */
#ifndef MUSTER_WIRE_GATE_H
#define MUSTER_WIRE_GATE_H

#include "wire/channel.h"

enum {
    GATE_SECRET_SIZE = 65
};

/* 256 random bits, in hexadecimal. */
int gate_make_secret(char out[GATE_SECRET_SIZE], muster_error *err);

typedef struct gate gate;

/* Listens on the port, or on a free one for 0: on 127.0.0.1, or on every address. The secret is any
 * string. Returns NULL, with errno set, on failure. */
gate *gate_open(int port, bool is_loopback, const char *secret);

/* Accepts NULL. The port may then be bound again at once, with SO_REUSEADDR. */
void gate_close(gate *g);

int gate_port(const gate *g);

/* One descriptor to poll for POLLIN. */
int gate_fd(const gate *g);

/* Moves the handshakes on without blocking. Returns a caller that has proved itself, or NULL: call
 * it until then. Strangers cost bounded memory and descriptors, and cannot keep others out.
 * A caller may have given up meanwhile: its channel then ends with no message. */
channel *gate_admit(gate *g);

/* How many callers spoke the protocol with another secret. */
int gate_count_refused(const gate *g);

typedef enum {
    GATE_ENTERED,
    GATE_ABSENT,      /* the host is there, but nothing listens */
    GATE_UNREACHABLE, /* no such host, no route, no answer in time, or a crowded gate */
    GATE_FOREIGN,     /* another program listens, or a job with another secret */
} gate_result;

/* Tries each of the host's addresses once, blocking. Sets *out if it entered, and else *err. */
gate_result gate_enter(const char *host, int port, const char *secret, int timeout_ms,
                       channel **out, muster_error *err);

#endif

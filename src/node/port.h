/* Keeping a TCP port for the store that rank 0 will open.
 *
 * To pick a free port and let it go leaves seconds, while torch loads, in which anything can take
 * it. So a socket stays bound to it without listening. The kernel gives such a port to nobody who
 * asks for a free one, yet lets the store bind it by number, since both set SO_REUSEADDR. */
#ifndef MUSTER_NODE_PORT_H
#define MUSTER_NODE_PORT_H

#include "diagnose/finding.h"

typedef struct {
    int number;
    int socket_fd;
    int lock_fd;
} port;

/* Reserves the port `wanted`, or a free one for 0, until port_release(). */
int port_reserve(int wanted, port *out, finding *problem);

void port_release(port *p);

#endif

#include "node/port.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/error.h"

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_un local;
} address;

static int set_option(int fd, int level, int option, int value)
{
    return setsockopt(fd, level, option, &value, sizeof value);
}

/* Binds every address, because the store will: a port that is free on loopback alone is no use. */
static int bind_port(sa_family_t family, port *p)
{
    p->socket_fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (p->socket_fd < 0)
        return -1;
    address at;
    memset(&at, 0, sizeof at);
    at.any.sa_family = family;
    in_port_t *number = family == AF_INET6 ? &at.v6.sin6_port : &at.v4.sin_port;
    socklen_t n_bytes = family == AF_INET6 ? sizeof at.v6 : sizeof at.v4;
    *number = htons((uint16_t)p->number);
    /* A given port may still have the last job's closed connections. A free one is picked without
     * SO_REUSEADDR, or old kernels could hand out one that another launcher holds. */
    if ((family == AF_INET6 && set_option(p->socket_fd, IPPROTO_IPV6, IPV6_V6ONLY, 0)) ||
        set_option(p->socket_fd, SOL_SOCKET, SO_REUSEADDR, p->number != 0) ||
        bind(p->socket_fd, &at.any, n_bytes) ||
        set_option(p->socket_fd, SOL_SOCKET, SO_REUSEADDR, 1) ||
        getsockname(p->socket_fd, &at.any, &n_bytes))
        return -1;
    p->number = ntohs(*number);
    return 0;
}

/* Two launchers that are given one number can both bind it, and their ranks would mix. A name in
 * the abstract namespace is a lock that has a port's scope and cannot be left behind. */
static int lock_port(port *p)
{
    p->lock_fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    address at = {.local = {.sun_family = AF_UNIX}};
    snprintf(at.local.sun_path + 1, sizeof at.local.sun_path - 1, "muster-port-%d", p->number);
    if (p->lock_fd >= 0 && bind(p->lock_fd, &at.any, sizeof at.local) && errno == EADDRINUSE)
        return -1;
    return 0;
}

int port_reserve(int wanted, port *out, finding *problem)
{
    *out = (port){.number = wanted, .socket_fd = -1, .lock_fd = -1};
    int status = bind_port(AF_INET6, out);
    if (status && errno != EADDRINUSE) {
        port_release(out);
        status = bind_port(AF_INET, out);
    }
    if (!status && !lock_port(out))
        return 0;
    int why = errno;
    port_release(out);
    if (wanted == 0)
        return FAIL(&problem->summary, "cannot get a free port: %s", strerror(why));
    problem->cause = why == EADDRINUSE ? CAUSE_PORT_IN_USE : CAUSE_UNKNOWN;
    error_format(&problem->fix, "leave out --master-port, and muster picks a free one");
    return FAIL(&problem->summary, "cannot use port %d: %s", wanted, strerror(why));
}

void port_release(port *p)
{
    if (p->socket_fd >= 0)
        close(p->socket_fd);
    if (p->lock_fd >= 0)
        close(p->lock_fd);
    p->socket_fd = p->lock_fd = -1;
}

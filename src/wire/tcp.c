#include "wire/tcp.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/array.h"
#include "wire/channel.h"

enum {
    PROBE_INTERVAL_S = 5,
    N_PROBES = 4,
    IDLE_S = CHANNEL_LOST_MS / 1000 - N_PROBES * PROBE_INTERVAL_S,
};

static bool set(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof value) == 0;
}

bool tcp_tune(int fd)
{
    if (!set(fd, IPPROTO_TCP, TCP_NODELAY, 1))
        return false;
    set(fd, IPPROTO_TCP, TCP_KEEPIDLE, IDLE_S);
    set(fd, IPPROTO_TCP, TCP_KEEPINTVL, PROBE_INTERVAL_S);
    set(fd, IPPROTO_TCP, TCP_KEEPCNT, N_PROBES);
    set(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    return true;
}

bool tcp_is_lost(int fd, int silence_ms)
{
    struct tcp_info info = {0};
    socklen_t n_bytes = sizeof info;
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &n_bytes) < 0)
        return false;
    /* A full window is probed up to two minutes apart, and each answer resets the count. */
    bool is_asking = info.tcpi_retransmits > 0 || info.tcpi_probes > 1;
    return is_asking && min_i64(info.tcpi_last_ack_recv, info.tcpi_last_data_recv) >= silence_ms;
}

bool tcp_has_unsent(int fd)
{
    int n_bytes = 0;
    return ioctl(fd, SIOCOUTQNSD, &n_bytes) == 0 && n_bytes > 0;
}

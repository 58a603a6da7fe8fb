#include "node/informant.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* As MOST_BYTES in sitecustomize.py. */
enum {
    MAX_BYTES = 100000
};

bool informant_open(int ends[2])
{
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
        return false;
    setsockopt(ends[0], SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int));
    return true;
}

static pid_t find_sender(const struct msghdr *message)
{
    const struct cmsghdr *control = CMSG_FIRSTHDR(message);
    struct ucred sender = {0};
    if (control && control->cmsg_level == SOL_SOCKET && control->cmsg_type == SCM_CREDENTIALS)
        memcpy(&sender, CMSG_DATA(control), sizeof sender);
    return sender.pid;
}

telling informant_receive(int *fd, text *said, pid_t *sender)
{
    static char bytes[MAX_BYTES];
    union {
        struct cmsghdr aligned;
        char bytes[CMSG_SPACE(sizeof(struct ucred))];
    } control;
    struct msghdr message = {.msg_iov = &(struct iovec){bytes, sizeof bytes},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    ssize_t n_bytes = -1;
    /* A rank that dies with a question unread resets the socket, ahead of its last messages. */
    for (int i = 0; i < 2 && *fd >= 0 && n_bytes < 0; i++)
        n_bytes = recvmsg(*fd, &message, MSG_DONTWAIT);
    if (n_bytes > 0) {
        text_append(said, bytes + 1, (size_t)n_bytes - 1);
        *sender = find_sender(&message);
        return (telling)bytes[0];
    }
    if (*fd >= 0 && (n_bytes == 0 || errno != EAGAIN)) {
        close(*fd);
        *fd = -1;
    }
    return TELLS_NOTHING;
}

bool informant_ask_for_look(int fd)
{
    return fd >= 0 && send(fd, "L", 1, MSG_DONTWAIT | MSG_NOSIGNAL) == 1;
}

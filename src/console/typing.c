#include "console/typing.h"

#include <sys/inotify.h>
#include <termios.h>
#include <unistd.h>

bool typing_expect(typing *t)
{
    struct termios mode;
    if (tcgetattr(STDIN_FILENO, &mode) < 0 || !(mode.c_lflag & ECHO) || !(mode.c_lflag & ICANON))
        return false;
    /* Not before the first prompt, since closing it takes the kernel milliseconds. */
    if (!t->is_open) {
        t->inotify_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
        t->is_open = t->inotify_fd >= 0;
        if (t->is_open)
            inotify_add_watch(t->inotify_fd, "/proc/self/fd/0", IN_ACCESS);
    }
    typing_is_answered(t);
    return true;
}

bool typing_is_answered(typing *t)
{
    char events[1024];
    return t->is_open && read(t->inotify_fd, events, sizeof events) > 0;
}

void typing_clear(typing *t)
{
    if (t->is_open)
        close(t->inotify_fd);
    *t = (typing){0};
}

#include "node/outlet.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#include "base/error.h"

enum {
    CHUNK_BYTES = 32 << 10,
    LAST_WORDS_BYTES = 8 << 10,
    PIPE_BYTES = 64 << 10,
    /* More than a pipe can hold. Only a writer that has survived SIGKILL gets this far. */
    MAX_DRAINED_BYTES = 4 << 20,
};

terminal outlet_find_terminal(int label_width)
{
    terminal t = {.is_tty = {isatty(STDOUT_FILENO), isatty(STDERR_FILENO)}};
    struct stat out, errors;
    t.is_merged = fstat(STDOUT_FILENO, &out) == 0 && fstat(STDERR_FILENO, &errors) == 0 &&
                  out.st_dev == errors.st_dev && out.st_ino == errors.st_ino;
    struct winsize size = {0};
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 ||
        ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0) {
        t.n_rows = size.ws_row;
        t.n_columns = size.ws_col > label_width ? size.ws_col - label_width : size.ws_col;
    }
    return t;
}

static void make_parents(char *path)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0777);
        *slash = '/';
    }
}

int outlet_open_log(outlet *o, const char *folder, int rank, muster_error *err)
{
    char path[PATH_MAX];
    errno = ENAMETOOLONG;
    if (snprintf(path, sizeof path, "%s/rank-%d.log", folder, rank) < PATH_MAX) {
        make_parents(path);
        o->log_fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    }
    if (o->log_fd < 0)
        return FAIL(err, "cannot write a log in --log-dir '%s': %s", folder, strerror(errno));
    return 0;
}

/* The real terminal turns newlines into CR LF, so this one must not. */
static int open_pty(int ends[2])
{
    char name[64];
    struct termios modes;
    ends[0] = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (ends[0] < 0)
        return -1;
    if (unlockpt(ends[0]) || ptsname_r(ends[0], name, sizeof name) ||
        (ends[1] = open(name, O_RDWR | O_NOCTTY | O_CLOEXEC)) < 0) {
        close(ends[0]);
        return -1;
    }
    if (tcgetattr(ends[1], &modes) == 0) {
        modes.c_oflag &= ~(tcflag_t)OPOST;
        tcsetattr(ends[1], TCSANOW, &modes);
    }
    return 0;
}

int outlet_open(outlet *o, const terminal *t, int ends[N_STREAMS], muster_error *err)
{
    for (int s = 0; s < (t->is_merged ? 1 : N_STREAMS); s++) {
        int pair[2];
        if ((!t->is_tty[s] || open_pty(pair)) && pipe2(pair, O_CLOEXEC)) {
            error_format(err, "cannot make a pipe for a rank's output: %s", strerror(errno));
            if (s > 0)
                close(ends[STREAM_OUT]);
            return -1;
        }
        fcntl(pair[0], F_SETFL, O_NONBLOCK);
        o->fds[s] = pair[0];
        ends[s] = ends[STREAM_ERR] = pair[1];
    }
    o->errors = t->is_merged ? STREAM_OUT : STREAM_ERR;
    outlet_resize(o, t);
    return 0;
}

void outlet_resize(const outlet *o, const terminal *t)
{
    struct winsize size = {(unsigned short)t->n_rows, (unsigned short)t->n_columns, 0, 0};
    for (int s = 0; s < N_STREAMS; s++) {
        if (o->fds[s] >= 0 && t->is_tty[s])
            ioctl(o->fds[s], TIOCSWINSZ, &size);
    }
}

/* A log that the disk has no room for must not end the job. */
void outlet_log(const outlet *o, const char *bytes, size_t n_bytes)
{
    for (ssize_t n; o->log_fd >= 0 && n_bytes > 0; bytes += n, n_bytes -= (size_t)n) {
        if ((n = write(o->log_fd, bytes, n_bytes)) <= 0)
            return;
    }
}

static void send_bytes(channel *to, int rank, stream s, const char *bytes, size_t n_bytes)
{
    if (!to)
        return;
    text body = {0};
    packet_put_number(&body, rank);
    packet_put_number(&body, s);
    packet_put_bytes(&body, bytes, n_bytes);
    protocol_send(to, MESSAGE_OUTPUT, &body);
}

static void end_stream(outlet *o, stream s, int rank, channel *to)
{
    if (o->fds[s] < 0)
        return;
    close(o->fds[s]);
    o->fds[s] = -1;
    send_bytes(to, rank, s, "", 0);
}

static void remember(text *tail, const char *bytes, size_t n_bytes)
{
    text_append(tail, bytes, n_bytes);
    if (tail->n_bytes <= 2 * (size_t)LAST_WORDS_BYTES)
        return;
    memmove(tail->bytes, tail->bytes + tail->n_bytes - LAST_WORDS_BYTES, LAST_WORDS_BYTES + 1);
    tail->n_bytes = LAST_WORDS_BYTES;
}

size_t outlet_pass(outlet *o, stream s, int rank, channel *to)
{
    char bytes[CHUNK_BYTES];
    ssize_t n_bytes = o->fds[s] < 0 ? 0 : read(o->fds[s], bytes, sizeof bytes);
    if (n_bytes > 0) {
        outlet_log(o, bytes, (size_t)n_bytes);
        if (s == o->errors)
            remember(&o->last_words, bytes, (size_t)n_bytes);
        send_bytes(to, rank, s, bytes, (size_t)n_bytes);
        return (size_t)n_bytes;
    }
    if (n_bytes == 0 || (errno != EAGAIN && errno != EINTR))
        end_stream(o, s, rank, to);
    return 0;
}

static void pass_waiting(outlet *o, stream s, int rank, channel *to, size_t max_bytes)
{
    for (size_t total = 0, n = 1; n > 0 && total < max_bytes; total += n)
        n = outlet_pass(o, s, rank, to);
}

const char *outlet_last_words(outlet *o, int rank, channel *to)
{
    pass_waiting(o, o->errors, rank, to, PIPE_BYTES);
    const char *words = text_view(&o->last_words);
    const char *zero = memrchr(words, 0, o->last_words.n_bytes);
    return zero ? zero + 1 : words;
}

void outlet_drain(outlet *o, int rank, channel *to)
{
    for (stream s = 0; s < N_STREAMS; s++) {
        pass_waiting(o, s, rank, to, MAX_DRAINED_BYTES);
        end_stream(o, s, rank, to);
    }
}

void outlet_close(outlet *o)
{
    for (stream s = 0; s < N_STREAMS; s++)
        end_stream(o, s, 0, NULL);
    if (o->log_fd >= 0)
        close(o->log_fd);
    o->log_fd = -1;
    text_clear(&o->last_words);
}

/* The handler that trap.py loads into a rank. On a fatal signal it writes TRAP_PATH.PID, in the
 * format of diagnose/record.h, and then lets the signal take its course.
 *
 * What is certain is written first, with system calls alone. Stacks, symbols and callers need locks
 * and a sound heap, so each is an attempt, which a second fault or a timer cuts short.
 *
 * It is linked against nothing, and may call only what glibc 2.17 had. */
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <limits.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#pragma weak dladdr
#pragma weak backtrace
extern int Py_AtExit(void (*function)(void)) __attribute__((weak));

#if defined(__x86_64__)
#define MACHINE "x86_64"
#define PC(context) ((context)->uc_mcontext.gregs[REG_RIP])
#define SP(context) ((context)->uc_mcontext.gregs[REG_RSP])
/* qemu 7 enters a handler with the stack misaligned. */
#define HANDLER __attribute__((force_align_arg_pointer))
#elif defined(__aarch64__)
#define MACHINE "aarch64"
#define PC(context) ((context)->uc_mcontext.pc)
#define SP(context) ((context)->uc_mcontext.sp)
#define HANDLER
#else
#define MACHINE "other"
#define PC(context) ((void)(context), 0)
#define SP(context) ((void)(context), 0)
#define HANDLER
#endif

enum {
    N_SIGNALS = 5,
    N_OPCODE_BYTES = 15,
    MAX_FRAMES = 32,
    PATIENCE_S = 2,
};

static const int SIGNALS[N_SIGNALS] = {SIGILL, SIGSEGV, SIGBUS, SIGFPE, SIGABRT};

static char trap_path[PATH_MAX];
static pid_t armed_pid;
static int record_fd; /* the one that faulthandler writes to */
static int stacks_signal;
static struct sigaction stacks_action, previous[N_SIGNALS];
static char spare_stack[256 << 10];

/* One thread records at a time, so it can keep its buffers off a stack that may be small. */
static atomic_int recorder;
static sigjmp_buf retreat;
static volatile sig_atomic_t can_retreat, recorded_signal;
static uintptr_t fault_pc;
static char line[2 * PATH_MAX];
static size_t n_line_bytes;

static void add(const char *words)
{
    while (*words && n_line_bytes < sizeof line - 1)
        line[n_line_bytes++] = *words++;
}

static void add_number(const char *before, uint64_t number, unsigned base)
{
    char digits[24] = "";
    char *first = digits + sizeof digits - 1;
    do
        *--first = "0123456789abcdef"[number % base];
    while (number /= base);
    add(before);
    add(first);
}

static void end_line(void)
{
    line[n_line_bytes++] = '\n';
    ssize_t n_written = write(record_fd, line, n_line_bytes);
    (void)n_written;
    n_line_bytes = 0;
}

static void write_number(const char *key, uint64_t number)
{
    add_number(key, number, 16);
    end_line();
}

static uint64_t take_hex(const char **at)
{
    uint64_t number = 0;
    for (; (**at >= '0' && **at <= '9') || (**at >= 'a' && **at <= 'f'); ++*at)
        number = number * 16 + (uint64_t)(**at <= '9' ? **at - '0' : **at - 'a' + 10);
    return number;
}

static const char *next_field(const char *at)
{
    at += strcspn(at, " ");
    return at + strspn(at, " ");
}

/* Takes "START-END RIGHTS OFFSET DEVICE INODE PATH", and returns whether it holds the address. */
static bool add_mapping(const char *at, uintptr_t address)
{
    uint64_t start = take_hex(&at);
    at++;
    if (address < start || address >= take_hex(&at))
        return false;
    at = next_field(next_field(at));
    add_number(" ", address - start + take_hex(&at), 16);
    const char *path = next_field(next_field(next_field(at)));
    struct stat file = {0};
    /* glibc has had a symbol for stat() only since 2.33. */
    if (*path == '/')
        syscall(SYS_newfstatat, AT_FDCWD, path, &file, 0);
    add_number(" ", (uint64_t)file.st_size, 16);
    add_number(" ", (uint64_t)file.st_mtime, 16);
    add(" ");
    add(path);
    return true;
}

static void write_place(const char *key, uintptr_t address)
{
    static char block[4096];
    static char entry[PATH_MAX + 128];
    size_t n_entry_bytes = 0;
    bool is_found = false;
    add(key);
    int fd = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
    for (ssize_t n_read; !is_found && (n_read = read(fd, block, sizeof block)) > 0;) {
        for (ssize_t i = 0; i < n_read && !is_found; i++) {
            if (block[i] == '\n') {
                entry[n_entry_bytes] = '\0';
                n_entry_bytes = 0;
                is_found = add_mapping(entry, address);
            } else if (n_entry_bytes < sizeof entry - 1) {
                entry[n_entry_bytes++] = block[i];
            }
        }
    }
    close(fd);
    end_line();
}

/* Through a pipe, where a bad address is an error and not a fault. */
static void write_opcode(void)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return;
    add("opcode");
    unsigned char byte = 0;
    for (uintptr_t i = 0; i < N_OPCODE_BYTES; i++) {
        if (syscall(SYS_write, ends[1], fault_pc + i, 1) != 1 || read(ends[0], &byte, 1) != 1)
            break;
        add_number(" ", byte, 16);
    }
    end_line();
    close(ends[0]);
    close(ends[1]);
}

static void write_symbol(uintptr_t address)
{
    Dl_info found;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): it comes from a register */
    if (!dladdr || !dladdr((void *)address, &found) || !found.dli_sname)
        return;
    add_number("symbol ", address - (uintptr_t)found.dli_saddr, 16);
    add(" ");
    add(found.dli_sname);
    end_line();
}

static void write_own_symbol(void)
{
    write_symbol(fault_pc);
}

static void write_callers(void)
{
    static void *frames[MAX_FRAMES];
    int n_frames = backtrace ? backtrace(frames, MAX_FRAMES) : 0;
    int i = 0;
    while (i < n_frames && (uintptr_t)frames[i] != fault_pc)
        i++;
    while (++i < n_frames) {
        /* After a call that never returns, the return address lies in the next function. */
        write_place("frame", (uintptr_t)frames[i] - 1);
        write_symbol((uintptr_t)frames[i] - 1);
    }
}

static void write_python_stacks(void)
{
    struct sigaction now;
    if (sigaction(stacks_signal, NULL, &now) == 0 && now.sa_handler == stacks_action.sa_handler)
        raise(stacks_signal);
}

static void attempt(void (*step)(void))
{
    static int timer;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGBUS};
    event._sigev_un._tid = recorder;
    if (syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) < 0)
        return;
    if (sigsetjmp(retreat, 1) == 0) {
        struct itimerspec once = {.it_value.tv_sec = PATIENCE_S};
        can_retreat = true;
        syscall(SYS_timer_settime, timer, 0, &once, NULL);
        step();
    }
    syscall(SYS_timer_delete, timer);
    can_retreat = false;
    n_line_bytes = 0;
}

static void on_signal(int number, siginfo_t *info, void *context);

static const struct sigaction OWN_ACTION = {
    .sa_sigaction = on_signal,
    .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER,
};

/* A handler that came later may have passed the signal on, but must not see those of an attempt. */
static void make_attempts(void)
{
    static struct sigaction actions[N_SIGNALS];
    static sigset_t needed;
    static sigset_t mask;
    sigaddset(&needed, stacks_signal);
    for (int i = 0; i < N_SIGNALS; i++) {
        sigaddset(&needed, SIGNALS[i]);
        sigaction(SIGNALS[i], &OWN_ACTION, &actions[i]);
    }
    sigprocmask(SIG_UNBLOCK, &needed, &mask);
    attempt(write_python_stacks);
    end_line();
    attempt(write_own_symbol);
    attempt(write_callers);
    sigprocmask(SIG_SETMASK, &mask, NULL);
    for (int i = 0; i < N_SIGNALS; i++)
        sigaction(SIGNALS[i], &actions[i], NULL);
}

/* Opens it anew, since a forked child needs a file of its own. The first signal keeps the file. */
static bool open_record(void)
{
    add(trap_path);
    add_number(".", (uint64_t)getpid(), 10);
    line[n_line_bytes] = '\0';
    n_line_bytes = 0;
    int fd = open(line, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (fd < 0 && errno == EMFILE && close(record_fd) == 0)
        fd = open(line, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (fd >= 0 && fd != record_fd) {
        dup3(fd, record_fd, O_CLOEXEC);
        close(fd);
    }
    return fd >= 0 && lseek(record_fd, 0, SEEK_END) == 0;
}

static void write_record(int number, const siginfo_t *info, const ucontext_t *context)
{
    fault_pc = (uintptr_t)PC(context);
    write_number("signal ", (uint64_t)number);
    write_number("code ", (uint32_t)info->si_code);
    write_number("forked ", getpid() != armed_pid);
    add("machine " MACHINE);
    end_line();
    if (info->si_code <= 0) {
        write_number("sender ", (uint64_t)info->si_pid);
    } else {
        write_number("address ", (uintptr_t)info->si_addr);
        write_number("stack ", (uintptr_t)SP(context));
        write_place("target", (uintptr_t)info->si_addr);
        write_opcode();
    }
    write_place("frame", fault_pc);
    make_attempts();
    add("end");
    end_line();
}

/* A second signal in the recorder. Outside an attempt, the first signal ends the process now. */
static void give_up(void)
{
    if (can_retreat)
        siglongjmp(retreat, 1);
    static const struct sigaction DEFAULT_ACTION = {.sa_handler = SIG_DFL};
    sigaction(recorded_signal, &DEFAULT_ACTION, NULL);
    raise(recorded_signal);
    _exit(128 + recorded_signal);
}

HANDLER static void on_signal(int number, siginfo_t *info, void *context)
{
    int saved_errno = errno;
    int thread = (int)syscall(SYS_gettid);
    if (recorder == thread)
        give_up();
    /* Threads of one loop fault together, and the second must not end the process too soon. */
    for (int none = 0; !atomic_compare_exchange_strong(&recorder, &none, thread); none = 0) {
        /* After a fork, the recorder may be a thread that this process lacks. */
        if (syscall(SYS_tgkill, getpid(), none, 0) < 0)
            atomic_compare_exchange_strong(&recorder, &none, 0);
        nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
    }
    recorded_signal = number;
    if (open_record())
        write_record(number, info, context);
    for (int i = 0; i < N_SIGNALS; i++) {
        if (SIGNALS[i] == number)
            sigaction(number, &previous[i], NULL);
    }
    recorder = 0;
    /* A fault happens again on return. Any other signal has to be sent again. */
    if (info->si_code <= 0 || (number == SIGBUS && info->si_code == BUS_MCEERR_AO))
        raise(number);
    errno = saved_errno;
}

static void install(void)
{
    for (int i = 0; i < N_SIGNALS; i++) {
        struct sigaction replaced;
        if (sigaction(SIGNALS[i], &OWN_ACTION, &replaced) == 0 &&
            replaced.sa_sigaction != on_signal)
            previous[i] = replaced;
    }
}

static void ignore_if_default(int number)
{
    struct sigaction now;
    if (sigaction(number, NULL, &now) == 0 && now.sa_handler == SIG_DFL)
        sigaction(number, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
}

/* faulthandler must have been told to dump all stacks to `fd` on `signal_for_stacks`. */
__attribute__((visibility("default"))) int
muster_trap_arm(const char *path, int fd, int signal_for_stacks, int ignores_warning);

int muster_trap_arm(const char *path, int fd, int signal_for_stacks, int ignores_warning)
{
    if (ignores_warning) {
        ignore_if_default(SIGUSR1);
        ignore_if_default(SIGUSR2);
    }
    strncpy(trap_path, path, sizeof trap_path - 1);
    armed_pid = getpid();
    record_fd = fd;
    stacks_signal = signal_for_stacks;
    sigaction(stacks_signal, NULL, &stacks_action);
    sigaltstack(&(stack_t){.ss_sp = spare_stack, .ss_size = sizeof spare_stack}, NULL);
    install();
    /* Python's shutdown removes faulthandler, and this with it, before libraries' destructors. */
    return Py_AtExit ? Py_AtExit(install) : 0;
}

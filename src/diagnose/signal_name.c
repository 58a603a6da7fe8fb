#include "diagnose/signal_name.h"

#include <signal.h>

#include "base/array.h"

#define NAMED(signal_number) [signal_number] = #signal_number

const char *signal_name(int signal_number)
{
    static const char *const names[] = {
        NAMED(SIGHUP),  NAMED(SIGINT),  NAMED(SIGQUIT), NAMED(SIGILL),  NAMED(SIGTRAP),
        NAMED(SIGABRT), NAMED(SIGBUS),  NAMED(SIGFPE),  NAMED(SIGKILL), NAMED(SIGUSR1),
        NAMED(SIGSEGV), NAMED(SIGUSR2), NAMED(SIGPIPE), NAMED(SIGALRM), NAMED(SIGTERM),
        NAMED(SIGXCPU), NAMED(SIGXFSZ), NAMED(SIGPROF), NAMED(SIGIO),   NAMED(SIGVTALRM),
        NAMED(SIGPWR),  NAMED(SIGSYS),
    };
    if (signal_number < 0 || (size_t)signal_number >= ARRAY_LENGTH(names) || !names[signal_number])
        return "a signal";
    return names[signal_number];
}

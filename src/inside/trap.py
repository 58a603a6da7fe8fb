"""Has this process leave a record if a signal kills it; see trap.c.

This runs at the start of every rank, so it imports only what is built in or small.
"""

import _signal  # type: ignore[import-not-found]
import faulthandler
import os

# trap.c raises it for Python's stacks, which a script's own faulthandler.enable() sends elsewhere.
STACKS_SIGNAL = _signal.SIGRTMIN + 4


def open_library(path: str) -> int:
    import _ctypes

    try:
        return _ctypes.dlopen(path, os.RTLD_NOW)
    except OSError:
        # The folder may be mounted noexec. The descriptor stays open: the loader knows a library
        # by its path, and would take the next one of that number for this.
        copy = os.memfd_create("muster-trap")
        with open(path, "rb") as file:
            os.write(copy, file.read())
        return _ctypes.dlopen(f"/proc/self/fd/{copy}", os.RTLD_NOW)


def load_handler(folder: str, trap_path: str, fd: int, ignores_warning: bool) -> None:
    import _ctypes

    class Function(_ctypes.CFuncPtr):
        _flags_ = _ctypes.FUNCFLAG_CDECL

    library = open_library(os.path.join(folder, "muster-trap.so"))
    trap_arm = Function(_ctypes.dlsym(library, "muster_trap_arm"))  # type: ignore[attr-defined]
    faulthandler.register(STACKS_SIGNAL, fd, all_threads=True)
    trap_arm(os.fsencode(trap_path), fd, STACKS_SIGNAL, int(ignores_warning))


def ignore_warning_in_python() -> None:
    for number in (_signal.SIGUSR1, _signal.SIGUSR2):
        if _signal.getsignal(number) == _signal.SIG_DFL:
            _signal.signal(number, _signal.SIG_IGN)


def arm(folder: str, trap_path: str, ignores_warning: bool) -> None:
    """Never raises. Without the C handler, the record holds the Python stacks alone."""
    try:
        try:
            flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
            fd = os.open(f"{trap_path}.{os.getpid()}", flags, 0o600)
            # First, for a faulthandler that came second would hide the site of the fault. Once
            # enabled, it installs no handlers again.
            if not faulthandler.is_enabled():
                faulthandler.enable(fd, all_threads=True)
            load_handler(folder, trap_path, fd, ignores_warning)
        except Exception:
            if ignores_warning:
                ignore_warning_in_python()
    except Exception:
        pass

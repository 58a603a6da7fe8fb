"""Keeps a rank's supervisor informed; src/node/informant.h is the other end.

Python imports this before the script. It then takes itself off the path, so that the script and
its children see the environment that the user gave. Only built-in modules are imported, for speed.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import atexit
import faulthandler
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType
    from typing import Any

FOLDER = os.path.dirname(__file__)
PID = os.getpid()
MOST_BYTES = 100_000


def load(name: str) -> "dict[str, Any]":
    """Runs a file of the folder, without the import lock or a name in sys.modules."""
    path = os.path.join(FOLDER, name)
    names: dict[str, Any] = {"__name__": "muster_inside"}
    with open(path, "rb") as file:
        exec(compile(file.read(), path, "exec"), names)
    return names


def describe(error: BaseException) -> str:
    try:
        message = " ".join(str(error).split())[:2000]
    except Exception:
        message = ""
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def is_fatal(error: "BaseException | None") -> bool:
    """Test runners and debuggers set last_value too, but only for what they caught on the way."""
    if error is None or error is not getattr(sys, "last_value", None) or sys.flags.inspect:
        return False
    return os.getpid() == PID and not (error.__traceback__ and error.__traceback__.tb_frame.f_back)


class Informant:
    def __init__(self, fd: int, pulse_s: float) -> None:
        self.socket = _socket.socket(fileno=fd)
        os.set_inheritable(fd, False)
        self.socket.settimeout(pulse_s)
        self.busy = _thread.allocate_lock()
        self.next_hook = sys.excepthook
        self.tell("H")

    def tell(self, message: str) -> bool:
        data = message.encode(errors="backslashreplace").replace(b"\0", b"\\x00")
        if len(data) > MOST_BYTES:
            data = data[: MOST_BYTES // 3] + b"\n...\n" + data[-MOST_BYTES // 3 :]
        try:
            return os.getpid() == PID and self.socket.send(data, _socket.MSG_NOSIGNAL) > 0
        except OSError:
            return False

    def on_exception(
        self, kind: "type[BaseException]", error: BaseException, trace: "TracebackType | None"
    ) -> None:
        """The report shows the traceback of the root cause, so the ranks show none."""
        if is_fatal(error):
            import traceback

            lines = "".join(traceback.format_exception(kind, error, trace))
            if self.tell(f"R{describe(error)}\n{lines}"):
                return
        self.next_hook(kind, error, trace)

    def on_exit(self) -> None:
        if os.getpid() != PID:
            return
        # The script may have a hook of its own, which has shown the traceback.
        error = getattr(sys, "last_value", None)
        self.tell(f"R{describe(error)}" if error is not None and is_fatal(error) else "E")
        # A thread that Python ends inside torch's C++ aborts the process. The lock is kept.
        self.busy.acquire(timeout=2)

    def await_question(self) -> "bool | None":
        """Whether a look was asked for, or the time for a pulse came; None at the end."""
        try:
            return True if self.socket.recv(1) else None
        except TimeoutError:
            return False
        except OSError:
            return None

    def answer(self) -> None:
        # Signals are for the main thread, whose calls they must interrupt.
        _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
        observer, last = None, None
        while (is_asked := self.await_question()) is not None:
            with self.busy:
                observer = observer or load("look.py")
                if is_asked:
                    self.tell("L" + observer["look"]())
                elif (pulse := observer["pulse"]()) != last and self.tell("P" + pulse):
                    last = pulse


def inform(fd: int, pulse_ms: int) -> None:
    local_rank = os.environ["LOCAL_RANK"]
    # Slurm's warning may reach every process of the job, and must not end those that ignore it.
    load("trap.py")["arm"](FOLDER, f"{FOLDER}/trap-{local_rank}", "SLURM_JOB_ID" in os.environ)
    stacks = os.open(f"{FOLDER}/stacks-{local_rank}", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    faulthandler.register(_signal.SIGURG, stacks, all_threads=True)
    informant = Informant(fd, pulse_ms / 1000)
    sys.excepthook = informant.on_exception
    atexit.register(informant.on_exit)
    _thread.start_new_thread(informant.answer, ())


def step_aside() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != FOLDER]
    entries = [entry for entry in os.environ["PYTHONPATH"].split(":") if entry != FOLDER]
    if entries:
        os.environ["PYTHONPATH"] = ":".join(entries)
    else:
        del os.environ["PYTHONPATH"]

    # The system or the user may have a module of this name too.
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
        sys.modules[__name__] = this


def start() -> None:
    settings = os.environ.pop("MUSTER_INSIDE", "").split()
    try:
        step_aside()
    finally:
        # Last, since the system's module may set a hook that prints the traceback.
        try:
            if settings:
                inform(*map(int, settings))
        except (OSError, RuntimeError):
            pass  # A wrapper has closed the socket. The rank's exit still tells.


start()

"""Leaves `muster run` a note of when and why this rank began to leave; see notes.h.

Python imports this before the script. It then takes itself off the path, so that the script and
its children see the environment that the user gave.
"""

import atexit
import os
import sys
import time

FOLDER = os.path.dirname(__file__)
NOTE = os.path.join(FOLDER, os.environ.get("LOCAL_RANK", "unknown"))
PID = os.getpid()


def describe(error: BaseException) -> str:
    message = " ".join(str(error).split())
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def leave_note() -> None:
    if os.getpid() != PID:
        return
    try:
        now = time.monotonic_ns()
        error = getattr(sys, "last_value", None)
        # Test runners and debuggers set last_value too, but only for what they caught on the way.
        uncaught = error and error.__traceback__ and not error.__traceback__.tb_frame.f_back
        with open(NOTE + ".part", "w", encoding="utf-8", errors="replace") as note:
            note.write(f"{now} {describe(error) if error and uncaught else ''}")
        os.rename(NOTE + ".part", NOTE)
    except Exception:
        pass  # Without a note, the order of exits decides.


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


atexit.register(leave_note)
step_aside()

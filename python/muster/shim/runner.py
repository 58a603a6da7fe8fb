"""``deepspeed.launcher.runner``: its ``main`` leads to `muster deepspeed`."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from muster.native import hosts
from muster.native.library import Error

__all__ = [
    "DEEPSPEED_ENVIRONMENT_NAME",
    "DLTS_HOSTFILE",
    "EXPORT_ENVS",
    "fetch_hostfile",
    "main",
    "parse_inclusion_exclusion",
]

DLTS_HOSTFILE = "/job/hostfile"
DEEPSPEED_ENVIRONMENT_NAME = os.environ.get("DS_ENV_FILE") or ".deepspeed_env"
# Other hosts get all variables but those that describe a login, and also what begins with these.
EXPORT_ENVS = ["MLFLOW", "PYTHON", "MV2", "UCX"]


def fetch_hostfile(hostfile_path: str | os.PathLike[str]) -> OrderedDict[str, int] | None:
    """Each host's number of slots, or None if there is no such file."""
    if not Path(hostfile_path).is_file():
        return None
    try:
        found = hosts.read(os.fspath(hostfile_path))
    except Error as error:
        raise ValueError(str(error)) from None
    return OrderedDict((name, len(slots)) for name, slots in found.items())


def parse_inclusion_exclusion(
    resource_pool: Mapping[str, int], inclusion: str, exclusion: str
) -> OrderedDict[str, list[int]]:
    """The slots that ``--include`` or ``--exclude`` leaves each host."""
    try:
        return OrderedDict(hosts.choose(resource_pool, inclusion, exclusion))
    except Error as error:
        raise ValueError(str(error)) from None


def _find_command() -> list[str]:
    # The shim's own command knows the muster that turned it on, which need not be on PATH.
    for entry in map(Path, sys.path):
        if entry.name.startswith("muster-shim-") and (entry / "bin/deepspeed").is_file():
            return [str(entry / "bin/deepspeed")]
    program = shutil.which("muster", path=Path(sys.executable).parent) or shutil.which("muster")
    if not program:
        raise Error("muster is standing in for DeepSpeed, but its program is not on PATH")
    return [program, "deepspeed"]


@contextmanager
def _passing_signals(launcher: subprocess.Popen[bytes]) -> Iterator[None]:
    """Slurm warns this process of its time limit, and the ranks are who must hear."""

    def pass_on(number: int, _: object) -> None:
        # A terminal's Ctrl-C has reached the launcher too, and a second one would kill the job.
        if number != signal.SIGINT or not any(map(os.isatty, range(3))):
            launcher.send_signal(number)

    numbers = [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2]
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, pass_on) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def main(args: Sequence[str] | None = None) -> None:
    """Runs a job with DeepSpeed's flags, and exits with its status if that is not 0."""
    words = sys.argv[1:] if args is None else args
    # src/node/variables.h describes these.
    own = {"MUSTER_CALLER_PYTHON": sys.executable, "MUSTER_CALLER_EXPORTS": " ".join(EXPORT_ENVS)}
    launcher = subprocess.Popen([*_find_command(), *words], env=os.environ | own)
    with _passing_signals(launcher):
        status = launcher.wait()
    if status:
        sys.exit(status if status > 0 else 128 - status)

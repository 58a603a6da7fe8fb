"""A user with a home of their own, who plans jobs with --dry-run and observes real ones."""

import json
import os
import re
import shlex
from dataclasses import dataclass

from launcher_jobs import MUSTER, environment, muster, write_script

CACHES = [
    "TORCH_EXTENSIONS_DIR",
    "TRITON_CACHE_DIR",
    "MIOPEN_USER_DB_PATH",
    "MIOPEN_CUSTOM_CACHE_DIR",
]
UNSET = [
    *CACHES,
    "TRITON_HOME",
    "TORCHINDUCTOR_CACHE_DIR",
    "XDG_CACHE_HOME",
    "DS_ENV_FILE",
    *(name for name in os.environ if name.startswith("SLURM")),
    *(f"{vendor}_VISIBLE_DEVICES" for vendor in ("HIP", "ROCR")),
]
TELL = """
import json
say(json.dumps([RANK, sorted(os.sched_getaffinity(0)), dict(os.environ), sys.argv[1:]]))
"""


@dataclass
class Rank:
    host: str
    gpu: str
    cores: str
    variables: dict[str, str]
    command: list[str]


class User:
    """Works in a folder that is also their home and TMPDIR."""

    def __init__(self, folder, command="run"):
        self.folder = folder
        self.command = command
        self.launcher = [MUSTER]
        self.variables = dict.fromkeys(UNSET) | {"HOME": folder, "TMPDIR": folder}
        self.script = write_script(folder, TELL)

    def put(self, name, contents=""):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents.encode())
        return name

    def run(self, *flags, args=(), **variables):
        program, *before = self.launcher
        env = environment(**self.variables | variables)
        words = [*before, self.command, *flags, self.script, *args]
        return muster(*words, program=program, cwd=self.folder, env=env)

    def succeed(self, *flags, **options):
        result = self.run(*flags, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def plan(self, *flags, **options):
        blocks = self.succeed("--dry-run", *flags, **options).split("\n\n")[1:]
        return [read_rank(number, block) for number, block in enumerate(blocks)]

    def observe(self, *flags, **options):
        """Each real rank's number, cores, variables and arguments."""
        return sorted(map(json.loads, self.succeed("--no-label", *flags, **options).splitlines()))


def read_rank(number, block):
    place, variables, command = block.splitlines()
    host, gpu, cores = re.fullmatch(
        rf"rank {number}  host (\S+)  gpu (.+)  cores (\S+)", place
    ).groups()
    pairs = (word.split("=", 1) for word in shlex.split(variables)[1:])
    return Rank(host, gpu, cores, dict(pairs), shlex.split(command)[1:])


def column(ranks, name):
    return " ".join(rank.variables.get(name, "-") for rank in ranks)

"""Ranks that a `deepspeed` command has started: muster's, or the real one."""

import os
import socket
import subprocess
from pathlib import Path

from support.ranks import Ranks, rank_environment

MUSTER = ("muster", "deepspeed")


def client_environment():
    environment = rank_environment()
    environment["PYTHONPATH"] += f"{os.pathsep}{Path(__file__).resolve().parent}"
    return environment | {"WANDB_MODE": "disabled", "TQDM_DISABLE": "1"}


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Launched(Ranks):
    def __init__(self, n_ranks, command=MUSTER, variables=None):
        super().__init__(n_ranks)
        self._command, self._variables = command, variables or {}

    def _launch(self, address):
        flags = [f"--num_gpus={self.n_ranks}", f"--master_port={find_free_port()}"]
        command = [*self._command, *flags, "--no_local_rank", "--module", "support.ranks"]
        environment = client_environment() | self._variables
        return subprocess.Popen([*command, address, ""], env=environment, stdin=subprocess.DEVNULL)

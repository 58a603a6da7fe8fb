"""For a conftest: keeps tests to this environment's program, the CPU and a home of their own."""

import os
import sys
from pathlib import Path

import pytest

# The program of the environment under test, whether or not that is activated.
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
# These tests are of the CPU, also on a machine with GPUs: run_on_gpu.py is for those.
os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="session", autouse=True)
def muster_home(tmp_path_factory):
    """Keeps the tickets of killed jobs out of the user's home."""
    os.environ["MUSTER_HOME"] = str(tmp_path_factory.mktemp("muster-home"))

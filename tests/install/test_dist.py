"""The folder of `make dist`, copied to another place. SYSROOT holds glibc 2.28."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

DIST = Path(__file__).resolve().parents[2] / "dist/muster"
OF_GLIBC = re.compile(r"(libc|libm|libdl|librt|libpthread|ld-linux[-\w]*)\.so\.\d")

COPY_TRAP = """
import shutil, sys
loaded = [line.split()[-1] for line in open("/proc/self/maps") if "trap.so" in line]
shutil.copy(loaded[0], sys.argv[1])
"""

STEP = """
import torch, muster
weight = torch.nn.Parameter(torch.ones(1))
weight.grad = torch.ones(1)
muster.optim.AdamW([weight], lr=0.25, weight_decay=0).step()
print(muster.__file__, round(weight.item(), 4))
"""


def output(*command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    return shutil.copytree(DIST, tmp_path_factory.mktemp("dist").resolve() / "moved [1]")


@pytest.fixture(scope="module")
def binaries(moved):
    """The program, the library, and what the program writes out for its ranks to load."""
    program, trap = moved / "bin/muster", moved.parent / "trap.so"
    (moved.parent / "copy_trap.py").write_text(COPY_TRAP)
    environment = {"PYTHON_EXEC": sys.executable}
    output(program, "run", "-n", "1", "copy_trap.py", trap, cwd=moved.parent, env=environment)
    return [program, moved / "python/muster/native/libmuster.so", trap]


def test_nothing_needs_more_than_glibc_2_28(binaries):
    versions = set()
    for binary in binaries:
        listing = output("readelf", "--wide", "--dynamic", "--version-info", binary)
        assert all(map(OF_GLIBC.fullmatch, re.findall(r"NEEDED.*\[(.*)\]", listing))), listing
        assert not re.search("RPATH|RUNPATH", listing), listing
        versions.update(re.findall(r"Name: (\S+)", listing))
    assert versions
    for version in versions:
        assert re.fullmatch(r"GLIBC_2\.[\d.]+", version)
        assert int(version.split(".")[1]) <= 28, version


def test_the_old_loader_finds_every_symbol(binaries):
    libraries = Path(os.environ["SYSROOT"]) / "lib64"
    (loader,) = libraries.glob("ld-linux*")
    # What ldd -r asks of the loader. The trap names no library and takes what Python has loaded,
    # so it is tried inside the program.
    program, library, trap = binaries
    trace = dict.fromkeys(["LD_TRACE_LOADED_OBJECTS", "LD_BIND_NOW", "LD_WARN"], "1")
    for binary in (program, library):
        command = [loader, "--library-path", libraries, binary]
        found = output(*command, env={**trace, "LD_PRELOAD": trap}, stderr=subprocess.STDOUT)
        assert f"{libraries}/libc.so.6" in found
        assert f"{trap} (0x" in found
        assert not re.search("undefined|not found", found), found


def test_a_rank_imports_the_folder_s_package(moved, tmp_path):
    (tmp_path / "step.py").write_text(STEP)
    environment = {"PATH": "/nowhere", "PYTHON_EXEC": sys.executable}
    said = output(moved / "bin/muster", "run", "-n", "1", "step.py", cwd=tmp_path, env=environment)
    package, weight = said.strip().rsplit(" ", 1)
    assert package.endswith(str(moved / "python/muster/__init__.py"))
    assert weight == "0.75"

"""Injects a real fault on one rank of a job.

    muster run -n 4 faults.py FAULT RANK [--gloo] [--library FILE]

FAULT is a key of FAULTS. The other ranks sleep until muster ends them. With --gloo all ranks first
complete an all-reduce, and the others then wait in a second, so that they fail too.

Those of NATIVE call fault_NAME() in a library: make it once with build_library(folder) and pass it,
or else the failing rank compiles its own. `oom` needs a memory limit under 1 GiB, as from
memory_limit(), and exits with status 3 if it meets none. Importing this file does not import torch.
"""

import argparse
import ctypes
import mmap
import os
import platform
import resource
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

# A name, the flag in /proc/cpuinfo and an instruction. No x86 has both AMD's old XOP and AVX-512.
EXTENSIONS = {
    "x86_64": [
        ("AVX-512", "avx512f", "vpaddd %zmm0, %zmm0, %zmm0"),
        ("XOP", "xop", "vprotd $1, %xmm0, %xmm0"),
    ],
    "aarch64": [("SVE", "sve", ".inst 0x04a00000"), ("SME", "sme", ".inst 0xc00800ff")],
}

SOURCE = r"""
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
int *volatile nowhere;
volatile int zero;
void fault_sigill(void) { __asm__ volatile("INSTRUCTION"); }
void fault_trap(void) { __builtin_trap(); }
void fault_sigsegv(void) { *nowhere = 1; }
void fault_sigbus(volatile char *page) { *page = 1; }
int fault_sigfpe(void) { return 7 / zero; }
void fault_abort(void) { abort(); }
int fault_overflow(void) { return fault_overflow() + zero; }
void fault_memset(void) { memset(nowhere, 0, 4096 + zero); }
static void *work(void *unused) { return (void *)(long)*nowhere; }
void fault_thread(void) { pthread_t t; pthread_create(&t, 0, work, 0); pthread_join(t, 0); }
"""
NATIVE = ["sigill", "trap", "sigsegv", "sigbus", "sigfpe", "abort", "overflow", "memset", "thread"]


def missing_extension():
    """The name of an instruction set that this processor lacks, and one of its instructions."""
    flags = Path("/proc/cpuinfo").read_text().split()
    choices = EXTENSIONS[platform.machine()]
    return next((name, code) for name, flag, code in choices if flag not in flags)


def build_library(folder, instruction=None):
    library = Path(folder) / "libfaults.so"
    source = SOURCE.replace("INSTRUCTION", instruction or missing_extension()[1])
    command = ["cc", "-shared", "-fPIC", "-pthread", "-O0", "-xc", "-", "-o", library]
    subprocess.run(command, input=source, text=True, check=True)
    return library


@contextmanager
def memory_limit(n_bytes):
    """A child of this process's memory cgroup, of version 1; a pid in its cgroup.procs joins it."""
    import pytest

    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = next((path for _, names, path in lines if "memory" in names.split(",")), "/missing")
    folder = Path(f"/sys/fs/cgroup/memory{own}/muster-fault-{os.getpid()}")
    try:
        folder.mkdir()
    except OSError as error:
        pytest.skip(f"cannot make a memory cgroup: {error}")
    try:
        (folder / "memory.limit_in_bytes").write_text(str(n_bytes))
        (folder / "memory.swappiness").write_text("0")
        yield folder
    finally:
        folder.rmdir()


def call_native(name, library):
    with tempfile.TemporaryDirectory() as folder:
        function = ctypes.CDLL(str(library or build_library(folder)))[f"fault_{name}"]
    with tempfile.TemporaryFile() as file:
        file.truncate(mmap.PAGESIZE)
        page = mmap.mmap(file.fileno(), mmap.PAGESIZE)
        file.truncate(0)
        function(ctypes.byref(ctypes.c_char.from_buffer(page)))


def raise_exception():
    raise ValueError("injected fault")


def fill_memory():
    blocks = [b"x" * (4 << 20) for _ in range(256)]
    print(f"no limit was met in {len(blocks) * 4} MiB", flush=True)
    os._exit(3)


def fill_disk():
    Path("/dev/full").write_text("checkpoint")


FAULTS = {
    "exception": raise_exception,
    "exit": lambda: os._exit(7),
    "sigkill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "oom": fill_memory,
    "disk-full": fill_disk,
    **dict.fromkeys(NATIVE),
}


def join_group():
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    dist.all_reduce(torch.ones(1))
    return lambda: dist.all_reduce(torch.ones(1))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("fault", choices=FAULTS)
    parser.add_argument("rank")
    parser.add_argument("--gloo", action="store_true")
    parser.add_argument("--library")
    args = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    wait = join_group() if args.gloo else lambda: time.sleep(120)
    if os.environ["RANK"] != args.rank:
        wait()
    elif args.fault in NATIVE:
        call_native(args.fault, args.library)
    else:
        FAULTS[args.fault]()


if __name__ == "__main__":
    main()

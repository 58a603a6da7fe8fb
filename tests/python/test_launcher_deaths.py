"""Real faults in real ranks, and what `muster run` says of them."""

import json
import os
import platform
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import faults
from launcher_jobs import environment, muster, run, start

HOST = socket.gethostname()
only_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 traps so")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return faults.build_library(tmp_path_factory.mktemp("with space"))


def root_cause(folder):
    return json.loads((folder / "report.json").read_text())["findings"][0]


def inject(folder, fault, *more, **options):
    """The job, and its first finding, when rank 1 of 2 has that fault."""
    words = ["-n", 2, "--report", "report.json", faults.__file__, fault, 1, *more]
    job = muster("run", *words, cwd=folder, **options)
    finding = root_cause(folder)
    assert finding["rank"] == 1
    assert finding["summary"].startswith(f"rank 1 on {finding['host']} ")
    assert HOST.startswith(finding["host"])
    assert finding["summary"] in job.stderr
    return job, finding


def evidence(finding):
    return dict(line.split(maxsplit=1) for line in finding["evidence"])


def line_of(part):
    lines = Path(faults.__file__).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if part in line)


NATIVE_CALL = f"{faults.__file__}:{line_of('function(ctypes.byref')} in call_native"


def test_an_exception_is_told_once_with_its_traceback(tmp_path):
    job, finding = inject(tmp_path, "exception")
    assert (job.returncode, finding["cause"]) == (1, "user-exception")
    assert finding["summary"].endswith(" raised ValueError: injected fault")
    assert job.stderr.count("Traceback") == job.stderr.count("in raise_exception") == 1


@pytest.mark.parametrize(
    ("fault", "status", "cause", "words"),
    [
        ("exit", 7, "unknown", "exited with status 7"),
        ("disk-full", 1, "disk-full", "No space left on device"),
        ("sigkill", 128 + signal.SIGKILL, "unknown", "was killed by SIGKILL"),
    ],
)
def test_a_plain_end_is_named(tmp_path, fault, status, cause, words):
    job, finding = inject(tmp_path, fault)
    assert (job.returncode, finding["cause"]) == (status, cause)
    assert words in finding["summary"]


@pytest.mark.parametrize(
    ("fault", "number", "words"),
    [
        ("sigsegv", signal.SIGSEGV, "a null pointer"),
        ("overflow", signal.SIGSEGV, "its stack overflowed"),
        ("sigbus", signal.SIGBUS, "could not be had"),
        ("abort", signal.SIGABRT, "aborted"),
        pytest.param("sigfpe", signal.SIGFPE, "division by zero", marks=only_x86),
        pytest.param("trap", signal.SIGILL, "a deliberate trap", marks=only_x86),
    ],
)
def test_a_crash_has_its_library_function_and_line(tmp_path, library, fault, number, words):
    job, finding = inject(tmp_path, fault, "--library", library)
    assert (job.returncode, finding["cause"]) == (128 + number, "native-crash")
    assert words in finding["summary"]
    assert evidence(finding)["in"].startswith(f"{library} (fault_{fault}+0x")
    assert evidence(finding)["from"] == NATIVE_CALL
    assert finding["file"] == str(library)


def test_an_illegal_instruction_is_blamed_and_not_the_peer_that_lost_it(tmp_path, library):
    name, instruction = faults.missing_extension()
    job, finding = inject(tmp_path, "sigill", "--library", library, "--gloo")
    assert (job.returncode, finding["cause"]) == (128 + signal.SIGILL, "illegal-instruction")
    assert re.search(f"ran an {name} instruction; its .+ has none$", finding["summary"])
    assert evidence(finding)["from"] == NATIVE_CALL
    assert "Connection" not in job.stderr

    offset = int(re.fullmatch(r".* \(fault_sigill\+(\w+)\)", evidence(finding)["in"])[1], 16)
    listing = subprocess.check_output(["objdump", "--disassemble=fault_sigill", library], text=True)
    address = int(re.search(r"(\w+) <fault_sigill>", listing)[1], 16) + offset
    assert re.search(rf" {address:x}:.*({instruction.split()[0]}|{instruction[-8:]})", listing)


def wrap_python(folder, line):
    """An environment in which ranks start through this line of shell."""
    wrapper = folder / "python"
    wrapper.write_text(f"#!/bin/sh\n{line.format(python=shlex.quote(sys.executable))}\n")
    wrapper.chmod(0o755)
    return environment(PYTHON_EXEC=wrapper)


def test_a_shell_between_hides_nothing(tmp_path, library):
    env = wrap_python(tmp_path, '{python} "$@"; exit $?')
    job, finding = inject(tmp_path, "sigsegv", "--library", library, env=env)
    assert (job.returncode, finding["cause"]) == (128 + signal.SIGSEGV, "native-crash")
    assert evidence(finding)["from"] == NATIVE_CALL


@only_x86
@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="qemu-x86_64 is not installed")
def test_the_handler_survives_an_emulator(tmp_path):
    # What this CPU lacks may be XOP, which qemu takes for a pop.
    name, _, instruction = faults.EXTENSIONS["x86_64"][0]
    library = faults.build_library(tmp_path, instruction)
    env = wrap_python(tmp_path, 'ulimit -c 0; exec qemu-x86_64 -cpu Haswell {python} "$@"')
    body = f"import ctypes; ctypes.CDLL({str(library)!r}).fault_sigill()"
    run(tmp_path, body, "--report", "report.json", n=1, env=env)
    finding = root_cause(tmp_path)
    assert f"ran an {name} instruction" in finding["summary"]
    assert evidence(finding)["from"].endswith(" in <module>")


def test_a_crash_in_the_c_library_names_its_caller(tmp_path, library):
    _, finding = inject(tmp_path, "memset", "--library", library)
    assert "/libc" in evidence(finding)["in"]
    assert evidence(finding)["by"].startswith(f"{library} (fault_memset+0x")


def test_a_native_thread_has_its_static_function_and_the_main_threads_line(tmp_path, library):
    _, finding = inject(tmp_path, "thread", "--library", library)
    assert evidence(finding)["in"].startswith(f"{library} (work+0x")
    assert evidence(finding)["from"] == f"a thread outside Python, during {NATIVE_CALL}"


def test_a_scripts_own_faulthandler_hides_nothing(tmp_path, library):
    env = environment(PYTHONFAULTHANDLER=1)
    job, finding = inject(tmp_path, "sigsegv", "--library", library, env=env)
    assert "Fatal Python error" in job.stderr
    assert "(fault_sigsegv+0x" in evidence(finding)["in"]
    assert evidence(finding)["from"] == NATIVE_CALL


def test_a_python_thread_has_its_own_line(tmp_path, library):
    body = f"""
        import ctypes, threading
        def work(): ctypes.CDLL({str(library)!r}).fault_sigsegv()
        threading.Thread(target=work).start()
        stay()
    """
    run(tmp_path, body, "--report", "report.json", n=1)
    assert re.fullmatch(r".*job.py:\d+ in work", evidence(root_cause(tmp_path))["from"])


def test_a_signal_from_outside_is_no_crash(tmp_path):
    with start(tmp_path, "say(os.getpid()); stay()", "--report", "report.json", n=1) as job:
        os.kill(int(job.output.until("\n").split()[-1]), signal.SIGILL)
        assert job.finish()[0] == 128 + signal.SIGILL
    finding = root_cause(tmp_path)
    assert finding["cause"] == "unknown"
    assert finding["summary"].endswith(f"SIGILL, which process {os.getpid()} sent")


def test_an_abort_is_told_by_its_last_words(tmp_path):
    body = """
        os.write(2, b"Memory access fault by GPU node-5 (Agent handle: 0x1) on address 0x2.\\n")
        os.abort()
    """
    run(tmp_path, body, "--report", "report.json", n=1)
    finding = root_cause(tmp_path)
    assert finding["cause"] == "gpu-memory-fault"
    assert "--debug" in finding["fix"]


def test_a_dataloader_workers_crash_is_followed_into_it(tmp_path, library):
    body = f"""
        import ctypes, torch
        def collate(batch): ctypes.CDLL({str(library)!r}).fault_sigill()
        options = dict(num_workers=1, collate_fn=collate, multiprocessing_context="fork")
        list(torch.utils.data.DataLoader([1], **options))
    """
    run(tmp_path, body, "--report", "report.json", n=1)
    finding = root_cause(tmp_path)
    assert finding["cause"] == "illegal-instruction"
    assert finding["summary"].startswith("a DataLoader worker of rank 0 on ")
    assert evidence(finding)["from"].endswith(" in collate")


def test_a_program_that_is_not_python_is_named_without_a_record(tmp_path):
    words = ["-n", 1, "--report", "report.json", "--no-python", "sh", "-c", "kill -SEGV $$"]
    assert muster("run", *words, cwd=tmp_path).returncode == 128 + signal.SIGSEGV
    finding = root_cause(tmp_path)
    assert finding["cause"] == "native-crash"
    assert finding["summary"].endswith(" was killed by SIGSEGV")


def test_the_oom_killer_is_named_with_the_limit_and_the_peak(tmp_path):
    with faults.memory_limit(96 << 20) as cgroup:
        job, finding = inject(
            tmp_path, "oom", preexec_fn=lambda: (cgroup / "cgroup.procs").write_text("0")
        )
    assert (job.returncode, finding["cause"]) == (128 + signal.SIGKILL, "host-oom")
    assert finding["summary"].endswith(" was killed by the OOM killer")
    assert re.fullmatch(
        f"96(.0)? MiB, the limit of cgroup .*/{cgroup.name}", evidence(finding)["max"]
    )
    assert 48 < float(evidence(finding)["peak"].removesuffix(" MiB in this rank")) < 128

"""Failures, signals and leftovers, with real processes and a real terminal."""

import fcntl
import json
import os
import re
import resource
import signal
import socket
import subprocess
import termios
import time
from contextlib import contextmanager

import pytest

from launcher_jobs import (
    MUSTER,
    PATIENCE_S,
    Reader,
    assert_gone,
    environment,
    eventually,
    run,
    start,
    state,
    write_script,
)

# Each rank prints its pid and its descendants': a worker, and a daemon that has left the session,
# ignores SIGTERM and has a child of its own.
FAMILY = """
worker = subprocess.Popen(["sleep", "600"])
daemon = subprocess.Popen(["sh", "-c", "trap '' TERM; (sleep 600 & echo $!; wait) & echo $!"],
                          stdout=subprocess.PIPE, start_new_session=True)
say(os.getpid(), worker.pid, int(daemon.stdout.readline()), int(daemon.stdout.readline()))
"""

# Prints each signal that arrives. The wake-up pipe gets a byte even for those that Python merges.
COUNTER = """
reader, writer = os.pipe()
os.set_blocking(writer, False)
signal.set_wakeup_fd(writer)
for name in "INT TERM HUP QUIT USR1 USR2 WINCH".split():
    signal.signal(signal.Signals["SIG" + name], lambda *_: None)
say(os.getpid())
while (number := os.read(reader, 1)[0]) != signal.SIGWINCH:
    say("got", signal.Signals(number).name)
"""

PASSED_ON = ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2"]


def default_hangup():
    """Lets the tests pass under nohup."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.mark.parametrize(
    ("fault", "status", "label", "words"),
    [
        ("sys.exit(3)", 3, "error", "exited with status 3\n"),
        ("os._exit(4)", 4, "error", "exited with status 4\n"),
        ("{}['lr']", 1, "error[user-exception]", "raised KeyError: 'lr'\n"),
        ("os.kill(os.getpid(), 9)", 137, "error", "was killed by SIGKILL"),
    ],
)
def test_the_first_failure_ends_the_others_and_is_named(tmp_path, fault, status, label, words):
    body = f"""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    say(RANK, os.getpid())
    wait_for("go" if RANK == 1 else "never")
    {fault}
    """
    with start(tmp_path, body, "--shutdown-timeout=60", n=3) as job:
        pids = job.output.pids(3)[1::2]
        (tmp_path / "go").touch()
        returned, _, errors = job.finish()
    assert returned == status
    assert errors.count("terminated") == 2
    last_lines = errors.rpartition("terminated")[2]
    assert f"\n{label}: rank 1 on {socket.gethostname()} {words}" in last_lines
    assert last_lines.endswith("muster ended 2 other ranks\n") or "  fix " in last_lines
    assert_gone(pids)


def test_a_rank_that_finishes_early_ends_nobody(tmp_path):
    result = run(tmp_path, "time.sleep(0.3 * RANK); say('done')")
    assert (result.returncode, result.stdout, result.stderr) == (0, "done\ndone\n", "")


def test_a_rank_that_ignores_sigterm_is_killed(tmp_path):
    body = """
    if RANK == 0:
        signal.signal(signal.SIGTERM, signal.SIG_IGN); say(os.getpid()); touch("deaf"); stay()
    wait_for("deaf"); sys.exit(7)
    """
    result = run(tmp_path, body, "--shutdown-timeout=1")
    assert result.returncode == 7
    assert_gone([int(result.stdout)])


def test_a_rank_that_raises_but_cannot_exit_ends_the_job(tmp_path):
    body = """
    import threading
    threading.Thread(target=stay).start()
    assert RANK == 0, "stuck"
    """
    result = run(tmp_path, body, "--shutdown-timeout=0.5")
    assert result.returncode == 1
    assert "AssertionError: stuck\n  then it did not exit, and was killed" in result.stderr


def test_an_exception_counts_even_if_the_status_hides_it(tmp_path):
    result = run(tmp_path, "import atexit; atexit.register(os._exit, 0); {}['lr']", n=1)
    assert (result.returncode, result.stderr.count("Traceback")) == (1, 1)


def test_a_crash_that_is_seen_late_is_still_the_cause(tmp_path):
    body = """
    if RANK == 0:
        wait_for("armed"); raise RuntimeError("gloo: Connection closed by peer")
    signal.signal(signal.SIGTERM, lambda *_: __import__("ctypes").string_at(0))
    touch("armed"); stay()
    """
    result = run(
        tmp_path, body, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    )
    assert result.returncode == 128 + signal.SIGSEGV
    assert "error[native-crash]: rank 1 " in result.stderr


def test_a_hook_of_the_scripts_own_shows_the_traceback_and_a_caught_error_ends_nothing(tmp_path):
    body = """
    try: {}["caught"]
    except KeyError: sys.excepthook(*sys.exc_info())
    sys.excepthook = lambda *_: say("own hook")
    raise ValueError("uncaught")
    """
    result = run(tmp_path, body, n=1)
    assert (result.stdout, result.stderr.count("Traceback")) == ("own hook\n", 1)
    assert result.stderr.endswith(" raised ValueError: uncaught\n")


@pytest.mark.parametrize(("n_failures", "status"), [(2, 0), (3, 9)])
def test_restarts_are_counted_and_limited(tmp_path, n_failures, status):
    body = f"""
    count = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
    if RANK == 1: say(count, os.environ["TORCHELASTIC_MAX_RESTARTS"])
    if count < {n_failures}: sys.exit(9) if RANK == 1 else stay()
    """
    result = run(tmp_path, body, "--max_restarts=2", "--report", "report.json")
    assert (result.returncode, result.stdout) == (status, "0 2\n1 2\n2 2\n")
    findings = json.loads((tmp_path / "report.json").read_text())["findings"]
    assert [finding["rank"] for finding in findings] == [1] * n_failures


def test_a_job_that_the_user_stopped_is_not_restarted(tmp_path):
    with start(tmp_path, "say('up'); stay()", "--max-restarts=3", n=1) as job:
        job.output.lines(1)
        job.terminate()
        assert job.finish()[:2] == (143, [])


def test_a_rank_that_is_slow_to_exit_is_still_first(tmp_path):
    body = """
    class Teardown:
        def __del__(self, open=open, sleep=time.sleep):
            open("closed", "w").close(); sleep(0.5)
    if RANK == 1:
        connection = Teardown(); sys.exit(5)
    wait_for("closed"); os._exit(6)
    """
    result = run(tmp_path, body, "--shutdown-timeout=60")
    assert result.returncode == 5
    assert result.stderr.startswith("error: rank 1 ")


@pytest.mark.core
def test_the_rank_that_broke_gloo_is_named_not_the_first_to_exit(tmp_path):
    body = """
    import gc, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    total = torch.ones(1); dist.all_reduce(total); say(total.item())
    if RANK == 0:
        with open("pid", "w") as file: file.write(str(os.getpid()))
    dist.barrier()
    try:
        if RANK == 1: raise ValueError("the true cause")
        dist.all_reduce(total)
    finally:
        if RANK == 1:
            dist.destroy_process_group(); gc.collect()
            while os.path.exists("/proc/" + open("pid").read()): time.sleep(0.01)
    """
    result = run(tmp_path, body, "--shutdown-timeout=60")
    assert (result.returncode, result.stdout) == (1, "2.0\n2.0\n")
    assert re.search(r"\]: rank 1 on \S+ raised ValueError: the true cause\n$", result.stderr)
    assert "Connection" not in result.stderr


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("name", PASSED_ON)
def test_a_signal_is_passed_on_once(tmp_path, name, send):
    with start(tmp_path, COUNTER, preexec_fn=default_hangup) as job:
        job.output.lines(2)
        send(job.pid, signal.Signals[name])
        assert job.output.lines(2) == [f"got {name}"] * 2
        job.send_signal(signal.SIGWINCH)
        assert job.finish() == (0, [], "")


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_stopping_lets_a_rank_save_after_another_has_died(tmp_path, name):
    body = f"""
    def save(*_): time.sleep(0.3); say("saved"); sys.exit()
    signal.signal(signal.{name}, save if RANK == 0 else signal.SIG_DFL)
    say("ready"); stay()
    """
    with start(tmp_path, body) as job:
        job.output.lines(2)
        job.send_signal(signal.Signals[name])
        note = f"note: the job was stopped by {name}\n"
        assert job.finish() == (128 + signal.Signals[name], ["saved"], note)


def test_ctrl_c_shows_one_traceback_and_blames_nobody(tmp_path):
    with start(tmp_path, "say('ready'); stay()") as job:
        job.output.lines(2)
        job.send_signal(signal.SIGINT)
        status, _, errors = job.finish()
    assert (status, errors.count("Traceback")) == (130, 1)
    assert errors.endswith("KeyboardInterrupt\nnote: the job was stopped by SIGINT\n")


def test_ranks_that_outstay_sigterm_are_killed(tmp_path):
    with start(tmp_path, COUNTER, "--shutdown-timeout=0") as job:
        pids = job.output.pids(2)
        job.terminate()
        status, _, errors = job.finish()
    assert status == 137
    assert "did not stop on SIGTERM, and was killed" in errors
    assert_gone(pids)


def test_insisting_on_sigint_kills(tmp_path):
    with start(tmp_path, COUNTER) as job:
        pids = job.output.pids(2)

        def interrupt():
            job.send_signal(signal.SIGINT)
            time.sleep(0.1)
            return job.poll() is not None

        eventually(interrupt)
        assert "did not stop on SIGINT" in job.finish()[2]
    assert_gone(pids)


@pytest.mark.parametrize("status", [0, 3])
def test_nothing_outlives_a_job_that_ends(tmp_path, status):
    ending = f"touch(str(RANK)); wait_for(str(1 - RANK)); sys.exit({status})"
    result = run(tmp_path, FAMILY + ending, "--shutdown-timeout=1")
    pids = [int(word) for word in result.stdout.split()]
    assert (result.returncode, len(pids)) == (status, 8)
    assert_gone(pids)


@pytest.mark.parametrize("victim", ["launcher", "group", "suspended launcher", "supervisor"])
def test_nothing_outlives_sigkill(tmp_path, victim):
    (tmp_path / "scratch").mkdir()
    env = environment(TMPDIR=tmp_path / "scratch")
    with start(tmp_path, FAMILY + "stay()", env=env) as job:
        pids = job.output.pids(2)
        supervisor = int(subprocess.check_output(["cut", "-d ", "-f4", f"/proc/{pids[0]}/stat"]))
        if victim == "suspended launcher":
            job.send_signal(signal.SIGSTOP)
            os.killpg(pids[0], signal.SIGSTOP)
        os.kill({"group": -job.pid, "supervisor": supervisor}.get(victim, job.pid), signal.SIGKILL)
        status, _, errors = job.finish()
    assert_gone(pids)
    eventually(lambda: state(supervisor) == "Z")
    assert not any((tmp_path / "scratch").glob("muster-??????"))
    if victim == "supervisor":
        assert status == 137
        assert f"supervisor (pid {supervisor}) died of SIGKILL" in errors


def test_a_child_from_before_exec_is_spared(tmp_path):
    script = write_script(tmp_path, "os.kill(os.getppid(), signal.SIGKILL); stay()")
    shell = 'sleep 600 >/dev/null 2>&1 & echo $!; exec "$@"'
    command = ["sh", "-c", shell, "sh", MUSTER, "run", "-n", "1", script]
    result = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True)
    bystander = int(result.stdout)
    assert state(bystander) != "Z"
    os.kill(bystander, signal.SIGKILL)


def test_signals_that_were_ignored_and_blocked_at_the_start(tmp_path):
    def deafen():
        for name in [*PASSED_ON, "SIGCHLD"]:
            signal.signal(signal.Signals[name], signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())

    body = "signal.signal(signal.SIGHUP, signal.SIG_DFL); say('ready'); stay()"
    with start(tmp_path, body, preexec_fn=deafen) as job:
        job.output.lines(2)
        job.send_signal(signal.SIGHUP)
        job.send_signal(signal.SIGTERM)
        assert job.finish()[0] == 128 + signal.SIGTERM


def test_closed_standard_streams(tmp_path):
    body = "print('lost'); sys.exit(9 if sys.stdin.read() == '' else 8)"
    assert run(tmp_path, body, preexec_fn=lambda: os.closerange(0, 3)).returncode == 9


def test_a_rank_reads_standard_input(tmp_path):
    assert run(tmp_path, "if RANK == 1: say(input())", input="hello\n").stdout == "hello\n"


class Terminal(Reader):
    def type(self, keys):
        os.write(self.fd, keys.encode())


@contextmanager
def run_at_a_terminal(folder, body, flags=""):
    """Types the command into an interactive shell, which has job control."""
    master, slave = os.openpty()
    modes = termios.tcgetattr(slave)
    modes[3] &= ~termios.ECHO
    termios.tcsetattr(slave, termios.TCSANOW, modes)

    def take_terminal():
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        for name in [*PASSED_ON, "SIGTSTP"]:
            signal.signal(signal.Signals[name], signal.SIG_DFL)

    shell = subprocess.Popen(
        ["bash", "--norc", "--noediting", "+o", "history", "-i"],
        stdin=slave,
        stdout=slave,
        stderr=slave,
        cwd=folder,
        env=environment(PS1="prompt>", MUSTER=MUSTER, TERM="dumb", PROMPT_COMMAND=None),
        start_new_session=True,
        preexec_fn=take_terminal,
    )
    os.close(slave)
    try:
        terminal = Terminal(master)
        terminal.until("prompt>")
        terminal.type(f'"$MUSTER" run -n 2 --no-label {flags} {write_script(folder, body)}\n')
        yield terminal
    finally:
        os.close(master)
        shell.wait(PATIENCE_S)


def test_ctrl_c_arrives_once(tmp_path):
    with run_at_a_terminal(tmp_path, COUNTER) as terminal:
        terminal.lines(2)
        terminal.type("\x03")
        assert terminal.lines(2) == ["got SIGINT"] * 2
        os.killpg(os.tcgetpgrp(terminal.fd), signal.SIGWINCH)
        assert terminal.until("prompt>") == ""


def test_ctrl_z_suspends_the_ranks_and_fg_resumes_them(tmp_path):
    with run_at_a_terminal(tmp_path, "say(os.getpid()); stay()") as terminal:
        pids = terminal.pids(2)
        terminal.type("\x1a")
        terminal.until("prompt>")
        eventually(lambda: all(state(pid) == "T" for pid in pids))
        (tmp_path / "release").touch()
        terminal.type("fg; echo status $?\n")
        terminal.until("status 0")


def test_time_spent_suspended_does_not_lengthen_the_shutdown(tmp_path):
    body = """
    signal.signal(signal.SIGTERM, lambda *_: (time.sleep(3), touch("outstayed")))
    say(os.getpid()); stay()
    """
    with run_at_a_terminal(tmp_path, body, "--shutdown-timeout=1") as terminal:
        pids = terminal.pids(2)
        terminal.type("\x1a")
        terminal.until("prompt>")
        eventually(lambda: all(state(pid) == "T" for pid in pids))
        time.sleep(3)
        terminal.type("kill %1\n")
        eventually(lambda: all(state(pid) == "Z" for pid in pids))
    assert not (tmp_path / "outstayed").exists()


def test_closing_the_terminal_ends_the_job(tmp_path):
    with run_at_a_terminal(tmp_path, "say(os.getpid()); stay()") as terminal:
        pids = terminal.pids(2)
    eventually(lambda: all(state(pid) == "Z" for pid in pids))


def test_pdb_works_on_any_rank(tmp_path):
    with run_at_a_terminal(tmp_path, "if RANK == 1:\n breakpoint()\n say('on')") as terminal:
        terminal.until("(Pdb)")
        terminal.type("p RANK + 41\n")
        terminal.until("42")
        terminal.type("continue\n")
        terminal.until("prompt>")
        terminal.type("echo status $?\n")
        terminal.until("status 0")

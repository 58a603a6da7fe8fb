"""The ranks' output, through `muster run`, in files, in pipes and on a real terminal."""

import fcntl
import os
import random
import re
import select
import signal
import struct
import subprocess
import termios
import time
from contextlib import contextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

import pytest

from launcher_jobs import MUSTER, PATIENCE_S, assert_gone, environment, eventually, write_script

COLUMNS = 70


@contextmanager
def launch(folder, body, *flags, n=2, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, **options):
    command = [MUSTER, "run", "-n", str(n), *flags, write_script(folder, body)]
    with subprocess.Popen(
        command,
        cwd=folder,
        env=environment(COLUMNS=None, LINES=None),
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        start_new_session=True,
        **options,
    ) as job:
        try:
            yield job
        finally:
            job.kill()


def output(folder, body, *flags, status=0, **options):
    """Standard output and error, as bytes."""
    with launch(folder, body, *flags, **options) as job:
        out, err = job.communicate(timeout=PATIENCE_S)
    assert job.returncode == status, err
    return out, err


def by_rank(printed):
    lines = {}
    for line in printed.decode().split("\n")[:-1]:
        match = re.fullmatch(r"\[rank (\d+)\] (.*)", line)
        assert match, line
        lines.setdefault(int(match[1]), []).append(match[2])
    return lines


def picture(written):
    """The rows that a terminal shows after these bytes, if none wraps."""
    rows, row, column = {}, 0, 0
    for n, command, character in re.findall(r"\x1b\[([\d;?]*)(.)|([\s\S])", written):
        line = rows.get(row, "").ljust(column)
        if command == "A":
            row -= int(n or 1)
        elif command in ("J", "K"):
            rows = {at: text for at, text in rows.items() if at < row or command == "K"}
            rows[row] = line[:column]
        elif character == "\r":
            column = 0
        elif character == "\n":
            row += 1
        elif character:
            rows[row] = line[:column] + character + line[column + 1 :]
            column += 1
        assert row >= 0
        assert column <= COLUMNS, rows
    return [rows[at].rstrip() for at in sorted(rows) if rows[at].strip()]


class Terminal:
    def __init__(self):
        self.fd, self.inner_fd = os.openpty()
        self.written = b""
        self.resize(COLUMNS)

    def resize(self, n_columns):
        fcntl.ioctl(self.fd, termios.TIOCSWINSZ, struct.pack("4H", 24, n_columns, 0, 0))

    def launch(self, *args, **options):
        def take_control():
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)

        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.inner_fd)
        return launch(*args, preexec_fn=take_control, **(streams | options))

    def await_rows(self, *patterns):
        """Reads until the screen is these rows, in which * stands for any text."""
        wanted = re.escape("\n".join(patterns)).replace(r"\*", ".*")
        while True:
            rows = picture(self.written.decode(errors="replace"))
            if re.fullmatch(wanted, "\n".join(rows)):
                return rows
            assert select.select([self.fd], [], [], PATIENCE_S)[0], rows
            self.written += os.read(self.fd, 65536)


@pytest.fixture
def terminal():
    opened = Terminal()
    yield opened
    os.close(opened.fd)
    os.close(opened.inner_fd)


# Unbuffered, print() makes a write of each word.
CHATTER = """
    touch(f"ready{RANK}")
    for rank in range(4): wait_for(f"ready{rank}")
    for i in range(1500):
        print(RANK, i, "é" * (i % 50 or 3 * i), file=sys.stdout if i % 3 else sys.stderr)
"""


def chatter(rank, keep=lambda i: True):
    return [f"{rank} {i} " + "é" * (i % 50 or 3 * i) for i in range(1500) if keep(i)]


def test_lines_are_whole_and_labelled_on_their_own_streams(tmp_path):
    out, err = output(tmp_path, CHATTER, n=4)
    assert by_rank(out) == {rank: chatter(rank, lambda i: i % 3) for rank in range(4)}
    assert by_rank(err) == {rank: chatter(rank, lambda i: i % 3 == 0) for rank in range(4)}


def test_streams_in_one_file_keep_each_ranks_order(tmp_path):
    (tmp_path / "all").write_bytes(b"[rank 9] earlier\n")
    with (tmp_path / "all").open("ab") as file:
        output(tmp_path, CHATTER, n=4, stdout=file, stderr=STDOUT)
    expected = {rank: chatter(rank) for rank in range(4)} | {9: ["earlier"]}
    assert by_rank((tmp_path / "all").read_bytes()) == expected


def test_without_labels_lines_are_still_whole(tmp_path):
    out, _ = output(tmp_path, CHATTER, "--no-label", n=4, stderr=STDOUT)
    lines = sorted(out.decode().splitlines(), key=lambda line: line[:1])
    assert lines == [line for rank in range(4) for line in chatter(rank)]


def test_an_unfinished_last_line_comes_before_the_report(tmp_path):
    body = """
        if RANK == 0: stay()
        os.write(2, b"last words")
        os._exit(3)
    """
    _, err = output(tmp_path, body, status=3)
    assert err.startswith(b"[rank 1] last words\n")
    assert b"rank 1" in err.partition(b"\n")[2]


def test_each_rank_has_a_log_of_its_own_bytes(tmp_path):
    body = r"""
        os.write(1, b"out %d\r\xff\n" % RANK)
        os.write(2, b"err")
    """
    out, _ = output(tmp_path, body, "--log-dir", "new logs/run", stderr=STDOUT)
    logs = {path.name: path.read_bytes() for path in (tmp_path / "new logs/run").iterdir()}
    assert logs == {f"rank-{rank}.log": b"out %d\r\xff\nerr" % rank for rank in range(2)}
    assert b"[rank 1] err\n" in out


def test_a_log_holds_its_ranks_traceback_and_is_added_to(tmp_path):
    (tmp_path / "rank-0.log").write_text("earlier\n")
    output(tmp_path, "print('going'); 1 / 0", "--log-dir", ".", n=1, status=1)
    log = (tmp_path / "rank-0.log").read_text()
    assert log.startswith("earlier\ngoing\nTraceback")
    assert log.count("ZeroDivisionError") == 1


def test_a_log_folder_that_cannot_be_made_starts_no_rank(tmp_path):
    _, err = output(tmp_path, "touch('ran')", "--log-dir", "job.py/logs", status=2)
    assert b"job.py/logs" in err
    assert not (tmp_path / "ran").exists()


BAR = """
    from tqdm import tqdm
    if RANK == 0:
        with tqdm(total=4, desc="train", mininterval=0, miniters=1) as bar:
            bar.update(2)
            wait_for("on")
            bar.update(2)
    else:
        wait_for("speak")
        print("hello")
"""


def test_a_bar_fits_the_terminal_and_stays_below_other_lines(tmp_path, terminal):
    with terminal.launch(tmp_path, BAR) as job:
        (bar,) = terminal.await_rows("[rank 0] train:  50%*2/4*]")
        assert len(bar) >= COLUMNS - 2
        (tmp_path / "speak").touch()
        terminal.await_rows("[rank 1] hello", "[rank 0] train:  50%*]")
        (tmp_path / "on").touch()
        terminal.await_rows("[rank 1] hello", "[rank 0] train: 100%*4/4*]")
        assert job.wait(PATIENCE_S) == 0


def test_nested_bars_keep_their_rows(tmp_path, terminal):
    body = """
        from tqdm import trange
        if RANK == 0:
            for epoch in trange(2, desc="epoch", mininterval=0):
                for step in trange(3, desc="step", mininterval=0, leave=False):
                    if (epoch, step) == (1, 2): wait_for("on")
            print("done")
    """
    with terminal.launch(tmp_path, body):
        terminal.await_rows("[rank 0] epoch:*1/2*", "[rank 0] step:*2/3*")
        (tmp_path / "on").touch()
        terminal.await_rows("[rank 0] epoch:*2/2*", "[rank 0] done")


def test_a_bar_reaches_a_file_while_it_runs(tmp_path):
    path = tmp_path / "all"
    with path.open("wb") as file, launch(tmp_path, BAR, stdout=file, stderr=STDOUT) as job:
        eventually(lambda: b"2/4" in path.read_bytes())
        (tmp_path / "speak").touch()
        eventually(lambda: b"\n[rank 1] hello\n" in path.read_bytes())
        (tmp_path / "on").touch()
        assert job.wait(PATIENCE_S) == 0
    frames = [frame for frame in path.read_bytes().splitlines() if frame]
    assert b"4/4" in frames[-1]
    assert all(re.fullmatch(rb"\[rank 0\] train:[^\x1b]*|\[rank 1\] hello", f) for f in frames)


def test_ranks_see_the_terminal_and_its_resizing(tmp_path, terminal):
    body = """
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
        if RANK == 0:
            print(os.isatty(1), os.isatty(2), os.get_terminal_size().columns)
            signal.sigwait([signal.SIGWINCH])
            print(os.get_terminal_size().columns)
    """
    before = f"[rank 0] True True {COLUMNS - len('[rank 0] ')}"
    with terminal.launch(tmp_path, body):
        terminal.await_rows(before)
        terminal.resize(49)
        terminal.await_rows(before, "[rank 0] 40")


@pytest.mark.parametrize("editor", ["", "import readline"])
def test_a_prompt_is_shown_and_answered(tmp_path, terminal, editor):
    body = f"""
        {editor}
        if RANK == 0:
            print("hello", input("name? "))
            print("aged", input("age? "))
    """
    with terminal.launch(tmp_path, body) as job:
        terminal.await_rows("[rank 0] name?")
        os.write(terminal.fd, b"Ada\n")
        rows = terminal.await_rows("[rank 0] name? Ada", "[rank 0] hello Ada", "[rank 0] age?")
        os.write(terminal.fd, b"36\n")
        terminal.await_rows(*rows[:2], "[rank 0] age? 36", "[rank 0] aged 36")
        assert job.wait(PATIENCE_S) == 0


def test_a_prompt_passes_through_a_pipe_to_the_terminal(tmp_path, terminal):
    body = "if RANK == 0: print('hello', input('name? '))"
    with (
        subprocess.Popen(["cat"], stdin=PIPE, stdout=terminal.inner_fd) as cat,
        terminal.launch(tmp_path, body, stdout=cat.stdin, stderr=cat.stdin),
    ):
        terminal.await_rows("[rank 0] name?")
        os.write(terminal.fd, b"Ada\n")
        terminal.await_rows("[rank 0] name? Ada", "[rank 0] hello Ada")


def test_long_lines_stay_whole(tmp_path):
    out, _ = output(tmp_path, "for _ in range(3): print(str(RANK) * 1_000_000)")
    assert by_rank(out) == {rank: [str(rank) * 1_000_000] * 3 for rank in range(2)}


def test_huge_lines_are_broken_only_by_another_ranks(tmp_path):
    out, _ = output(tmp_path, "if RANK == 1: print('x' * 5_000_000)")
    assert by_rank(out) == {1: ["x" * 5_000_000]}
    out, _ = output(tmp_path, "print('é€'[RANK] * 2_000_000)")
    joined = {rank: "".join(pieces) for rank, pieces in by_rank(out).items()}
    assert joined == {0: "é" * 2_000_000, 1: "€" * 2_000_000}


@pytest.mark.parametrize("n", [1, 2])
def test_one_ranks_binary_output_is_unchanged_without_labels(tmp_path, n):
    data = random.Random(1).randbytes(1 << 20) + bytes(3 << 20) + b"\r\r\n\x1b[A\r"
    (tmp_path / "data").write_bytes(data)
    body = """
        import shutil
        if RANK == 0: shutil.copyfileobj(open("data", "rb"), open(1, "wb", closefd=False))
    """
    assert output(tmp_path, body, "--no-label", n=n) == (data, b"")


def test_bytes_that_are_no_text_are_labelled_like_any(tmp_path):
    out, _ = output(tmp_path, r"os.write(1, b'\0\xff\xc3\n\x1b[2K\n')")
    assert sorted(out.splitlines()) == [
        b"[rank %d] %s" % (rank, line) for rank in range(2) for line in (b"\0\xff\xc3", b"\x1b[2K")
    ]


def peak_bytes(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10


def await_standstill(paths):
    """Until the files have stopped growing. Returning too soon only weakens a test."""
    sizes = None
    while sizes != (sizes := [path.stat().st_size for path in paths]):
        time.sleep(0.3)


def test_a_slow_reader_loses_no_line_and_memory_stays_bounded(tmp_path):
    body = """
        open(f"supervisor{RANK}", "w").write(str(os.getppid()))
        with open(f"progress{RANK}", "wb", 0) as progress:
            for i in range(4000):
                print(i, "x" * 10_000)
                progress.write(b".")
    """
    progress = [tmp_path / f"progress{rank}" for rank in range(2)]
    with launch(tmp_path, body) as job:
        eventually(lambda: all(path.exists() for path in progress))
        await_standstill(progress)
        assert sum(path.stat().st_size for path in progress) < 1000
        counts = [0, 0]
        for line in job.stdout:
            rank = int(line[6:7])
            assert line == b"[rank %d] %d %s\n" % (rank, counts[rank], b"x" * 10_000)
            counts[rank] += 1
            if sum(counts) == 6000:
                supervisor = (tmp_path / "supervisor0").read_text()
                assert peak_bytes(job.pid) + peak_bytes(supervisor) < 30 << 20
        assert counts == [4000, 4000]
        assert job.wait(PATIENCE_S) == 0


def test_output_waits_for_its_reader_after_the_ranks_have_left(tmp_path):
    body = """
        for i in range(4000): print(i, "x" * 50)
        touch(f"done{RANK}")
    """
    with launch(tmp_path, body) as job:
        eventually(lambda: len(list(tmp_path.glob("done*"))) == 2)
        time.sleep(0.5)
        out, _ = job.communicate(timeout=PATIENCE_S)
    assert job.returncode == 0
    assert by_rank(out) == {rank: [f"{i} {'x' * 50}" for i in range(4000)] for rank in range(2)}


ENDLESS = """
    open(f"pid{RANK}", "w").write(str(os.getpid()))
    touch(f"ready{RANK}")
    wait_for("ready1")
    while RANK == 0: print("x" * 1000)
    stay()
"""


def rank_pids(folder):
    return [int((folder / f"pid{rank}").read_text()) for rank in range(2)]


def test_a_reader_that_goes_away_ends_the_job(tmp_path):
    with launch(tmp_path, ENDLESS) as job:
        head = subprocess.run(
            ["head", "-n", "1"], stdin=job.stdout, stdout=PIPE, timeout=PATIENCE_S
        )
        job.stdout.close()
        assert job.wait(PATIENCE_S) == 128 + signal.SIGPIPE
        assert b"Traceback" not in job.stderr.read()
    assert head.stdout == b"[rank 0] " + b"x" * 1000 + b"\n"
    assert_gone(rank_pids(tmp_path))


def test_a_job_can_be_stopped_while_nobody_reads(tmp_path):
    with launch(tmp_path, ENDLESS, "--log-dir", ".") as job:
        assert job.stdout.read(1)
        await_standstill([tmp_path / "rank-0.log"])
        pids = rank_pids(tmp_path)
        job.terminate()
        eventually(lambda: not any(Path(f"/proc/{pid}").exists() for pid in pids))
        job.communicate(timeout=PATIENCE_S)
    assert job.returncode == 128 + signal.SIGTERM


def test_output_that_cannot_be_written_is_reported(tmp_path):
    with open("/dev/full", "wb") as full, launch(tmp_path, "print('lost')", stdout=full) as job:
        _, err = job.communicate(timeout=PATIENCE_S)
    assert b"No space left on device" in err

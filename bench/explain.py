"""How fast `muster explain` reads logs, and in how much memory.

Each figure is the best of three runs, in processor time, with the file in the page cache.
"""

import argparse
import gzip
import os
import subprocess
import tempfile
import time
from pathlib import Path

from table import print_table, verdict

LOGS = Path(__file__).parents[1] / "tests" / "logs"
MB = 1_000_000


def samples(wanted_healthy: bool) -> bytes:
    rows = [row.split("\t") for row in (LOGS / "expected.tsv").read_text().splitlines()[1:]]
    names = [name for name, cause in rows if (cause == "none") == wanted_healthy]
    return b"".join((LOGS / name).read_bytes() for name in names)


def write(path: Path, piece: bytes, n_bytes: int) -> int:
    """Returns the size of the text, which ends with a failure."""
    count = n_bytes // len(piece)
    with gzip.open(path, "wb", 1) if path.suffix == ".gz" else path.open("wb") as log:
        for _ in range(count):
            log.write(piece)
        log.write(b"\nKeyError: 'labels'\n")
    return count * len(piece)


def measure(path: Path) -> tuple[float, float]:
    """Seconds, and the peak in MiB. wait4's peak would count this Python, from before the exec."""
    child = subprocess.Popen(["muster", "explain", path], stdout=subprocess.DEVNULL)
    peak_kib = 0
    while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
        for line in Path(f"/proc/{child.pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                peak_kib = int(line.split()[1])
        time.sleep(0.01)
    child.returncode = os.waitstatus_to_exitcode(ended[1])
    assert child.returncode == 1
    return ended[2].ru_utime + ended[2].ru_stime, peak_kib / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mb", type=int, default=100, help="the size of the smaller logs")
    n_bytes = parser.parse_args().mb * MB
    cases = [
        ("Training output", "log", samples(True), n_bytes),
        ("The same, ten times as long", "log", samples(True), 10 * n_bytes),
        ("The same, gzipped", "log.gz", samples(True), n_bytes),
        ("Nothing but failures", "log", samples(False), n_bytes),
        ("One line", "log", b"0.123456, " * 10_000, 10 * n_bytes),
    ]
    rows = []
    for title, name, piece, size in cases:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, name)
            mb = write(path, piece, size) / MB
            seconds, peak = min(measure(path) for _ in range(3))
        is_met = mb / seconds >= 200 and peak < 20
        rows.append([title, f"{mb:.0f}", f"{mb / seconds:.0f}", f"{peak:.1f}", verdict(is_met)])
    print_table("muster explain", ["Log", "MB", "MB/s", "Peak MiB", "200 MB/s in 20 MiB"], rows)


if __name__ == "__main__":
    main()

"""What a rank tells its supervisor about itself: src/diagnose/watch.c reads pulse(), and
src/diagnose/look.c reads look(). Both run on a side thread of a script that knows nothing of them,
so they only read, import nothing that torch has not (but for look's json), and never raise.

A rank waits if one of its threads stands still in a call that needs other ranks. An operation that
is merely pending proves nothing, since the rank may be computing meanwhile. A GPU is the exception:
its host runs ahead, and then blocks in whatever call next needs a result.
"""

import _thread
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import Any

    Facts = dict[str, Any]

C10D = "torch/distributed/distributed_c10d.py"
HOST_BACKENDS = ("gloo", "mpi")
JOINS = ("init_process_group", "new_group", "split_group")
# Code that does little but communicate, in calls of any name.
PLUMBING = ("torch/distributed/", "torch/nn/parallel/", "torch/autograd/", "torch/_ops.py")
IDLERS = ("/threading.py", "/selectors.py", "/futures/thread.py", "/multiprocessing/connection.py")
# Where a host commonly waits for its GPU.
FETCHES = {"synchronize", "item", "cpu", "tolist"}
MOST_FRAMES, MOST_THREADS, MOST_GROUPS, MOST_RUNS = 48, 4, 32, 64


def attempt(function: "Callable[[], Any]", otherwise: "Any" = None) -> "Any":
    """torch may be half imported or of any version, and changes while we read."""
    try:
        return function()
    except Exception:
        return otherwise


def world() -> "Any":
    return sys.modules["torch.distributed.distributed_c10d"]._world


def backends_of(group: "Any") -> "Facts":
    backends = (group._get_backend(device) for device in group._device_types)
    return {backend.name(): backend for backend in backends}


def count_begun() -> "dict[tuple[str, str], int]":
    """Operations begun, by group and backend. Gloo counts sends and receives too."""
    return {
        (name, kind): attempt(backend._get_sequence_number_for_group, 0)
        for group, name in list(world().pg_names.items())
        for kind, backend in attempt(lambda: backends_of(group), {}).items()  # noqa: B023
    }


def read_recorder(kind: str, with_entries: bool) -> "Facts":
    """A backend's flight recorder; empty if there is none. Without entries it asks no GPU."""
    c10d, loads = sys.modules["torch._C._distributed_c10d"], sys.modules["json"].loads
    dumps = [lambda: c10d._dump_fr_trace_json(with_entries, backend=kind)]
    if kind == "gloo":
        dumps.append(lambda: c10d._dump_fr_trace_json(with_entries))
    else:
        dumps.append(lambda: getattr(c10d, f"_dump_{kind}_trace_json")(with_entries))
    records = (loads(attempt(dump, "{}")) for dump in dumps)
    return next((record for record in records if record.get("pg_status")), {})


def walk(frame: "FrameType | None") -> "list[FrameType]":
    frames = []
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return frames


def names_on_line(code: "CodeType", line: int) -> "set[str]":
    """A call into C has no frame, so its name comes from the caller's bytecode."""
    spans = [range(start, end) for start, end, number in code.co_lines() if number == line]
    steps = sys.modules["dis"].get_instructions(code)
    return {
        s.argval for s in steps if isinstance(s.argval, str) and any(s.offset in r for r in spans)
    }


class Moment:
    """Where the threads stand. It keeps no frame, which would keep tensors alive."""

    def __init__(self) -> None:
        self.wall_s, self.cpu_s = time.monotonic(), time.process_time()
        self.begun: dict[tuple[str, str], int] = attempt(count_begun, {})
        self.spots = {
            thread: (frame.f_code, frame.f_lasti)
            for thread, frame in sys._current_frames().items()
            if thread != _thread.get_ident()
        }


class Observer:
    def __init__(self) -> None:
        self.last = Moment()
        self.n_advances = 0
        self.best = (0, 0)
        self.completed: list[str] = []
        self.lines: dict[tuple[CodeType, int], set[str]] = {}

    def names_at(self, frame: "FrameType") -> "set[str]":
        spot = frame.f_code, frame.f_lineno
        if spot not in self.lines:
            if len(self.lines) > 256:
                self.lines.clear()
            self.lines[spot] = names_on_line(*spot)
        return self.lines[spot]

    def blocks(self, frame: "FrameType", is_idle: bool, pending: "dict[str, bool]") -> bool:
        """For a thread that stands still. ``pending`` has the backends that keep records."""
        file = frame.f_code.co_filename
        if file.endswith((C10D, "torch/distributed/rendezvous.py")):
            return True
        if not self.last.begun or file.endswith(IDLERS):
            return False
        names = self.names_at(frame)
        if ("wait" in names and "os" not in names) or in_engine_exchange(frame):
            return True
        if any(is_pending and kind not in HOST_BACKENDS for kind, is_pending in pending.items()):
            return is_main(frame) and "sleep" not in names
        # Without a recorder, as in older torch, a GPU that takes this long is presumed held up.
        is_blind = any(kind not in (*HOST_BACKENDS, *pending) for _, kind in self.last.begun)
        is_plumbing = any(part in file for part in PLUMBING)
        if is_blind and (is_plumbing or names & FETCHES):
            return is_main(frame)
        may_be_pending = any(pending.values()) or not pending
        return is_idle and may_be_pending and is_plumbing

    def find_waiter(self, before: Moment, now: Moment, records: "Facts") -> "FrameType | None":
        is_idle = now.cpu_s - before.cpu_s < 0.1 * (now.wall_s - before.wall_s)
        pending = {kind: has_pending(kind, record) for kind, record in records.items()}
        for thread, frame in sys._current_frames().items():
            spot = frame.f_code, frame.f_lasti
            if before.spots.get(thread) == spot and self.blocks(frame, is_idle, pending):
                return frame
        return None

    def pulse(self) -> bool:
        """Counts advances, and says whether the rank waits."""
        before, now = self.last, Moment()
        self.last = now
        # To have begun one operation is to be done with the one before.
        is_inside = any(code.co_filename.endswith(C10D) for code, _ in now.spots.values())
        ended = len(now.begun), sum(now.begun.values()) - is_inside
        if ended[0] != self.best[0] or not 0 <= self.best[1] - ended[1] <= 1:
            self.best = ended
            self.n_advances += 1
        # A recorder lists every rank of every group, so a job that moves is spared the reading.
        if now.begun != before.begun:
            return False
        records = read_recorders(now, False)
        statuses = (status for r in records.values() for status in r["pg_status"].values())
        completed = [n for s in statuses if (n := s["last_completed_collective"]) != "-1"]
        self.n_advances += completed != self.completed
        self.completed = completed
        return self.find_waiter(before, now, records) is not None


def read_recorders(now: Moment, with_entries: bool) -> "Facts":
    kinds = sorted({kind for _, kind in now.begun})
    records = {k: attempt(lambda: read_recorder(k, with_entries)) for k in kinds}  # noqa: B023
    return {kind: record for kind, record in records.items() if record}


def main_thread() -> int:
    threading = sys.modules.get("threading")
    return int(threading.main_thread().ident) if threading else list(sys._current_frames())[-1]


def is_main(frame: "FrameType") -> bool:
    return sys._current_frames().get(main_thread()) is frame


def in_engine_exchange(frame: "FrameType") -> bool:
    """Where the engine's host waits for its GPU, and so for the collectives queued there."""
    return any(
        outer.f_code.co_name == "combine" and outer.f_code.co_filename.endswith("muster/mesh.py")
        for outer in walk(frame)[1:4]
    )


def list_runs(ranks: "list[int]") -> "list[list[int]]":
    """As [first, last, stride]; empty if that would take too many."""
    runs: list[list[int]] = []
    for rank in sorted(ranks):
        if runs and runs[-1][0] == runs[-1][1]:
            runs[-1][1:] = rank, rank - runs[-1][0]
        elif runs and rank - runs[-1][1] == runs[-1][2]:
            runs[-1][1] = rank
        else:
            runs.append([rank, rank, 1])
    return runs if len(runs) <= MOST_RUNS else []


def members_of(name: str) -> "list[int]":
    """Global ranks, in the group's order."""
    group = next(group for group, other in list(world().pg_names.items()) if other == name)
    return list(world().pg_group_ranks[group])


def find_pending(records: "Facts") -> "list[tuple[str, Facts]]":
    """Backends and their unfinished entries, the oldest first."""
    found = []
    for kind, record in records.items():
        passed = set()
        for entry in reversed(record.get("entries", [])):
            group = entry["process_group"][0]
            if entry["retired"] or entry["state"] == "completed":
                passed.add(group)
            # NCCL works in order, but never retires the parts of a coalesced operation.
            elif kind in HOST_BACKENDS or group not in passed:
                found.append((kind, entry))
    return sorted(found, key=lambda pair: pair[1]["time_created_ns"])


def has_pending(kind: str, record: "Facts") -> bool:
    """The entries know better: the counters miss an operation that cannot report its end."""
    if "entries" in record:
        return bool(find_pending({kind: record}))
    statuses = record["pg_status"].values()
    return any(s["last_enqueued_collective"] != s["last_completed_collective"] for s in statuses)


def describe_entry(kind: str, entry: "Facts") -> "Facts":
    group = entry["process_group"][0]
    name, _, route = entry["profiling_name"].rpartition(":")[2].partition(" ")
    sizes = zip(entry["input_dtypes"][:4], entry["input_sizes"], strict=False)
    wait = {"name": name, "group": group, "backend": kind}
    wait["sizes"] = ", ".join(f"{dtype}{size}" for dtype, size in sizes)[:100]
    if not entry["is_p2p"]:
        return wait | {"kind": "collective", "number": entry["collective_seq_id"], "exact": True}
    # NCCL names the route as "0->1" or "0<-1", in the group's ranks with this one first.
    peer = route.replace("<-", "->").partition("->")[2]
    return wait | {"kind": "peer", "peer": attempt(lambda: members_of(group)[int(peer)], -1)}


def describe_call(frames: "list[FrameType]", now: Moment) -> "Facts":
    """What the stack alone says of a wait."""
    calls = [frame for frame in frames if frame.f_code.co_filename.endswith(C10D)]
    if join := next((f.f_code.co_name for f in calls if f.f_code.co_name in JOINS), None):
        return {"kind": "join", "name": join}
    is_direct = bool(calls) and calls[0] is frames[0]
    arguments = frames[0].f_locals if is_direct else {}
    group = world().pg_names.get(arguments.get("group") or world().default_pg, "")
    backend, begun = max(
        ((kind, n) for (name, kind), n in now.begun.items() if name == group),
        key=lambda pair: pair[1],
        default=("", 0),
    )
    name = frames[0].f_code.co_name
    wait = {"group": group, "backend": backend, "name": name}
    if is_direct and name in ("send", "recv"):
        role = "dst" if name == "send" else "src"
        peer = arguments.get(role)
        if peer is None:
            peer = attempt(lambda: members_of(group)[arguments[f"group_{role}"]], -1)
        return wait | {"kind": "peer", "peer": int(peer)}
    if is_direct:
        sizes = attempt(lambda: str(list(arguments["tensor"].shape)), "")
        return wait | {"kind": "collective", "number": begun, "sizes": sizes}
    file = frames[0].f_code.co_filename
    name = "backward" if "torch/autograd/" in file else "a wait()"
    if file.endswith("muster/zero/collectives.py") or in_engine_exchange(frames[0]):
        name = "the engine's exchange"
    elif file.endswith("muster/pipeline/post.py"):
        name = "a transfer between stages"
    return wait | {"kind": "unknown", "name": name, "number": begun}


def describe_wait(frame: "FrameType", now: Moment, records: "Facts") -> "Facts":
    wait = describe_call(walk(frame), now)
    if wait["kind"] == "join":
        return wait
    for kind, entry in find_pending(records):
        # A GPU is held up by its oldest operation, but a host by the one that it called.
        is_called = wait["kind"] == "collective" and wait["group"] == entry["process_group"][0]
        if kind not in HOST_BACKENDS or is_called or wait["kind"] == "unknown":
            wait = describe_entry(kind, entry)
            break
    return wait | {"members": list_runs(attempt(lambda: members_of(wait["group"]), []))}


def count_reached(now: Moment, records: "Facts") -> "Facts":
    """For each group, its count of operations and the recorder's number of its last collective."""
    numbers = {
        (entry["process_group"][0], kind): entry["collective_seq_id"]
        for kind, record in records.items()
        for entry in record.get("entries", [])
        if not entry["is_p2p"]
    }
    busiest = sorted(now.begun, key=lambda key: -now.begun[key])[:MOST_GROUPS]
    return {":".join(key): [now.begun[key], numbers.get(key, -1)] for key in busiest}


def write_stacks() -> str:
    """In faulthandler's form, which has the main thread last. Idle threads are left out."""
    tops, main = sys._current_frames(), main_thread()
    del tops[_thread.get_ident()]
    others = [f for t, f in tops.items() if t != main and not f.f_code.co_filename.endswith(IDLERS)]
    lines = []
    for top in [*others[: MOST_THREADS - 1], tops.get(main)]:
        lines.append("Thread (most recent call first):")
        frames = walk(top)
        del frames[MOST_FRAMES - 8 : -8]
        for frame in frames:
            file, name = frame.f_code.co_filename[-200:], frame.f_code.co_name[:80]
            line = f'  File "{file}", line {frame.f_lineno} in {name}'
            lines.append("".join(c if c.isprintable() else "?" for c in line))
    return "\n".join(lines)


def read_pace() -> "Facts":
    """The engine's latest updates: see muster/pace.py."""
    return dict(sys.modules["muster.pace"].latest)


def read_instruction() -> str:
    """What a pipeline's stage is in."""
    return str(sys.modules["muster.pace"].doing)[:200]


def take_look() -> "Facts":
    before = Moment()
    time.sleep(0.05)
    now = OBSERVER.last = Moment()
    records = read_recorders(now, True)
    waiter = attempt(lambda: OBSERVER.find_waiter(before, now, records))
    unnamed = {"kind": "unknown", "name": "a wait()"}
    return {
        "wait": waiter and attempt(lambda: describe_wait(waiter, now, records), unnamed),
        "reached": attempt(lambda: count_reached(now, records)),
        "stacks": attempt(write_stacks),
        "ending": getattr(sys.modules.get("threading"), "_SHUTTING_DOWN", False),
        "pace": attempt(read_pace),
        "instruction": attempt(read_instruction),
    }


OBSERVER = Observer()


def pulse() -> str:
    """[a count that grows with progress, 1 if the rank waits]"""
    waits = attempt(OBSERVER.pulse, False)
    return f"[{OBSERVER.n_advances}, {int(waits)}]"


def look() -> str:
    return str(attempt(lambda: __import__("json").dumps(take_look()), "{}"))

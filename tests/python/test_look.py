"""What a rank makes of a GPU backend's flight recorder, whose records are imitated here.

Their fields are those of torch's FlightRecorder::dump_json, and their names ProcessGroupNCCL's.
"""

import _thread
import importlib.util
import json
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

SOURCE = Path(__file__).resolve().parents[2] / "src/inside/look.py"


class Group:
    _device_types = ("cuda",)

    def _get_backend(self, device):
        return SimpleNamespace(name=lambda: "nccl", _get_sequence_number_for_group=lambda: 8)


def entry(name, number, *, retired=False, group="0"):
    return {
        "process_group": [group, ""],
        "profiling_name": f"nccl:{name}",
        "collective_seq_id": number,
        "is_p2p": " " in name,
        "input_sizes": [[2, 3]],
        "input_dtypes": ["BFloat16"],
        "state": "completed" if retired else "scheduled",
        "retired": retired,
        "time_created_ns": number,
    }


@pytest.fixture
def ask(monkeypatch):
    """ask(entries) is what another thread sees while this one blocks, as in ``loss.item()``."""
    spec = importlib.util.spec_from_file_location("look", SOURCE)
    look = importlib.util.module_from_spec(spec)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    spec.loader.exec_module(look)
    everyone, odd = Group(), Group()
    world = SimpleNamespace(
        default_pg=everyone,
        pg_names={everyone: "0", odd: "odd"},
        pg_group_ranks={everyone: range(8), odd: range(1, 8, 2)},
    )
    monkeypatch.setattr(look, "world", lambda: world)
    # Other tests' threads are not this rank's.
    main = threading.main_thread().ident
    frames = sys._current_frames
    ours = lambda: {t: f for t, f in frames().items() if t in (main, _thread.get_ident())}  # noqa: E731
    monkeypatch.setattr(sys, "_current_frames", ours)

    def ask(entries):
        def dump(with_entries):
            status = {"last_enqueued_collective": "8", "last_completed_collective": "6"}
            record = {"pg_status": {"0": status}} | ({"entries": entries} if with_entries else {})
            return json.dumps(record).encode()

        c10d = SimpleNamespace(_dump_nccl_trace_json=dump) if entries else SimpleNamespace()
        monkeypatch.setitem(sys.modules, "torch._C._distributed_c10d", c10d)
        answers, done = [], threading.Lock()
        loss = SimpleNamespace(item=done.acquire)

        def observe():
            while frames()[main].f_code.co_name != "block":
                threading.Event().wait(0.01)
            answers.append(look.look())
            done.release()

        def block():
            loss.item()

        done.acquire()
        threading.Thread(target=observe).start()
        block()
        return json.loads(answers[0])

    return ask


def test_a_host_that_ran_ahead_waits_in_the_oldest_unfinished_collective(ask):
    never_retired = entry("allreduce_coalesced", 5)
    entries = [never_retired, entry("coalesced", 6, retired=True)]
    seen = ask([*entries, entry("_all_gather_base", 7), entry("all_reduce", 8)])
    wanted = {"name": "_all_gather_base", "number": 7, "sizes": "BFloat16[2, 3]"}
    assert wanted.items() <= seen["wait"].items()
    assert seen["wait"]["members"] == [[0, 7, 1]]
    assert seen["reached"]["0:nccl"] == [8, 8]
    assert ask(entries)["wait"] is None


def test_a_peer_is_named_by_its_global_rank(ask):
    wait = ask([entry("recv 0<-2", 0, group="odd")])["wait"]
    assert (wait["name"], wait["peer"], wait["members"]) == ("recv", 5, [[1, 7, 2]])


def test_without_a_recorder_a_fetch_from_the_gpu_counts_as_a_wait(ask):
    wait = ask(None)["wait"]
    assert (wait["kind"], wait["number"]) == ("unknown", 8)

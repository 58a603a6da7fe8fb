"""Optimizer state on disk, through its binding. tests/c/disk has the layouts and the failures."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import muster
from muster.native.disk import MASTERS, DiskSpan, DiskState
from muster.native.kernels import Flag, Group, HostSpans, Rule, Span

SIZES = [[1, 70_001, 0, 3], [], [600_000], [5] * 200 + [131_072]]
ADAMW = {"lr": 0.01, "weight_decay": 0.1, "beta1": 0.9, "beta2": 0.99, "eps": 1e-8}


def flat(buckets):
    return [span for bucket in buckets for span in bucket]


def open_files(pid, folder):
    """What the process has open in the folder, named or not."""
    found = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            found += [link] if link.readlink().is_relative_to(folder) else []
    return found


def test_fp32_weights_follow_torch_with_only_their_moments_on_disk(tmp_path):
    torch.manual_seed(0)
    buckets = [[DiskSpan(torch.randn(n), torch.empty(n), 0) for n in sizes] for sizes in SIZES]
    params = [span.weights.clone() for span in flat(buckets)]
    optimizer = torch.optim.AdamW(params, lr=0.01, weight_decay=0.1, betas=(0.9, 0.99))
    state = DiskState(tmp_path / "new" / "folder", buckets, n_moments=2, has_masters=False)
    for step in (1, 2, 3):
        state.prefetch()
        for param, span in zip(params, flat(buckets), strict=True):
            param.grad = span.grads.normal_() / 4
        optimizer.step()
        for bucket in range(len(buckets)):
            state.step(bucket, [Group(Rule.ADAM, Flag.DECOUPLED_DECAY, step, **ADAMW)], 1 / 4)
    for index, (param, span) in enumerate(zip(params, flat(buckets), strict=True)):
        torch.testing.assert_close(span.weights, param)
        for moment, key in enumerate(("exp_avg", "exp_avg_sq")):
            found = state.read(index, moment, torch.empty_like(param))
            torch.testing.assert_close(found, optimizer.state[param][key])


@pytest.mark.parametrize("is_buffered", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_lamb_over_its_own_gradients_has_the_bits_of_the_kernels(tmp_path, dtype, is_buffered):
    torch.manual_seed(1)
    mirrors = [
        [Span(torch.randn(n), torch.empty(n, dtype=dtype), [*torch.zeros(2, n)], 1) for n in sizes]
        for sizes in SIZES
    ]
    buckets = [[DiskSpan(*[m.grads.clone()] * 2, m.group) for m in bucket] for bucket in mirrors]
    state = DiskState(tmp_path, buckets, n_moments=2, has_masters=True, is_buffered=is_buffered)
    assert not (is_buffered and state.is_direct)
    for index, mirror in enumerate(flat(mirrors)):
        state.write(index, MASTERS, mirror.weights)
    in_memory = list(map(HostSpans, mirrors))
    for step in (1, 2):
        groups = [Group(Rule.SGD, 0, step), Group(Rule.LAMB, 0, step, **ADAMW, max_trust=10)]
        for span, mirror in zip(flat(buckets), flat(mirrors), strict=True):
            span.grads.copy_(mirror.grads.normal_())
        sums = [state.lamb_measure(bucket, groups, 0.3) for bucket in range(len(buckets))]
        assert sums == [spans.lamb_measure(groups, 0.3) for spans in in_memory]
        for bucket, spans in enumerate(in_memory):
            state.lamb_apply(bucket, groups, sums[bucket])
            spans.lamb_apply(groups, sums[bucket])
    for index, (span, mirror) in enumerate(zip(flat(buckets), flat(mirrors), strict=True)):
        assert torch.equal(span.weights, mirror.weights.to(dtype))
        assert torch.equal(state.read(index, MASTERS, torch.empty(len(span.grads))), mirror.weights)


def small_state(folder):
    spans = [DiskSpan(torch.zeros(10), torch.zeros(10), 0)]
    return DiskState(folder, [spans], n_moments=1, has_masters=False)


def test_a_part_of_a_filled_span_is_replaced(tmp_path):
    state = small_state(tmp_path)
    state.fill(0, 0.5)
    state.write(0, 0, torch.tensor([1.0, 2.0]), start=7)
    assert state.read(0, 0, torch.empty(4), start=6).tolist() == [0.5, 1, 2, 0.5]


def test_wrong_tensors_and_folders_are_refused(tmp_path):
    state = small_state(tmp_path)
    with pytest.raises(muster.Error, match="has 10 elements, and so not 11"):
        state.read(0, 0, torch.empty(11))
    with pytest.raises(muster.Error, match="need contiguous"):
        state.write(0, 0, torch.zeros(10, dtype=torch.bfloat16))
    with pytest.raises(muster.Error, match="needs 2 sums, not 1"):
        state.lamb_apply(0, [], [1.0])
    with pytest.raises(muster.Error, match=r"of shape \(3,\)"):
        DiskState(tmp_path, [[DiskSpan(torch.zeros(3), torch.zeros(2), 0)]], 2, has_masters=True)
    (tmp_path / "fïle").touch()
    with pytest.raises(muster.Error, match="fïle': Not a directory; set nvme_path"):
        small_state(tmp_path / "fïle")


def test_the_file_goes_with_the_state(tmp_path):
    state = small_state(tmp_path)
    (file,) = open_files(os.getpid(), tmp_path)
    assert file.stat().st_size == state.file_bytes
    assert not list(tmp_path.iterdir())
    del state
    assert not open_files(os.getpid(), tmp_path)


FORKING_RANK = """
import os, sys, torch
from muster.native.disk import DiskSpan, DiskState
from muster.native.kernels import Group, Rule

grads = torch.ones(2_000_000)
state = DiskState(sys.argv[1], [[DiskSpan(grads, grads, 0)]], n_moments=0, has_masters=True)
state.step(0, [Group(Rule.SGD, 0, 1, lr=1)])
if os.fork() == 0:
    print(os.getpid(), flush=True)
    sys.stdin.read()
    del state
    print("freed")
else:
    sys.stdin.read()
"""


def test_a_worker_that_outlives_its_killed_rank_holds_no_file_and_exits(tmp_path):
    command = [sys.executable, "-W", "ignore", "-c", FORKING_RANK, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as rank:
        worker = int(rank.stdout.readline())
        assert len(open_files(rank.pid, tmp_path)) == 1
        rank.kill()
        rank.wait()
        assert not open_files(worker, tmp_path)
        assert not list(tmp_path.iterdir())
        assert rank.communicate(timeout=60)[0] == b"freed\n"

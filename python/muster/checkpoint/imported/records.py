"""DeepSpeed's state as the records of a checkpoint of muster's. It names no classes, so whether it
is of this engine's optimizer and scheduler is judged by its keys."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import torch

from muster.checkpoint import training
from muster.checkpoint.imported.tensors import Members, Tensors, explain_misplaced
from muster.checkpoint.names import Names
from muster.checkpoint.unpickling import take
from muster.native.engine import Ledger
from muster.native.library import Error
from muster.native.store import Role
from muster.optim.classes import name_rule
from muster.zero import blockwise

if TYPE_CHECKING:
    from muster.engine import Engine

# Versions of torch differ in them.
_IDLE_KEYS = ("verbose", "differentiable", "maximize", "initial_lr")
# DeepSpeed's Adams ignore the last, which a group brings along from one of torch's.
_UNTAKEN_KEYS = (*training.LOCAL_KEYS, "decoupled_weight_decay")
_N_PROBED = 256


def list_members(engine: "Engine", names: Names) -> Members:
    groups: list[list[Any]] = [[] for _ in engine.get_lr()]
    trained = set(engine._holdings.trained.values())
    for param, index in engine._holdings.members.items():
        groups[index].append((names.of(param), tuple(param.shape), param in trained))
    return groups


def _pair_groups(engine: "Engine", tensors: Tensors) -> dict[int, int]:
    """For each saved group, the engine's. DeepSpeed drops the empty ones."""
    ours = sorted(set(engine._holdings.group_of.values()))
    if not tensors.files.has_optimizer:
        return dict(enumerate(ours))
    theirs = [i for i, group in enumerate(tensors.files.optimizer(0).groups) if group["params"]]
    listed = sorted(set(engine._holdings.members.values()))
    return dict(zip(theirs, listed if len(theirs) == len(listed) else ours, strict=False))


def _find_strangers(theirs: Iterable[Any], ours: Iterable[Any]) -> str:
    """If each has keys that the other lacks, the saved ones."""
    idle = {*_IDLE_KEYS, *training.LOCAL_KEYS}
    then, now = ({k for k in map(str, keys) if k[:1] != "_"} - idle for keys in (theirs, ours))
    return ", ".join(sorted(then - now)) if now - then else ""


def describe_groups(engine: "Engine", tensors: Tensors) -> list[dict[str, Any]]:
    groups: list[dict[str, Any]] = [{} for _ in engine.get_lr()]
    saved = tensors.files.optimizer(0).groups if tensors.files.has_optimizer else []
    rates = (tensors.files.model(0).get("lr_scheduler") or {}).get("_last_lr", ())
    for theirs, ours in _pair_groups(engine, tensors).items():
        groups[ours] = {"lr": rates[theirs]} if theirs < len(rates) else {}
        for key, value in saved[theirs].items() if saved else ():
            if key not in _UNTAKEN_KEYS and not str(key).startswith("_ds_"):
                groups[ours][key] = value
    return list(take(groups, "the optimizer's settings"))


def rename_key(engine: "Engine", key: str) -> str:
    """DeepSpeed's Adagrad has Adam's word for its sum of squares."""
    return "sum" if key == "exp_avg_sq" and engine._holdings.state_keys() == ["sum"] else key


def _name_optimizer(engine: "Engine", tensors: Tensors) -> str:
    assert engine.optimizer is not None
    keys = {e.key for e in tensors.entries if e.role is Role.OPTIMIZER}
    known = engine._holdings.state_keys()
    if known is not None:
        fits = {rename_key(engine, key) for key in keys} == set(known)
    elif blockwise.is_blockwise(engine.optimizer) != any(map(blockwise.is_its_key, keys)):
        fits = False
    else:
        settings = tensors.files.optimizer(0).groups[0]
        fits = not _find_strangers(settings, engine.optimizer.param_groups[0])
    if fits or not keys:
        return name_rule(engine.optimizer)
    return f"an optimizer that keeps {', '.join(sorted(keys))}"


def _check_positions(engine: "Engine", tensors: Tensors) -> None:
    """Whether stage 0's names have gone to the right tensors, as far as shapes and masters show."""
    keys = {*(engine._holdings.state_keys() or ()), *(entry.key for entry in tensors.entries)}
    for name, rest in tensors.scalars.items():
        if any(torch.is_tensor(rest.get(key)) for key in keys):
            raise Error(explain_misplaced(name))
    if not tensors.files.optimizer(0).masters:
        return
    weights = Tensors(tensors.files)
    copies = {entry.name: entry for entry in weights.entries}
    for entry in tensors.entries:
        if entry.role is Role.WEIGHT and entry.name in copies:
            master, copy = torch.empty(2, min(entry.n_elems, _N_PROBED), device="cpu").float()
            tensors.read_into(master, entry)
            weights.read_into(copy, copies[entry.name])
            if not torch.allclose(master, copy, rtol=2**-7, atol=1e-7, equal_nan=True):
                raise Error(explain_misplaced(entry.name))


def describe_optimizer(engine: "Engine", names: Names, tensors: Tensors) -> dict[str, Any] | None:
    if not tensors.files.has_optimizer:
        return None
    if not tensors.files.is_partitioned:
        _check_positions(engine, tensors)
    pairs, n_groups = _pair_groups(engine, tensors), len(engine.get_lr())
    # Stage 0 lists frozen parameters too, with no state.
    frozen = () if tensors.files.is_partitioned else map(names.of, engine._holdings.others.values())
    idle = set(frozen)
    groups = {
        name: pairs.get(index, max(index, n_groups))
        for index, members in enumerate(tensors.groups)
        for name in members
        if name not in idle
    }
    state = take(tensors.scalars, "the optimizer's state")
    return {"type": _name_optimizer(engine, tensors), "groups": groups, "state": state}


def describe_scheduler(engine: "Engine", tensors: Tensors) -> dict[str, Any] | None:
    if (saved := tensors.files.model(0).get("lr_scheduler")) is None:
        return None
    saved, own = take(saved, "the scheduler's state"), engine.lr_scheduler.state_dict()
    if strangers := _find_strangers(saved, own):
        return {"type": f"a scheduler that keeps {strangers}", "state": saved}
    pairs, n_groups = _pair_groups(engine, tensors), len(engine.get_lr())
    for key, values in saved.items():
        mine = own.get(key)
        is_by_group = isinstance(values, list) and isinstance(mine, list) and len(mine) == n_groups
        if is_by_group and len(values) == len(pairs) < n_groups:
            by_ours = dict(zip(pairs.values(), values, strict=True))
            saved[key] = [by_ours.get(index, value) for index, value in enumerate(mine)]
    if len(saved.get("base_lrs", ())) != len(own.get("base_lrs", ())):
        return {"type": f"a scheduler of {len(saved.get('base_lrs', ()))} groups", "state": saved}
    return {"type": type(engine.lr_scheduler).__name__, "state": saved}


def describe_progress(engine: "Engine", tensors: Tensors) -> dict[str, Any]:
    files = tensors.files
    model, ledger = files.model(0), Ledger(engine._ledger.config)
    ledger.n_updates, ledger.n_skipped = files.step, model["skipped_steps"]
    ledger.n_micro_steps = files.step * engine.gradient_accumulation_steps()
    ledger.n_samples = model.get("global_samples", files.step * engine.train_batch_size())
    wrapper = files.optimizer(0).wrapper if files.has_optimizer else {}
    # Stage 0's wrappers are their own scalers, and have no hysteresis.
    scaler = vars(wrapper["loss_scaler"]) if "loss_scaler" in wrapper else wrapper
    if is_dynamic := "last_overflow_iter" in scaler:
        scaling = ledger.scaling
        scaling.scale = float(scaler["cur_scale"])
        scaling.n_clean_updates = scaler["cur_iter"] - scaler["last_overflow_iter"] - 1
        scaling.hysteresis_left = scaler.get("cur_hysteresis", scaling.hysteresis_left)
    books = ledger.state_dict()
    return {"ledger": books, "is_fp16": is_dynamic, "is_accumulating": False, "loader": None}

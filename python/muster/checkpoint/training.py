"""The optimizer's settings and counters, the scheduler, the ledger and the loader: as records of a
checkpoint, checked against an engine, and put back."""

from typing import TYPE_CHECKING, Any

from torch import Tensor
from torch.utils._pytree import tree_leaves

from muster.checkpoint.names import Names
from muster.checkpoint.talk import as_tensor, digest, exchange, find_alike_among, warn
from muster.checkpoint.values import pack, unpack
from muster.native.library import Error
from muster.optim.classes import name_rule
from muster.zero import blockwise
from muster.zero.holdings import Holding

if TYPE_CHECKING:
    from muster.engine import Engine

# They describe this job's layout or its device, and not the training.
LOCAL_KEYS = ("params", "param_names", "shard", "foreach", "fused", "capturable")
AFRESH = "pass load_optimizer_states=False to start that state afresh"
UNFINISHED = "in the middle of an accumulation, whose gradients so far no checkpoint holds"


def find_groups(engine: "Engine", names: Names) -> dict[str, int]:
    holdings = engine._holdings
    return {names.of(param): holdings.group_of[name] for name, param in holdings.trained.items()}


def _is_bulky(value: Any) -> bool:
    return any(isinstance(leaf, Tensor) and leaf.numel() > 1 for leaf in tree_leaves(value))


def _list_discordant(engine: "Engine", names: Names, parts: list[tuple[Holding, Any]]) -> list[str]:
    """The parameters whose parts differ in their extras, so that none can stand for all."""
    holdings, mesh = engine._holdings, engine._mesh
    found: dict[str, list[int]] = {name: [] for name in holdings.trained}
    with mesh.together():
        for held, extra in parts:
            found[held.name].append(digest(as_tensor(pack(extra, "optimizer.state")[0])))
    alike = find_alike_among(mesh, list(found.values()))
    params = holdings.trained.values()
    return [names.of(param) for param, is_alike in zip(params, alike, strict=True) if not is_alike]


def gather_extras(engine: "Engine", names: Names) -> dict[str, Any]:
    """What the optimizer's record says of its state without its arrays. All ranks call it."""
    mesh, stage = engine._mesh, engine.zero_optimization_stage()
    is_sharded = stage > 0 and mesh.n_ranks > 1
    with mesh.together():
        parts = list(engine._holdings.state_extras())
        state = {names.of(held.param): extra for held, extra in parts if held.offset == 0}
        cut = [names.of(h.param) for h, _ in parts if h.offset == 0 and h.n_elems < h.param.numel()]
        packed = pack((state, cut), "optimizer.state")[0] if is_sharded else b""
    if is_sharded:
        shares = [unpack(p, "optimizer.state", allows_pickle=True) for p in exchange(mesh, packed)]
        state = {name: extra for share, _ in shares for name, extra in share.items()}
        cut = [name for _, share in shares for name in share]
    is_clients = stage > 0 and engine.optimizer and engine._holdings.state_keys() is None
    lost = _list_discordant(engine, names, parts) if is_clients else []
    if lost and mesh.rank == 0:
        warn(f"{_explain_loss(lost[0], state)}; loading will need load_optimizer_states=False")
    common = {key for name in cut for key, value in state[name].items() if _is_bulky(value)}
    return {"state": state, "lost": lost, "common": sorted(common, key=str)}


def _explain_loss(name: str, state: dict[str, Any]) -> str:
    keys = ", ".join(repr(key) for key in state.get(name, ()) if key != "step")
    return (
        f"the optimizer's state {keys} of {name!r} cannot be cut by element, and is not saved whole"
    )


def check_extras(engine: "Engine", names: Names, saved: dict[str, Any], was_sharded: bool) -> None:
    """Every part of a parameter gets the same extras, which is wrong for those that describe it."""
    state = saved["state"]
    faults = [_explain_loss(name, state) for name in saved.get("lost", ())]
    # A save that has no such list has kept the first part's extras, unchecked.
    is_doubtful = was_sharded and "lost" not in saved
    for held, _ in engine._holdings.state_extras():
        name, is_cut = names.of(held.param), held.n_elems < held.param.numel()
        for key, value in state.get(name, {}).items() if is_cut or is_doubtful else ():
            is_handled = blockwise.is_blockwise(engine.optimizer) or key in saved.get("common", ())
            if _is_bulky(value) and not is_handled:
                faults.append(f"the optimizer's state {key!r} of {name!r} cannot be cut by element")
    if faults:
        raise Error(f"{faults[0]}; {AFRESH}")


def record(engine: "Engine", names: Names, extras: dict[str, Any]) -> dict[str, Any]:
    optimizer, scheduler = engine.optimizer, engine.lr_scheduler
    records: dict[str, Any] = {
        "progress": {
            "ledger": engine._ledger.state_dict(),
            "is_fp16": engine.fp16_enabled(),
            "is_accumulating": engine._is_accumulating,
            "loader": None if engine._loader is None else engine._loader._tell(),
            "bucket_order": engine._holdings.bucket_order(),
        }
    }
    if optimizer is not None:
        records["groups"] = [
            {key: value for key, value in group.items() if key not in LOCAL_KEYS}
            for group in optimizer.param_groups
        ]
        groups = find_groups(engine, names)
        records["optimizer"] = {"type": name_rule(optimizer), "groups": groups, **extras}
    if hasattr(scheduler, "state_dict"):
        records["scheduler"] = {"type": type(scheduler).__name__, "state": scheduler.state_dict()}
    return records


def _name_group(index: int | None) -> str:
    return "not trained" if index is None else f"in the optimizer's group {index}"


def check_optimizer(engine: "Engine", now: dict[str, int], saved: Any, keys: set[str]) -> None:
    """``now`` has each trained parameter's group, and ``keys`` are those of the saved arrays."""
    assert engine.optimizer, "an engine with none loads none"
    kind, known = name_rule(engine.optimizer), engine._holdings.state_keys()
    if saved is None:
        faults = ["it holds no optimizer's state"]
    elif saved["type"] != kind:
        faults = [f"it holds the state of {saved['type']}, but this engine's optimizer is {kind}"]
    else:
        then = saved["groups"]
        faults = [
            f"{name!r} was {_name_group(then.get(name))}, and is now {_name_group(now.get(name))}"
            for name in then | now
            if then.get(name) != now.get(name)
        ]
        strange = [] if known is None else sorted(keys - set(known))
        faults += [f"it holds {key!r}, which this engine's {kind} does not keep" for key in strange]
    if faults:
        raise Error(f"{faults[0]}; {AFRESH}")


def check_scheduler(engine: "Engine", saved: Any, groups: list[Any]) -> None:
    kind, n_groups = type(engine.lr_scheduler).__name__, len(engine.get_lr())
    if saved["type"] != kind:
        fault = f"it holds the state of {saved['type']}, but this engine's scheduler is {kind}"
    elif len(groups) != n_groups:
        fault = f"its scheduler drove {len(groups)} groups, and this one drives {n_groups}"
    else:
        return
    raise Error(f"{fault}; pass load_lr_scheduler_states=False to start the schedule afresh")


def restore_settings(engine: "Engine", records: dict[str, Any]) -> None:
    """Rates go with the scheduler, if there is one, and other settings with the optimizer."""
    scheduler = engine.lr_scheduler
    loads_rates = ("optimizer" if scheduler is None else "scheduler") in records
    groups = engine.optimizer.param_groups if engine.optimizer else []
    for group, saved in zip(groups, records.get("groups", []), strict=False):
        for key, value in saved.items():
            if not (loads_rates if str(key).split("_")[-1] == "lr" else "optimizer" in records):
                continue
            # A captured graph, or a scheduler, may hold on to the tensor.
            if isinstance(found := group.get(key), Tensor) and found.dim() == 0:
                found.fill_(value)
            else:
                group[key] = value
    if "scheduler" in records:
        scheduler.load_state_dict(records["scheduler"]["state"])


def restore_progress(engine: "Engine", saved: dict[str, Any]) -> list[str]:
    """Returns warnings."""
    engine._ledger.resume(saved["ledger"], saved["is_fp16"])
    warnings = []
    if saved["is_accumulating"]:
        warnings += [f"it was saved {UNFINISHED}; that update starts again, with the next batch"]
    if (loader := engine._loader) is not None and (position := saved["loader"]):
        n_then, n_now = position["n_samples"], loader._tell()["n_samples"]
        loader._seek(position["epoch"], position["n_spent"] if n_then == n_now else 0)
        if n_then != n_now:
            warnings += [f"training_data had {n_then} samples, not {n_now}; its pass starts again"]
    return warnings

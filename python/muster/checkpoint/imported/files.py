"""The files of a tag, each opened when it is first needed.

The model file has the state dict, the counters and the client's state; stage 3 has one for each
rank. The optimizer is in it at stage 0, and otherwise in a file for each rank.
"""

import fnmatch
import os
from typing import Any, NamedTuple

from torch import Tensor

from muster.checkpoint import unpickling
from muster.native import store
from muster.native.library import Error

_MODEL = "mp_rank_00_model_states.pt"
_RANKS_MODEL = "zero_pp_rank_{}_mp_rank_00_model_states.pt"
_OPTIMIZER = "zero_pp_rank_{}_mp_rank_00_optim_states.pt"
_MASTERS = ("single_partition_of_fp32_groups", "fp32_flat_groups", "fp32_groups_flat")
_OWN_KEYS = """module buffer_names optimizer param_shapes frozen_param_shapes shared_params
frozen_param_fragments lr_scheduler data_sampler random_ltd sparse_tensor_module_names
csr_tensor_module_names skipped_steps global_steps global_samples dp_world_size mp_world_size
checkpoint_parallel_dimensions universal_checkpoint_info ds_config ds_version"""


class SavedOptimizer(NamedTuple):
    """One rank's. The tensors that it updated are numbered through all of its groups."""

    wrapper: dict[str, Any]  # DeepSpeed's own state
    groups: list[dict[str, Any]]
    states: list[dict[str, Any]]
    masters: list[Tensor]  # none, if it updated the model's own

    @staticmethod
    def parse(wrapper: dict[str, Any]) -> "SavedOptimizer":
        inner = wrapper.get("base_optimizer_state", wrapper.get("optimizer_state_dict", wrapper))
        unfused = [master for group in wrapper.get("fp32_groups", ()) for master in group]
        masters = next((wrapper[key] for key in _MASTERS if key in wrapper), unfused)
        # elastic_checkpoint keeps each group's state, and none of its settings.
        if isinstance(inner, list):
            return SavedOptimizer(wrapper, [{"params": [0]} for _ in inner], inner, masters)
        groups = inner["param_groups"]
        states = [inner["state"].get(index, {}) for group in groups for index in group["params"]]
        return SavedOptimizer(wrapper, groups, states, masters)

    def list_steps(self) -> list[float]:
        return [float(state.get("step", 0)) for state in self.states]


class Files:
    """``id`` tells one save from another."""

    def __init__(self, path: str, allows_pickle: bool) -> None:
        self.path = path
        self._allows_pickle = allows_pickle
        self._names = os.listdir(path)
        self._models: dict[int, dict[str, Any]] = {}
        self._optimizers: dict[int, SavedOptimizer] = {}
        self._model_name = self._choose(_MODEL, _RANKS_MODEL) or _MODEL
        self._optimizer_name = self._choose(_OPTIMIZER, f"bf16_{_OPTIMIZER}")
        self.is_striped = self._model_name == _RANKS_MODEL
        first = self.model(0)
        if first.get("mp_world_size", 1) != 1:
            raise Error(f"{path} is of a tensor-parallel model, which muster does not read")
        self.step = int(first["global_steps"])
        self.id = f"of DeepSpeed's, of {os.path.getsize(self.locate_model(0))} bytes"
        self.is_partitioned = first.get("param_shapes") is not None
        if self.is_striped and not (self.is_partitioned and self._optimizer_name):
            raise Error(f"{path} has no *_optim_states.pt, where stage 3 keeps the weights")
        self.has_optimizer = bool(
            self._optimizer_name if self.is_partitioned else first.get("optimizer")
        )
        self.n_ranks = self._count_ranks() if self.is_partitioned and self.has_optimizer else 1

    def _choose(self, *forms: str) -> str | None:
        found = [form for form in forms if fnmatch.filter(self._names, form.format("*"))]
        if len(found) > 1:
            both = " and ".join(form.format("*") for form in found)
            raise Error(f"{self.path} holds two of DeepSpeed's saves ({both}); move one away")
        return found[0] if found else None

    def _count_ranks(self) -> int:
        count = self.optimizer(0).wrapper["partition_count"]
        if len(counts := set(count if isinstance(count, list) else [count])) != 1:
            raise Error(f"{self.path} is of a mixture of experts, which muster does not read")
        return int(counts.pop())

    def _read(self, path: str, key: str) -> dict[str, Any]:
        if not os.path.isfile(path):
            raise Error(f"{path} is missing")
        try:
            content = unpickling.map_file(path, self._allows_pickle)
        except (Error, OSError) as error:
            raise Error(f"cannot load {path}: {error}") from None
        except Exception as error:
            cause = ascii(str(error).split(". ")[0][:200])
            raise Error(f"{path} is cut short, damaged or no zip of torch.save: {cause}") from None
        if not isinstance(content, dict) or key not in content:
            raise Error(f"{path} is not as DeepSpeed writes it: it has no {key!r}")
        return content

    def locate_model(self, rank: int) -> str:
        return os.path.join(self.path, self._model_name.format(rank))

    def locate_optimizer(self, rank: int) -> str:
        name = self._optimizer_name if self.is_partitioned else self._model_name
        return os.path.join(self.path, (name or _OPTIMIZER).format(rank))

    def model(self, rank: int) -> dict[str, Any]:
        rank = rank if self.is_striped else 0
        if rank not in self._models:
            content = self._read(self.locate_model(rank), "global_steps")
            if rank > 0 and content["global_steps"] != self.step:
                raise Error(f"{self.locate_model(rank)} is of another save than rank 0's")
            self._models[rank] = content
        return self._models[rank]

    def optimizer(self, rank: int) -> SavedOptimizer:
        if rank not in self._optimizers:
            path, key = self.locate_optimizer(rank), "optimizer_state_dict"
            state = (
                self._read(path, key)[key] if self.is_partitioned else self.model(0)["optimizer"]
            )
            saved = SavedOptimizer.parse(state)
            if rank > 0 and saved.list_steps() != self.optimizer(0).list_steps():
                raise Error(f"{path} is of another save than rank 0's")
            self._optimizers[rank] = saved
        return self._optimizers[rank]

    @property
    def stage(self) -> int:
        if not self.is_partitioned:
            return 0
        # It is what the script gave, which may be a path.
        config = self.model(0).get("ds_config")
        zero = config.get("zero_optimization") if isinstance(config, dict) else None
        configured = zero.get("stage") if isinstance(zero, dict) else None
        wrapper = self.optimizer(0).wrapper if self.has_optimizer else {}
        return int(wrapper.get("zero_stage") or configured or 1)

    def take_client_state(self, rank: int) -> dict[Any, Any]:
        own = _OWN_KEYS.split()
        items = (item for item in self.model(rank).items() if item[0] not in own)
        return {key: unpickling.take(value, f"client_state[{key!r}]") for key, value in items}


def open_tag(path: str, allows_pickle: bool) -> store.Checkpoint | Files:
    """Whichever kind of checkpoint the folder holds."""
    return Files(path, allows_pickle) if store.is_deepspeeds(path) else store.Checkpoint(path)

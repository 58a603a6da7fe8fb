"""The user's model: which parameters are trained, and whether they stay as they were."""

import warnings
from collections.abc import Iterator

import torch
from torch.nn import Module, Parameter
from torch.optim import Optimizer

from muster.native.library import Error
from muster.share import Share
from muster.zero.portion import find_portion, is_stand_in


class Roster:
    """The model's parameters in their order of registration, a tied one under its first name; then
    any others that the optimizer has."""

    def __init__(self, model: Module, optimizer: Optimizer | None, share: Share) -> None:
        self.share = share
        names = {param: name for name, param in model.named_parameters()}
        self.groups: dict[Parameter, int] = {}
        for index, group in enumerate(optimizer.param_groups if optimizer else []):
            for position, param in enumerate(group["params"]):
                names.setdefault(param, f"param_groups[{index}][{position}]")
                self.groups[param] = index
        # Names end up in messages, where a control character must stay text.
        self._all = {n if n.isprintable() else ascii(n): p for p, n in names.items()}
        self.trained = {n: p for n, p in self._all.items() if p.requires_grad and p in self.groups}
        self.others = {n: p for n, p in self._all.items() if n not in self.trained}
        self.model = model
        in_model = set(model.parameters())
        self._members = {n: p for n, p in self.trained.items() if p in in_model}
        self._has_warned_of_freezing = False
        self._frozen = [(n, p) for n, p in self.others.items() if p in self.groups]
        for name, param in self._all.items():
            _check_is_plain(name, param)
        if optimizer and not any(param.numel() for param in self.trained.values()):
            if share.replicas.is_part:
                raise Error("this stage has nothing to train; divide the layers otherwise")
            raise Error(
                "there is nothing to train: none of the optimizer's parameters needs a grad"
            )

    def describe(self) -> str:
        """In the form of src/engine/difference.h."""
        lines = []
        for name, param in self._all.items():
            role = f"in group {self.groups[param]}" if name in self.trained else "not trained"
            dtype = str(param.dtype).removeprefix("torch.")
            lines.append(f"parameter {name!r}\t{list(param.shape)} {dtype}, {role},\n")
        return "".join(lines)

    def list_warnings(self) -> Iterator[str]:
        yield from self.share.list_warnings(self._all.values())
        strays = [name for name, param in self.others.items() if param.requires_grad]
        if strays and self.trained:
            yield (
                f"{len(strays)} parameters, from {strays[0]}, need gradients but are not in the "
                "optimizer, so muster will neither average their gradients nor update them"
            )
        owners: dict[int, str] = {}
        for name, param in self.trained.items():
            if not param.numel() or find_portion(param):
                continue
            if (owner := owners.setdefault(param.data_ptr(), name)) != name:
                yield (
                    f"parameters {owner} and {name} share memory but will be "
                    "trained apart; to tie them, use one Parameter for both"
                )

    def require_still_frozen(self) -> None:
        """A parameter that was frozen has no place in the layout, and would never be updated."""
        for name, param in self._frozen:
            if param.requires_grad:
                raise Error(
                    f"parameter {name} was frozen at muster.initialize and needs a gradient now; "
                    "initialize again, with a new optimizer"
                )

    def require_still_present(self) -> None:
        """Otherwise the engine would go on updating tensors that the model no longer uses."""
        present = set(self.model.parameters())
        for name, param in self._members.items():
            if param not in present:
                raise Error(
                    f"parameter {name} has been replaced since muster.initialize, as by "
                    "load_state_dict(assign=True); copy into it instead, or initialize again"
                )
            if not param.requires_grad and not self._has_warned_of_freezing:
                self._has_warned_of_freezing = True
                warnings.warn(
                    f"parameter {name} was frozen after muster.initialize, so weight decay and "
                    "momentum still move it; to stop that, set its group's lr to 0",
                    stacklevel=5,
                )


def _check_is_plain(name: str, param: Parameter) -> None:
    if torch.nn.parameter.is_lazy(param):
        raise Error(f"parameter {name} has no shape yet; run the model once before initialize")
    if is_stand_in(param):
        raise Error(f"parameter {name} was made from a sharded one; do that in muster.zero.Init")
    if param.is_meta:
        raise Error(f"parameter {name} is on the meta device; load its weights before initialize")
    if param.layout is not torch.strided or hasattr(param, "__tensor_flatten__"):
        raise Error(f"parameter {name} is not a plain dense tensor, which muster needs")

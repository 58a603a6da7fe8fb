"""The user's model: which parameters are trained, and getting the rest ready on every rank."""

from collections.abc import Iterator

import torch
from torch.nn import Module, Parameter
from torch.optim import Optimizer

from muster.mesh import Mesh
from muster.native.library import TYPES, Error
from muster.native.plan import Storage


class Roster:
    """The model's parameters in their order of registration, a tied one under its first name; then
    any others that the optimizer has."""

    def __init__(self, model: Module, optimizer: Optimizer | None) -> None:
        names = {param: name for name, param in model.named_parameters()}
        self._groups: dict[Parameter, int] = {}
        for index, group in enumerate(optimizer.param_groups if optimizer else []):
            for position, param in enumerate(group["params"]):
                names.setdefault(param, f"param_groups[{index}][{position}]")
                self._groups[param] = index
        # Names end up in messages, where a control character must stay text.
        self._all = {n if n.isprintable() else ascii(n): p for p, n in names.items()}
        self.trained = {n: p for n, p in self._all.items() if p.requires_grad and p in self._groups}
        self.others = {n: p for n, p in self._all.items() if n not in self.trained}
        self._frozen = [(n, p) for n, p in self.others.items() if p in self._groups]
        for name, param in self._all.items():
            _check_is_plain(name, param)
        if optimizer and not any(param.numel() for param in self.trained.values()):
            raise Error(
                "there is nothing to train: none of the optimizer's parameters needs a grad"
            )

    def describe(self) -> str:
        """In the form of src/engine/difference.h."""
        lines = []
        for name, param in self._all.items():
            role = f"in group {self._groups[param]}" if name in self.trained else "not trained"
            dtype = str(param.dtype).removeprefix("torch.")
            lines.append(f"parameter {name!r}\t{list(param.shape)} {dtype}, {role},\n")
        return "".join(lines)

    def find_aliases(self) -> Iterator[str]:
        """Warnings about parameters that look tied, but are two."""
        owners: dict[int, str] = {}
        for name, param in self.trained.items():
            if param.numel() and (owner := owners.setdefault(param.data_ptr(), name)) != name:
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


def _check_is_plain(name: str, param: Parameter) -> None:
    if torch.nn.parameter.is_lazy(param):
        raise Error(f"parameter {name} has no shape yet; run the model once before initialize")
    if param.is_meta:
        raise Error(f"parameter {name} is on the meta device; load its weights before initialize")
    if param.layout is not torch.strided or hasattr(param, "__tensor_flatten__"):
        raise Error(f"parameter {name} is not a plain dense tensor, which muster needs")


def place(model: Module, roster: Roster, storage: Storage, mesh: Mesh) -> None:
    """Casts the parameters and moves them to the device. Buffers move, and keep their type."""
    device = mesh.device.torch_device
    for param in (*roster.trained.values(), *roster.others.values()):
        if storage.casts_model and param.dtype in (*TYPES, torch.float64):
            param.data = param.data.to(device, storage.weight_dtype)
    model.to(device)
    # The trained ones are shared later, a slab at a time.
    for param in roster.others.values():
        param.data = param.data.to(device)
        mesh.broadcast(param.data)

"""A sharded parameter: this rank's portion of it, and how it behaves while it is not whole.

An absent parameter keeps its shape, type and device, but its data is one NaN, and its class
intercepts every use. So a use that no hook foresaw gathers it or fails, and is never wrong.
"""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd.graph import increment_version
from torch.nn import Parameter
from torch.utils._pytree import tree_leaves, tree_map_only

from muster.mesh import Mesh
from muster.native.library import TYPES, Error

SAME_PARAMS = "all must use the same sharded parameters, in the same order"


class Keeper:
    """Who decides when a portion's parameter is whole: an engine, or ``muster.zero.Init``."""

    advice = (
        "read or change it inside muster.zero.GatheredParameters on every rank; or, to use it in "
        "making other modules, do that inside muster.zero.Init too"
    )

    def is_running(self) -> bool:
        """Whether a forward or a backward is."""
        return False

    def can_convert(self) -> bool:
        """Whether its parameters may be cast or moved while they are absent."""
        return False

    def gathers_for_copies(self) -> bool:
        """Whether all ranks can be expected to deep-copy the same absent parameters."""
        return False

    def summon(self, operands: Sequence[Tensor]) -> None:
        """Makes its own among them whole, if all ranks can be expected to ask for that."""

    def pin(self, param: Tensor) -> None:
        """Autograd will want the parameter. All ranks call it."""

    def foresee(self, param: Tensor) -> None:
        """Autograd may want it."""

    def note_loan(self, change: int) -> None:
        """GatheredParameters has taken one of its parameters, or given one back."""

    def note_change(self) -> None:
        """A portion has been written to."""

    def retire(self) -> None:
        """Another is taking its parameters over."""


class Portion:
    """``parts`` are flat tensors of ``dtype``, each with its offset in the parameter."""

    def __init__(
        self,
        name: str,
        param: Tensor,
        parts: list[tuple[int, Tensor]],
        dtype: torch.dtype,
        mesh: Mesh,
    ) -> None:
        self.name = name
        self.parts = parts
        self.mesh = mesh
        self.keeper = Keeper()
        self.is_lent = False
        self._dtype = dtype
        self._offered: Tensor | None = None
        self._nothing = _nothing_like(param, param.shape)
        vars(param)["_muster_portion"] = self
        self.offer(param, None)

    def __reduce__(self) -> tuple[Any, ...]:
        """A parameter is pickled only while it is whole, and its copy is an ordinary one."""
        return type(None), ()

    def offer(self, param: Tensor, data: Tensor | None) -> None:
        """Makes the parameter whole with that data, or absent; if it is on loan, on its return."""
        self._offered = data
        if not self.is_lent:
            _set_data(param, self._nothing if data is None else data, is_absent=data is None)

    def lend(self, param: Tensor) -> None:
        """Makes it whole until ``take_back``. All ranks call it."""
        _set_data(param, self.read() if self._offered is None else self._offered.clone())
        self.is_lent = True
        self.keeper.note_loan(1)

    def take_back(self, param: Tensor) -> None:
        self.is_lent = False
        self.offer(param, self._offered)
        self.keeper.note_loan(-1)

    def dissolve(self, param: Tensor) -> None:
        """Makes the parameter an ordinary one again. All ranks call it."""
        _set_data(param, self.read() if is_absent(param) else param.data)
        del vars(param)["_muster_portion"]

    def convert(self, param: Tensor, like: Tensor) -> None:
        """Gives it another's type and device. The parts stay in their memory."""
        self._dtype = like.dtype
        self.parts = [(offset, part.to(like.dtype)) for offset, part in self.parts]
        self._nothing = _nothing_like(like, self._nothing.shape)
        self.offer(param, None)

    def describe(self) -> str:
        return f"a sharded parameter\t{self.name} {list(self._nothing.shape)}\n"

    def read(self) -> Tensor:
        """A new, whole tensor. All ranks call it."""
        n_bytes = self._nothing.numel() * self._dtype.itemsize
        # A sum of integers, of which one at most is not zero, changes no bit.
        device = self.mesh.device.torch_device
        words = torch.zeros((n_bytes + 3) // 4, dtype=torch.int32, device=device)
        whole = words.view(torch.uint8)[:n_bytes].view(self._dtype)
        for part, place in self._pair_parts(whole):
            place.copy_(part)
        if self.mesh.n_ranks > 1:
            dist.all_reduce(words, group=self.mesh.group)
        return whole.view(self._nothing.shape).to(self._nothing)

    def _pair_parts(self, whole: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        flat = whole.detach().reshape(-1)
        return ((part, flat.narrow(0, offset, len(part))) for offset, part in self.parts)

    def keep(self, whole: Tensor) -> None:
        """Takes this rank's parts from a whole tensor."""
        for part, new in self._pair_parts(whole):
            part.copy_(new)
        if self._offered is not None and self._offered is not whole:
            self._offered.copy_(whole)

    def differs_from(self, whole: Tensor) -> bool:
        pairs = self._pair_parts(whole)
        return not all(torch.equal(torch.empty_like(new).copy_(part), new) for part, new in pairs)

    def require_same_shape(self, whole: Tensor) -> None:
        if whole.shape != self._nothing.shape:
            raise Error(
                f"parameter {self.name} has become {tuple(whole.shape)} while it was gathered; "
                "resize it inside muster.zero.Init, before muster.initialize"
            )


def _nothing_like(like: Tensor, shape: torch.Size) -> Tensor:
    with unguarded():
        return like.new_full((), torch.nan).expand(shape)


def _set_data(param: Tensor, data: Tensor, is_absent: bool = False) -> None:
    param.__class__ = Parameter
    param.data = data
    if is_absent:
        param.__class__ = ShardedParameter


def find_portion(param: Tensor) -> Portion | None:
    return vars(param).get("_muster_portion")


def portion_of(param: Tensor) -> Portion:
    portion: Portion = vars(param)["_muster_portion"]
    return portion


def can_shard(param: Tensor) -> bool:
    """Quantised weights carry state that only their own class understands."""
    is_plain = type(param) in (Parameter, ShardedParameter)
    return is_plain and param.dtype in (*TYPES, torch.float64) and not param.is_meta


def is_absent(param: Tensor) -> bool:
    return type(param) is ShardedParameter


@contextlib.contextmanager
def unguarded() -> Iterator[None]:
    """Inside it an absent parameter is the plain tensor of its NaN, and far quicker to ask."""
    with torch._C.DisableTorchFunctionSubclass():
        yield


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """For moving weights about, in whatever mode the user's code is."""
    with torch.inference_mode(False), torch.no_grad():
        yield


# Whatever needs no values.
_HARMLESS = re.compile(
    r"new_.*|.*_like|is_(?!nonzero).*|shape|dtype|device|layout|ndim|itemsize|nbytes|names|size|dim"
    r"|ndimension|numel|nelement|element_size|get_device|__len__|__hash__|__dir__|result_type"
    r"|requires_grad_?|_?grad(_fn|_dtype)?|retains_grad|output_nr|_version|_base|_is_.*|.*_hooks?"
    r"|_has_compatible_shallow_copy_type"
)
_CONVERSIONS = ("to", "cpu", "cuda", "xpu", "float", "double", "half", "bfloat16")


def _name_of(func: Any) -> str:
    is_property = func.__name__ in ("__get__", "__set__")
    return str(getattr(func.__self__, "__name__", "") if is_property else func.__name__)


def _convert(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor | None:
    """What a cast or a move gives, if that needs no values. ``Module.to`` then assigns it."""
    tensor: Tensor = args[0]
    with unguarded():
        probe = tensor.new_empty(0)
        result = func(probe, *args[1:], **kwargs)
    if result is probe:
        return tensor
    param = _owner(tensor)
    can_convert = portion_of(param).keeper.can_convert() and result.is_floating_point()
    return _make_stand_in(param, result) if can_convert and not result.is_meta else None


def _copy_in(param: Tensor, source: Tensor) -> None:
    """So that ``load_state_dict`` works. Rank 0's values count, as they do at the start."""
    portion = portion_of(param)
    portion.mesh.require_same(portion.describe(), SAME_PARAMS)
    with quietly():
        whole = param.new_empty(param.shape, device=portion.mesh.device.torch_device).copy_(source)
        portion.mesh.broadcast(whole)
        portion.keep(whole)
        increment_version(param)
    portion.keeper.note_change()


def _summon(operands: list[Tensor]) -> None:
    absent = list(filter(is_absent, operands))
    for keeper in dict.fromkeys(portion_of(param).keeper for param in absent):
        keeper.summon(operands)
    for portion in map(portion_of, filter(is_absent, absent)):
        raise Error(f"parameter {portion.name} is sharded; {portion.keeper.advice}")


def _make_stand_in(param: Tensor, like: Tensor) -> Tensor:
    """The ``.data`` of an absent parameter, so that a state dict can be made, for its names and
    shapes, but not be saved as NaN."""
    stand_in = Tensor._make_subclass(ShardedParameter, _nothing_like(like, param.shape))
    vars(stand_in)["_muster_owner"] = param
    return stand_in


def is_stand_in(tensor: Tensor) -> bool:
    return "_muster_owner" in vars(tensor)


def _owner(value: Any) -> Any:
    return vars(value).get("_muster_owner", value) if is_absent(value) else value


def _resolve(stand_in: Tensor) -> Tensor:
    """Once its parameter is whole."""
    whole: Tensor = _owner(stand_in).data
    return whole.to(stand_in.device, stand_in.dtype)


def _use(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    used = (_owner(leaf) for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor))
    _summon(list(dict.fromkeys(used)))
    args, kwargs = tree_map_only(ShardedParameter, _resolve, (args, kwargs))
    return func(*args, **kwargs)


class ShardedParameter(Parameter):
    """The class of a parameter while it is absent, and of its stand-ins."""

    @classmethod
    def __torch_function__(cls, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = _name_of(func), kwargs or {}
        if _HARMLESS.fullmatch(name):
            with unguarded():
                return func(*args, **kwargs)
        first = _owner(args[0]) if args else None
        if first is None or not is_absent(first):
            return _use(func, args, kwargs)
        if name in _CONVERSIONS and (converted := _convert(func, args, kwargs)) is not None:
            return converted
        if func.__name__ == "__set__" and args[0] is first and _owner(args[1]) is first:
            if args[1] is not first:
                portion_of(first).convert(first, args[1])
            return None
        if portion_of(first).keeper.is_running():
            return _use(func, args, kwargs)
        if name in ("data", "detach") and len(args) == 1:
            return _make_stand_in(first, args[0])
        # save_pretrained sorts tensors by their storage, also on the ranks that write nothing.
        if name == "untyped_storage" and is_stand_in(args[0]):
            with unguarded():
                return func(*args)
        if name == "copy_":
            _copy_in(first, args[1])
            return args[0]
        return _use(func, args, kwargs)

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"Sharded parameter of shape {tuple(self.shape)} and {self.dtype}"

    def __deepcopy__(self, memo: Any) -> Any:
        if (portion := find_portion(self)) and portion.keeper.gathers_for_copies():
            portion.mesh.require_same(portion.describe(), SAME_PARAMS)
            return Parameter(portion.read(), self.requires_grad)
        return _use(lambda whole: whole.__deepcopy__(memo), [self], {})

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _use(lambda whole: whole.__reduce_ex__(protocol), [self], {})

"""A sharded parameter: this rank's portion of it, and how it behaves while it is not whole.

An absent parameter keeps its shape, type and device, but its data is one NaN, and its class
intercepts every use. So a use that no hook foresaw gathers it or fails, and is never wrong.
"""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd.graph import increment_version
from torch.nn import Parameter
from torch.utils._pytree import tree_leaves, tree_map_only

from muster.mesh import Mesh
from muster.native.library import TYPES, Error

# Inside it, an absent parameter is the plain tensor of its NaN.
unguarded: Callable[[], contextlib.AbstractContextManager[None]]
unguarded = torch._C.DisableTorchFunctionSubclass  # type: ignore[assignment, unused-ignore]

SAME_PARAMS = "all must use the same sharded parameters, in the same order"


class Keeper(Protocol):
    """Who decides when a portion's parameter is whole: an engine, or ``muster.zero.Init``."""

    def is_running(self) -> bool:
        """Whether a forward or a backward is."""

    def summon(self, operands: Sequence[Tensor]) -> None:
        """Makes its own among them whole, if all ranks can be expected to ask for that."""

    def note_loan(self, change: int) -> None:
        """GatheredParameters has taken one of its parameters, or given one back."""

    def note_change(self) -> None:
        """A portion has been written to."""

    def retire(self) -> None:
        """Another is taking its parameters over."""


class Portion:
    """``parts`` are flat tensors, each with its offset in the parameter."""

    def __init__(
        self, name: str, param: Tensor, parts: list[tuple[int, Tensor]], mesh: Mesh
    ) -> None:
        self.name = name
        self.parts = parts
        self.mesh = mesh
        self.keeper: Keeper | None = None
        self.is_lent = False
        self._offered: Tensor | None = None
        with unguarded():
            self._nothing = param.new_full((), torch.nan).expand(param.shape)
        vars(param)["_muster_portion"] = self

    def __reduce__(self) -> tuple[Any, ...]:
        """A parameter is pickled only while it is whole, and its copy is an ordinary one."""
        return type(None), ()

    def hide(self, param: Tensor) -> None:
        self.show(param, self._nothing)
        param.__class__ = ShardedParameter

    def show(self, param: Tensor, data: Tensor) -> None:
        param.__class__ = Parameter
        param.data = data

    def offer(self, param: Tensor, data: Tensor | None) -> None:
        """Shows or hides the parameter; if it is on loan, once it comes back."""
        self._offered = data
        if self.is_lent:
            return
        if data is None:
            self.hide(param)
        else:
            self.show(param, data)

    def lend(self, param: Tensor) -> None:
        """Makes it whole until ``take_back``. All ranks call it."""
        self.show(param, self.read())
        self.is_lent = True
        if self.keeper:
            self.keeper.note_loan(1)

    def take_back(self, param: Tensor) -> None:
        self.is_lent = False
        self.offer(param, self._offered)
        if self.keeper:
            self.keeper.note_loan(-1)

    def dissolve(self, param: Tensor, data: Tensor) -> None:
        """Makes the parameter an ordinary one again."""
        self.show(param, data)
        del vars(param)["_muster_portion"]

    def describe(self) -> str:
        return f"a sharded parameter\t{self.name} {list(self._nothing.shape)}\n"

    def read(self) -> Tensor:
        """A new, whole tensor. All ranks call it."""
        like = self._nothing
        # A sum of integers, of which one at most is not zero, changes no bit.
        words = like.new_zeros((like.nbytes + 3) // 4, dtype=torch.int32)
        whole = words.view(torch.uint8)[: like.nbytes].view(like.dtype)
        for offset, part in self.parts:
            whole.narrow(0, offset, len(part)).copy_(part)
        if self.mesh.n_ranks > 1:
            dist.all_reduce(words, group=self.mesh.group)
        return whole.view(like.shape)

    def _pair_parts(self, whole: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        flat = whole.detach().reshape(-1)
        return ((part, flat.narrow(0, offset, len(part))) for offset, part in self.parts)

    def keep(self, whole: Tensor) -> None:
        """Takes this rank's parts from a whole tensor."""
        for part, new in self._pair_parts(whole):
            part.copy_(new)

    def differs_from(self, whole: Tensor) -> bool:
        pairs = self._pair_parts(whole)
        return not all(torch.equal(torch.empty_like(new).copy_(part), new) for part, new in pairs)

    def require_same_kind(self, whole: Tensor) -> None:
        if whole.shape != self._nothing.shape:
            raise Error(
                f"parameter {self.name} has become {tuple(whole.shape)} while it was gathered; "
                "to resize it, make a new one inside muster.zero.Init, before muster.initialize"
            )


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
    return isinstance(param, _Absent)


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


def _changes_nothing(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """As when a framework moves a model to where it is already."""
    with unguarded():
        probe = args[0].new_empty(0)
        return func(probe, *args[1:], **kwargs) is probe


def _copy_in(param: Tensor, source: Tensor) -> None:
    """So that ``load_state_dict`` works. Rank 0's values count, as they do at the start."""
    portion = portion_of(param)
    portion.mesh.require_same(portion.describe(), SAME_PARAMS)
    with quietly():
        whole = param.new_empty(param.shape).copy_(source)
        portion.mesh.broadcast(whole)
        portion.keep(whole)
        increment_version(param)
    if portion.keeper:
        portion.keeper.note_change()


def _summon(operands: list[Tensor]) -> None:
    absent = list(filter(is_absent, operands))
    for keeper in dict.fromkeys(portion_of(param).keeper for param in absent):
        if keeper:
            keeper.summon(operands)
    for param in filter(is_absent, absent):
        raise Error(
            f"parameter {portion_of(param).name} is sharded, and whole only as the engine's model "
            "runs; read or change it inside muster.zero.GatheredParameters on every rank, and save "
            "with the engine's save_checkpoint or save_16bit_model"
        )


def _owner(tensor: Tensor) -> Tensor:
    return tensor.param if isinstance(tensor, _Alias) else tensor


def _use(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    used = (_owner(leaf) for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor))
    _summon(list(dict.fromkeys(used)))
    args, kwargs = tree_map_only(_Alias, lambda alias: alias.param.data, (args, kwargs))
    return func(*args, **kwargs)


class _Absent(Tensor):
    @classmethod
    def __torch_function__(cls, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = _name_of(func), kwargs or {}
        if _HARMLESS.fullmatch(name):
            with unguarded():
                return func(*args, **kwargs)
        first = _owner(args[0]) if args else None
        if first is None or not is_absent(first):
            return _use(func, args, kwargs)
        if name in _CONVERSIONS and _changes_nothing(func, args, kwargs):
            return args[0]
        if func.__name__ == "__set__" and args[1] is first:
            return None
        if (keeper := portion_of(first).keeper) and keeper.is_running():
            return _use(func, args, kwargs)
        if name in ("data", "detach") and len(args) == 1:
            return _Alias.of(first)
        if name == "copy_":
            _copy_in(first, args[1])
            return args[0]
        return _use(func, args, kwargs)

    def __repr__(self, *, tensor_contents: Any = None) -> str:
        return f"Sharded parameter of shape {tuple(self.shape)} and {self.dtype}"

    def __deepcopy__(self, memo: Any) -> Any:
        return _use(lambda whole: whole.__deepcopy__(memo), [self], {})

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _use(lambda whole: whole.__reduce_ex__(protocol), [self], {})


class _Alias(_Absent):
    """The ``.data`` of an absent parameter, so that a state dict can be made, for its names and
    shapes, but not be saved as NaN."""

    param: Tensor

    @staticmethod
    def of(param: Tensor) -> "_Alias":
        with unguarded():
            alias = Tensor._make_subclass(_Alias, param.data)
        alias.param = param
        return alias


class ShardedParameter(_Absent, Parameter):
    """The class of a parameter while it is absent."""

"""Which of a model's parameters are sharded, and which modules are the blocks that use them."""

from collections.abc import Iterable

from torch import Tensor
from torch.nn import Module

from muster.native.config import Config, Settings
from muster.native.gather import choose_blocks
from muster.native.library import Error, encode
from muster.native.plan import RESIDENT, Storage
from muster.zero.portion import can_shard

# An attribute by which a module asks to be a leaf.
LEAF_MARK = "_z3_leaf"


class Blocks:
    """``of_param`` has each sharded parameter's block, as the layout counts them."""

    def __init__(self, model: Module, config: Config, storage: Storage) -> None:
        self._model = model
        params = {name: p for name, p in model.named_parameters() if can_shard(p)}
        sizes = {name: param.numel() for name, param in params.items()}
        self.leaves = _find_leaves(model, config.settings) if config.settings.stage == 3 else []
        choices = choose_blocks(config, storage, sizes, self.leaves)
        self.of_param: dict[Tensor, int] = {}
        self._whole = set(self.leaves)
        for (name, param), choice in zip(params.items(), choices, strict=True):
            if choice.block != RESIDENT:
                self.of_param[param] = choice.block
                if choice.is_whole:
                    self._whole.add(encode(name)[: choice.name_bytes].decode(errors="replace"))

    def number(self, params: Iterable[Tensor]) -> list[int]:
        return [self.of_param.get(param, RESIDENT) for param in params]

    def find_users(self) -> dict[str, tuple[list[Module], list[Tensor]]]:
        """By the name of each block: the modules whose call enters it, and the sharded parameters
        that it needs. The modules above those are blocks too, if only to bound a borrowed use."""
        users: dict[str, tuple[list[Module], list[Tensor]]] = {}
        for name, module in self._model.named_modules():
            if not any(param in self.of_param for param in module.parameters()):
                continue
            words = name.split(".")
            above = (".".join(words[:n_words]) for n_words in range(len(words) + 1))
            block = next((other for other in above if other in self._whole), name)
            modules, params = users.setdefault(block, ([], []))
            modules.append(module)
            params += [p for p in module.parameters(block in self._whole) if p in self.of_param]
        return users


def _find_leaves(model: Module, settings: Settings) -> list[str]:
    modules = dict(model.named_modules())
    for name in settings.leaf_names:
        if name not in modules:
            raise Error(f"zero_optimization.leaf_module.names has {name!r}, but the model has not")
    classes, suffixes = set(settings.leaf_classes), tuple(settings.leaf_suffixes)

    def is_leaf(name: str, module: Module) -> bool:
        if vars(module).get(LEAF_MARK):
            return True
        kinds = type(module).__mro__
        spellings = {s for k in kinds for s in (k.__name__, f"{k.__module__}.{k.__qualname__}")}
        return name in settings.leaf_names or name.endswith(suffixes) or bool(classes & spellings)

    return [name for name, module in modules.items() if is_leaf(name, module)]

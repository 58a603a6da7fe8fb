"""The ``deepspeed`` package that other projects import while the shim is on: adapters, no logic.

Its modules have no files. Each is a row of ``names.MODULES``, and a name is looked up at its first
use, so that importing ``deepspeed`` costs no more than importing muster.
"""

import functools
import importlib
import sys
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any

from muster.shim.absent import describe_absence
from muster.shim.names import MODULES, PASSAGES

_RUNNER = "deepspeed.launcher.runner"


def _list_names(module: str) -> dict[str, str]:
    """Each name, with the module of ours that has it."""
    homes: dict[str, str] = {}
    for adapter, names in MODULES[module].items():
        home = f"{__name__}.{adapter}"
        listed = importlib.import_module(home).__all__ if names == "*" else names.split()
        homes |= dict.fromkeys(listed, home)
    return homes


def _look_up(module: str, name: str) -> Any:
    if name == "__all__":
        return [listed for listed in _list_names(module) if not listed.startswith("_")]
    if (below := f"{module}.{name}") in MODULES and below not in PASSAGES:
        return importlib.import_module(below)
    if home := _list_names(module).get(name):
        return getattr(importlib.import_module(home), name)
    raise AttributeError(describe_absence(below))


def _list_all(module: str) -> list[str]:
    below = (name.rpartition(".") for name in MODULES if name not in PASSAGES)
    return [*_list_names(module), *(last for parent, _, last in below if parent == module)]


class _Importer:
    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name == f"{_RUNNER}.__main__":
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        if name in MODULES and (name not in PASSAGES or _is_importing()):
            # As packages, so that `from` tries to import a name that they lack, and ends up here.
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        if name.startswith("deepspeed.") and _is_importing():
            # With its `name` set, `from` would put words of its own in place of these.
            raise ModuleNotFoundError(describe_absence(name))
        return None

    def get_code(self, name: str) -> CodeType:
        """What ``python -m`` runs."""
        return compile(f"from {_RUNNER} import main; main()", name, "exec")

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        vars(module)["__getattr__"] = functools.partial(_look_up, name)
        vars(module)["__dir__"] = functools.partial(_list_all, name)


def _is_importing() -> bool:
    """Finders are asked alike by an import, which should say why it fails, and by
    ``importlib.util.find_spec``, which must answer None."""
    frame: Any = sys._getframe(2)
    while frame and frame.f_code.co_name == "_find_spec":
        frame = frame.f_back
    return bool(frame) and frame.f_code.co_name == "_find_and_load_unlocked"


_IMPORTER = _Importer()


def install() -> None:
    """Fills the module ``deepspeed``, whose stub calls this."""
    if _IMPORTER not in sys.meta_path:
        # First, or an editable installation of DeepSpeed could answer for its submodules.
        sys.meta_path.insert(0, _IMPORTER)
    _IMPORTER.exec_module(sys.modules["deepspeed"])

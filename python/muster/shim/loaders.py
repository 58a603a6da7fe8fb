"""``deepspeed.utils.RepeatingLoader``."""

from collections.abc import Iterable, Iterator
from typing import Any

_END = object()


class RepeatingLoader(Iterator[Any]):
    """Starts the loader again whenever it ends."""

    def __init__(self, loader: Iterable[Any]) -> None:
        self.loader = loader
        self.data_iter = iter(loader)

    def __next__(self) -> Any:
        if (batch := next(self.data_iter, _END)) is not _END:
            return batch
        self.data_iter = iter(self.loader)
        return next(self.data_iter)

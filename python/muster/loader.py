"""The data loader that ``initialize`` returns."""

from collections.abc import Callable, Iterator, Sized
from typing import Any

from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from muster.mesh import Mesh
from muster.native.config import Settings
from muster.native.library import Error


class _Sampler(DistributedSampler[int]):
    """Shuffles afresh for each pass, without the ``set_epoch`` that is so easily forgotten."""

    def __iter__(self) -> Iterator[int]:
        indices = super().__iter__()
        self.epoch += 1
        return indices


def build_loader(
    dataset: Any, collate_fn: Callable[..., Any] | None, settings: Settings, mesh: Mesh
) -> DataLoader[Any]:
    if isinstance(dataset, IterableDataset | DataLoader) or not isinstance(dataset, Sized):
        raise Error(
            f"training_data is of type {type(dataset).__name__}, which cannot be divided among "
            "ranks; give a dataset with __len__ and __getitem__, or use a loader of your own"
        )
    sampler = _Sampler(dataset, mesh.n_ranks, mesh.rank)  # type: ignore[arg-type]
    loader: DataLoader[Any] = DataLoader(
        sampler.dataset,
        settings.micro_batch,
        sampler=sampler,
        collate_fn=collate_fn,
        drop_last=settings.loader_drops_last,
        pin_memory=mesh.device.torch_device.type == "cuda",
    )
    if len(loader) == 0:
        raise Error(f"training_data has {len(dataset)} samples: too few for a batch on each rank")
    return loader

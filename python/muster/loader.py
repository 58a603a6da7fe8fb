"""The data loader that ``initialize`` returns."""

from collections.abc import Callable, Iterator, Sized
from typing import Any

import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from muster.mesh import Mesh
from muster.native.config import Settings
from muster.native.library import Error


class _Sampler(DistributedSampler[int]):
    """Shuffles afresh for each pass, without the ``set_epoch`` that is so easily forgotten.
    The order depends on the epoch alone, and the ranks take turns in it."""

    n_samples: int
    resumes_at = (0, 0)  # an epoch, and how many of its samples are spent

    def count_spent(self) -> int:
        """Of the coming pass, over all ranks."""
        epoch, n_spent = self.resumes_at
        return n_spent if epoch == self.epoch else 0

    def __iter__(self) -> Iterator[int]:
        generator = torch.Generator().manual_seed(self.seed + self.epoch)
        order = torch.randperm(self.n_samples, generator=generator, device="cpu")
        first, self.resumes_at = self.count_spent(), (0, 0)
        self.epoch += 1
        # Ranks that would come short in the last turn start the order again.
        turns = torch.arange(min(first, len(order)), len(order), self.num_replicas, device="cpu")
        return iter(order[(turns + self.rank) % len(order)].tolist())


class Loader(DataLoader[Any]):
    """Its position is in samples of all ranks, so that it means the same to any number of them."""

    sampler: _Sampler
    generator: torch.Generator
    _position: tuple[int, int] | None = None  # while a pass is under way
    _n_seeks = 0

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        n_seeks = None
        # A checkpoint that is loaded inside the loop takes the loop along.
        while n_seeks != self._n_seeks:
            n_seeks, sampler = self._n_seeks, self.sampler
            epoch, n_spent = sampler.epoch, sampler.count_spent()
            self.generator.manual_seed(epoch * sampler.num_replicas + sampler.rank)
            for batch in super().__iter__():
                n_spent += (self.batch_size or 1) * sampler.num_replicas
                self._position = epoch, n_spent
                yield batch
                if n_seeks != self._n_seeks:
                    break
        self._position = None

    def _tell(self) -> dict[str, int]:
        epoch, n_spent = self._position or (self.sampler.epoch, self.sampler.count_spent())
        return {"epoch": epoch, "n_spent": n_spent, "n_samples": self.sampler.n_samples}

    def _seek(self, epoch: int, n_spent: int) -> None:
        self.sampler.epoch, self.sampler.resumes_at = epoch, (epoch, n_spent)
        self._position = None
        self._n_seeks += 1


def build_loader(
    dataset: Any, collate_fn: Callable[..., Any] | None, settings: Settings, mesh: Mesh
) -> Loader:
    if isinstance(dataset, IterableDataset | DataLoader) or not isinstance(dataset, Sized):
        raise Error(
            f"training_data is of type {type(dataset).__name__}, which cannot be divided among "
            "ranks; give a dataset with __len__ and __getitem__, or use a loader of your own"
        )
    sampler = _Sampler(dataset, mesh.n_ranks, mesh.rank)  # type: ignore[arg-type]
    sampler.n_samples = len(dataset)
    loader = Loader(
        sampler.dataset,
        settings.micro_batch,
        sampler=sampler,
        collate_fn=collate_fn,
        drop_last=settings.loader_drops_last,
        pin_memory=mesh.device.torch_device.type == "cuda",
        # Each pass draws a seed. From torch's global generator, that would shift a resumed run's
        # dropout, which starts one pass more.
        generator=torch.Generator(),
    )
    if len(loader) == 0:
        raise Error(f"training_data has {len(dataset)} samples: too few for a batch on each rank")
    return loader

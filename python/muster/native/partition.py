"""Where DeepSpeed keeps a parameter's elements: src/store/partition.h."""

from collections.abc import Iterator, Sequence
from ctypes import POINTER, Structure, c_bool, c_int64

from muster.native.library import Fallible, Function, counts, integers


class Run(Structure):
    c_name = "partition_run"
    _fields_ = counts("rank offset n_elems")


class Place(Structure):
    c_name = "partition_place"
    _fields_ = counts("first width base")

    def locate(self, start: int, n_elems: int) -> Iterator[Run]:
        """The runs that hold these elements, which must be the parameter's."""
        while n_elems > 0:
            _locate(self, start, n_elems, run := Run())
            yield run
            start, n_elems = start + run.n_elems, n_elems - run.n_elems


class Array(Structure):
    c_name = "partition_array"
    _fields_ = (("is_striped", c_bool), *counts("n_ranks n_elems width"))

    def __init__(self, is_striped: bool, n_ranks: int, sizes: Sequence[int]) -> None:
        super().__init__(is_striped, n_ranks)
        self.places = (Place * len(sizes))()
        _cut(self, integers(sizes), len(sizes), self.places)

    def fits(self, rank: int, n_elems: int) -> bool:
        return bool(_fits(self, rank, n_elems))


_cut = Fallible("muster_partition_cut", POINTER(Array), POINTER(c_int64), c_int64, POINTER(Place))
_fits = Function("muster_partition_fits", c_bool, POINTER(Array), c_int64, c_int64)
_locate = Function("muster_partition_locate", None, POINTER(Place), c_int64, c_int64, POINTER(Run))

"""The list of cases, as plain data that pytest and run_on_gpu.py both walk."""

import contextlib
import itertools
from collections.abc import Callable
from typing import NamedTuple

from support.double import Double

CASES = []


class Case(NamedTuple):
    function: Callable
    options: dict
    n_ranks: int
    needs_double: bool

    def __str__(self):
        options = "".join(f"-{key}={value}" for key, value in self.options.items())
        return f"{self.function.__name__}{options}-ranks={self.n_ranks}"

    def run(self, backend=None):
        """On the rank's real device, or on the double posing as the backend named."""
        with Double(backend).installed() if backend else contextlib.nullcontext():
            self.function(**self.options)


def case(ranks=(2,), double=True, **choices):
    """Registers the function for every combination of the choices. The double is slow, so cases
    that move no memory in a new way do without it."""

    def register(function):
        for n_ranks, *values in itertools.product(ranks, *choices.values()):
            options = dict(zip(choices, values, strict=True))
            CASES.append(Case(function, options, n_ranks, double))
        return function

    return register

"""The same data give the same verdict, whatever their order, type, units or size.

Each module here, other than the tests, has ``CASES``: a list of ``Case`` for one area.
"""

import pkgutil
import zlib
from collections.abc import Callable, Collection, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

OPTIONS = {"key": 0, "n_resamples": 199}
VARIATIONS = ("rows", "columns", "dtype", "container", "units", "jit", "accelerator")


class Case(NamedTuple):
    name: str  # the public name, optionally followed by ":variant"
    # ``draw(rng, has_effect, **limit)`` gives a tuple of NumPy arrays ``(n,)`` or ``(n, d)``.
    draw: Callable
    # Takes those arrays in any container, and gives a flag or an index. Under jit they are traced.
    verdict: Callable
    wanted: tuple[Any, Any] = (False, True)  # the verdict without the effect, and with it
    paired: bool = False  # whether the arrays share their rows, rather than their columns
    fixed: Collection[str] = ()  # the ``VARIATIONS`` that would change the question
    limits: Sequence[dict[str, Any]] = ()  # options of ``draw``, on each side of internal limits

    def data(self, **limit):
        """Without the effect and with it, each beside its verdict. The name is the seed."""
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        return [(self.draw(rng, bool(k), **limit), each) for k, each in enumerate(self.wanted)]


def rejects(result):
    """A plain effect reaches the least p-value that ``OPTIONS`` allow, and chance seldom does."""
    return result.pvalue < 0.0075


def collect():
    names = [each.name for each in pkgutil.iter_modules(__path__)]
    modules = [import_module(f"{__name__}.{name}") for name in names if "test_" not in name]
    return [case for module in modules for case in module.CASES]

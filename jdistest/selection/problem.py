"""Data and hypotheses, checked and padded so that nearby sizes share one compilation."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import jax
import numpy as np
from numpy.typing import ArrayLike

from jdistest.core.data import Data, Labels, read_data
from jdistest.core.distributions import Distribution, align_all
from jdistest.core.domains import Coded
from jdistest.core.execution import AnyArray, bucket, is_traced, to_numpy, xp
from jdistest.core.numerics import as_float, pad
from jdistest.selection.stack import Stack, stack_hypotheses

# An array (k, n), or a list of distributions, or a mapping from name to distribution.
Hypotheses: TypeAlias = ArrayLike | Sequence[Distribution] | Mapping[Any, Distribution]

CHEAP_WORK = 2**27  # cells that take a few hundredths of the time of a compilation


@dataclass(frozen=True)
class Problem:
    """Padding repeats the last hypothesis and the last data set, and adds symbols of no mass.
    None of these changes the mass of any Scheffé set."""

    data: Coded
    table: AnyArray  # (k, n), as given
    names: Labels | None
    stack: Stack
    frequencies: AnyArray  # (sets, n), padded
    sizes: AnyArray  # (sets,)
    valid: AnyArray  # (sets,)

    def unpad(self, array: jax.Array) -> AnyArray:
        """A result ``(sets, k, ...)`` with the data's leading axes and the true ``k``."""
        batch_shape = self.data.batch_shape
        kept = [slice(math.prod(batch_shape))] + [slice(len(self.table))] * (array.ndim - 1)
        cropped = to_numpy(array)[tuple(kept)]
        return cropped.reshape(batch_shape + cropped.shape[1:])


def read_problem(data: Data, hypotheses: Hypotheses, *, pruned: bool = False) -> Problem:
    return pad_problem(*align_all(read_data(data), hypotheses), pruned=pruned)


def pad_problem(
    data: Coded, table: AnyArray, names: Labels | None = None, *, pruned: bool = False
) -> Problem:
    """``pruned`` says that few rows will be played, which makes padding cheaper."""
    k, n = table.shape
    n_sets = math.prod(data.batch_shape)
    shape = bucket(k, 16), bucket(n), 1 if n_sets == 1 else bucket(n_sets, 16)
    rows = min(shape[0], 32) if pruned else shape[0]
    if is_traced(table, data.valid) or rows * math.prod(shape) > CHEAP_WORK:
        snug = partial(bucket, smallest=1, doubling_to=1)  # n needs its even divisors regardless
        shape = snug(k, like=(table, data.valid)), snug(n), snug(n_sets, like=(table, data.valid))

    def flatten(array: AnyArray, *trailing: int) -> AnyArray:
        return _repeat_last(array.reshape(n_sets, *trailing), shape[2])

    return Problem(
        data=data,
        table=table,
        names=names,
        stack=stack_hypotheses(_repeat_last(pad(table, shape[1]), shape[0])),
        frequencies=flatten(data.frequencies(shape[1]), shape[1]),
        sizes=flatten(as_float(data.size)),
        valid=flatten(xp.asarray(data.valid)),
    )


def _repeat_last(array: AnyArray, size: int) -> AnyArray:
    if len(array) == size:
        return array
    return array[np.minimum(np.arange(size), len(array) - 1)]

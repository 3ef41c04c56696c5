"""Data and hypotheses, checked and padded so that nearby sizes share one compilation."""

import math
from collections.abc import Mapping, Sequence, ValuesView
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import jax
import numpy as np
from numpy.typing import ArrayLike

from jdistest.core.checks import Key, as_key, whole
from jdistest.core.data import Data, Labels, key_array, read_data
from jdistest.core.distributions import Distribution, align_all
from jdistest.core.domains import Coded
from jdistest.core.execution import AnyArray, bucket, is_traced, to_numpy, xp
from jdistest.core.numerics import as_float, pad
from jdistest.core.points import Points
from jdistest.selection.densities import AnyDensity, is_density, read_model
from jdistest.selection.limits import LOG_DENSITY, require_table_memory, require_time
from jdistest.selection.line import FINE_EDGES, cut_line
from jdistest.selection.measurements import read_measurements
from jdistest.selection.shares import Evaluate, data_shares, drawn_masses, log_densities
from jdistest.selection.stack import Masses, Players, stack_hypotheses

Hypothesis: TypeAlias = Distribution | AnyDensity
# An array (k, n), or a list of distributions, or a mapping from name to distribution.
Hypotheses: TypeAlias = ArrayLike | Sequence[Hypothesis] | Mapping[Any, Hypothesis]

CHEAP_WORK = 2**27  # cells that take a few hundredths of the time of a compilation
DRAWS_PER_POINT = 8  # by default, which adds 6% to the sampling error
FEWEST_DRAWS, MOST_DRAWS = 2**14, 2**20
HOST_ITEMSIZE = 8  # the shares of densities are added up in float64


@dataclass(frozen=True)
class Problem:
    """Padding repeats the last hypothesis and the last data set, and adds symbols of no mass.
    None of these changes the mass of any Scheffé set."""

    batch_shape: tuple[int, ...]
    k: int
    names: Labels | None
    stack: Players
    frequencies: AnyArray  # (sets, n), padded
    sizes: AnyArray  # (sets,)
    valid: AnyArray  # (sets,)
    table: AnyArray | None = None  # (k, n), as given; densities have none
    labels: Labels | None = None

    def unpad(self, array: jax.Array) -> AnyArray:
        """A result ``(sets, k, ...)`` with the data's leading axes and the true ``k``."""
        kept = [slice(math.prod(self.batch_shape))] + [slice(self.k)] * (array.ndim - 1)
        cropped = to_numpy(array)[tuple(kept)]
        return cropped.reshape(self.batch_shape + cropped.shape[1:])


def read_problem(
    data: Data | Points, hypotheses: Hypotheses, *, pruned: bool = False, **drawing: Any
) -> Problem:
    if has_densities(hypotheses):
        return density_problem(data, hypotheses, **drawing)
    return pad_problem(*read_labelled(data, hypotheses), pruned=pruned)


def read_labelled(
    data: Data | Points, hypotheses: Hypotheses, *, fractional: bool = False
) -> tuple[Coded, AnyArray, Labels | None]:
    if isinstance(data, Points):
        raise ValueError(
            "data is marked as measurements, but the hypotheses give probabilities of labels; "
            "pass densities, or the data without Points."
        )
    return align_all(read_data(data, fractional=fractional), hypotheses)


def has_densities(hypotheses: Hypotheses) -> bool:
    if is_density(hypotheses):
        raise ValueError("hypotheses is one distribution; pass a list or a mapping of them.")
    listed = hypotheses.values() if isinstance(hypotheses, Mapping) else hypotheses
    return isinstance(listed, Sequence | ValuesView) and any(map(is_density, listed))


def density_problem(
    data: Data | Points,
    hypotheses: Any,
    key: Key | None = None,
    n_draws: int | None = None,
    max_work: float | None = None,
) -> Problem:
    """The hypotheses' masses come from their CDFs if all have one, unless draws are asked for."""
    k, is_named = len(hypotheses), isinstance(hypotheses, Mapping)
    require_table_memory(k, 1, HOST_ITEMSIZE, "a coarser grid first")
    named = hypotheses.items() if is_named else enumerate(hypotheses)
    models = [read_model(f"hypotheses[{name!r}]", each) for name, each in named]
    seen = read_measurements(data, models)
    n_sets, m, d = seen.points.shape
    require_table_memory(k, n_sets, HOST_ITEMSIZE, "fewer data sets at once")

    evaluate: Evaluate = partial(log_densities, models)
    if n_draws is None and all(model.cdf for model in models):
        require_time(k, LOG_DENSITY * FINE_EDGES / 2, max_work, "a coarser grid first")
        line = cut_line(models)
        (own, rival, error), sound, count = line.masses(), np.True_, math.inf
        if is_traced(seen.points):
            evaluate = line.look_up
    else:
        size = m if is_traced(seen.weights) else int(seen.weights.sum(axis=1).max())
        usual = min(bucket(DRAWS_PER_POINT * size, FEWEST_DRAWS), MOST_DRAWS)
        count = usual if n_draws is None else whole("n_draws", n_draws, at_most=2**30)
        require_time(k, LOG_DENSITY * count, max_work, "a smaller n_draws")
        (own, rival, sound), error = drawn_masses(models, as_key(key), count, d), 0.0
    frequencies, evaluated = data_shares(evaluate, seen, k)
    return Problem(
        batch_shape=seen.batch_shape,
        k=k,
        names=Labels(key_array("hypotheses", hypotheses)) if is_named else None,
        stack=Masses(*map(as_float, (own, rival, count, error))),
        frequencies=frequencies.reshape(n_sets, -1),
        sizes=as_float(seen.weights.sum(axis=1)),
        valid=seen.valid & evaluated & sound,
    )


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
        batch_shape=data.batch_shape,
        k=k,
        table=table,
        labels=data.labels,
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

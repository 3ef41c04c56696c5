"""The identity test for measurements: the statistics of ``order`` on their integral transform."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jdistest.core.categorical import alias_table
from jdistest.core.checks import require
from jdistest.core.data import Data, Observed
from jdistest.core.domains import recode
from jdistest.core.execution import AnyArray, dispatch, xp
from jdistest.core.laws import Law, is_circular
from jdistest.core.loops import map_batch, map_rows
from jdistest.core.numerics import as_float
from jdistest.core.points import Column, Points
from jdistest.core.results import Calibrated, Explanation, explain
from jdistest.goodness_of_fit import order
from jdistest.goodness_of_fit.nulls import dense_plan
from jdistest.goodness_of_fit.result import (
    IMPOSSIBLE,
    IdentityResult,
    Profile,
    from_origin,
    identity_result,
    profile_of,
)
from jdistest.goodness_of_fit.transform import (
    Levels,
    Measurements,
    find_step,
    read_measurements,
    read_reference,
    transform,
)
from jdistest.search.engine import Evidence, search_batch
from jdistest.search.scale import Scale

OUTSIDE = IMPOSSIBLE._replace(wording="the data have a value that the reference rules out")
MANY = 16  # draws
N_FINE = 2048  # cells on either side of the median, before those of the far tails
ON_LEVELS = "The draws have references of their own, so ranges are of the values of their CDFs."


def continuous_identity(
    data: Data | Points, reference: Any, resolution: float | None, key: jax.Array, n_resamples: int
) -> IdentityResult:
    measured = read_measurements(data)
    law, ascending = read_reference(reference, measured), measured.sorted()
    if not isinstance(data, Points):
        _require_rows_of_draws(measured.values.shape, law)
    step, ties, is_clear = read_rounding(ascending, resolution)
    if is_circular(law.source):
        measured = measured._replace(values=law.wrapped(measured.values))
        ascending = measured.sorted()
    levels = transform(ascending if law.is_shared else measured, law, step, key)
    mass, size = as_float(np.diff(order.EDGES)), np.int64(measured.values.shape[-1])
    binned, column = profile(ascending.values if law.is_shared else None, levels)
    result = _test(
        key,
        binned,
        as_float(levels.is_impossible.sum(axis=-1)),
        levels.valid & is_clear,
        {"resolution": as_float(step), "ties": as_float(ties)},
        order.Binned(mass, alias_table(mass), size, dense_plan(order.N_BINS, np.asarray(size))),
        n_resamples,
    )
    return replace(result, column=column, note=ON_LEVELS * (not law.is_shared))


def _require_rows_of_draws(shape: tuple[int, ...], law: Law) -> None:
    if len(law.shape) < len(shape) and not law.is_shared and shape[-2] > shape[-1]:
        raise ValueError(
            f"data has shape {shape} and reference has parameters of shape {law.shape}, which may "
            f"mean {shape[-2]:,} draws of vectors or as many data sets of {shape[-1]:,} draws. To "
            "test each column, pass data.T and parameters[:, None]; for a data set in each row, "
            "pass parameters[None]."
        )


def read_rounding(ascending: Measurements, resolution: float | None) -> list[AnyArray]:
    """Each data set's step, its number of tied draws, and whether the step is clear."""
    step, size = find_step(ascending, resolution), ascending.values.shape[-1]
    ties = (xp.diff(ascending.values) == 0).sum(axis=-1)
    # Many draws of just two values fit a coarsely rounded reference as well as a broken sampler.
    is_clear = (size - ties > 2) | (step == 0) | (size < MANY or resolution is not None)
    is_clear = require(
        is_clear[..., None],
        step[..., None],
        lambda step: (
            "data has no more than two distinct values, but reference is continuous; pass "
            f"resolution={step:g} if they were rounded to that step, or resolution=0 if exact."
        ),
    )
    return [step, ties, is_clear]


def profile(ascending: AnyArray | None, levels: Levels) -> tuple[Profile, Column]:
    """The draws in bins. A reference need have no inverse, so the bins' edges are read off the
    sorted values, in log odds, on which a tail is nearly straight. If None, they stay levels."""
    bins = order.bin_of(levels.below, levels.above)
    counts = recode(Observed(bins, None, np.array(True), False), bins, order.N_BINS).counts()
    edges: AnyArray = order.EDGES
    if ascending is not None:
        wanted = _log_odds(edges, 1 - edges)
        odds = xp.sort(_log_odds(levels.below, levels.above))
        rows = (each.reshape(-1, each.shape[-1]) for each in (odds, ascending))
        edges = map_rows(lambda odds, values: xp.interp(wanted, odds, values), *rows)
        edges = edges.reshape(*counts.shape[:-1], -1)
    edges, column = from_origin(edges)
    return profile_of(counts, as_float(np.diff(order.EDGES)), edges), column


def _log_odds(below: AnyArray, above: AnyArray) -> AnyArray:
    return xp.log((below + 1e-30) / (above + 1e-30))


def fine_cells(levels: Levels) -> tuple[np.ndarray, np.ndarray]:
    """The cell of each draw for the assertion, and the cells' masses. They shrink steadily from
    the median outwards, so that a tilt of their probabilities is a change of spread."""
    steady = (np.arange(1, N_FINE + 1) / N_FINE) ** 2 / 2
    ends = np.append(steady[0] * 2.0 ** np.arange(-80, 0), steady)
    ends = ends[ends >= levels.finest]
    inward = np.searchsorted(ends[:-1], np.minimum(levels.below, levels.above))
    half = np.diff(ends, prepend=0)
    cells = np.where(levels.below < levels.above, inward, 2 * len(half) - 1 - inward)
    return cells, np.append(half, half[::-1])


# For one concrete data set only the simulation is worth compiling.
@dispatch("n_resamples", host=lambda _, binned, *__: binned.observed.ndim == 1)
def _test(
    key: jax.Array,
    binned: Profile,
    strays: AnyArray,
    valid: AnyArray,
    rounding: dict[str, AnyArray],
    null: order.Binned,
    n_resamples: int,
) -> IdentityResult:
    def no_symbols(strays: AnyArray) -> Explanation:
        return replace(explain(0 * strays[None], 0 * strays[None]), novel_draws=strays)

    def by_departure(evidence: Evidence) -> Calibrated:
        found = evidence.pvalues
        leading = xp.where(evidence.statistics > 0, evidence.strengths, -np.inf).argmax()
        scale = Scale.of(order.MOMENTS, order.SHARES).of_one(leading)
        power = xp.take(as_float(order.POWERS), leading)
        return Calibrated(
            found.pvalue,
            found.by_statistic,
            leading,
            as_float(xp.take(evidence.statistics, leading)) ** power,
            scale.at_strength(found.null_quantiles[None])[0] ** power,
            scale.mean[0, 0],
            scale.sd[0, 0],
            found.n_drawn,
        )

    observed = order.statistics(binned.observed, binned.expected)
    # Copies, since JAX remembers the precision at which it first met each NumPy array.
    views = jax.tree.map(np.copy, order.VIEWS)
    evidence = search_batch(key, views, observed, null, n_resamples)
    return identity_result(
        map_batch(by_departure, evidence, observed.shape[:-1], N_FINE),
        order.DEPARTURES,
        map_batch(no_symbols, xp.asarray(strays), np.shape(strays), 1),
        valid,
        n_resamples,
        units=None,
        impossible=OUTSIDE,
        profile=binned,
        **rounding,
    )

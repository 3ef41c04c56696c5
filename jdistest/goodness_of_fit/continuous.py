"""The identity test for measurements: the statistics of ``order`` on their integral transform."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jdistest.core.categorical import alias_table
from jdistest.core.checks import require, require_concrete
from jdistest.core.data import Data, Observed
from jdistest.core.domains import recode
from jdistest.core.execution import AnyArray, dispatch, xp
from jdistest.core.frozen import is_family
from jdistest.core.laws import Law, is_circular
from jdistest.core.loops import map_rows
from jdistest.core.numerics import as_float
from jdistest.core.points import Column, Points
from jdistest.core.results import Calibration
from jdistest.goodness_of_fit import fitted, order
from jdistest.goodness_of_fit.likelihood import fit, read_family
from jdistest.goodness_of_fit.nulls import dense_plan
from jdistest.goodness_of_fit.result import (
    CHAIN,
    OUTSIDE,
    IdentityResult,
    Profile,
    from_origin,
    identity_result,
    only_strays,
    profile_of,
)
from jdistest.goodness_of_fit.stein import stein_identity
from jdistest.goodness_of_fit.transform import (
    MANY,
    Levels,
    lattice_of,
    looks_fitted,
    looks_serial,
    read_measurements,
    read_reference,
    transform,
)
from jdistest.selection.densities import Density

N_FINE = 2048  # cells on either side of the median, before those of the far tails
TRACED = "SciPy's families are fitted in NumPy, so data cannot be traced; call this outside jit."
FITTED = (
    "The reference matches the data's own moments. If it was fitted to them, this p-value is too "
    "large; pass the family itself, as in identity_test(data, stats.norm)."
)
ON_LEVELS = "The draws have references of their own, so ranges are of the values of their CDFs."


def continuous_identity(
    data: Data | Points,
    reference: Any,
    known: Mapping[str, float] | None,
    resolution: float | None,
    key: jax.Array,
    n_resamples: int,
    is_serial: bool,
) -> IdentityResult:
    measured = given = read_measurements(data)
    ascending, size = measured.sorted(), measured.values.shape[-1]
    lattice = lattice_of(ascending, resolution)
    step, ties = lattice.step, (xp.diff(ascending.values) == 0).sum(axis=-1)
    valid: Any = np.True_
    if resolution is None:
        valid = _is_clear(step, size - ties, size)
        # Values that are off the lattice join it, so that the intervals leave no gaps.
        measured = measured._replace(values=lattice.nearest(measured.values))
        ascending = ascending._replace(values=lattice.nearest(ascending.values))
    more: dict[str, Any] = {"resolution": as_float(step), "ties": as_float(ties)}
    freedom, names = None, tuple[str, ...]()
    if is_family(reference) or known is not None:
        require_concrete(TRACED, measured.values)
        family = read_family(reference, known)
        found = fit(family, np.asarray(ascending.values), np.asarray(step))
        reference, valid, names = found.frozen(), valid & found.has_settled, tuple(family.names)
        freedom = fitted.freedom(found, size) if family.is_free.any() else None
        more["fit"] = np.stack([high := as_float(found.params), as_float(found.params - high)], -1)

    law = read_reference(reference, measured)
    if not isinstance(data, Points):
        _require_rows_of_draws(measured.values.shape, law)
    if is_circular(law.source):
        measured = measured._replace(values=law.wrapped(measured.values))
        ascending = measured.sorted()
    if is_serial:
        levels = transform(measured, law, step, key)
        return _of_chain(levels._replace(valid=levels.valid & valid), key, n_resamples)
    levels = transform(ascending if law.is_shared else measured, law, step, key)
    binned, column = profile(ascending.values if law.is_shared else None, step, levels)
    mass, plan = as_float(np.diff(order.EDGES)), dense_plan(order.N_BINS, np.asarray(size))
    null = order.Binned(mass, alias_table(mass), np.int64(size), plan)
    strays = as_float(levels.is_impossible.sum(axis=-1))
    result = _test(key, binned, strays, levels.valid & valid, more, null, freedom, n_resamples)
    note = ON_LEVELS if not law.is_shared else FITTED * (not names and looks_fitted(law, given))
    calibration: Calibration = "approximate" if freedom else "exact"
    result = replace(result, remarks=(CHAIN,) * looks_serial(given))
    return replace(result, column=column, note=note, names=names, calibration=calibration)


def _logistic(points: jax.Array) -> jax.Array:
    return jax.scipy.stats.logistic.logpdf(points[:, 0])


def _of_chain(levels: Levels, key: jax.Array, n_resamples: int) -> IdentityResult:
    """The log odds of the CDF's values are logistic, however the draws depend on each other."""
    odds = xp.clip(_log_odds(levels.below, levels.above), -30, 30)
    odds = xp.where(levels.valid[..., None], odds, np.nan)[..., None]
    return stein_identity(odds, Density(_logistic), True, key, n_resamples, levels.is_impossible)


def _require_rows_of_draws(shape: tuple[int, ...], law: Law) -> None:
    if len(law.shape) < len(shape) and not law.is_shared and shape[-2] > shape[-1]:
        raise ValueError(
            f"data has shape {shape} and reference has parameters of shape {law.shape}, which may "
            f"mean {shape[-2]:,} draws of vectors or as many data sets of {shape[-1]:,} draws. To "
            "test each column, pass data.T and parameters[:, None]; for a data set in each row, "
            "pass parameters[None]."
        )


def _is_clear(step: AnyArray, n_distinct: AnyArray, size: int) -> AnyArray:
    """Many draws of just two values fit a coarsely rounded reference and a broken sampler alike."""
    return require(
        ((n_distinct > 2) | (step == 0) | (size < MANY))[..., None],
        step[..., None],
        lambda step: (
            "data has no more than two distinct values, but reference is continuous; pass "
            f"resolution={step:g} if they were rounded to that step, or resolution=0 if exact."
        ),
    )


def profile(ascending: AnyArray | None, step: AnyArray, levels: Levels) -> tuple[Profile, Column]:
    """The draws in bins. A reference need have no inverse, so the bins' edges are read off the
    sorted values, in log odds, on which a tail is nearly straight. If None, they stay levels."""
    bins = order.bin_of(levels.below, levels.above)
    counts = recode(Observed(bins, None, np.array(True), False), bins, order.N_BINS).counts()
    edges: AnyArray = order.EDGES
    if ascending is not None:
        wanted = _log_odds(edges, 1 - edges)
        odds = xp.sort(_log_odds(levels.below, levels.above))

        def read_off(odds: AnyArray, values: AnyArray, half: AnyArray) -> AnyArray:
            return xp.interp(wanted, odds, values, values[0] - half[0], values[-1] + half[0])

        rows = (each.reshape(-1, each.shape[-1]) for each in (odds, ascending, step[..., None] / 2))
        edges = map_rows(read_off, *rows)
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
    more: dict[str, AnyArray],
    null: order.Binned,
    freedom: fitted.Freedom | None,
    n_resamples: int,
) -> IdentityResult:
    if freedom is None:
        observed = order.statistics(binned.observed, binned.expected)
        found = order.judge(key, observed, null, n_resamples)
    else:
        found = fitted.judge(key, binned.observed, null, freedom, n_resamples)
    return identity_result(
        found,
        order.DEPARTURES if freedom is None else fitted.DEPARTURES,
        only_strays(strays),
        valid,
        n_resamples,
        units=None,
        impossible=OUTSIDE,
        profile=binned,
        **more,
    )

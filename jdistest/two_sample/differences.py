"""Two samples of measurements: kernel descent on the sample labels, exact by permutation.

The views are built on the pooled rows, so they serve every permutation.
"""

import math
from typing import Any

import jax
import numpy as np

from jdistest.core.checks import poison
from jdistest.core.execution import (
    AnyArray,
    bucket,
    dispatch,
    matmul,
    segment_sum,
    stop_gradient,
    xp,
)
from jdistest.core.loops import map_batch, map_rows
from jdistest.core.numerics import as_float, spaced
from jdistest.core.points import recentred
from jdistest.core.residence import stays_on_device
from jdistest.kernels.basis import MAX_COSINES, Basis
from jdistest.kernels.builder import N_BUMPS, build_views, smooth_views
from jdistest.kernels.families import Kernel
from jdistest.kernels.spectrum import Groups, NullSpace, Spectrum
from jdistest.kernels.views import COLUMN, JOINT, KERNEL, PAIR, Family, View, Views
from jdistest.search.engine import search
from jdistest.search.findings import locate
from jdistest.search.permutations import Deal, Regroupings
from jdistest.search.scale import Moments
from jdistest.two_sample import kernel_views, measurements
from jdistest.two_sample.measurements import damping, excess_kurtosis
from jdistest.two_sample.obstacles import too_few
from jdistest.two_sample.regions import Intervals, MeasuredResult, Regions, conclude, extremes

RADIUS = "radius"
WORDINGS = {
    COLUMN: "{0} is distributed differently",
    RADIUS: "the rows of one sample lie further from the centre",
    PAIR: "{0} and {1} vary together differently",
    JOINT: "the difference shows most in all columns taken together",
    KERNEL: "the kernel tells the samples apart",
}
# Shares of the level, tuned on the continuous panel of scripts/calibrations/twosample.py: of each
# kind of view, and within a column.
SHARES = {COLUMN: 0.45, RADIUS: 0.05, PAIR: 0.12, JOINT: 0.38}
LOCATION, SPREAD, BUMPS, OTHERS = 0.25, 0.2, 0.4, 0.15
BY_DENSITY = 0.75  # of the bumps' share; the rest is spread evenly
N_COSINES = 32
DENSE_ROWS = 512  # up to here the user's kernel is decomposed in full
N_EDGES = 33  # quantiles, between which regions are sought


@stays_on_device
def compare(data: Any, other: Any, kernel: Any, key: jax.Array, n_resamples: int) -> MeasuredResult:
    """``closeness_test`` for measurements."""
    tables = measurements.read_samples(data, other)
    tables = recentred(*tables) if kernel is None else tables
    columns = tables[0].columns
    samples, valid = measurements.broadcast(tables, "data and other")
    m, other_m = (each.shape[-2] for each in samples)
    measurements.require_rows(m + other_m, "data and other")
    levels = tuple(len(each.levels or ()) for each in columns)
    kernel = kernel_views.read_user_kernel(kernel, tables[0].values)
    return _test(key, samples, valid, kernel, levels, n_resamples).named(
        columns,
        method="Closeness test",
        hypothesis="the two samples come from the same distribution",
        obstacle=too_few(math.comb(m + other_m, min(m, other_m, 8)) // (1 + (m == other_m))),
    )


@dispatch("levels", "n_resamples", host=lambda _, __, valid, *___: not valid.ndim)
def _test(
    key: jax.Array,
    samples: list[AnyArray],
    valid: AnyArray,
    kernel: Kernel | None,
    levels: tuple[int, ...],
    n_resamples: int,
) -> MeasuredResult:
    (m, d), other_m = samples[0].shape[-2:], samples[1].shape[-2]
    n, deal = m + other_m, Deal.of(key, m, other_m)

    def one(samples: list[AnyArray]) -> MeasuredResult:
        if kernel is None:
            views, parts, spectrum = _default_views(samples, levels, deal, min(m, other_m))
        else:
            pooled = xp.concatenate([each.astype(float) for each in samples])
            family, spectrum = kernel_views.kernel_view(kernel, pooled, 256, dense_rows=DENSE_ROWS)
            views = Views((family,), (View(KERNEL, tuple(range(d))),))
            parts = [_sums(spectrum.directions, deal)]
        terms = as_float(xp.hstack(parts) * (n * (n - 1) / (m * other_m)) ** 0.5)
        observed = terms[: deal.n_chosen].sum(axis=0) + terms[-1]
        if spectrum is not None:
            rank = len(spectrum.eigenvalues)
            own = _own_pairs(views.families[-1], spectrum, terms[:, -rank:], deal)
            turns = as_float(kernel_views.turning(spectrum, observed[None, -rank:])[0])
            observed = xp.append(observed, own[: deal.n_chosen].sum(axis=0) - turns)
            terms = xp.hstack([terms, own])
        moments = Moments.joined([Moments.of(family, n - 1.0) for family in views.families])
        scheme = Regroupings(terms, moments, deal.n_moving, views.width, deal.n_chosen)
        evidence = search(key, views, scheme.scores(observed[:, None]), scheme, n_resamples)

        strengths, pvalues = views.best_by_view(evidence.strengths), evidence.pvalues.by_view
        found = locate(views, strengths, pvalues, (COLUMN, KERNEL), d)
        top, is_seen = found.columns[:, 0], COLUMN in views.kinds or d == 1
        leading = xp.append(top, min(1, d - 1))[:2]
        if PAIR in views.kinds:
            pair = locate(views, strengths, pvalues, (PAIR,), d).columns[0]
            leading = xp.where(strengths.argmax() < d, leading, pair)
        regions = map_rows(lambda column: _extremes(samples, levels, column), top)
        return conclude(
            views,
            evidence,
            WORDINGS,
            n_resamples,
            explanation=Regions.of(
                top, xp.full_like(top, -1), found.are_significant & is_seen, regions
            ),
            column_pvalues=found.column_pvalues if is_seen else None,
            leading_columns=leading.astype(np.int32),
        )

    cells = max(64 * n * d + n_resamples, measurements.LEAST_CELLS)
    return poison(map_batch(one, samples, valid.shape, cells), valid)


def _default_views(
    samples: list[AnyArray], levels: tuple[int, ...], deal: Deal, smaller: int
) -> tuple[Views, list[AnyArray], Spectrum | None]:
    """The views, each group's terms in their scores, and the spectrum of all columns together."""
    d, n, is_factor = len(levels), sum(map(len, samples)), tuple(map(bool, levels))
    position, score = measurements.coordinates(
        samples, is_factor, positions=d <= measurements.MAX_DETAILED
    )
    share = smaller / n
    label_kurtosis = max(1 / (share * (1 - share)) - 6, 0)
    radius = []  # its position and score, if there are columns to join
    if d > 1:
        squares = measurements.row_sums(lambda part, _: xp.square(part).sum(axis=1), score)
        radius = [
            measurements.coordinates([xp.sqrt(squares + 1e-6)[:, None]], (False,), positions=True)
        ]

    listed = [View(COLUMN, (column,)) for column in range(d)] + [View(RADIUS)] * len(radius)
    if position is None:

        def summed(score: AnyArray, is_factor: tuple[bool, ...]) -> tuple[Family, AnyArray]:
            family, rows = smooth_views(None, score, is_factor, 2)
            damped = damping(excess_kurtosis(rows, 1) * label_kurtosis / n)
            rows = rows.swapaxes(0, 1).reshape(n, -1) * deal.used[:n, None]
            sums = segment_sum(rows, deal.groups.ids[:n], deal.groups.count)
            return family, sums.T * damped.reshape(-1, 1)

        columns = measurements.by_columns(lambda at: summed(score[:, at], is_factor[at]), n, d)
        family, sums = jax.tree.map(
            lambda *both: xp.concatenate(both), columns, summed(radius[0][1], (False,))
        )
        families, parts = [family], [sums.T]
    else:
        cosines = min(bucket(max(levels), N_COSINES), MAX_COSINES)
        basis = Basis(d + len(radius), d, cosines, n_joint=0)
        points = xp.hstack([each[half] for half in (0, 1) for each in [(position, score), *radius]])
        factors = is_factor + (False,) * len(radius)
        built = build_views(basis, points, NullSpace.of_intercept(n), factors, bucket(n))
        sampled = xp.take(points, built.rows, 0)[:, basis.n_columns :]
        families = [_reweighted(built.views.families[0], sampled), *built.views.families[1:]]
        listed += built.views.listed[len(listed) :]
        damped = damping(excess_kurtosis(built.sample, 0) * label_kurtosis / n)
        parts = [_sums(built.directions, deal) * damped[None]]
    if d == 1:
        return Views((families[0].with_share(1),), tuple(listed)), parts, None

    portions = np.append(np.full(d, SHARES[COLUMN] / d), SHARES[RADIUS])[:, None]
    shares = families[0].shares
    families[0] = families[0]._replace(shares=shares / shares.sum(1, keepdims=True) * portions)
    families[1:] = [pairs.with_share(SHARES[PAIR]) for pairs in families[1:]]
    rank = min(bucket(d + 64, 128), 1024)  # enough for every linear function
    joint, spectrum = kernel_views.kernel_view(None, score, rank, dense_rows=rank)
    families.append(joint.with_share(SHARES[JOINT]))
    views = Views(tuple(families), (*listed, View(JOINT, tuple(range(d)))))
    return views, [*parts, _sums(spectrum.directions, deal)], spectrum


def _own_pairs(family: Family, spectrum: Spectrum, terms: AnyArray, deal: Deal) -> AnyArray:
    """How much more than on average a group adds by meeting itself, if it is chosen."""
    moves = (np.arange(len(terms)) < deal.n_moving)[:, None] * 1.0
    own = kernel_views.diagonal(family, spectrum, terms) * moves
    own -= own.sum(axis=0, keepdims=True) * moves / deal.n_moving
    return as_float(own * (1 - 2 * deal.n_chosen / deal.n_moving))


def _reweighted(family: Family, scores: AnyArray) -> Family:
    """The columns' views, with statistics for the location and the spread alone.

    Ranks hide a spike in one sample, but the pooled values show it whatever the labels are. So a
    bump's share follows the square of their density.
    """
    n_views, _, width = family.weights.shape
    gaps = xp.diff(xp.sort(scores.T)[:, spaced(len(scores), N_BUMPS + 1)])
    dense = (gaps + 0.01) ** -2  # ties have no gap
    dense = BY_DENSITY * dense / dense.sum(axis=1, keepdims=True) + (1 - BY_DENSITY) / N_BUMPS
    bumps = matmul(family.weights[..., -N_BUMPS:], dense[..., None])[..., 0]
    others = OTHERS * family.shares / family.shares.sum(axis=1, keepdims=True)
    shares = [np.tile([LOCATION, SPREAD], (n_views, 1)), xp.where(bumps > 0, BUMPS * bumps, others)]
    added = np.eye(2, width, 1)[None] * xp.sign(stop_gradient(family.eigenvalues))[:, None]
    weights = xp.concatenate([added, family.weights], axis=1)
    steps = xp.pad(family.steps, ((0, 0), (2, 0)), constant_values=1)
    return Family(family.eigenvalues, weights, xp.hstack(shares), steps)


def _sums(directions: Any, deal: Deal) -> AnyArray:
    """Each group's terms in every score."""
    rows = len(directions.null_basis)
    groups = Groups(deal.groups.ids[:rows], deal.groups.count)
    return directions.terms(deal.used[:rows], None, groups)[0].T


def _extremes(samples: list[AnyArray], levels: tuple[int, ...], column: AnyArray) -> AnyArray:
    """Of the first sample, against the second scaled to its size."""
    m, other_m = map(len, samples)
    values = xp.concatenate([each[:, column].astype(float) for each in samples])
    intervals = Intervals.of(values, xp.take(np.array(levels, np.int32), column), N_EDGES)
    side = np.repeat(np.arange(2, dtype=np.int32), (m, other_m))
    found = extremes(intervals, Intervals(np.zeros((1, 2)), np.eye(1, 2), side))
    in_other = found[:, 5] * (m + other_m) / m - found[:, 4]
    return xp.hstack([found[:, :5], xp.round(in_other)[:, None] * (m / other_m)])

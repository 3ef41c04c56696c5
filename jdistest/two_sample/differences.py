"""Two samples of measurements: kernel descent on the sample labels, exact by permutation.

The views are built on the pooled rows, so they serve every permutation. Large samples are dealt at
random into equal groups, which are then permuted whole: that is as exact, and a resample costs the
same at any size.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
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
from jdistest.core.numerics import as_float, pad, spaced
from jdistest.core.residence import stays_on_device
from jdistest.core.results import LEVEL, Departure, rejects
from jdistest.core.subsets import random_subset
from jdistest.kernels.basis import MAX_COSINES, Basis
from jdistest.kernels.families import Kernel
from jdistest.kernels.features import GROUPS
from jdistest.kernels.spectrum import Groups, Spectrum
from jdistest.kernels.views import N_BUMPS, Family, Search, build_views
from jdistest.two_sample import measurements, search
from jdistest.two_sample.obstacles import too_few
from jdistest.two_sample.regions import (
    Intervals,
    MeasuredResult,
    Regions,
    conclude,
    extremes,
    strongest,
)

COLUMN = Departure("single_column", "{0} is distributed differently")
RADIUS = Departure("radius", "the rows of one sample lie further from the centre")
PAIR = Departure("pair_of_columns", "{0} and {1} vary together differently")
JOINT = Departure("all_columns", "the difference shows most in all columns taken together")
KERNEL = Departure("kernel", "the kernel tells the samples apart")
# Shares of the level, tuned on the continuous panel of scripts/calibrations/twosample.py: of each
# departure, and within a column.
SHARES = {COLUMN: 0.45, RADIUS: 0.05, PAIR: 0.12, JOINT: 0.38}
LOCATION, SPREAD, BUMPS, OTHERS = 0.25, 0.2, 0.4, 0.15
BY_DENSITY = 0.75  # of the bumps' share; the rest is spread evenly
N_COSINES = 32
DENSE_ROWS = 512  # up to here the user's kernel is decomposed in full
LEAST_GROUPS = 32  # of the smaller sample
N_EDGES = 33  # quantiles, between which regions are sought


class Deal(NamedTuple):
    """Rows in groups: the smaller sample's, some of the larger's, and last a group that stays."""

    groups: Groups
    used: AnyArray  # 1 for a row in a group, else 0
    n_chosen: int
    n_moving: int


@stays_on_device
def compare(data: Any, other: Any, kernel: Any, key: jax.Array, n_resamples: int) -> MeasuredResult:
    """``closeness_test`` for measurements."""
    tables = measurements.read_samples(data, other)
    columns = tables[0].columns
    origins = (0.0,) * len(columns)
    if kernel is None:
        tables, origins = measurements.recentred(*tables)
    samples, valid = measurements.broadcast(tables, "data and other")
    m, other_m = (each.shape[-2] for each in samples)
    measurements.require_rows(m + other_m, "data and other")
    levels = tuple(len(each.levels or ()) for each in columns)
    kernel = search.read_user_kernel(kernel, tables[0].values)
    return _test(key, samples, valid, kernel, levels, n_resamples).named(
        columns,
        origins,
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
    n, deal = m + other_m, _deal(key, m, other_m)

    def one(samples: list[AnyArray]) -> MeasuredResult:
        if kernel is None:
            kinds, families, parts, spectrum = _default_views(
                samples, levels, deal, min(m, other_m)
            )
        else:
            pooled = xp.concatenate([each.astype(float) for each in samples])
            family, spectrum = search.kernel_view(kernel, pooled, 256, dense_rows=DENSE_ROWS)
            kinds, families, parts = {KERNEL: 1}, [family], [_sums(spectrum.directions, deal)]
        terms = as_float(xp.hstack(parts) * (n * (n - 1) / (m * other_m)) ** 0.5)
        scale = search.Scale.of(families, [search.moments(each, n) for each in families])
        turns = np.zeros(0)
        if spectrum is not None:
            of_kernel = terms[:, -len(spectrum.eigenvalues) :]
            terms = xp.hstack([terms, _own_pairs(families[-1], spectrum, of_kernel, deal)])
            observed = of_kernel[: deal.n_chosen].sum(axis=0) + of_kernel[-1]
            turns = search.turning(spectrum, observed[None])[0]
        statistics = scale.statistics(terms[: deal.n_chosen].sum(axis=0) + terms[-1])
        statistics += xp.pad(as_float(turns), (len(statistics) - len(turns), 0))
        evidence, sizes = scale.evidence(statistics), tuple(kinds.values())
        permutations = Regroupings(terms, scale, evidence, sizes, deal.n_chosen, deal.n_moving)
        by_view, calibrated = permutations.test(key, n_resamples)

        own_view = np.arange(d) * (COLUMN in kinds)
        pvalues, top = by_view[own_view], strongest(evidence[own_view])
        is_seen = COLUMN in kinds or d == 1
        found = map_rows(lambda column: _extremes(samples, levels, column), top)
        named = rejects(pvalues[top], LEVEL) & is_seen
        best, leading = search.best_by_kind(evidence, sizes), top[np.array([0, min(1, d - 1)])]
        if PAIR in kinds:
            pair = xp.argmax(evidence[d + 1 : d + 1 + kinds[PAIR]])
            pair = xp.take(np.array(Basis(d, d, 0, 0).pairs, top.dtype), pair, 0)
            leading = xp.where(best[0] < best.max(), pair, leading)
        return conclude(
            calibrated,
            best,
            tuple(kinds),
            n_resamples,
            explanation=Regions.of(top, xp.full_like(top, -1), named, found),
            column_pvalues=pvalues if is_seen else None,
            leading_columns=leading.astype(np.int32),
        )

    cells = max(64 * n * d + n_resamples, search.LEAST_CELLS)
    return poison(map_batch(one, samples, valid.shape, cells), valid)


def _default_views(
    samples: list[AnyArray], levels: tuple[int, ...], deal: Deal, smaller: int
) -> tuple[dict[Departure, int], list[Family], list[AnyArray], Spectrum | None]:
    """How many views each departure has, the families, their groups' scores, and any spectrum."""
    d, n, is_factor = len(levels), sum(map(len, samples)), tuple(map(bool, levels))
    position, score = measurements.coordinates(
        samples, is_factor, positions=d <= search.MAX_DETAILED
    )
    share = smaller / n
    label_kurtosis = max(1 / (share * (1 - share)) - 6, 0)
    radius = []  # its position and score, if there are columns to join
    if d > 1:
        squares = measurements.row_sums(lambda part, _: xp.square(part).sum(axis=1), score)
        radius = [
            measurements.coordinates([xp.sqrt(squares + 1e-6)[:, None]], (False,), positions=True)
        ]

    if position is None:

        def summed(score: AnyArray, is_factor: tuple[bool, ...]) -> tuple[Family, AnyArray]:
            family, rows = search.column_view(None, score, is_factor, 2)
            damped = search.damping(search.excess_kurtosis(rows, 1) * label_kurtosis / n)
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
        basis = Basis(d + len(radius), d, cosines, n_joint=2)
        points = xp.hstack([each[half] for half in (0, 1) for each in [(position, score), *radius]])
        factors = is_factor + (False,) * len(radius)
        views = build_views(basis, points, search.intercept(n), factors, bucket(n))
        sampled = xp.take(points, views.rows, 0)[:, basis.n_columns :]
        families = [_reweighted(views.search.families[0], sampled), *views.search.families[1:-1]]
        width = Search(tuple(families)).width
        damped = search.damping(search.excess_kurtosis(views.sample, 0) * label_kurtosis / n)
        parts = [(_sums(views.directions, deal) * damped[None])[:, :width]]
    if d == 1:
        return {COLUMN: 1}, [search.with_share(families[0], 1)], parts, None

    portions = np.append(np.full(d, SHARES[COLUMN] / d), SHARES[RADIUS])[:, None]
    shares = families[0].shares
    families[0] = families[0]._replace(shares=shares / shares.sum(1, keepdims=True) * portions)
    kinds = {COLUMN: d, RADIUS: 1}
    if families[1:]:
        kinds[PAIR], families[1] = (
            len(families[1].shares),
            search.with_share(families[1], SHARES[PAIR]),
        )
    rank = min(bucket(d + 64, 128), 1024)  # enough for every linear function
    joint, spectrum = search.kernel_view(None, score, rank, dense_rows=rank)
    families.append(search.with_share(joint, SHARES[JOINT]))
    return kinds | {JOINT: 1}, families, [*parts, _sums(spectrum.directions, deal)], spectrum


def _own_pairs(family: Family, spectrum: Spectrum, terms: AnyArray, deal: Deal) -> AnyArray:
    """How much more than on average a group adds by meeting itself, if it is chosen."""
    moves = (np.arange(len(terms)) < deal.n_moving)[:, None] * 1.0
    own = search.diagonal(family, spectrum, terms) * moves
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
    """Each group's share of every score."""
    rows = len(directions.null_basis)
    groups = Groups(deal.groups.ids[:rows], deal.groups.count)
    return directions.group_scores(deal.used[:rows], None, groups)[:, :-1]


def _deal(key: jax.Array, m: int, other_m: int) -> Deal:
    """Only the smaller sample's sum matters, so the larger need not be dealt in full."""
    small, large = sorted((m, other_m))
    size = max(1, min(-(-(m + other_m) // (GROUPS - 1)), small // LEAST_GROUPS))
    n_chosen = small // size
    n_moving = min(n_chosen + large // size, GROUPS - 1)
    count = bucket(n_moving + 1)
    if n_moving == m + other_m:
        chosen, rest = np.arange(small), np.arange(small, n_moving)
    else:
        chosen = search.shuffled(key, small, 1) // size
        rest = search.shuffled(key, large, 2) // size + n_chosen
    ids = [xp.where(chosen < n_chosen, chosen, count - 1), xp.where(rest < n_moving, rest, -1)]
    ids = pad(xp.concatenate(ids if m <= other_m else ids[::-1]), bucket(m + other_m), value=-1)
    groups = Groups(xp.maximum(ids, 0).astype(np.int32), count)
    return Deal(groups, (ids >= 0).astype(float), n_chosen, n_moving)


class Regroupings(search.Permutations):
    """``terms`` has a row for each group, of which a random few make the smaller sample."""

    n_chosen: AnyArray
    n_moving: AnyArray

    def draw_scores(self, key: jax.Array) -> jax.Array:
        terms, total, size = self.terms, jnp.asarray(self.n_moving), jnp.asarray(self.n_chosen)
        words = random_subset(key, total, size, len(terms) // 32)
        chosen = (words[:, None] >> jnp.arange(32, dtype=np.uint32)[None]) & 1
        return matmul(chosen.ravel().astype(terms.dtype), terms) + terms[-1]


def _extremes(samples: list[AnyArray], levels: tuple[int, ...], column: AnyArray) -> AnyArray:
    """Of the first sample, against the second scaled to its size."""
    m, other_m = map(len, samples)
    values = xp.concatenate([each[:, column].astype(float) for each in samples])
    intervals = Intervals.of(values, xp.take(np.array(levels, np.int32), column), N_EDGES)
    side = np.repeat(np.arange(2, dtype=np.int32), (m, other_m))
    found = extremes(intervals, Intervals(np.zeros((1, 2)), np.eye(1, 2), side))
    in_other = found[:, 5] * (m + other_m) / m - found[:, 4]
    return xp.hstack([found[:, :5], xp.round(in_other)[:, None] * (m / other_m)])

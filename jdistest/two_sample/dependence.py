"""Paired measurements: descent on products of a view of x and a view of y, exact by permutation.

The pairs are dealt at random into equal blocks, and y's blocks are permuted whole. Once every block
of x has met every block of y, a resample is a few look-ups at any size.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jdistest.core.checks import poison
from jdistest.core.execution import AnyArray, dispatch, matmul, to_numpy, xp
from jdistest.core.loops import map_batch, map_rows
from jdistest.core.numerics import as_float, pad
from jdistest.core.points import recentred
from jdistest.core.residence import stays_on_device
from jdistest.kernels.builder import smooth_views
from jdistest.kernels.families import Kernel
from jdistest.kernels.spectrum import Spectrum
from jdistest.kernels.views import JOINT, KERNEL, PAIR, Family, View, Views
from jdistest.search.engine import search
from jdistest.search.findings import locate
from jdistest.search.permutations import Rematchings, shuffled
from jdistest.search.scale import Moments
from jdistest.two_sample import kernel_views, measurements
from jdistest.two_sample.obstacles import constant_side, too_few
from jdistest.two_sample.regions import Intervals, MeasuredResult, Regions, conclude, extremes

WORDINGS = {
    PAIR: "{0} and {1} depend on each other",
    JOINT: "the dependence shows in all columns taken together",
    KERNEL: "the kernels see a dependence",
}
SHARES = {PAIR: 0.6, JOINT: 0.4, KERNEL: 1.0}
MAX_BLOCKS = 48
WIDTH, MAX_WIDTH = 16, 64  # directions of a column, and of a factor with many levels
SCORES, MAX_SCORES = 2**11, 2**14  # of all pairs of columns: as a rule, and with one for each pair
N_EDGES = 13  # quantiles, between which regions are sought


class Part(NamedTuple):
    """Views of one side."""

    family: Family
    rows: AnyArray  # (views, n, directions)
    spectrum: Spectrum | None = None


@stays_on_device
def relate(x: Any, y: Any, kernel: Any, key: jax.Array, n_resamples: int) -> MeasuredResult:
    """``independence_test`` for measurements."""
    tables = [measurements.read_table("x", x), measurements.read_table("y", y)]
    n, other_n = (table.values.shape[-2] for table in tables)
    if n != other_n:
        raise ValueError(
            f"x has {n:,} rows and y has {other_n:,}; they are paired, so make them equal. "
            "To compare two separate samples, use closeness_test."
        )
    measurements.require_rows(n, "x and y")
    kernels = list(kernel) if isinstance(kernel, tuple | list) else [kernel, kernel]
    if len(kernels) != 2:
        raise ValueError(f"kernel has {len(kernels)} entries; give one kernel, or x's and y's.")
    for side, given in enumerate(kernels):
        tables[side] = recentred(tables[side])[0] if given is None else tables[side]
        kernels[side] = kernel_views.read_user_kernel(given, tables[side].values)
    columns = tables[0].columns + tables[1].columns
    if len({each.name for each in columns}) < len(columns):
        named = zip("xy", tables, strict=True)
        columns = tuple(c._replace(name=f"{s}.{c.name}") for s, t in named for c in t.columns)
    levels = tuple(tuple(len(each.levels or ()) for each in table.columns) for table in tables)
    sides, valid = measurements.broadcast(tables, "x and y")
    return _test(key, sides, valid, kernels, levels, n_resamples).named(
        columns,
        method="Independence test",
        hypothesis="the two variables are independent",
        obstacle=constant_side(sides, "xy") or too_few(math.factorial(min(n, 20))),
    )


@dispatch("levels", "n_resamples", host=lambda _, __, valid, *___: not valid.ndim)
def _test(
    key: jax.Array,
    sides: list[AnyArray],
    valid: AnyArray,
    kernels: list[Kernel | None],
    levels: tuple[tuple[int, ...], ...],
    n_resamples: int,
) -> MeasuredResult:
    n, (dx, dy) = sides[0].shape[-2], map(len, levels)
    size = -(-n // MAX_BLOCKS)
    order = shuffled(key, n, 1)

    def one(sides: list[AnyArray]) -> MeasuredResult:
        products = _products(sides, kernels, levels)
        families, moments, tables, turns = zip(
            *(_multiply(*pair, SHARES[kind], order, size) for kind, pair in products.items()),
            strict=True,
        )
        listed = [View(PAIR, (i, dx + j)) for i in range(dx) for j in range(dy) if PAIR in products]
        listed += [View(kind, tuple(range(dx + dy))) for kind in products if kind != PAIR]
        views, terms = Views(families, tuple(listed)), xp.concatenate(tables, axis=-1)
        observed = xp.trace(terms) - xp.concatenate(turns)
        terms = pad(pad(terms, MAX_BLOCKS + 1, axis=0), MAX_BLOCKS + 1, axis=1)
        scheme = Rematchings(terms, Moments.joined([*moments]), n // size, views.width)
        evidence = search(key, views, scheme.scores(observed[:, None]), scheme, n_resamples)

        strengths, is_seen = views.best_by_view(evidence.strengths), len(listed[0].columns) == 2
        found = locate(views, strengths, evidence.pvalues.by_view, (listed[0].kind,), dx + dy)
        first, second = found.columns.T

        def regions(*pair: AnyArray) -> AnyArray:
            intervals = (
                Intervals.of(side[:, at].astype(float), xp.take(np.int32(kinds), at), N_EDGES)  # type: ignore[arg-type]
                for side, kinds, at in zip(sides, levels, pair, strict=True)
            )
            return extremes(*intervals)

        named, bounds = found.are_significant & is_seen, map_rows(regions, first, second - dx)
        return conclude(
            views,
            evidence,
            WORDINGS,
            n_resamples,
            explanation=Regions.of(first, second, named, bounds),
            column_pvalues=found.column_pvalues if is_seen else None,
            leading_columns=found.columns[0],
            is_paired=True,
        )

    cells = max(16 * n * (dx + dy) + n_resamples, measurements.LEAST_CELLS)
    return poison(map_batch(one, sides, valid.shape, cells), valid)


def _products(
    sides: list[AnyArray], kernels: list[Kernel | None], levels: tuple[tuple[int, ...], ...]
) -> dict[str, tuple[Part, Part]]:
    """Each column with each column, and all with all; or just the user's kernels."""
    counts = [len(each) for each in levels]
    most = [
        min(max(WIDTH, *each), MAX_WIDTH) if len(each) <= measurements.MAX_DETAILED else 2
        for each in levels
    ]
    widths, n_pairs = _affordable(most, counts), math.prod(counts)
    is_default = all(kernel is None for kernel in kernels)
    in_pairs = is_default and n_pairs <= MAX_SCORES

    def parts(side: int) -> tuple[Part | None, Part | None]:
        values, is_factor = sides[side], tuple(map(bool, levels[side]))
        rank = 128 if counts[1 - side] == 1 and kernels[1 - side] is None else 48
        if kernels[side] is not None:
            return None, _of_kernel(kernels[side], values.astype(float), rank)
        position, score = measurements.coordinates([values], is_factor, positions=most[side] > 2)

        def columns(width: int) -> Part:
            def some(at: slice) -> tuple[Family, AnyArray]:
                places = None if position is None else position[:, at]
                family, rows = smooth_views(places, score[:, at], is_factor[at], width)
                return family, rows.astype(score.dtype)

            return Part(*measurements.by_columns(some, len(score) * width, counts[side]))

        if is_default and n_pairs == 1:
            return columns(widths[side]), None
        together = _of_kernel(None, score, rank) if counts[side] > 1 else columns(most[side])
        return columns(widths[side]) if in_pairs else None, together

    kinds = (PAIR, JOINT if is_default else KERNEL)
    pairs = zip(kinds, parts(0), parts(1), strict=True)
    return {kind: (left, right) for kind, left, right in pairs if left and right}


def _affordable(widths: list[int], counts: list[int]) -> list[int]:
    """Each side's directions for a column. The spread, which is the second, is the last to go."""
    widths = list(widths)
    for least, budget in [(2, SCORES), (1, MAX_SCORES)]:
        while max(widths) > least and math.prod(widths + counts) > budget:
            widths[int(np.argmax(widths))] = max(least, max(widths) // 2)
    return widths


def _of_kernel(kernel: Kernel | None, values: AnyArray, rank: int) -> Part:
    family, spectrum = kernel_views.kernel_view(kernel, values, rank, dense_rows=rank)
    rows = to_numpy(_rows(spectrum.directions, len(spectrum.eigenvalues)))[None, : len(values)]
    return Part(family, rows, spectrum._replace(directions=None))


@dispatch("rank")
def _rows(directions: Any, rank: int) -> jax.Array:
    return jax.vmap(directions.expand, out_axes=1)(jnp.eye(rank))


def _multiply(
    left: Part, right: Part, share: float, order: AnyArray, size: int
) -> tuple[Family, Moments, AnyArray, AnyArray]:
    """The views' products, their moments, each pair of blocks' terms in their scores, and zeros
    that complete those terms' derivative."""
    n = len(order)

    def product(first: AnyArray, second: AnyArray) -> AnyArray:
        return xp.kron(as_float(first), as_float(second))

    eigenvalues, weights, shares = map(product, left.family[:3], right.family[:3])
    steps = xp.kron(left.family.steps, xp.ones_like(right.family.steps))
    family = Family(eigenvalues, weights, shares, steps).with_share(share)
    own = (Moments.of(part.family, n - 1.0) for part in (left, right))
    moments = Moments(*map(product, *own))

    table = _meetings(left.rows, right.rows, order, size) * (n - 1) ** 0.5
    none, turns = (xp.zeros(each, table.dtype) for each in (table.shape[-1], family.shares.size))
    if left.spectrum is None and right.spectrum is None:
        kurtosis = product(_kurtosis(left.rows), _kurtosis(right.rows)) / n
        return family, moments, table * measurements.damping(kurtosis).reshape(1, 1, -1), none

    scores = xp.trace(table).reshape(left.rows.shape[-1], -1)
    for axis, (part, partner) in enumerate([(right, left), (left, right)]):
        if part.spectrum is not None and part.spectrum.drift is not None:
            each = kernel_views.turning(part.spectrum, scores.swapaxes(0, axis))
            turns += matmul(partner.family.weights[0], each).swapaxes(0, axis).ravel()
    diagonals = (
        kernel_views.diagonal(part.family, part.spectrum, part.rows[0]) for part in (left, right)
    )
    first, second = (as_float(each - each.mean(axis=0, keepdims=True))[None] for each in diagonals)
    own_pairs = _meetings(first, second, order, size) * (n - 1)
    return family, moments, xp.concatenate([table, own_pairs], axis=-1), xp.append(none, turns)


def _meetings(left: AnyArray, right: AnyArray, order: AnyArray, size: int) -> AnyArray:
    """``(blocks, blocks, products)``: each block of the left rows against each of the right. The
    last block has the rows left over, and stays in place."""
    (n_left, n, height), (n_right, _, width) = left.shape, right.shape
    n_blocks = n // size + 1

    def dealt(rows: AnyArray) -> AnyArray:
        rows = xp.take(as_float(rows).swapaxes(1, 2), order, 2)
        return pad(rows, n_blocks * size).reshape(-1, size)

    def against(many: AnyArray, few: AnyArray) -> AnyArray:
        across, cells = dealt(few).T, many[0].size
        return measurements.by_columns(lambda at: matmul(dealt(many[at]), across), cells, len(many))

    table = against(left, right) if left.size >= right.size else against(right, left).T
    table = table.reshape(n_left, height, n_blocks, n_right, width, n_blocks)
    return table.transpose(2, 5, 0, 3, 1, 4).reshape(n_blocks, n_blocks, -1)


def _kurtosis(rows: AnyArray) -> AnyArray:
    return measurements.by_columns(
        lambda at: measurements.excess_kurtosis(as_float(rows[at]), 1), rows.shape[1], len(rows)
    )

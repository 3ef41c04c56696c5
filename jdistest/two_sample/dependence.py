"""Paired measurements: descent on products of a view of x and a view of y, exact by permutation.

The pairs are dealt at random into equal blocks, and y's blocks are permuted whole. Once every block
of x has met every block of y, a resample is a few look-ups at any size.
"""

import math
from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jdistest.core.checks import poison
from jdistest.core.execution import AnyArray, dispatch, matmul, to_numpy, xp
from jdistest.core.loops import map_batch, map_rows
from jdistest.core.numerics import as_float, pad
from jdistest.core.points import Columns
from jdistest.core.residence import stays_on_device
from jdistest.core.results import LEVEL, rejects
from jdistest.kernels.basis import folded
from jdistest.kernels.builder import smooth_views
from jdistest.kernels.families import Kernel
from jdistest.kernels.spectrum import Spectrum
from jdistest.kernels.views import JOINT, KERNEL, PAIR, Family, View, Views
from jdistest.search.engine import search
from jdistest.search.findings import Findings, locate
from jdistest.search.permutations import Rematchings, shuffled
from jdistest.search.scale import Moments
from jdistest.two_sample import kernel_views, measurements, scan
from jdistest.two_sample.measurements import Layout
from jdistest.two_sample.obstacles import constant_side, too_few
from jdistest.two_sample.regions import (
    N_EDGES,
    Intervals,
    MeasuredResult,
    Regions,
    conclude,
    extremes,
)

WORDINGS = {
    PAIR: "{0} and {1} depend on each other",
    JOINT: "the dependence shows in all columns taken together",
    KERNEL: "the kernels see a dependence",
}
SHARES = {PAIR: 0.6, JOINT: 0.4, KERNEL: 1.0}
MAX_BLOCKS = 48
WIDTH, MAX_WIDTH = 16, 64  # directions of a column, and of a factor with many levels
SCORES, MAX_SCORES = 2**11, 2**14  # of all pairs of columns: as a rule, and with one for each pair


class Part(NamedTuple):
    """Views of one side."""

    family: Family
    rows: AnyArray  # (views, n, directions)
    spectrum: Spectrum | None = None


@stays_on_device
def relate(x: Any, y: Any, kernel: Any, key: jax.Array, n_resamples: int) -> MeasuredResult:
    """``independence_test`` for measurements."""
    kernels = list(kernel) if isinstance(kernel, tuple | list) else [kernel, kernel]
    if len(kernels) != 2:
        raise ValueError(f"kernel has {len(kernels)} entries; give one kernel, or x's and y's.")
    given = zip("xy", (x, y), kernels, strict=True)
    tables = [measurements.read_table(name, side, missing=own is None) for name, side, own in given]
    n, other_n = (table.values.shape[-2] for table in tables)
    if n != other_n:
        raise ValueError(
            f"x has {n:,} rows and y has {other_n:,}; they are paired, so make them equal. "
            "To compare two separate samples, use closeness_test."
        )
    measurements.require_rows(n, "x and y")
    tables, valid = measurements.broadcast(tables, "x and y")
    for side, own in enumerate(kernels):
        tables[side] = measurements.settled(tables[side])[0] if own is None else tables[side]
        kernels[side] = kernel_views.read_user_kernel(own, tables[side].values)
    columns = tables[0].columns + tables[1].columns
    if len({each.name for each in columns}) < len(columns):
        named = zip("xy", tables, strict=True)
        columns = tuple(c._replace(name=f"{s}.{c.name}") for s, t in named for c in t.columns)
    sides, layouts = [table.values for table in tables], tuple(map(Layout.of, tables))
    return _test(key, sides, valid, kernels, layouts, n_resamples).named(
        columns,
        method="Independence test",
        hypothesis="the two variables are independent",
        obstacle=constant_side(sides, "xy") or too_few(math.factorial(min(n, 20))),
        remarks=tuple(_unseen(tables, layouts) if kernel is None else []),
    )


def _unseen(tables: list[Columns], layouts: tuple[Layout, ...]) -> list[str]:
    widths, n_pairs = _widths(layouts)[1], math.prod(len(table.columns) for table in tables)
    sought = "correlations" if n_pairs > MAX_SCORES else "patterns other than trends"
    wide = f"With {n_pairs:,} pairs of columns, only gross {sought} were sought in each."
    levels = map(measurements.crowded, (table.columns for table in tables), np.add(widths, 1))
    return [wide] if max(widths) <= 2 else [line for lines in levels for line in lines]


@dispatch("layouts", "n_resamples", host=lambda _, __, valid, *___: not valid.ndim)
def _test(
    key: jax.Array,
    sides: list[AnyArray],
    valid: AnyArray,
    kernels: list[Kernel | None],
    layouts: tuple[Layout, ...],
    n_resamples: int,
) -> MeasuredResult:
    n, (dx, dy) = sides[0].shape[-2], (len(each.levels) for each in layouts)
    size, order = -(-n // MAX_BLOCKS), shuffled(key, n, 1)
    # Whether a value is missing is one more column, which is named as that value's.
    owners = [
        np.r_[: len(x.levels), x.gaps].astype(np.int32) + at
        for x, at in zip(layouts, (0, dx), strict=True)
    ]
    is_default = all(kernel is None for kernel in kernels)
    in_blocks = is_default and len(owners[0]) * len(owners[1]) > MAX_SCORES

    def one(sides: list[AnyArray]) -> MeasuredResult:
        products, scores = _products(sides, kernels, layouts)
        families, moments, tables, turns = zip(
            *(_multiply(*pair, SHARES[kind], order, size) for kind, pair in products.items()),
            strict=True,
        )
        listed = [View(kind, tuple(range(dx + dy))) for kind in products if kind != PAIR]
        if in_blocks:
            listed[:0] = [View(PAIR)] * len(families[0].shares)
        elif is_default:
            listed[:0] = [View(PAIR, pair) for pair in product(*(x.tolist() for x in owners))]
        views, terms = Views(families, tuple(listed)), xp.concatenate(tables, axis=-1)
        observed = xp.trace(terms) - xp.concatenate(turns)
        terms = pad(pad(terms, MAX_BLOCKS + 1, axis=0), MAX_BLOCKS + 1, axis=1)
        scheme = Rematchings(terms, Moments.joined([*moments]), n // size, views.width)
        evidence = search(key, views, scheme.scores(observed[:, None]), scheme, n_resamples)

        pair, scanned = _scan(scores, order) if is_default else (None, np.zeros(1))
        strengths, pvalues = scan.joined(views, evidence, scanned, n_resamples)
        if pair is None:
            found = locate(views, strengths, pvalues.by_view, (listed[0].kind,), dx + dy)
        else:
            pair = xp.stack(list(map(xp.take, owners, pair)))
            least = pvalues.by_view[:-1].min()
            is_member = (np.arange(dx + dy, dtype=np.int32)[None] == pair[:, None]).any(axis=0)
            named = rejects(least, LEVEL)[None]
            found = Findings(pair[:1], pair[None], named, xp.where(is_member, least, 1))
        (first, second), is_seen = found.columns.T, is_default or dx + dy == 2

        def regions(*pair: AnyArray) -> AnyArray:
            intervals = (
                Intervals.of(
                    side[:, at].astype(float),
                    xp.take(np.array(own.levels, np.int32), at),
                    N_EDGES[2],
                )
                for side, own, at in zip(sides, layouts, pair, strict=True)
            )
            return extremes(next(intervals), next(intervals))

        named, bounds = found.are_significant & is_seen, map_rows(regions, first, second - dx)
        return conclude(
            views,
            strengths,
            pvalues,
            WORDINGS,
            n_resamples,
            explanation=Regions.of(first, second, named, bounds),
            column_pvalues=found.column_pvalues if is_seen else None,
            leading_columns=found.columns[0],
            is_paired=True,
        )

    cells = max(16 * n * (dx + dy) + n_resamples, measurements.LEAST_CELLS)
    return poison(map_batch(one, sides, valid.shape, cells), valid)


def _scan(scores: list[AnyArray], order: AnyArray) -> tuple[AnyArray | None, AnyArray]:
    """The likeliest pair if pairs are in blocks, and what the scan finds for the pairs' views."""
    counts = np.array([each.shape[1] for each in scores], np.int32)
    in_blocks = counts.prod() > MAX_SCORES
    rows = order[: scan.n_rows(int(counts.sum() if in_blocks else 2 * counts.prod()))]
    x, y = (as_float(xp.take(each, rows, 0)) for each in scores)
    trends = [
        xp.hstack([each, xp.abs(each) - 0.8]) for each in (x, y)
    ]  # in the value and its spread
    if in_blocks:
        pair, found = scan.strongest_pair(*trends)
        return pair % counts, found[None]
    of_x = scan.sets_of_values(x, trends[1] > 0).reshape(len(x.T), 2, -1).min(axis=1)
    of_y = scan.sets_of_values(y, trends[0] > 0).reshape(len(y.T), 2, -1).min(axis=1)
    return None, xp.minimum(of_x, of_y.T).ravel()


def _products(
    sides: list[AnyArray], kernels: list[Kernel | None], layouts: tuple[Layout, ...]
) -> tuple[dict[str, tuple[Part, Part]], list[AnyArray]]:
    """Each column with each column, and all with all; or just the user's kernels. With them come
    each side's scores."""
    (most, widths), counts = _widths(layouts), [len(x.levels + x.gaps) for x in layouts]
    n_pairs, is_default = math.prod(counts), all(kernel is None for kernel in kernels)

    def parts(side: int) -> tuple[Part | None, Part | None, AnyArray]:
        values, layout = sides[side], layouts[side]
        rank = 128 if counts[1 - side] == 1 and kernels[1 - side] is None else 48
        if kernels[side] is not None:
            return None, _of_kernel(kernels[side], values.astype(float), rank), values
        if layout.gaps:
            values = xp.hstack([values.astype(float), layout.are_missing([values])])
            layout = layout._replace(levels=layout.levels + (2,) * len(layout.gaps))
        needed = most[side] if counts[side] == 1 else widths[side]
        position, score = measurements.coordinates([values], layout, positions=needed > 2)

        def columns(width: int, score: AnyArray = score) -> Part:
            def some(at: slice) -> tuple[Family, AnyArray]:
                places = None if position is None else position[:, at]
                is_factor = layout.is_factor[: score.shape[1]][at]
                family, rows = smooth_views(places, score[:, at], is_factor, width)
                return family, rows.astype(score.dtype)

            return Part(*measurements.by_columns(some, len(score) * width, score.shape[1]))

        if is_default and n_pairs == 1:
            return columns(widths[side]), None, score
        together = _of_kernel(None, score, rank) if counts[side] > 1 else columns(most[side])
        # Blocks soon show less than the scan does, so there are fewer of them as pairs grow.
        n_blocks = max(int(counts[side] * min(MAX_SCORES / n_pairs, 1)), 1)
        blocks = folded(score.T, n_blocks).T
        return columns(widths[side], blocks) if is_default else None, together, score

    (*of_x, x), (*of_y, y) = parts(0), parts(1)
    pairs = zip((PAIR, JOINT if is_default else KERNEL), of_x, of_y, strict=True)
    return {kind: (left, right) for kind, left, right in pairs if left and right}, [x, y]


def _widths(layouts: tuple[Layout, ...]) -> tuple[list[int], list[int]]:
    """Each side's directions for a column: by itself, and in all its pairs. The spread, which is
    the second, is the last to go."""
    most = [min(max(WIDTH, *each.levels), MAX_WIDTH) for each in layouts]
    widths, n_pairs = list(most), math.prod(len(each.levels + each.gaps) for each in layouts)
    for least, budget in [(2, SCORES), (1, MAX_SCORES)]:
        while max(widths) > least and math.prod(widths) * n_pairs > budget:
            widths[int(np.argmax(widths))] = max(least, max(widths) // 2)
    return most, widths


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

    def kron(first: AnyArray, second: AnyArray) -> AnyArray:
        return xp.kron(as_float(first), as_float(second))

    eigenvalues, weights, shares = map(kron, left.family[:3], right.family[:3])
    steps = xp.kron(left.family.steps, xp.ones_like(right.family.steps))
    family = Family(eigenvalues, weights, shares, steps).with_share(share)
    own = (Moments.of(part.family, n - 1.0) for part in (left, right))
    moments = Moments(*map(kron, *own))

    table = _meetings(left.rows, right.rows, order, size) * (n - 1) ** 0.5
    none, turns = (xp.zeros(each, table.dtype) for each in (table.shape[-1], family.shares.size))
    if left.spectrum is None and right.spectrum is None:
        kurtosis = kron(_kurtosis(left.rows), _kurtosis(right.rows)) / n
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

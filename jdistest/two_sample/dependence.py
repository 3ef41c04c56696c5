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
from jdistest.core.execution import (
    AnyArray,
    dispatch,
    matmul,
    on_accelerator,
    to_numpy,
    xp,
)
from jdistest.core.loops import fori_loop, map_batch, map_rows
from jdistest.core.numerics import as_float, lookup, pad
from jdistest.core.residence import stays_on_device
from jdistest.core.results import LEVEL, Departure, rejects
from jdistest.core.samplers import random_words
from jdistest.kernels.families import Kernel
from jdistest.kernels.spectrum import Spectrum
from jdistest.kernels.views import Family
from jdistest.two_sample import measurements, search
from jdistest.two_sample.obstacles import constant_side, too_few
from jdistest.two_sample.regions import (
    Intervals,
    MeasuredResult,
    Regions,
    conclude,
    extremes,
    strongest,
)

PAIR = Departure("pair_of_columns", "{0} and {1} depend on each other")
JOINT = Departure("all_columns", "the dependence shows in all columns taken together")
KERNEL = Departure("kernel", "the kernels see a dependence")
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
    origins: tuple[float, ...] = ()
    for side, given in enumerate(kernels):
        origin = (0.0,) * len(tables[side].columns)
        if given is None:
            (tables[side],), origin = measurements.recentred(tables[side])
        kernels[side] = search.read_user_kernel(given, tables[side].values)
        origins += origin
    columns = tables[0].columns + tables[1].columns
    if len({each.name for each in columns}) < len(columns):
        named = zip("xy", tables, strict=True)
        columns = tuple(c._replace(name=f"{s}.{c.name}") for s, t in named for c in t.columns)
    levels = tuple(tuple(len(each.levels or ()) for each in table.columns) for table in tables)
    sides, valid = measurements.broadcast(tables, "x and y")
    return _test(key, sides, valid, kernels, levels, n_resamples).named(
        columns,
        origins,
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
    order = search.shuffled(key, n, 1)

    def one(sides: list[AnyArray]) -> MeasuredResult:
        products = _products(sides, kernels, levels)
        families, moments, tables, turns = zip(
            *(_multiply(*pair, SHARES[kind], order, size) for kind, pair in products.items()),
            strict=True,
        )
        terms, scale = xp.concatenate(tables, axis=-1), search.Scale.of([*families], [*moments])
        evidence = scale.evidence(scale.statistics(xp.trace(terms)) + xp.concatenate(turns))
        sizes = tuple(len(family.shares) for family in families)
        terms = pad(pad(terms, MAX_BLOCKS + 1, axis=0), MAX_BLOCKS + 1, axis=1)
        by_view, calibrated = Rematchings(terms, scale, evidence, sizes, n // size).test(
            key, n_resamples
        )

        is_seen = PAIR in products or dx * dy == 1
        shape = (dx, dy) if is_seen else (1, 1)
        rows, columns = xp.divmod(top := strongest(evidence[: math.prod(shape)]), dy)
        by_pair = by_view[: math.prod(shape)].reshape(shape)
        by_column = xp.concatenate([by_pair.min(axis=1), by_pair.min(axis=0)])

        def regions(*pair: AnyArray) -> AnyArray:
            intervals = (
                Intervals.of(side[:, at].astype(float), xp.take(np.int32(kinds), at), N_EDGES)  # type: ignore[arg-type]
                for side, kinds, at in zip(sides, levels, pair, strict=True)
            )
            return extremes(*intervals)

        named = rejects(by_view[top], LEVEL) & is_seen
        return conclude(
            calibrated,
            search.best_by_kind(evidence, sizes),
            tuple(products),
            n_resamples,
            explanation=Regions.of(rows, dx + columns, named, map_rows(regions, rows, columns)),
            column_pvalues=by_column if is_seen else None,
            leading_columns=xp.stack([rows[0], dx + columns[0]]).astype(np.int32),
        )

    cells = max(16 * n * (dx + dy) + n_resamples, search.LEAST_CELLS)
    return poison(map_batch(one, sides, valid.shape, cells), valid)


def _products(
    sides: list[AnyArray], kernels: list[Kernel | None], levels: tuple[tuple[int, ...], ...]
) -> dict[Departure, tuple[Part, Part]]:
    """Each column with each column, and all with all; or just the user's kernels."""
    counts = [len(each) for each in levels]
    most = [
        min(max(WIDTH, *each), MAX_WIDTH) if len(each) <= search.MAX_DETAILED else 2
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
                family, rows = search.column_view(places, score[:, at], is_factor[at], width)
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
    family, spectrum = search.kernel_view(kernel, values, rank, dense_rows=rank)
    rows = to_numpy(_rows(spectrum.directions, len(spectrum.eigenvalues)))[None, : len(values)]
    return Part(family, rows, spectrum._replace(directions=None))


@dispatch("rank")
def _rows(directions: Any, rank: int) -> jax.Array:
    return jax.vmap(directions.expand, out_axes=1)(jnp.eye(rank))


def _multiply(
    left: Part, right: Part, share: float, order: AnyArray, size: int
) -> tuple[Family, AnyArray, AnyArray, AnyArray]:
    """The views' products, their moments, each pair of blocks' share of their scores, and zeros
    that complete the statistics' derivative."""
    n = len(order)

    def product(first: AnyArray, second: AnyArray) -> AnyArray:
        return xp.kron(as_float(first), as_float(second))

    fields = zip(left.family[:3], right.family[:3], strict=True)
    steps = xp.kron(left.family.steps, xp.ones_like(right.family.steps))
    family = search.with_share(Family(*(product(*pair) for pair in fields), steps), share)  # type: ignore[call-arg]
    own = (search.moments(part.family, n) for part in (left, right))
    moments = xp.stack([product(*pair) for pair in zip(*own, strict=True)])

    table = _meetings(left.rows, right.rows, order, size) * (n - 1) ** 0.5
    turns = xp.zeros(family.shares.size, table.dtype)
    if left.spectrum is None and right.spectrum is None:
        kurtosis = product(_kurtosis(left.rows), _kurtosis(right.rows)) / n
        return family, moments, table * search.damping(kurtosis).reshape(1, 1, -1), turns

    scores = xp.trace(table).reshape(left.rows.shape[-1], -1)
    for axis, (part, partner) in enumerate([(right, left), (left, right)]):
        if part.spectrum is not None and part.spectrum.drift is not None:
            each = search.turning(part.spectrum, scores.swapaxes(0, axis))
            turns += matmul(partner.family.weights[0], each).swapaxes(0, axis).ravel()
    diagonals = (
        search.diagonal(part.family, part.spectrum, part.rows[0]) for part in (left, right)
    )
    first, second = (as_float(each - each.mean(axis=0, keepdims=True))[None] for each in diagonals)
    own_pairs = _meetings(first, second, order, size) * (n - 1)
    return family, moments, xp.concatenate([table, own_pairs], axis=-1), turns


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
        lambda at: search.excess_kurtosis(as_float(rows[at]), 1), rows.shape[1], len(rows)
    )


class Rematchings(search.Permutations):
    """``terms`` has an entry for each block of x and block of y, which are matched at random."""

    n_moving: AnyArray

    def draw_scores(self, key: jax.Array) -> jax.Array:
        terms, place = jnp.asarray(self.terms), jnp.arange(len(self.terms), dtype=np.uint32)
        # Each block goes to the rank of its random word. Counting is quicker than so short a sort.
        words = random_words(key, place.shape)[0] >> 1
        words = jnp.where(place < jnp.uint32(self.n_moving), words, np.uint32(2**31) + place)
        earlier = (words[None] == words[:, None]) & (place[None] < place[:, None])
        partner = ((words[None] < words[:, None]) | earlier).sum(axis=1, dtype=np.int32)
        if on_accelerator():  # where the look-ups fuse with their sum
            return terms[place.astype(np.int32), partner].sum(axis=0)

        def add(block: jax.Array, total: jax.Array) -> jax.Array:
            return total + lookup(terms[block], partner[block])

        return fori_loop(0, len(terms), add, jnp.zeros_like(terms[0, 0]))

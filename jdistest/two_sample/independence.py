"""Are two variables independent? Exact, by pairing them at random."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, overload

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jdistest.core.calibration import (
    check_resamples,
    permutation_test,
    require_affordable,
    simulate_null,
)
from jdistest.core.checks import Key, as_key
from jdistest.core.data import Data
from jdistest.core.execution import AnyArray, bucket, dispatch, entry_point, is_traced, matmul
from jdistest.core.numerics import deviance, either, lookup, map_blocks, resized, while_loop
from jdistest.core.points import Points, require_aligned
from jdistest.core.results import Departure, JointResult
from jdistest.core.samplers import (
    LANE_CELLS,
    Scores,
    Urn,
    fill_cells,
    key_for,
    random_words,
    reduced,
    split_key,
)
from jdistest.two_sample import order
from jdistest.two_sample.closeness import are_measured, have_order
from jdistest.two_sample.crosstab import (
    Associations,
    Crosstab,
    Extent,
    associations,
    read_crosstab,
)

if TYPE_CHECKING:
    from jdistest.kernels.families import Kernel
    from jdistest.two_sample.measurements import Frame
    from jdistest.two_sample.regions import MeasuredResult

AnyKernel: TypeAlias = "Kernel | Callable[..., Any]"
Kernels: TypeAlias = "AnyKernel | tuple[AnyKernel | None, AnyKernel | None]"

MAX_TRACED_CELLS = 2**24
# The rank weights suit the sparse and dense tables of scripts/calibrations/twosample.py.
DEPARTURES = (
    Departure("common_pairs", "the common labels are paired unevenly", 1),
    Departure("scattered", "many pairs of labels occur a little too often or too rarely", 1),
    Departure("single_pair", "a single pair of labels occurs too often or too rarely", 3),
)
ORDER = Departure("order", "one variable shifts or spreads with the other", 3)
REUSES = 25  # resamples made from each shuffle


class Plan(NamedTuple):
    """The shapes that a call compiles; a sampler that no data set uses has zeros."""

    n_cells: int  # of a dense table
    narrow: int  # its shorter side
    n_draws: int  # of a list of pairs
    wide: bool  # whether a pair of labels needs more than 32 bits

    @property
    def cells(self) -> int:
        """The room that one resample needs."""
        return max(self.n_draws, LANE_CELLS + self.narrow)


@overload
def independence_test(
    x: "Points | Frame", y: "Points | Frame | ArrayLike", *, key: Key, n_resamples: int = ...
) -> "MeasuredResult": ...
@overload
def independence_test(
    x: "Points | Frame | ArrayLike",
    y: "Points | Frame | ArrayLike",
    *,
    key: Key,
    kernel: Kernels,
    n_resamples: int = ...,
) -> "MeasuredResult": ...
@overload
def independence_test(
    x: Data,
    y: "ArrayLike | Points | Frame | None" = ...,
    *,
    key: Key,
    counts: ArrayLike | None = ...,
    n_resamples: int = ...,
) -> JointResult: ...
@entry_point
def independence_test(
    x: Any,
    y: Any = None,
    *,
    key: Key,
    counts: ArrayLike | None = None,
    kernel: "Kernels | None" = None,
    n_resamples: int = 9999,
) -> JointResult:
    """Test whether the paired variables ``x`` and ``y`` are independent.

    The p-value is exact, by permutation. For m pairs of labels, with observed and expected counts
    o and e, it jointly calibrates Berrett and Samworth's USP statistic

        Σ (o - e)² - 4 / (m - 2) Σ o e,

    the G statistic, the deviance of the worst single cell, and for numbers their rank correlations.

    If either side holds measurements, kernel descent runs on each column of x with each of y, and
    on all columns together; the best fit is ranked among the permutations' best.

    Args:
        x, y: paired labels ``(..., m)``. Alone, ``x`` may be a mapping from pairs to counts, or
            ``Counts`` of an array ``(..., rows, columns)``, a pandas crosstab or a sparse array.
            Measurements are fractional samples ``(m,)``, ``Points`` of shape ``(..., m, d)``, or
            data frames, and may be paired with labels.
        key: a JAX key or an integer seed.
        counts: how often each pair of labels occurs, if not once.
        kernel: for measurements, a kernel for both sides, or x's and y's, where None keeps the
            default. The ``statistic`` is differentiable in their parameters and in the points.
        n_resamples: draws from the null; the p-value is at least 1 / (n_resamples + 1).

    Returns:
        ``pvalue``, the ``departure`` that carried the evidence, and an ``explanation``; for
        measurements also ``column_pvalues``, x's and then y's, adjusted for the search.

    References: Berrett and Samworth, "USP: an independence test" (2021); Gretton and others, "A
    kernel statistical test of independence" (2007). Nearest equivalents:
    ``scipy.stats.chi2_contingency``, and ``dcor.test`` in R's ``energy``.

    >>> result = jd.independence_test(jd.Counts([[30, 5], [4, 31]]), key=0)
    >>> bool(result.pvalue < 0.001), result.explanation.entries("over")[0]
    (True, {'label': (0, 0), 'observed': 30, 'expected': 17.0})
    """
    key, n_resamples = as_key(key), check_resamples(n_resamples)
    paired = {"x": x, "y": y, "counts": counts}
    require_aligned(**{k: v.array if isinstance(v, Points) else v for k, v in paired.items()})
    # Two columns are samples under any index. Two results of value_counts() share their name.
    if y is not None and getattr(x, "name", None) != getattr(y, "name", None):
        x, y = (v.reset_index(drop=True) if hasattr(v, "reset_index") else v for v in (x, y))
    is_marked = kernel is not None or any(isinstance(each, Points) for each in (x, y))
    if y is not None and counts is None and (is_marked or are_measured(x=x, y=y)):
        from jdistest.two_sample.dependence import relate

        return relate(x, y, kernel, key, n_resamples)
    if is_marked:
        raise ValueError(
            "measurements need both x and y, with a row for each pair and no counts; repeat the "
            "rows that occur more than once, as with numpy.repeat."
        )

    crosstab, extent = read_crosstab(x, y, counts)
    if is_traced(crosstab):
        plan = _plan_for_any(extent)
    else:
        crosstab, plan = _plan_for_these(crosstab, n_resamples)
    ordered = [have_order(labels) for labels in extent.labels]
    if any(ordered):
        crosstab = _with_scores(crosstab, ordered)
    departures = DEPARTURES + (ORDER,) * any(ordered)
    result = permutation_test(_examine, key, crosstab, departures, plan, n_resamples)
    naming = {"labels": extent.labels[0], "partner_labels": extent.labels[1]}
    return result.worded("Independence test", "the two variables are independent", **naming)


def _with_scores(crosstab: Crosstab, ordered: list[bool]) -> Crosstab:
    scores = [
        order.polynomials(order.midranks(totals), totals) if has_order else order.contrasts(totals)
        for totals, has_order in zip(crosstab.table[3:], ordered, strict=True)
    ]
    return crosstab._replace(scores=scores)


def _plan_for_these(crosstab: Crosstab, n_resamples: int) -> tuple[Crosstab, Plan]:
    """Pad concrete tables to one size, which fixes nearly every shape, so few calls compile."""
    table = crosstab.table
    draws = table.count.sum(axis=-1)
    height, width = (np.count_nonzero(totals, axis=-1) for totals in table[3:])
    height, width = np.asarray(height), np.asarray(width)
    is_dense = fills_table(draws, height, width)
    work = np.where(is_dense, height * width, draws)
    require_affordable(work * (1 + is_dense * np.minimum(height, width) // 100), n_resamples)
    size = bucket(int(work.max()))
    plan = Plan(
        n_cells=size if is_dense.any() else 0,
        narrow=bucket(int(np.where(is_dense, np.minimum(height, width), 0).max()), smallest=16),
        n_draws=0 if is_dense.all() else size,
        wide=bool(((height + 1) * width).max() >= 2**31),
    )
    table, codes = jax.tree.map(lambda array: resized(array, size), crosstab[:2])
    return Crosstab(table, codes, crosstab.valid), plan


def _plan_for_any(extent: Extent) -> Plan:
    """Room for every table that traced input of this extent could make."""
    height, width = extent.most_labels
    size = int(min(height * width, extent.most_draws))
    if size > MAX_TRACED_CELLS:
        raise ValueError(
            f"x and y may make a table of {size:,} cells, and under a transform at most "
            f"{MAX_TRACED_CELLS:,} fit; call independence_test outside jit and vmap."
        )
    narrow = min(height, width, math.isqrt(size))
    return Plan(size, narrow, size, wide=(height + 1) * width >= 2**31)


@dispatch("plan", "n_resamples")
def _examine(
    key: jax.Array, crosstab: Crosstab, plan: Plan, n_resamples: int
) -> tuple[jax.Array, Associations]:
    key = key_for(key, *crosstab.table[2:])
    return statistics(key, crosstab, plan, n_resamples), associations(crosstab)


def fills_table(draws: AnyArray, n_rows: AnyArray, n_columns: AnyArray) -> AnyArray:
    """Whether there are no more cells than draws, so that drawing the cells is the quicker way."""
    return n_rows <= draws // (n_columns + (n_columns == 0).astype(n_columns.dtype))


def statistics(key: jax.Array, crosstab: Crosstab, plan: Plan, n_resamples: int) -> jax.Array:
    """A row for the data, then one for each resample."""
    table = crosstab.table
    shape = (table.row_totals > 0).sum(), (table.column_totals > 0).sum()
    is_dense = fills_table(table.count.sum(), *shape)
    # Under vmap this may run for a data set that does not use it; that one gets no cells.
    dense_shape = jnp.where(is_dense, shape[0], 0), jnp.where(is_dense, shape[1], 0)
    return either(
        is_dense,
        (lambda: _by_cells(key, crosstab, dense_shape, plan, n_resamples))
        if plan.n_cells
        else None,
        (lambda: _by_draws(key, crosstab, shape[1], plan, n_resamples)) if plan.n_draws else None,
    )


def _by_cells(
    key: jax.Array,
    crosstab: Crosstab,
    shape: tuple[jax.Array, jax.Array],
    plan: Plan,
    n_resamples: int,
) -> jax.Array:
    """Draw whole tables cell by cell, along rows that are the shorter side."""
    table = crosstab.table
    draws, is_tall = table.count.sum(), shape[0] >= shape[1]
    row, column, rows, columns = (
        jnp.where(is_tall, *pair)
        for pair in [table[:2], table[1::-1], table[3:], table[:2:-1]]  # as given, or transposed
    )
    columns = resized(columns, plan.narrow)
    n_cells, width = shape[0] * shape[1], jnp.maximum(jnp.minimum(*shape), 1)
    ahead = draws - jnp.cumsum(rows) + rows

    def terms(cell: jax.Array, count: jax.Array) -> list[jax.Array]:
        urn = Urn(rows[cell // width], columns[cell % width], draws)
        excess, mean = urn.excess(count), urn.mean()
        misfit = deviance(excess, mean)
        terms = [excess * (excess - _usp_weight(draws) * mean), misfit, misfit]
        if crosstab.scores:
            sides = jnp.where(
                is_tall, jnp.stack(divmod(cell, width)), jnp.stack(divmod(cell, width)[::-1])
            )
            left, right = (each[at].T for each, at in zip(crosstab.scores, sides, strict=True))
            terms[2:2] = [excess * x * y for x in left for y in right]
        return [jnp.where(cell < n_cells, term, 0) for term in terms]

    def finish(sums: jax.Array) -> jax.Array:
        of_order = [jnp.square(sums[2:-1]).sum()] * bool(crosstab.scores)
        return jnp.stack([*sums[:2], sums[-1], *of_order])

    def urn_of(cell: jax.Array, state: tuple) -> Urn:
        columns_left, wanted, pool, _ = state
        starts_row = cell % width == 0
        wanted = jnp.where(starts_row, rows[cell // width], wanted)
        pool = jnp.where(starts_row, ahead[cell // width], pool)
        return Urn(columns_left[cell % width], wanted, pool)

    def record(cell: jax.Array, state: tuple, count: jax.Array) -> tuple:
        marked, wanted, pool = urn_of(cell, state)
        used = jnp.where(jnp.arange(plan.narrow) == cell % width, count, 0)
        return state[0] - used, wanted - count, pool - marked, state[3].add(terms(cell, count))

    def draw(key: jax.Array) -> jax.Array:
        start = (columns, draws, draws, Scores.start(len(observed) - 1))
        return finish(fill_cells(key, n_cells, start, urn_of, record)[3].stacked())

    places = row.astype(int) * width + column.astype(int)
    dense = jnp.zeros(plan.n_cells, int).at[places].add(table.count)
    observed = reduced(terms(jnp.arange(plan.n_cells), dense))
    null = simulate_null(key, draw, n_resamples, LANE_CELLS + plan.narrow)
    return jnp.concatenate([finish(observed)[None], null])


def _by_draws(
    key: jax.Array, crosstab: Crosstab, n_columns: jax.Array, plan: Plan, n_resamples: int
) -> jax.Array:
    """Shuffle the second column and sort the pairs, which touches only occupied cells.

    Shuffles cost more than scores, so the resamples are a grid: each of many shuffles followed by
    each of a few. The grid's entries are uniform and pairwise independent, and all look alike to
    the null, so the data's rank is exact when it takes a random place among them.
    """
    table = crosstab.table
    draws, place = table.count.sum(), jnp.arange(plan.n_draws)
    is_real = place < draws
    cell = jnp.zeros(plan.n_draws, np.int32).at[jnp.cumsum(table.count)].add(1).cumsum()
    row = jnp.where(is_real, table.row[cell], (table.row_totals > 0).sum().astype(np.int32))
    column, row_total = table.column[cell], table.row_totals[row]

    def of_order(column: jax.Array) -> list[jax.Array]:
        if not crosstab.scores:
            return []
        left = jnp.where(is_real[:, None], crosstab.scores[0][row], 0)
        return [jnp.square(matmul(left.T, lookup(crosstab.scores[1], column))).sum()]

    def score(column: jax.Array) -> jax.Array:
        if plan.wide:
            column = jax.lax.sort((row, column), num_keys=2, is_stable=False)[1]
        else:
            start = row * n_columns.astype(np.int32)
            column = jax.lax.sort(start + column, is_stable=False) - start
        is_last = jnp.append((column[1:] != column[:-1]) | (row[1:] != row[:-1]), True)
        count = _places_in_runs(is_last | ~is_real).astype(float)
        mean = Urn(lookup(table.column_totals, column), row_total, draws).mean()
        # These differ from the sums over all cells by constants that the margins fix.
        log_count = jnp.log(count)
        terms = [
            count * (count - 1 - (2 + _usp_weight(draws)) * mean),
            count * log_count,
            count * (log_count - jnp.log(mean) - 1) + mean,
        ]
        sums = reduced([jnp.where(is_last & is_real, term, 0) for term in terms])
        return jnp.stack([*sums, *of_order(column)])

    def shuffle(stream: jax.Array, is_identity: jax.Array, values: jax.Array) -> jax.Array:
        high, low = random_words(key, (plan.n_draws,), stream)
        moves = is_real & ~is_identity
        high = jnp.where(moves, high >> 1, np.uint32(2**31) + place.astype(np.uint32))
        return jax.lax.sort((high, low, values), num_keys=2, is_stable=False)[2]

    few = min(REUSES, math.isqrt(n_resamples + 1))
    many = -(-(n_resamples + 1) // few)
    own = jax.random.randint(split_key(key, 1)[0], (), 0, n_resamples + 1)
    seconds = jax.vmap(lambda b: shuffle(1 + b, b == own % few, place))(jnp.arange(few))

    def scores(a: jax.Array) -> jax.Array:
        shuffled = shuffle(1 + few + a, a == own // few, column)
        return map_blocks(lambda order: score(lookup(shuffled, order)), seconds, plan.n_draws)

    grid = map_blocks(scores, jnp.arange(many), few * plan.n_draws).reshape(many * few, -1)
    return jnp.roll(grid[: n_resamples + 1], -own, axis=0)


def _places_in_runs(is_last: jax.Array) -> jax.Array:
    """Each entry's place in its run, from 1.

    Entries jump towards their run's start by doubling. Runs are short, so this takes a few steps
    and beats a cumulative maximum.
    """
    place = jnp.arange(len(is_last), dtype=np.int32)

    def jump(state: tuple) -> tuple:
        further = lookup(state[0], state[0])
        return further, (further != state[0]).any()

    earlier = place - jnp.append(False, ~is_last[:-1]).astype(np.int32)
    return place + 1 - while_loop(lambda state: state[1], jump, (earlier, True))[0]


def _usp_weight(draws: jax.Array) -> jax.Array:
    return 4 / jnp.maximum(draws - 2, 1).astype(float)

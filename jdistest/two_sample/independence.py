"""Are two columns of labels independent? Exact, by pairing them at random."""

import math
from typing import NamedTuple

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
from jdistest.core.execution import AnyArray, bucket, dispatch, entry_point, is_traced
from jdistest.core.numerics import deviance, either, lookup, map_blocks, resized, while_loop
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
from jdistest.two_sample.crosstab import (
    Associations,
    Crosstab,
    Extent,
    Table,
    associations,
    read_crosstab,
)

MAX_TRACED_CELLS = 2**24
# The rank weights suit the sparse and dense tables of scripts/calibrations/twosample.py.
DEPARTURES = (
    Departure("common_pairs", "the common labels are paired unevenly", 1),
    Departure("scattered", "many pairs of labels occur a little too often or too rarely", 1),
    Departure("single_pair", "a single pair of labels occurs too often or too rarely", 3),
)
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


@entry_point
def independence_test(
    x: Data,
    y: ArrayLike | None = None,
    *,
    key: Key,
    counts: ArrayLike | None = None,
    n_resamples: int = 9999,
) -> JointResult:
    """Test whether the paired labels ``x`` and ``y`` are independent.

    The p-value is exact, by permutation. With m pairs, and observed and expected counts o and e,
    it jointly calibrates Berrett and Samworth's USP statistic

        Σ (o - e)² - 4 / (m - 2) Σ o e,

    the G statistic, and the deviance of the worst single cell.

    Args:
        x, y: paired labels ``(..., m)``. Alone, ``x`` may be a mapping from pairs to counts, or
            ``Counts`` of an array ``(..., rows, columns)``, a pandas crosstab or a sparse array.
        key: a JAX key or an integer seed.
        counts: how often each pair occurs, if not once.
        n_resamples: draws from the null; the p-value is at least 1 / (n_resamples + 1).

    Returns:
        ``pvalue``, the ``departure`` that carried the evidence, and an ``explanation``.

    Reference: Berrett and Samworth, "USP: an independence test" (2021). Nearest equivalent:
    ``scipy.stats.chi2_contingency``.

    >>> result = jd.independence_test(jd.Counts([[30, 5], [4, 31]]), key=0)
    >>> bool(result.pvalue < 0.001), result.explanation.entries("over")[0]
    (True, {'label': (0, 0), 'observed': 30, 'expected': 17.0})
    """
    key, n_resamples = as_key(key), check_resamples(n_resamples)
    crosstab, extent = read_crosstab(x, y, counts)
    if is_traced(crosstab):
        plan = _plan_for_any(extent)
    else:
        crosstab, plan = _plan_for_these(crosstab, n_resamples)
    result = permutation_test(_examine, key, crosstab, DEPARTURES, plan, n_resamples)
    naming = {"labels": extent.labels[0], "partner_labels": extent.labels[1]}
    return result.worded("Independence test", "the two variables are independent", **naming)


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
    return statistics(key, crosstab.table, plan, n_resamples), associations(crosstab)


def fills_table(draws: AnyArray, n_rows: AnyArray, n_columns: AnyArray) -> AnyArray:
    """Whether there are no more cells than draws, so that drawing the cells is the quicker way."""
    return n_rows <= draws // (n_columns + (n_columns == 0).astype(n_columns.dtype))


def statistics(key: jax.Array, table: Table, plan: Plan, n_resamples: int) -> jax.Array:
    """A row for the data, then one for each resample."""
    shape = (table.row_totals > 0).sum(), (table.column_totals > 0).sum()
    is_dense = fills_table(table.count.sum(), *shape)
    # Under vmap this may run for a data set that does not use it; that one gets no cells.
    dense_shape = jnp.where(is_dense, shape[0], 0), jnp.where(is_dense, shape[1], 0)
    return either(
        is_dense,
        (lambda: _by_cells(key, table, dense_shape, plan, n_resamples)) if plan.n_cells else None,
        (lambda: _by_draws(key, table, shape[1], plan, n_resamples)) if plan.n_draws else None,
    )


def _by_cells(
    key: jax.Array, table: Table, shape: tuple[jax.Array, jax.Array], plan: Plan, n_resamples: int
) -> jax.Array:
    """Draw whole tables cell by cell, along rows that are the shorter side."""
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
        return [jnp.where(cell < n_cells, term, 0) for term in terms]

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
        start = (columns, draws, draws, Scores.start(len(DEPARTURES) - 1))
        return fill_cells(key, n_cells, start, urn_of, record)[3].stacked()

    places = row.astype(int) * width + column.astype(int)
    dense = jnp.zeros(plan.n_cells, int).at[places].add(table.count)
    observed = reduced(terms(jnp.arange(plan.n_cells), dense))
    null = simulate_null(key, draw, n_resamples, LANE_CELLS + plan.narrow)
    return jnp.concatenate([observed[None], null])


def _by_draws(
    key: jax.Array, table: Table, n_columns: jax.Array, plan: Plan, n_resamples: int
) -> jax.Array:
    """Shuffle the second column and sort the pairs, which touches only occupied cells.

    Shuffles cost more than scores, so the resamples are a grid: each of many shuffles followed by
    each of a few. The grid's entries are uniform and pairwise independent, and all look alike to
    the null, so the data's rank is exact when it takes a random place among them.
    """
    draws, place = table.count.sum(), jnp.arange(plan.n_draws)
    is_real = place < draws
    cell = jnp.zeros(plan.n_draws, np.int32).at[jnp.cumsum(table.count)].add(1).cumsum()
    row = jnp.where(is_real, table.row[cell], (table.row_totals > 0).sum().astype(np.int32))
    column, row_total = table.column[cell], table.row_totals[row]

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
        return reduced([jnp.where(is_last & is_real, term, 0) for term in terms])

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

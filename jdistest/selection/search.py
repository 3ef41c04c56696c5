"""Play only the rows of the Scheffé table that an answer needs.

Both selection rules work this way: each data set names the row that it wants next, until none is
left. Rows that many data sets want are played once for all of them.

For minimum distance, one row gives its exact score and a lower bound on every other score. That
search ends when the least bound is an exact score.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jdistest.core.numerics import map_blocks, while_loop
from jdistest.selection.masses import Matches, distances, own_excess, play, rounding, row_cost
from jdistest.selection.stack import Masses, Players, Stack

FINISHED = -1
GROUP_SIZE = 128  # data sets that vote on shared rows
SHARING_GAIN = 8  # a shared row costs each data set about an eighth of a row of its own
SMALL_TABLE = 2**24  # cells that take less time to score than a search takes to compile


class Progress(NamedTuple):
    standings: jax.Array  # (sets, k): what the rule has learned of each hypothesis
    settled: jax.Array  # (sets, k): playing this row would not change its standing
    wanted: jax.Array  # (sets,): the next row, or FINISHED


def search(
    stack: Stack,
    frequencies: jax.Array,
    progress: Progress,
    absorb: Callable[[Progress, jax.Array, Matches], Progress],
    max_rows: int,
) -> Progress:
    """Feed ``absorb`` the rows that are wanted, at most ``max_rows`` shared and as many alone."""

    def run(frequencies: jax.Array, progress: Progress, quorum: int) -> Progress:
        def votes(progress: Progress) -> jax.Array:
            wanted = progress.wanted
            return (wanted[:, None] == wanted[None]).sum(axis=1, where=wanted[None] != FINISHED)

        def goes_on(carry: tuple[Progress, jax.Array]) -> jax.Array:
            progress, n_played = carry
            return (votes(progress).max() >= quorum) & (n_played < max_rows)

        def step(carry: tuple[Progress, jax.Array]) -> tuple[Progress, jax.Array]:
            progress, n_played = carry
            row = progress.wanted[jnp.argmax(votes(progress))]
            return absorb(progress, row, play(stack, frequencies, row)), n_played + 1

        return while_loop(goes_on, step, (progress, jnp.zeros((), int)))[0]

    if len(frequencies) >= SHARING_GAIN:
        progress = run(frequencies, progress, max(4, len(frequencies) // SHARING_GAIN))
    return one_by_one(partial(run, quorum=1), frequencies, progress, cells=stack.size)


def one_by_one(function: Callable[..., Any], *batches: Any, cells: int) -> Any:
    """Apply a function of batches to each data set as a batch of one, which takes ``cells``."""
    if len(batches[0]) == 1:
        return function(*batches)
    singles = jax.tree.map(lambda leaf: leaf[:, None], batches)
    found = map_blocks(lambda single: function(*single), singles, cells)
    return jax.tree.map(lambda leaf: leaf[:, 0], found)


def first_where(flags: jax.Array) -> jax.Array:
    """The position of each row's first true flag."""
    return jnp.argmax(flags, axis=1)


def entries(table: jax.Array, columns: jax.Array) -> jax.Array:
    """One entry from each row."""
    return jnp.take_along_axis(table, columns[:, None], axis=1)[:, 0]


def scores_every_row(stack: Players, n_sets: int) -> bool:
    """Whether the full table beats a search, which plays a dozen rows at a higher price each."""
    if isinstance(stack, Masses):
        return True
    n, k = stack.shape
    return k <= min(16 + 16 * n_sets, 256) or k * k * n * n_sets <= SMALL_TABLE


def least_by_table(
    stack: Players, frequencies: jax.Array, shortlists: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The index and score of the best hypothesis on each of ``shortlists (lists, sets, k)``."""
    scores = exact_scores(stack, frequencies, jnp.arange(stack.shape[1]))
    return jax.vmap(lambda eligible: _winners(jnp.where(eligible, scores, jnp.inf)))(shortlists)


def least_by_search(
    stack: Stack, frequencies: jax.Array, shortlists: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The same answer from few rows. Standings are the bounds, infinite where not eligible."""
    n, k = stack.shape
    from_data = distances(stack, frequencies)

    def least(eligible: jax.Array) -> tuple[jax.Array, jax.Array]:
        nearest = _leaders(jnp.where(eligible, from_data, jnp.inf))
        bounds = jnp.where(eligible, jnp.zeros_like(from_data), jnp.inf)
        start = Progress(bounds, jnp.zeros_like(bounds, bool), nearest)
        progress = search(stack, frequencies, start, _absorb, max_rows=32 + k // 32)
        progress = one_by_one(partial(_finish, stack), frequencies, progress, cells=k * (n + k))
        return _winners(progress.standings)

    return lax.map(least, shortlists)


def exact_scores(stack: Players, frequencies: jax.Array, rows: jax.Array) -> jax.Array:
    """The scores ``(sets, rows)`` of some hypotheses."""
    cells, at_once = row_cost(stack, len(frequencies), len(rows))

    def score(row: jax.Array) -> jax.Array:
        return abs(own_excess(stack, frequencies, row, at_once)).max(axis=1)

    return map_blocks(score, rows, cells).T


def _leaders(bounds: jax.Array) -> jax.Array:
    """The first of the least, up to rounding, so that every path breaks ties alike."""
    return first_where(bounds <= bounds.min(axis=1, keepdims=True) + rounding())


def _winners(bounds: jax.Array) -> tuple[jax.Array, jax.Array]:
    leaders = _leaders(bounds)
    return leaders, entries(bounds, leaders)


def _record(progress: Progress, rows: jax.Array, scores: jax.Array) -> Progress:
    """Enter exact scores, and ask for the leader's row unless it is among them."""
    bounds, settled, _ = progress
    bounds = bounds.at[:, rows].set(jnp.where(jnp.isinf(bounds[:, rows]), jnp.inf, scores))
    settled = settled.at[:, rows].set(True)
    leaders = _leaders(bounds)
    return Progress(bounds, settled, jnp.where(entries(settled, leaders), FINISHED, leaders))


def _absorb(progress: Progress, row: jax.Array, matches: Matches) -> Progress:
    bounds, settled, _ = progress
    raised = jnp.where(settled, bounds, jnp.maximum(bounds, abs(matches.rival_excess)))
    misfits = abs(matches.own_excess)
    scores = misfits.max(axis=1, keepdims=True)
    after = _record(progress._replace(standings=raised), row[None], scores)
    # The opponent that exposed a leader exposes its neighbours too, so it plays next.
    opponents = first_where(misfits == scores)
    was_leader = entries(bounds, jnp.full_like(opponents, row)) <= bounds.min(axis=1) + rounding()
    follow_up = was_leader & (after.wanted != FINISHED) & ~entries(after.settled, opponents)
    return after._replace(wanted=jnp.where(follow_up, opponents, after.wanted))


def _finish(stack: Stack, frequencies: jax.Array, progress: Progress) -> Progress:
    """Where bounds prune little, score whole blocks of rows, at a fraction of the price each."""
    k = stack.shape[1]
    _, size = row_cost(stack, 1, k)

    def score_block(progress: Progress) -> Progress:
        rows = jnp.minimum(progress.wanted[0] // size * size, k - size) + jnp.arange(size)
        return _record(progress, rows, exact_scores(stack, frequencies, rows))

    return while_loop(lambda progress: progress.wanted[0] != FINISHED, score_block, progress)

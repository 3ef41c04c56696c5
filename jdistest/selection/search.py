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

from jdistest.core.execution import AnyArray, block_cells, dispatch, xp
from jdistest.core.loops import map_blocks, while_loop
from jdistest.selection.masses import (
    Matches,
    distances,
    own_excess,
    own_term,
    play,
    rounding,
    row_cells,
    search_cells,
)
from jdistest.selection.stack import Stack
from jdistest.selection.sums import sum_pairs, tiles

FINISHED = -1
GROUP_SIZE = 128  # data sets that vote on shared rows
SHARING_GAIN = 8  # a shared row costs each data set about an eighth of a row of its own
BLOCK_PAIRS = 2**22  # are scored at once, at the least
SMALL_TABLE = 2**24  # cells that take less time to score than a search takes to compile


class Progress(NamedTuple):
    standings: jax.Array  # (sets, k): what the rule has learned of each hypothesis
    settled: jax.Array  # (sets, k): playing this row would not change its standing
    wanted: AnyArray  # (sets,): the next row, or FINISHED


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
    return _one_by_one(partial(run, quorum=1), frequencies, progress, cells=search_cells(stack))


def _one_by_one(function: Callable[..., Any], *batches: Any, cells: int) -> Any:
    """Apply a function of batches to each data set as a batch of one, which takes ``cells``."""
    if len(batches[0]) == 1:
        return function(*batches)
    singles = jax.tree.map(lambda leaf: leaf[:, None], batches)
    found = map_blocks(lambda single: function(*single), singles, cells)
    return jax.tree.map(lambda leaf: leaf[:, 0], found)


def entries(table: AnyArray, columns: AnyArray) -> AnyArray:
    """One entry from each row."""
    return xp.take_along_axis(table, columns[..., None], axis=-1)[..., 0]


def scores_every_row(stack: Stack, n_sets: int) -> bool:
    """Whether the full table beats a search, which plays a dozen rows at a higher price each."""
    n, k = stack.shape
    return k <= min(16 + 16 * n_sets, 256) or k * k * n * n_sets <= SMALL_TABLE


def least_by_table(
    stack: Stack, frequencies: jax.Array, shortlists: AnyArray
) -> tuple[AnyArray, AnyArray]:
    """The index and score of the best hypothesis on each of ``shortlists (lists, sets, k)``."""
    return least_of(exact_scores(stack, stack, frequencies), shortlists)


def least_of(scores: AnyArray, shortlists: AnyArray) -> tuple[AnyArray, AnyArray]:
    return _winners(xp.where(shortlists, scores[None], jnp.inf))


def least_by_search(
    stack: Stack, frequencies: jax.Array, shortlists: AnyArray
) -> tuple[jax.Array, jax.Array]:
    """The same answer from few rows. Standings are the bounds, infinite where not eligible."""
    k = stack.shape[1]
    from_data = distances(stack, frequencies)

    def least(eligible: jax.Array) -> tuple[AnyArray, AnyArray]:
        nearest = leaders(jnp.where(eligible, from_data, jnp.inf))
        bounds = jnp.where(eligible, jnp.zeros_like(from_data), jnp.inf)
        start = Progress(bounds, jnp.zeros_like(bounds, bool), nearest)
        progress = search(stack, frequencies, start, _absorb, max_rows=32 + k // 32)
        return _winners(_finish(stack, frequencies, progress).standings)

    return lax.map(least, shortlists)


@dispatch()
def exact_scores(players: Stack, stack: Stack, frequencies: AnyArray) -> jax.Array:
    """The scores ``(sets, players)`` of some of the stack's hypotheses."""
    count = players.shape[1]
    if len(frequencies) > 1:

        def score(row: jax.Array) -> jax.Array:
            return abs(own_excess(players.column(row), stack, frequencies)).max(axis=1)

        return map_blocks(score, jnp.arange(count), row_cells(stack, len(frequencies))).T

    def score_block(block: Stack) -> jax.Array:
        return abs(sum_pairs(own_term, block, stack, frequencies[0])).max(axis=1)

    blocks = tiles(players, -(-count * stack.shape[1] // max(block_cells(), BLOCK_PAIRS)))
    return map_blocks(score_block, blocks, block_cells()).reshape(1, -1)[:, :count]


def leaders(bounds: AnyArray) -> AnyArray:
    """The first of the least, up to rounding, so that every path breaks ties alike."""
    return (bounds <= bounds.min(axis=-1, keepdims=True) + rounding()).argmax(axis=-1)


def _winners(bounds: AnyArray) -> tuple[AnyArray, AnyArray]:
    best = leaders(bounds)
    return best, entries(bounds, best)


def _record(progress: Progress, rows: jax.Array, scores: jax.Array) -> Progress:
    """Enter exact scores, and ask for the leader's row unless it is among them."""
    bounds, settled, _ = progress
    bounds = bounds.at[:, rows].set(jnp.where(jnp.isinf(bounds[:, rows]), jnp.inf, scores))
    settled = settled.at[:, rows].set(True)
    best = leaders(bounds)
    return Progress(bounds, settled, jnp.where(entries(settled, best), FINISHED, best))


def _absorb(progress: Progress, row: jax.Array, matches: Matches) -> Progress:
    bounds, settled, _ = progress
    raised = jnp.where(settled, bounds, jnp.maximum(bounds, abs(matches.rival_excess)))
    misfits = abs(matches.own_excess)
    scores = misfits.max(axis=1, keepdims=True)
    after = _record(progress._replace(standings=raised), row[None], scores)
    # The opponent that exposed a leader exposes its neighbours too, so it plays next.
    opponents = jnp.argmax(misfits, axis=1)
    was_leader = entries(bounds, jnp.full_like(opponents, row)) <= bounds.min(axis=1) + rounding()
    follow_up = was_leader & (after.wanted != FINISHED) & ~entries(after.settled, opponents)
    return after._replace(wanted=jnp.where(follow_up, opponents, after.wanted))


def _finish(stack: Stack, frequencies: jax.Array, progress: Progress) -> Progress:
    """Where bounds prune little, score whole blocks of rows, at a fraction of the price each."""
    k = stack.shape[1]
    size = min(k, 16 if len(frequencies) > 1 else max(block_cells() // sum(stack.shape), 128))

    def score_block(progress: Progress) -> Progress:
        first = jnp.minimum(progress.wanted.max() // size * size, k - size)
        scores = exact_scores(stack.column(first, size), stack, frequencies)
        return _record(progress, first + jnp.arange(size), scores)

    return while_loop(lambda progress: (progress.wanted != FINISHED).any(), score_block, progress)

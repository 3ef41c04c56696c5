"""The hypotheses that win or tie every match, in both orders.

One row settles its player and knocks out everyone whom it beats. A hypothesis near the data needs
no row at all, so only those near the edge of the surviving set are played.
"""

from functools import partial

import jax
import jax.numpy as jnp

from jdistest.core.execution import AnyArray, xp
from jdistest.core.loops import map_blocks
from jdistest.selection.choose import TIE_WIDTH, WIN_MARGIN, referee
from jdistest.selection.masses import Matches, distances, play, row_cells
from jdistest.selection.search import FINISHED, Progress, entries, search
from jdistest.selection.stack import Masses, Stack

OUT = -1.0  # the standing of a loser; the others' is their distance from the data


def survivors_by_masses(masses: Masses, shares: AnyArray, epsilon: AnyArray | float) -> AnyArray:
    """Who loses no match, given the data's ``shares (sets, k, k)`` of the sets."""
    own = masses.own[None]
    first_wins, second_wins = referee(own - masses.rival[None], own - shares, epsilon)
    return ~(xp.any(second_wins, axis=2) | xp.any(first_wins, axis=1))


def survivors_by_table(
    stack: Stack, frequencies: jax.Array, entrants: jax.Array, epsilon: jax.Array
) -> jax.Array:
    """Which of ``entrants (sets, k)`` lose no match to any hypothesis."""
    k, cells = stack.shape[1], row_cells(stack, len(frequencies))

    def is_beaten(row: jax.Array) -> AnyArray:
        _, conquerors = _outcomes(play(stack, frequencies, row), epsilon)
        return xp.any(conquerors, axis=1)

    return entrants & ~map_blocks(is_beaten, jnp.arange(k), cells).T


def survivors_by_search(
    stack: Stack, frequencies: jax.Array, entrants: jax.Array, epsilon: jax.Array
) -> jax.Array:
    """The same answer from few rows."""
    standings = jnp.where(entrants, distances(stack, frequencies), OUT)
    nearest = jnp.argmin(jnp.where(entrants, standings, jnp.inf), axis=1)
    start = Progress(standings, jnp.zeros_like(standings, bool), nearest)
    end = search(stack, frequencies, start, partial(_absorb, epsilon), max_rows=stack.shape[1])
    return end.standings != OUT


def _outcomes(matches: Matches, epsilon: jax.Array) -> tuple[AnyArray, AnyArray]:
    """Whom the player beats, and who beats it, in either order."""
    wins_at_home, loses_at_home = referee(matches.gap[None], matches.own_excess, epsilon)
    loses_away, wins_away = referee(matches.gap[None], matches.rival_excess, epsilon)
    return wins_at_home | wins_away, loses_at_home | loses_away


def _absorb(epsilon: jax.Array, progress: Progress, row: jax.Array, matches: Matches) -> Progress:
    victims, conquerors = _outcomes(matches, epsilon)
    knocked_out = conquerors.any(axis=1) & (progress.standings[:, row] != OUT)

    standings = jnp.where(victims, OUT, progress.standings)
    standings = standings.at[:, row].set(jnp.where(knocked_out, OUT, standings[:, row]))
    settled = progress.settled.at[:, row].set(True)

    # A loser is wrong by more than 5ε - 1.5ε on some set, so it is that far from the data.
    in_doubt = ~settled & (standings > (TIE_WIDTH - WIN_MARGIN) * epsilon)
    farthest = _greatest(standings, in_doubt)
    # Whoever beat this player from farthest away is likely to beat its neighbours.
    conqueror = _greatest(matches.gap[None], conquerors & ~settled)
    follow_up = knocked_out & (conqueror != FINISHED) & (farthest != FINISHED)
    return Progress(standings, settled, jnp.where(follow_up, conqueror, farthest))


def _greatest(values: jax.Array, among: AnyArray) -> jax.Array:
    values = jnp.where(among, values, OUT)
    best = jnp.argmax(values, axis=1)
    return jnp.where(entries(among, best), best, FINISHED)

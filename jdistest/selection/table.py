"""The masses of every ordered pair's Scheffé set."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jdistest.core.checks import Key, poison
from jdistest.core.data import Data, Labels
from jdistest.core.entry import entry_point
from jdistest.core.execution import AnyArray, dispatch, is_plain_cpu_call, on_accelerator, static
from jdistest.core.loops import map_blocks
from jdistest.core.points import Points
from jdistest.core.results import Result
from jdistest.core.threads import map_row_blocks
from jdistest.selection.masses import masked_sums, row_cells
from jdistest.selection.problem import Hypotheses, Problem, read_problem
from jdistest.selection.stack import NO_MASS, Masses, Stack, has_ties
from jdistest.selection.sums import sum_pairs, sum_symbols


class ScheffeTable(Result):
    """The probabilities of the Scheffé sets `A_ij = {x : h_i(x) > h_j(x)}`.

    Attributes:
        own: `h_i(A_ij)`. It does not depend on the data, so a batch shares it.
        rival: `h_j(A_ij)`, likewise. `own - rival` holds the total variation distances.
        empirical: The share of the draws in `A_ij`.
        names: The hypotheses' keys, if they were a mapping.
    """

    own: Float[AnyArray, "k k"]
    rival: Float[AnyArray, "k k"]
    empirical: Float[AnyArray, "*batch k k"]
    names: Labels | None = static(default=None)

    def describe(self) -> str:
        return (
            f"Scheffé table of {len(self.own):,} hypotheses, at most "
            f"{(self.own - self.rival).max():.3g} apart in total variation."
        )

    def _entries(self) -> dict[str, Any]:
        entries = super()._entries()
        shared = ("own", "rival") if self.own.ndim == 2 else ()
        return entries | {name: tuple(entries[name]) for name in shared}

    def __getitem__(self, index: Any) -> Self:
        if self.empirical.ndim == self.own.ndim:
            return super().__getitem__(index)
        if self.own.ndim > 2:
            raise IndexError("this table was both batched and mapped; index its fields instead.")
        np.broadcast_to(0, self.valid.shape)[index]  # JAX would clamp an index past the end
        return replace(self, empirical=self.empirical[index], valid=self.valid[index])


class Symbols(NamedTuple):
    """The only symbols that add to some sums, where a plain call on a CPU can tell."""

    tied: AnyArray | None  # two hypotheses give them the same mass; None if most are
    seen: AnyArray | None  # in the first data set


@entry_point
def scheffe_table(
    data: Data | Points,
    hypotheses: Hypotheses,
    *,
    key: Key | None = None,
    n_draws: int | None = None,
    max_work: float | None = None,
    resolution: float | None = None,
) -> ScheffeTable:
    """The probabilities of `A_ij = {x : h_i(x) > h_j(x)}` for every ordered pair of hypotheses.

    It takes O(k²n) time, and O(k² + kn) memory for each data set. The nearest equivalent, for the
    distances alone, is `scipy.spatial.distance.pdist`.

    Args:
        data: As in `select`.
        hypotheses: As in `select`.
        key: For densities, as in `select`.
        n_draws: For densities, as in `select`.
        max_work: Refuse a call that needs more comparisons than this for one data set. The
            default is about a minute's work, and `math.inf` lifts the limit.
        resolution: For densities, as in `select`.

    Returns:
        Each set's probability under both hypotheses, and its share of the data.

    References:
        - Devroye and Lugosi, *Combinatorial Methods in Density Estimation* (2001).

    Examples:
        >>> table = jd.scheffe_table([0, 0, 0, 1], [[0.75, 0.25], [0.5, 0.5]])
        >>> float(table.own[0, 1]), float(table.rival[0, 1]), float(table.empirical[0, 1])
        (0.75, 0.5, 0.75)
    """
    options = {"key": key, "n_draws": n_draws, "max_work": max_work, "resolution": resolution}
    problem = read_problem(data, hypotheses, "all", **options)
    arrays = problem.stack, problem.frequencies, problem.valid
    own, rival, empirical = _tables(*arrays, _symbols_that_matter(problem))
    own, rival = map(problem.unpad_pairs, (own, rival))
    empirical, valid = problem.unpad(empirical), problem.unpad(problem.valid)
    return ScheffeTable(own=own, rival=rival, empirical=empirical, names=problem.names, valid=valid)


def _symbols_that_matter(problem: Problem) -> Symbols:
    stack = problem.stack
    if (
        not isinstance(stack, Stack)
        or stack.low_words is not None
        or not is_plain_cpu_call(stack, problem.frequencies)
    ):
        return Symbols(None, None)
    values = np.asarray(stack.values)[:, : problem.k]
    tied = map_row_blocks(lambda symbols: has_ties(np.sort(symbols), above=NO_MASS), values)
    return Symbols(tied if tied.mean() < 0.5 else None, problem.frequencies[0] > 0)


@dispatch(host=lambda stack, *_: isinstance(stack, Masses))
def _tables(stack: Any, frequencies: AnyArray, valid: AnyArray, symbols: Symbols) -> Any:
    if isinstance(stack, Masses):
        own, rival, empirical = stack.own, stack.rival, frequencies
    elif on_accelerator() and len(frequencies) == 1:
        own, overlap, shares = sum_pairs(_all_terms, stack, stack, frequencies[0])
        rival, empirical = _from_overlap(own, overlap), shares[None]
    else:
        (own, rival), empirical = (
            _masses(stack, symbols.tied),
            _shares(stack, frequencies, symbols.seen),
        )
    sound = valid.any()
    return poison(own, sound), poison(rival, sound), poison(empirical, valid)


def _masses(stack: Stack, tied: AnyArray | None) -> tuple[jax.Array, jax.Array]:
    """``h_i(A_ij)`` and ``h_j(A_ij)``. The second has cheaper ways than its own sum."""
    if tied is None:
        own, overlap = sum_pairs(_all_terms, stack, stack)
        return own, _from_overlap(own, overlap)

    def tie(player: Stack, rivals: Stack, is_tied: jax.Array) -> jax.Array:
        return jnp.where(player.values == rivals.values, jnp.where(is_tied, player.mass, 0), 0)

    own, totals = sum_pairs(_own, stack, stack), sum_symbols(lambda each: each.mass, stack)
    ties = sum_pairs(tie, stack, stack, tied, needed=tied)
    return own, jnp.clip(totals[None] - own.T - ties, 0, own)


def _from_overlap(own: jax.Array, overlap: jax.Array) -> jax.Array:
    """Outside ``Σ min(h_i, h_j)``, all of a hypothesis's mass is its excess on its own set."""
    return jnp.maximum(own - (jnp.diag(overlap)[:, None] - overlap), 0)


def _shares(stack: Stack, frequencies: AnyArray, seen: AnyArray | None) -> jax.Array:
    """``p(A_ij)`` for each data set."""
    if len(frequencies) == 1:
        return sum_pairs(_share, stack, stack, frequencies[0], needed=seen)[None]

    @jax.checkpoint  # or a gradient would store every set
    def row(index: jax.Array) -> jax.Array:
        return masked_sums(frequencies, stack.column(index).exceeds(stack))

    rows = map_blocks(row, jnp.arange(stack.shape[1]), row_cells(stack, len(frequencies)))
    return rows.swapaxes(0, 1)


def _all_terms(player: Stack, rivals: Stack, *seen: jax.Array) -> list[jax.Array]:
    shares = [_share(player, rivals, each) for each in seen]
    return [_own(player, rivals), player.overlap(rivals), *shares]


def _own(player: Stack, rivals: Stack) -> jax.Array:
    return jnp.where(player.exceeds(rivals), player.mass, 0)


def _share(player: Stack, rivals: Stack, seen: jax.Array) -> jax.Array:
    # On a card XLA would store a comparison that is used twice, so this one is the opposite.
    return jnp.where(rivals.reaches(player), 0, seen)

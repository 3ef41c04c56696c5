"""One row of the table: masses of the sets ``A_ij = {x : h_i(x) > h_j(x)}`` for one ``i``.

One data set is summed elementwise, without ever storing a set. Several share the sets as 0/1
masks in a matrix product.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jdistest.core.execution import block_cells, matmul
from jdistest.core.numerics import float_dtype, fori_loop, map_blocks
from jdistest.selection.stack import Masses, Players, Stack

FEW_TERMS = 2**16  # up to here a plain sum is quick enough, and much quicker to compile
CPU_UNROLL = 8  # symbols added per visit to the sums; more rows collide in the L1 cache
CARD_UNROLL = 64  # a card keeps its sums in main memory, so it must visit them rarely
MAX_STEPS = 128  # more would be a long scan on a GPU, and would pile up rounding errors
TENSOR_CORE_ROWS = 128  # with fewer, reading the masks costs more than multiplying by them


class Matches(NamedTuple):
    """Hypothesis ``i`` against each ``j``, in both orders, for each data set."""

    own_excess: jax.Array  # (sets, k): h_i(A_ij) - p(A_ij)
    rival_excess: jax.Array  # (sets, k): h_j(A_ji) - p(A_ji)
    gap: jax.Array  # (k,): the distance between h_i and h_j


def rounding() -> float:
    """Masses that differ by less are equal as far as the working precision can tell."""
    return 4 * float(jnp.finfo(float_dtype()).eps)


def row_cost(stack: Players, n_sets: int, n_rows: int) -> tuple[int, int]:
    """The cells of memory that one row of the table takes, and how many rows make a block."""
    n, k = stack.shape
    cells = n + k if n_sets == 1 else n * k + n_sets * (n + k)
    return cells, min(n_rows, max(1, block_cells() // cells))


def own_excess(stack: Players, frequencies: jax.Array, index: jax.Array, at_once: int) -> jax.Array:
    """``h_i(A_ij) - p(A_ij)`` as ``(sets, k)``, where ``at_once`` such rows are being vmapped."""
    if isinstance(stack, Masses):
        return play(stack, frequencies, index).own_excess
    player = stack.column(index)
    residuals = player.mass.T - frequencies
    if len(frequencies) > 1:
        return masked_sums(residuals, player.exceeds(stack))

    def term(player: Stack, rivals: Stack, residual: jax.Array) -> jax.Array:
        return jnp.where(player.exceeds(rivals), residual, 0)

    return sum_symbols(term, player, stack, residuals.T, at_once=at_once)[None]


def play(stack: Players, frequencies: jax.Array, index: jax.Array, at_once: int = 1) -> Matches:
    """Both orders of every match of one hypothesis."""
    if isinstance(stack, Masses):
        seen, own = frequencies.reshape(-1, *stack.shape), stack.own[index]
        away = stack.own[None, :, index] - seen[:, :, index]
        return Matches(own[None] - seen[:, index], away, own - stack.rival[index])
    player = stack.column(index)

    def gap_term(player: Stack, rivals: Stack) -> jax.Array:
        return jnp.maximum(rivals.mass - player.mass, 0)

    if len(frequencies) > 1:
        residuals = player.mass.T - frequencies
        gap = sum_symbols(gap_term, player, stack, at_once=at_once)
        own = masked_sums(residuals, player.exceeds(stack))
        return Matches(own, gap[None] + masked_sums(residuals, stack.exceeds(player)), gap)

    def terms(player: Stack, rivals: Stack, seen: jax.Array) -> Matches:
        own = jnp.where(player.exceeds(rivals), player.mass - seen, 0)
        rival = jnp.where(rivals.exceeds(player), rivals.mass - seen, 0)
        return Matches(own, rival, gap_term(player, rivals))

    own, rival, gap = sum_symbols(terms, player, stack, frequencies.T, at_once=at_once)
    return Matches(own[None], rival[None], gap)


def distances(stack: Stack, frequencies: jax.Array) -> jax.Array:
    """The distance from each data set's empirical distribution to each hypothesis."""

    def term(hypotheses: Stack, seen: jax.Array) -> jax.Array:
        return jnp.maximum(hypotheses.mass - seen, 0)

    return map_blocks(
        lambda seen: sum_symbols(term, stack, seen[:, None]), frequencies, stack.values.size
    )


def sum_symbols(terms: Callable[..., Any], *operands: Any, at_once: int = 1) -> Any:
    """The sums of ``terms(*operands)`` over the first axis, for operands ``(n, k)`` or ``(n, 1)``.

    On a CPU, XLA stores all the terms of a reduction before it adds them. Unrolled additions fuse
    with their terms into one vector loop, which is several times faster. When the sums are too few
    to fill the device, the symbols are dealt into lanes that are added up last.
    """
    leaves = jax.tree.leaves(operands)
    n, k = jnp.broadcast_shapes(*(leaf.shape for leaf in leaves))
    if n * k * at_once <= FEW_TERMS:
        return jax.tree.map(lambda term: term.sum(axis=0), terms(*operands))
    unroll = _largest_divisor(n, CPU_UNROLL if block_cells() < 2**22 else CARD_UNROLL)
    wanted = max(block_cells() // (16 * k * at_once), -(-n // (unroll * MAX_STEPS)))
    lanes = _largest_divisor(n // unroll, wanted)

    def terms_at(position: Any) -> Any:
        def cut(leaf: jax.Array) -> jax.Array:
            return lax.dynamic_slice_in_dim(leaf, position, lanes, allow_negative_indices=False)

        return terms(*jax.tree.map(cut, operands))

    traced_once = jax.jit(terms_at)

    def add_step(step: jax.Array, totals: Any) -> Any:
        parts = [traced_once((step * unroll + offset) * lanes) for offset in range(unroll)]
        return jax.tree.map(lambda *addends: reduce(operator.add, addends), *parts, totals)

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(terms_at, 0))
    totals = fori_loop(0, n // (unroll * lanes), add_step, zeros)
    return jax.tree.map(lambda total: total.sum(axis=0), totals)


def _largest_divisor(number: int, limit: int) -> int:
    return next(each for each in range(min(number, limit), 0, -1) if number % each == 0)


def masked_sums(weights: jax.Array, masks: jax.Array) -> jax.Array:
    """``weights (sets, n) @ masks (n, k)`` for Boolean masks, at full precision."""
    if weights.dtype != jnp.float32 or len(weights) < TENSOR_CORE_ROWS:
        return _plain_product(weights, masks)
    return lax.platform_dependent(weights, masks, cpu=_plain_product, default=bfloat16_product)


def _plain_product(weights: jax.Array, masks: jax.Array) -> jax.Array:
    return matmul(weights, masks.astype(weights.dtype))


def bfloat16_product(weights: jax.Array, masks: jax.Array) -> jax.Array:
    """The same product on tensor cores, with no input rounded.

    Three bfloat16 pieces hold all 24 bits of a float32, a piece times 0 or 1 is exact, and the
    sums are kept in float32. So it holds for counts of any size.
    """
    pieces = []
    for _ in range(3):
        # A cast there and back would do, but XLA may skip it.
        piece = lax.reduce_precision(weights, exponent_bits=8, mantissa_bits=7)
        pieces.append(piece.astype(jnp.bfloat16))
        weights = weights - piece
    tiled = jnp.tile(masks, (3, 1)).astype(jnp.bfloat16)
    return jnp.matmul(jnp.hstack(pieces), tiled, preferred_element_type=jnp.float32)

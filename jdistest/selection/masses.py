"""One row of the table: masses of the sets ``A_ij = {x : h_i(x) > h_j(x)}`` for one ``i``.

One data set is summed elementwise, without ever storing a set. Several share the sets as 0/1
masks in a matrix product.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jdistest.core.execution import AnyArray, matmul, on_accelerator
from jdistest.core.loops import map_blocks
from jdistest.core.numerics import float_dtype
from jdistest.selection.stack import Stack
from jdistest.selection.sums import sum_symbols

TENSOR_CORE_ROWS = 128  # with fewer, reading the masks costs more than multiplying by them


class Matches(NamedTuple):
    """Hypothesis ``i`` against each ``j``, in both orders, for each data set."""

    own_excess: jax.Array  # (sets, k): h_i(A_ij) - p(A_ij)
    rival_excess: jax.Array  # (sets, k): h_j(A_ji) - p(A_ji)
    gap: jax.Array  # (k,): the distance between h_i and h_j


def rounding() -> float:
    """Masses that differ by less are equal as far as the working precision can tell."""
    return 4 * float(np.finfo(float_dtype()).eps)


def row_cells(stack: Stack, n_sets: int) -> int:
    """The cells of memory that one row of the table takes."""
    n, k = stack.shape
    return n * k + n_sets * (n + k)


def search_cells(stack: Stack) -> int:
    """The room for one data set's search. A CPU takes them in turn and a card all together."""
    return 32 * sum(stack.shape) if on_accelerator() else stack.size


def own_term(player: Stack, rivals: Stack, seen: jax.Array) -> jax.Array:
    """What each symbol adds to ``h_i(A_ij) - p(A_ij)``."""
    return jnp.where(player.exceeds(rivals), player.mass - seen, 0)


def gap_term(player: Stack, rivals: Stack) -> jax.Array:
    """What each symbol adds to their distance."""
    return jnp.maximum(rivals.mass - player.mass, 0)


def own_excess(player: Stack, stack: Stack, frequencies: AnyArray) -> jax.Array:
    """``h_i(A_ij) - p(A_ij)`` as ``(sets, k)``."""
    if len(frequencies) == 1:
        return sum_symbols(own_term, player, stack, frequencies.T)[None]
    return masked_sums(player.mass.T - frequencies, player.exceeds(stack))


def play(stack: Stack, frequencies: AnyArray, index: jax.Array) -> Matches:
    """Both orders of every match of one hypothesis."""
    player = stack.column(index)
    if len(frequencies) > 1:
        residuals = player.mass.T - frequencies
        gap = sum_symbols(gap_term, player, stack)
        own = masked_sums(residuals, player.exceeds(stack))
        return Matches(own, gap[None] + masked_sums(residuals, stack.exceeds(player)), gap)

    def terms(player: Stack, rivals: Stack, seen: jax.Array) -> Matches:
        own, rival = own_term(player, rivals, seen), own_term(rivals, player, seen)
        return Matches(own, rival, gap_term(player, rivals))

    own, rival, gap = sum_symbols(terms, player, stack, frequencies.T)
    return Matches(own[None], rival[None], gap)


def distances(stack: Stack, frequencies: jax.Array) -> jax.Array:
    """The distance from each data set's empirical distribution to each hypothesis."""

    def distance(seen: jax.Array) -> jax.Array:
        return sum_symbols(gap_term, Stack(seen[:, None]), stack)

    return map_blocks(distance, frequencies, search_cells(stack))


def masked_sums(weights: AnyArray, masks: jax.Array) -> jax.Array:
    """``weights (sets, n) @ masks (n, k)`` for Boolean masks, at full precision."""
    if weights.dtype != jnp.float32 or len(weights) < TENSOR_CORE_ROWS:
        return _plain_product(weights, masks)
    return lax.platform_dependent(weights, masks, cpu=_plain_product, default=bfloat16_product)


def _plain_product(weights: AnyArray, masks: jax.Array) -> jax.Array:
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

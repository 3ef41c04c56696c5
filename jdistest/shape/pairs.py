"""Every pair of adjacent dyadic blocks of the domain.

Pairs of one width that start at even multiples of it form a layer, and so do those that start at
odd multiples. A layer's pairs are disjoint, so given their totals, their splits are independent
binomials, and each shape bounds the probability of those.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jdistest.core.numerics import heap_sums


class Blocks(NamedTuple):
    """The nodes of a binary heap over the cells: node 1 is the domain, and node 0 is unused."""

    level: Int[Array, "nodes"]
    start: Int[Array, "nodes"]

    @property
    def width(self) -> Int[Array, "nodes"]:
        return 1 << self.level


class Pairs(NamedTuple):
    """Pair ``i`` is the heap's blocks ``i`` and ``i + 1``. Pairs outside the domain are empty."""

    left: Float[Array, "nodes"]
    right: Float[Array, "nodes"]
    blocks: Blocks
    n_levels: Int[Array, ""]  # the widths that have a pair in the domain

    @property
    def total(self) -> Float[Array, "nodes"]:
        return self.left + self.right

    @property
    def stop(self) -> Int[Array, "nodes"]:
        return self.blocks.start + 2 * self.blocks.width

    @property
    def layer(self) -> Int[Array, "nodes"]:
        return 2 * self.blocks.level + (jnp.arange(len(self.left), dtype=jnp.int32) & 1)

    @property
    def max_layers(self) -> int:
        return 2 * len(self.left).bit_length()


def dyadic_blocks(n_cells: int) -> Blocks:
    """The heap over a power of two of cells."""
    node = jnp.maximum(jnp.arange(2 * n_cells, dtype=jnp.int32), 1)
    level = jax.lax.clz(node) - (32 - n_cells.bit_length())
    return Blocks(level, (node << level) - n_cells)


def count_levels(domain_size: jax.Array) -> Int[Array, ""]:
    """``ceil(log2(domain_size))``, and at least 1."""
    return 32 - jax.lax.clz(jnp.maximum(domain_size - 1, 1))


def level_sums(values: Float[Array, "nodes"]) -> Float[Array, "levels"]:
    """Each level's sum, added pairwise: a level is one block of the heap over the nodes."""
    return heap_sums(values)[(2 << np.arange(len(values).bit_length() - 1)) + 1]


def adjacent_pairs(
    counts: Float[Array, "n"], domain_size: jax.Array, *, overhang: bool = False
) -> Pairs:
    """The pairs in the domain; with ``overhang``, also those whose right block runs past it."""
    blocks, sums = dyadic_blocks(len(counts)), heap_sums(counts)
    reach = blocks.start + blocks.width + (1 if overhang else blocks.width)
    inside = reach <= domain_size
    left, right = (jnp.where(inside, side, 0) for side in (sums, jnp.pad(sums[1:], (0, 1))))
    return Pairs(left, right, blocks, count_levels(domain_size))

"""Random subsets of a given size, held as bits."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, UInt32

from jdistest.core.execution import AnyArray
from jdistest.core.loops import while_any
from jdistest.core.numerics import lookup
from jdistest.core.samplers import random_words


def random_subset(
    key: jax.Array, total: AnyArray, size: jax.Array, n_words: int
) -> UInt32[Array, "w"]:
    """``size`` of the first ``total`` bits, whatever room ``n_words`` leaves beyond them.

    This is quickselect on random binary fractions, revealed a digit at a time: the undecided
    items that draw a one are all taken if they fit, and are the only candidates left if not.
    """

    def halve(state: tuple) -> tuple:
        stream, chosen, undecided, wanted = state
        for coins in random_words(key, (n_words,), stream):
            ones = undecided & coins
            count = _ones(ones).sum(dtype=np.int32)
            fits = count <= wanted
            chosen |= jnp.where(fits, ones, 0)
            undecided = jnp.where(fits, undecided ^ ones, ones)
            wanted -= jnp.where(fits, count, 0)
        return stream + 1, chosen, undecided, wanted

    items = _lowest(jnp.clip(total.astype(np.int32) - 32 * np.arange(n_words, dtype="i4"), 0, 32))
    start = (jnp.uint32(0), jnp.zeros_like(items), items, size.astype(np.int32))
    return while_any(lambda state: state[3] > 0, halve, start)[1]


def count_before(subset: UInt32[Array, "w"], places: Int[Array, "k"]) -> Int[Array, "k"]:
    """How many members lie before each place."""
    word = jnp.minimum(places >> 5, len(subset) - 1)
    later = lookup(subset, word) & ~_lowest(places - 32 * word)
    return (lookup(jnp.cumsum(_ones(subset)), word) - _ones(later)).astype(places.dtype)


def _ones(words: jax.Array) -> jax.Array:
    return jax.lax.population_count(words).astype(np.int32)


def _lowest(count: jax.Array) -> jax.Array:
    """Words whose lowest ``count`` bits are set; XLA shifts by 32 or more to zero."""
    return (np.uint32(1) << count.astype(np.uint32)) - np.uint32(1)

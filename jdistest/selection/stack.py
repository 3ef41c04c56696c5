"""Hypotheses on the device, ordered exactly as the user's numbers are.

A Scheffé set depends on which of two probabilities is larger, however small they or their
difference may be. Rounding to float32 would tie 1e-50 with 1e-60, and so would move every draw of
that symbol out of the set. Probabilities are therefore compared by their bits, all 64 if need be.
"""

from typing import NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jdistest.core.execution import AnyArray
from jdistest.core.numerics import as_float, float_dtype

CACHED_CELLS = 2**15  # NumPy's temporaries of this size stay in cache
_EXPONENT_SHIFT = (1023 - 127) << 20  # the two formats' exponent biases, within the high word


class Stack(NamedTuple):
    """Probabilities ``(n, k)``, one column per hypothesis, so that loops run along hypotheses."""

    values: jax.Array  # floats, or the high int32 words of float64 values
    low_words: jax.Array | None = None  # uint32

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def size(self) -> int:
        return self.values.size

    @property
    def mass(self) -> jax.Array:
        """The probabilities in the working precision."""
        if self.low_words is None:
            return self.values
        top = jnp.maximum(self._bits - _EXPONENT_SHIFT, 0) << 3
        rounded = ((self.low_words >> 28) + 1) >> 1
        return lax.bitcast_convert_type(top + rounded.astype(top.dtype), jnp.float32)

    @property
    def _bits(self) -> jax.Array:
        """Integers in the values' order. Unlike floats, they tell subnormals from zero."""
        return lax.bitcast_convert_type(self.values, np.dtype(f"i{self.values.dtype.itemsize}"))

    def exceeds(self, other: Self) -> jax.Array:
        if self.low_words is None or other.low_words is None:
            return self._bits > other._bits
        carry = self.low_words > other.low_words
        return self._bits + carry.astype(np.int32) > other._bits

    def column(self, index: jax.Array) -> Self:
        """One hypothesis, ``(n, 1)``."""
        return jax.tree.map(lambda leaf: lax.dynamic_index_in_dim(leaf, index, axis=1), self)


class Masses(NamedTuple):
    """What stands for a stack where hypotheses are densities: their masses on each Scheffé set.
    The frequencies that go with it are the data's, on the same ``k²`` sets."""

    own: jax.Array  # (k, k): h_i(A_ij)
    rival: jax.Array  # (k, k): h_j(A_ij)
    n_draws: jax.Array  # of each hypothesis; infinite if none were drawn
    error: jax.Array  # a bound on what error is not random

    @property
    def shape(self) -> tuple[int, ...]:
        return self.own.shape

    @property
    def size(self) -> int:
        return self.own.size


Players: TypeAlias = Stack | Masses


def _fits_precision(table: AnyArray) -> bool:
    return table.dtype.itemsize <= float_dtype().itemsize


def stack_hypotheses(table: AnyArray) -> Stack:
    """The stack of a table ``(k, n)``. Sign bits are cleared, or -0.0 would sort below 0."""
    if _fits_precision(table):
        return Stack(jax.device_put(abs(as_float(table)).T))
    words = np.ascontiguousarray(table, "<f8").view("<u4")
    # The transfer transposes quickly, but only from a contiguous array.
    high, low = words[:, 1::2].view("<i4") & (2**31 - 1), words[:, ::2].astype(np.uint32)
    return Stack(jax.device_put(high.T), jax.device_put(low.T))


def narrow(table: AnyArray) -> AnyArray:
    """A float64 table ``(k, n)`` in float32 with the same sets, if there is one within rounding.

    Entries that a cast would merge are moved apart by one step each. That takes a sort, which
    pays only where every pair is compared.
    """
    if _fits_precision(table):
        return table
    rounded, moved = np.empty(table.shape[::-1], np.float32), np.zeros(len(table))
    step = max(1, CACHED_CELLS // len(table))
    for first in range(0, len(rounded), step):
        columns = np.abs(table.T[first : first + step], order="C")
        rounded[first : first + step] = block = _cast_in_order(columns)
        moved += abs(block - columns).sum(axis=0)
    return rounded.T if moved.max() <= np.finfo(np.float32).eps else table


def _cast_in_order(rows: np.ndarray) -> np.ndarray:
    rounded = rows.astype(np.float32)
    tied = np.flatnonzero((np.diff(np.sort(rounded)) == 0).any(axis=1))
    places = np.argsort(rows[tied]) + rows.shape[1] * tied[:, None]
    ascending = rows.take(places)
    ranks = np.zeros(places.shape, np.int32)
    np.cumsum(ascending[:, 1:] > ascending[:, :-1], axis=1, out=ranks[:, 1:])
    bits = ascending.astype(np.float32).view(np.int32)
    rounded.view(np.int32).ravel()[places] = np.maximum.accumulate(bits - ranks, axis=1) + ranks
    return rounded

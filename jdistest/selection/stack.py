"""Hypotheses on the device, ordered exactly as the user's numbers are.

A Scheffé set depends on which of two probabilities is larger, however small they or their
difference may be. Rounding to float32 would tie 1e-50 with 1e-60, and so would move every draw of
that symbol out of the set. Probabilities are therefore compared by their bits, all 64 if need be.
"""

import operator
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jdistest.core.execution import AnyArray, bucket, xp
from jdistest.core.numerics import as_float, float_dtype, pad
from jdistest.core.threads import map_row_blocks

NO_MASS = 2.0**-60  # the first 31 bits of a smaller float64, read as a float32, are smaller too
_EXPONENT_SHIFT = (1023 - 127) << 20  # the two formats' exponent biases, within the high word


@jax.custom_jvp
def _smaller(first: jax.Array, second: jax.Array) -> jax.Array:
    """Integers take one instruction, where floats take several that look for NaN."""
    return lax.bitcast_convert_type(jnp.minimum(_bits(first), _bits(second)), first.dtype)


@_smaller.defjvp
def _follow_the_set(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    first, second = primals
    return _smaller(first, second), jnp.where(
        _bits(first) > _bits(second), tangents[1], tangents[0]
    )


def _bits(values: jax.Array) -> jax.Array:
    """Integers in the values' order. Unlike floats, they tell subnormals from zero."""
    return lax.bitcast_convert_type(values, np.dtype(f"i{values.dtype.itemsize}"))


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
        top = jnp.maximum(self.values - _EXPONENT_SHIFT, 0) << 3
        rounded = ((self.low_words >> 28) + 1) >> 1
        return lax.bitcast_convert_type(top + rounded.astype(top.dtype), jnp.float32)

    def exceeds(self, other: Self) -> jax.Array:
        return operator.gt(*self._keys(other))

    def reaches(self, other: Self) -> jax.Array:
        return operator.le(*other._keys(self))

    def _keys(self, other: Self) -> tuple[jax.Array, jax.Array]:
        """Two integers, of which the first is larger where this stack is."""
        if self.low_words is None or other.low_words is None:
            return _bits(self.values), _bits(other.values)
        return self.values + (self.low_words > other.low_words).astype(np.int32), other.values

    def overlap(self, other: Self) -> jax.Array:
        """The smaller of two probabilities."""
        return _smaller(self.mass, other.mass)

    def column(self, index: jax.Array, count: int = 1) -> Self:
        """One hypothesis, ``(n, 1)``, or a run of them."""
        return jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, index, count, 1), self)


class Masses(NamedTuple):
    """What stands for a stack of densities, or for a small one: its masses on each Scheffé set.
    The frequencies that go with it are the data's on the same sets, ``(sets, k, k)``."""

    own: AnyArray  # (k, k): h_i(A_ij)
    rival: AnyArray  # (k, k): h_j(A_ij)
    n_draws: AnyArray  # of each hypothesis; infinite if none were drawn
    error: AnyArray  # a bound on what error is not random


def snug(size: int, like: Any = None) -> int:
    """A padded size for work that costs more than its compilation."""
    return bucket(size, 1, doubling_to=1, like=like)


def repeat_last(array: AnyArray, size: int) -> AnyArray:
    if len(array) == size:
        return array
    return array[np.minimum(np.arange(size), len(array) - 1)]


def _fits_precision(table: AnyArray) -> bool:
    return table.dtype.itemsize <= float_dtype().itemsize


def stack_hypotheses(table: AnyArray, k: int, n: int) -> Stack:
    """The stack of a table, padded to ``(k, n)`` in a way that changes no Scheffé set's mass.
    Sign bits are cleared, or -0.0 would sort below 0."""
    table = repeat_last(pad(table, n), k)
    if _fits_precision(table):
        return Stack(jax.device_put(xp.abs(as_float(table)).T))
    words = np.ascontiguousarray(table, "<f8").view("<u4")
    # The transfer transposes quickly, but only from a contiguous array.
    high, low = words[:, 1::2].view("<i4") & (2**31 - 1), words[:, ::2].astype(np.uint32)
    return Stack(jax.device_put(high.T), jax.device_put(low.T))


def narrow(table: AnyArray) -> AnyArray:
    """A float64 table ``(k, n)`` in float32 with the same sets, if there is one within rounding.

    Entries that a cast would merge are moved apart by one step each. That takes a sort, which
    pays only where many pairs are compared.
    """
    if _fits_precision(table):
        return table
    moved = []

    def cast(symbols: np.ndarray) -> np.ndarray:
        exact = np.abs(symbols, order="C")
        rounded, is_tiny = exact.astype(np.float32), exact < NO_MASS
        # Only their order matters, and their leading bits keep far more of it than a cast does.
        rounded.view(np.int32)[is_tiny] = -(-exact.view(np.int64)[is_tiny] >> 33)
        moved.append(_move_apart(rounded, exact))
        return rounded

    rounded = map_row_blocks(cast, np.asarray(table).T).T
    return rounded if np.sum(moved, axis=0).max() <= np.finfo(np.float32).eps / 2 else table


def has_ties(ascending: np.ndarray, above: float) -> np.ndarray:
    later = ascending[:, 1:]
    return ((later == ascending[:, :-1]) & (later > above)).any(axis=1)


def _move_apart(rounded: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Give ``rounded`` the order of ``rows`` within each row, and return what each column gains."""
    ascending = np.sort(rounded)
    tied = np.flatnonzero(has_ties(ascending.view(np.int32), above=0))
    exact, before = rows[tied], rounded[tied]
    places = np.argsort(exact) + rows.shape[1] * np.arange(len(tied))[:, None]
    ordered, ranks = exact.take(places), np.zeros(places.shape, np.int32)
    np.cumsum(ordered[:, 1:] > ordered[:, :-1], axis=1, out=ranks[:, 1:])
    bits, after = ascending[tied].view(np.int32), np.empty_like(before)
    after.view(np.int32).ravel()[places] = np.maximum.accumulate(bits - ranks, axis=1) + ranks
    rounded[tied] = after
    return (after - before).sum(axis=0)

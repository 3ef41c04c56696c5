"""The uniformity test for a domain far larger than the sample, where few draws are repeats.

The domain is never listed, and the null costs one step for each possible repeat, not each draw.
Whole numbers are also tested on their order and bits. Their bins are simulated apart from the
repeats, on which they hardly depend; ``bits`` leaves more of the level unspent than that can cost.
"""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jdistest.core.batching import joint_test_by_size
from jdistest.core.calibration import Null, joint_test
from jdistest.core.categorical import AliasTable, alias_table
from jdistest.core.data import Observed
from jdistest.core.domains import recode
from jdistest.core.execution import AnyArray, bucket, dispatch, static, xp
from jdistest.core.intervals import interval_of
from jdistest.core.loops import map_batch, while_loop
from jdistest.core.numerics import as_float, pad
from jdistest.core.results import Departure, Explanation, explain
from jdistest.core.samplers import random_words, split_key, unit_interval
from jdistest.core.sorting import run_lengths
from jdistest.goodness_of_fit import bits, order
from jdistest.goodness_of_fit.nulls import Plan, dense_plan, total_draws
from jdistest.goodness_of_fit.result import (
    IdentityResult,
    identity_result,
    profile_of,
)

REPEATS = (
    Departure("equal_pairs", "too many pairs of draws are equal"),
    Departure("repeated_draws", "there are too few distinct values"),
    Departure("one_symbol", "one value occurs far too often"),
)
SYMBOLS_PER_DRAW = 16  # with fewer, listing the domain is as cheap
MAX_REPEATS = 2**22
FEW_PAIRS = 0.02  # with fewer equal pairs expected, the repeats cannot use half of a usual level


class Numbers(NamedTuple):
    """Whole numbers in the bins of ``order``, and their bits."""

    counts: AnyArray
    mass: AnyArray
    table: AliasTable
    edges: AnyArray
    pattern: bits.Pattern

    @classmethod
    def of(cls, data: Observed, values: AnyArray, domain_size: int) -> "Numbers":
        edges = np.array([math.ceil(Fraction(u) * domain_size) for u in order.EDGES], object)
        counts = recode(data, interval_of(edges, values), order.N_BINS).counts()
        mass = (np.diff(edges) / domain_size).astype(float)
        shares = bits.of_intervals(edges[[0, -1]], np.ones(1))
        pattern = bits.clearest(values, data.weights, data.size, shares)
        shown = as_float(edges.astype(float))
        return cls(counts, as_float(mass), alias_table(mass), shown, pattern)


def repeats_test(
    data: Observed, values: AnyArray | None, domain_size: int, key: jax.Array, n_resamples: int
) -> IdentityResult:
    """``data`` has integer symbols of 0 or more, and weights only if they are concrete.
    ``values`` are the numbers in ``0..domain_size-1`` that they stand for, if they do."""
    sizes, valid = total_draws(data)
    size = float(sizes.max())
    mean = size**2 / domain_size * (1 + size / 2**31)  # candidates, see ``simulate_repeats``
    if size >= 2**31 or mean > MAX_REPEATS:
        raise ValueError(
            f"data has {size:,.0f} draws, too many to simulate for domain_size={domain_size:,}; "
            f"test at most {min(math.isqrt(MAX_REPEATS * domain_size // 2), 2**31 - 1):,} of them."
        )
    # More candidates than this have a probability below 1e-15.
    n_candidates = bucket(math.ceil(mean + 9 * math.sqrt(mean) + 24), smallest=64)
    slots = bucket(data.symbols.shape[-1], smallest=4096 if not data.batch_shape else 16)
    if data.weights is None:
        symbols, weights = xp.sort(data.symbols, axis=-1), None
    else:
        symbols, weights = data.symbols, pad(data.weights, slots)
    arguments = (pad(symbols, slots, value=-1), weights, sizes, valid, as_float(1 / domain_size))
    numbers = None if values is None else Numbers.of(data, values, domain_size)
    plan = dense_plan(order.N_BINS, data.known_size)
    return _test(key, *arguments, numbers, n_candidates, plan, n_resamples)


@dispatch("n_candidates", "plan", "n_resamples")
def _test(
    key: jax.Array,
    symbols: AnyArray,
    weights: AnyArray | None,
    sizes: AnyArray,
    valid: AnyArray,
    mass: AnyArray,
    numbers: Numbers | None,
    n_candidates: int,
    plan: Plan,
    n_resamples: int,
) -> IdentityResult:
    def examine(row: jax.Array) -> tuple[jax.Array, Explanation]:
        codes, counts = (row, _run_lengths(row)) if weights is None else (symbols, row)
        expected = jnp.full(counts.shape, counts.sum().astype(mass.dtype) * mass)
        repeats = jnp.maximum(counts - 1, 0).astype(mass.dtype)
        return _statistics(repeats), explain(counts, expected, score=repeats, codes=codes)

    def null_at(mass: jax.Array, bins: Any, size: jax.Array) -> Repeats:
        return Repeats(
            size, mass, bins and order.Binned(bins[0], bins[1], size, plan), n_candidates
        )

    rows = symbols if weights is None else weights
    observed, explanation = map_batch(examine, rows, rows.shape[:-1], rows.shape[-1])
    kinds: tuple[Departure, ...] = REPEATS
    more: dict[str, Any] = {}
    if numbers:
        profile = profile_of(numbers.counts, numbers.mass, numbers.edges)
        is_alone = _expects_no_repeat(sizes, mass)[..., None]
        ordered = order.strongest(numbers.counts, profile.expected, is_alone)
        observed = jnp.concatenate([observed, ordered, bits.statistic(numbers.pattern)], axis=-1)
        kinds += (order.ORDER, bits.BITS)
        more = {"profile": profile, "pattern": numbers.pattern}
    nulls = Partial(null_at, mass, numbers and (numbers.mass, numbers.table))
    if sizes.ndim:
        found = joint_test_by_size(key, nulls, observed, sizes, kinds, n_resamples)
    else:
        found = joint_test(key, nulls(sizes), observed, kinds, n_resamples)
    return identity_result(found, kinds, explanation, valid, n_resamples, **more)


class Repeats(Null):
    """The statistics of ``size`` draws, each symbol having this ``mass``."""

    size: jax.Array
    mass: jax.Array
    bins: order.Binned | None
    n_candidates: int = static()

    @property
    def cells(self) -> int:
        return self.n_candidates

    def draw(self, key: jax.Array) -> jax.Array:
        repeats = simulate_repeats(key, self.size, self.mass, self.n_candidates)
        found = _statistics(repeats.astype(self.mass.dtype))
        if self.bins is None:
            return found
        counts = self.bins.counts(split_key(key, 1, stream=1)[0])
        ordered = order.strongest(*counts, _expects_no_repeat(self.size, self.mass))
        return jnp.concatenate([found, ordered, bits.null_statistic(key)])


def _expects_no_repeat(size: AnyArray, mass: AnyArray) -> jax.Array:
    return size.astype(mass.dtype) ** 2 / 2 * mass < FEW_PAIRS


def simulate_repeats(
    key: jax.Array, size: AnyArray, mass: AnyArray, n_candidates: int
) -> jax.Array:
    """For each symbol that ``size`` uniform draws repeat, how often; padded with zeros.

    Number the symbols in the order they first appear. A draw is a candidate if it falls on one of
    the first numbers, at least ``size`` of them, and a repeat if that number has appeared by then.
    """
    wait, word = random_words(key, (n_candidates,))
    stride = np.uint32(2**32 - 1) // jnp.asarray(size).astype(np.uint32)
    symbol = (word // stride).astype(np.int32)
    length = jnp.asarray(size).astype(mass.dtype)
    rate = 2.0**32 / stride.astype(mass.dtype) * mass
    gaps = jnp.floor(jnp.log1p(-unit_interval(wait)) / jnp.log1p(-rate))
    earlier_draws = jnp.cumsum(jnp.minimum(gaps, length) + 1) - 1

    def settle(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        # Each candidate depends only on those before it, so this reaches the sequential answer.
        repeats = state[0].astype(mass.dtype)
        appeared = earlier_draws - (jnp.cumsum(repeats) - repeats)
        return (earlier_draws < length) & (symbol.astype(mass.dtype) < appeared), state[0]

    unsettled = jnp.zeros(n_candidates, bool), jnp.ones(n_candidates, bool)
    is_repeat, _ = while_loop(lambda pair: (pair[0] != pair[1]).any(), settle, unsettled)
    return _run_lengths(jax.lax.sort(jnp.where(is_repeat, symbol, -1), is_stable=False))


def _run_lengths(symbols: jax.Array) -> jax.Array:
    """Those of sorted symbols, among which -1 is padding."""
    return jnp.where(symbols >= 0, run_lengths(symbols), 0)


def _statistics(repeats: jax.Array) -> jax.Array:
    """In the order of ``REPEATS``."""
    return jnp.stack([(repeats * (repeats + 1) / 2).sum(), repeats.sum(), repeats.max() + 1])

"""The uniformity test for a domain far larger than the sample, where only repeats tell anything.

The domain is never listed, and the null costs one step for each possible repeat, not each draw.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jdistest.core.batching import calibrate_by_size
from jdistest.core.calibration import simulate_null
from jdistest.core.data import Observed
from jdistest.core.execution import AnyArray, bucket, dispatch, xp
from jdistest.core.numerics import as_float, map_batch, pad, run_lengths, while_loop
from jdistest.core.results import Departure, Explanation, JointResult, explain
from jdistest.core.samplers import random_words, unit_interval
from jdistest.goodness_of_fit.listed import identity_result, total_draws

REPEATS = (
    Departure("equal_pairs", "too many pairs of draws are equal"),
    Departure("repeated_draws", "too few distinct symbols are drawn"),
    Departure("one_symbol", "one symbol is drawn far too often"),
)
SYMBOLS_PER_DRAW = 16  # with fewer, listing the domain is as cheap
MAX_REPEATS = 2**22


def repeats_test(data: Observed, domain_size: int, key: jax.Array, n_resamples: int) -> JointResult:
    """``data`` has integer symbols of 0 or more, and weights only if they are concrete."""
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
    return _test(key, *arguments, n_candidates, n_resamples)


@dispatch("n_candidates", "n_resamples")
def _test(
    key: jax.Array,
    symbols: jax.Array,
    weights: jax.Array | None,
    sizes: jax.Array,
    valid: jax.Array,
    mass: jax.Array,
    n_candidates: int,
    n_resamples: int,
) -> JointResult:
    def examine(row: jax.Array) -> tuple[jax.Array, Explanation]:
        codes, counts = (row, _run_lengths(row)) if weights is None else (symbols, row)
        expected = jnp.full(counts.shape, counts.sum().astype(mass.dtype) * mass)
        repeats = jnp.maximum(counts - 1, 0).astype(mass.dtype)
        return _statistics(repeats), explain(counts, expected, score=repeats, codes=codes)

    def null(_: None, size: jax.Array) -> jax.Array:
        def one(key: jax.Array) -> jax.Array:
            return _statistics(simulate_repeats(key, size, mass, n_candidates).astype(mass.dtype))

        return simulate_null(key, one, n_resamples, n_candidates)

    rows = symbols if weights is None else weights
    observed, explanation = map_batch(examine, rows, rows.shape[:-1], rows.shape[-1])
    calibrated = calibrate_by_size(null, None, observed, sizes)
    as_they_are = jnp.zeros_like(observed), jnp.ones_like(observed)
    return identity_result(calibrated, REPEATS, explanation, valid, n_resamples, *as_they_are)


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

"""Independent Poisson counts out of a sample of fixed size.

Read m draws as the first m arrivals of a Poisson process. If the next comes at a time Γ after
``rate``, each draw came before ``rate`` with probability rate / Γ. So thinning the sample by that
much, weighting by the density of Γ and counting an earlier Γ as zero gives any function of the
counts a mean no larger than under independent Poisson(rate · p) counts.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jdistest.core.numerics import map_blocks
from jdistest.core.samplers import binomial, random_words, split_key, unit_interval

N_THINNINGS = 13  # a Fibonacci number: with the stride 8, two samples' times form a good lattice
KEPT_MASS = (1 + math.erf(0.5**0.5)) / 2  # of a normal variable above -1


class Thinnings(NamedTuple):
    rates: Float[Array, "samples"]
    dropped_shares: Float[Array, "thinnings samples"]
    log_weights: Float[Array, "thinnings"]


def plan_thinnings(
    key: jax.Array, draws: Float[Array, "samples"], count: int = N_THINNINGS
) -> Thinnings:
    """Stratified times Γ for each sample, so that their average depends little on the key."""
    rates, draws = draws - jnp.sqrt(draws) + 0.5, draws[None, :]
    strata = np.arange(count)[:, None] * np.array([[1, 8]])[:, : len(rates)] % count
    jitter = unit_interval(random_words(key, strata.shape)[0])
    tails = KEPT_MASS * (jnp.asarray(strata, draws.dtype) + jitter) / count
    normal = jnp.maximum(2**0.5 * jax.lax.erf_inv(1 - 2 * jnp.maximum(tails, 1e-7)), -1)
    overshoot = (normal + 1) * jnp.sqrt(draws)

    # A lower bound on the Gamma(m + 1) density, from Stirling's, over the density drawn from.
    late = (normal * jnp.sqrt(draws) + 0.5) / draws
    shortfall = draws * late**2 / (2 * jnp.minimum(1 + late, 1)) + 1 / (12 * draws)
    log_ratios = (normal**2 / 2 - shortfall + math.log(KEPT_MASS)).sum(axis=1)
    shares = overshoot / (rates[None, :] + overshoot)
    return Thinnings(rates, shares, log_ratios - math.log(count))


def thin(
    key: jax.Array, counts: Int[Array, "samples cells"], dropped_shares: Float[Array, "k samples"]
) -> Float[Array, "k samples cells"]:
    """The counts left when each draw is dropped at random, once for each row of shares."""

    def keep(row: jax.Array) -> jax.Array:
        own = counts[row % len(counts)]
        return (own - binomial(keys[row], own, dropped_shares.ravel()[row])).astype(float)

    keys = split_key(key, dropped_shares.size, 1)
    kept = map_blocks(keep, jnp.arange(len(keys)), counts.shape[1])
    return kept.reshape(len(dropped_shares), *counts.shape)

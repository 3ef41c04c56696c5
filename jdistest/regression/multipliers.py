"""The bootstrap's compiled loop: multiply each unit's share of the scores by a random number."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jdistest.core.execution import AnyArray, dispatch, matmul
from jdistest.core.numerics import only_if, scan, while_loop
from jdistest.core.samplers import random_words, unit_interval
from jdistest.kernels.views import Search
from jdistest.regression.resampling import UNROUNDED, Moments
from jdistest.regression.serial import Spectra

BLOCK = 1024  # resamples at most in a block; the first block puts the statistics on one scale
SETTLED = 0.1  # a p-value above this needs no second block
KEPT_SCORES = 256  # resamples, for bands


class Multipliers(NamedTuple):
    """Random signs, unless a field below says otherwise. A unit is a row or a group of rows."""

    shares: AnyArray  # (units, directions): each unit's part in the scores, then in the null's
    total: AnyArray  # the sum of squares that any resample has before its null fit
    observed_total: AnyArray
    chance: AnyArray = None  # of each unit's upper value: twice a centred Bernoulli variable
    is_gaussian: AnyArray = None
    squares: AnyArray = None  # each unit's part in the total, which normal multipliers change
    spectra: Spectra | None = None

    def draw(self, key: jax.Array, stream: jax.Array, count: int, width: int) -> jax.Array:
        """Scores ``(count, width)``, as if each resample's null fit left what the data's did."""
        units, dtype = len(self.shares), self.shares.dtype
        if self.chance is None and self.is_gaussian is None:
            words = jnp.hstack(random_words(key, (count, units // 64), stream))
            bits = (words[..., None] >> np.arange(32, dtype=np.uint32)[None, None]) & 1
            values = 2 * bits.reshape(count, units).astype(dtype) - 1
        else:
            uniform = unit_interval(jnp.hstack(random_words(key, (count, units // 2), stream)))
            chance = 0.5 if self.chance is None else self.chance[None]
            values = 2 * ((uniform <= chance).astype(dtype) - chance)
        total = self.total
        if self.is_gaussian is not None:
            normal = jax.lax.erf_inv(jnp.clip(2 * uniform - 1, -1 + 1e-7, 1 - 1e-7))
            values = jnp.where(self.is_gaussian, normal, values)
            total = jnp.where(self.is_gaussian, matmul(values**2, self.squares), total)
        scores = matmul(values, self.shares)
        left = jnp.maximum(total - (scores[:, width:] ** 2).sum(axis=1), 1e-4 * total + 1e-20)
        variances = (self.observed_total / left)[:, None]
        if self.spectra is not None:
            variances *= self.spectra.draw(unit_interval(random_words(key, (count,), ~stream)[0]))
        return scores[:, :width] * jnp.sqrt(variances)


class Resampled(NamedTuple):
    turns: jax.Array
    moments: Moments
    observed: jax.Array  # each statistic's score
    best: jax.Array  # (blocks, resamples), each resample's best score; -inf if it was not drawn
    exceeded: jax.Array  # how often each statistic was as large as the data's
    null_scores: jax.Array


@dispatch("n_resamples", "stops_early")
def resample(
    key: jax.Array,
    search: Search,
    multipliers: Multipliers,
    observed: jax.Array,
    inflation: jax.Array,
    n_resamples: int,
    stops_early: bool,
) -> Resampled:
    """Score the data's statistics, and each resample's best, on one scale.

    The scale is ``-log p`` by three moments, less the log of a statistic's share of the level.
    Ranks would do the same, but every response has its own null, and sorting it for every
    statistic would take most of the time.
    """
    n_blocks = -(-n_resamples // BLOCK)
    size, width = -(-n_resamples // n_blocks), len(search.view_of("eigenvalues"))
    observed, log_shares = UNROUNDED * observed, jnp.log(search.flat("shares"))

    def score(moments: Moments, statistics: jax.Array) -> jax.Array:
        z = moments.normal_score(statistics)
        return jnp.where(moments.mean > 0, z * abs(z) / 2 + log_shares[None], -jnp.inf)

    def add_block(state: Resampled) -> Resampled:
        scores = multipliers.draw(key, state.turns, size, width)
        statistics = search.weigh(scores**2) * inflation[None]

        def set_scale() -> Resampled:
            moments = _pooled_moments(jnp.vstack([observed, statistics]))
            own = score(moments, observed[None])[0]
            return state._replace(moments=moments, observed=own, null_scores=scores[:KEPT_SCORES])

        state = only_if(state.turns == 0, set_scale, state)
        is_drawn = state.turns * size + jnp.arange(size, dtype=np.uint32) < n_resamples
        best = jnp.maximum(score(state.moments, statistics).max(axis=1), -1e30)
        exceeded = ((statistics >= observed[None]) & is_drawn[:, None]).astype(float).sum(axis=0)
        return state._replace(
            turns=state.turns + 1,
            best=state.best.at[state.turns].set(jnp.where(is_drawn, best, -jnp.inf)),
            exceeded=state.exceeded + exceeded,
        )

    def goes_on(state: Resampled) -> jax.Array:
        settled = (state.best[0] >= state.observed.max()).astype(float).mean() > SETTLED
        return (state.turns < n_blocks) & ~settled

    zeros, unseen = jnp.zeros_like(observed), jnp.full((n_blocks, size), -jnp.inf, float)
    kept = jnp.zeros((min(size, KEPT_SCORES), width))
    start = Resampled(jnp.uint32(0), Moments(*[zeros[None]] * 3), zeros, unseen, zeros, kept)
    if stops_early:
        return while_loop(goes_on, add_block, start)
    # A count that does not depend on y lets a batch share its multipliers.
    return scan(lambda state, _: (add_block(state), None), start, jnp.arange(n_blocks))[0]


def _pooled_moments(pool: jax.Array) -> Moments:
    """Moments that treat the data and the resamples alike, and that one outlier cannot move."""
    top = pool.max(axis=0, keepdims=True)
    trimmed = jnp.minimum(pool, jnp.where(pool < top, pool, 0).max(axis=0, keepdims=True))
    mean = trimmed.mean(axis=0, keepdims=True)
    unit = jnp.where(mean > 0, mean, 1)
    relative = (trimmed - mean) / unit
    spread = jnp.sqrt((relative**2).mean(axis=0, keepdims=True)) + 1e-3
    skew = (relative**2 * relative).mean(axis=0, keepdims=True) / spread**3
    # No sum of chi-squares is less skewed than one chi-square of its spread.
    return Moments(mean, spread * unit, jnp.clip(jnp.maximum(skew, 2 * spread), 0.1, 8**0.5))

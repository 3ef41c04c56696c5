"""The wild bootstrap: flip the residuals' signs, refit the null model, and descend again."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jdistest.core.calibration import calibrate, simulate_null
from jdistest.core.chisquare import chisquare_tail
from jdistest.core.execution import (
    AnyArray,
    PyTree,
    dispatch,
    matmul,
    static,
    stop_gradient,
    to_numpy,
    xp,
)
from jdistest.core.numerics import map_batch, map_rows, spaced
from jdistest.core.samplers import random_words
from jdistest.kernels.features import GROUPS
from jdistest.regression.design import Design
from jdistest.regression.resampling import UNROUNDED, Evidence, Moments, Projected, below_floor

LEVERAGE_MARGIN = 12  # times leverage times concentration
USUAL_CONCENTRATION = 4  # times 1/n; normal noise of one variance gives about 3
CHANCE_SKEW = 0.15  # a local skewness that symmetric noise often shows
SKEW_MARGIN = 1.6


class Flips(NamedTuple):
    """One response, ready to have its signs flipped."""

    scores: AnyArray  # on the kernel's leading directions
    shares: AnyArray  # each sign's part in the kernel's scores, then in the null model's
    n_signs: AnyArray  # padding aside
    total: AnyArray  # the sum of squares that any resample has before its null fit
    observed_total: AnyArray
    leverage: AnyArray  # averaged over rows by their share of the total


def prepare_flips(design: Design, residuals: AnyArray, scores: AnyArray) -> Flips:
    """Residuals are taken as if each row had been left out of the null fit, then scaled so that a
    resample leaves, on average, as large a sum of squares as the data did."""
    spare = xp.maximum(1 - design.leverage, 1e-4)
    deleted = residuals / spare
    observed, expected = (residuals**2).sum(), (spare * deleted**2).sum()
    deleted *= xp.sqrt(observed / xp.where(expected > 0, expected, 1))
    shares = design.spectrum.directions.group_scores(deleted, len(scores))
    total = (deleted**2).sum()
    leverage = (design.leverage * deleted**2).sum() / xp.where(total > 0, total, 1)
    return Flips(scores, shares, xp.minimum(design.n, len(shares)), total, observed, leverage)


def wild_bootstrap(
    key: jax.Array, flips: Flips, weights: AnyArray, observed: AnyArray, n_resamples: int
) -> Evidence:
    """Rank each step's fitted sum of squares, as a share of what the null fit left."""
    width = weights.shape[1]
    on_null = np.arange(flips.shares.shape[1]) >= width
    table = xp.vstack([xp.pad(weights, ((0, 0), (0, on_null.sum()))), on_null.astype(float)])
    sums = to_numpy(_flipped_sums(key, flips.shares, table, n_resamples)).astype(float)
    left = xp.maximum(flips.total - sums[-1:], 1e-4 * flips.total + 1e-20)
    return _most_extreme(UNROUNDED * observed, sums[:-1] * (flips.observed_total / left))


@dispatch("n_resamples")
def _flipped_sums(
    key: jax.Array, shares: jax.Array, table: jax.Array, n_resamples: int
) -> jax.Array:
    """``table @ (signs @ shares)²`` for each resample, as columns."""

    def draw(key: jax.Array) -> jax.Array:
        words = jnp.concatenate(random_words(key, (len(shares) // 64, 1)))
        bits = (words >> np.arange(32, dtype=np.uint32)[None]) & 1
        signs = 2 * bits.ravel().astype(shares.dtype) - 1
        return matmul(table, matmul(signs, shares) ** 2)

    return simulate_null(key, draw, n_resamples, len(shares)).T


def _most_extreme(observed: AnyArray, null: AnyArray) -> Evidence:
    """The p-value of the step that stands out most, among resamples that each pick theirs too.

    Steps are compared by normal scores. Ranks would do the same, but every response has its own
    null, and sorting it for every step would take most of the time.
    """
    pool = xp.hstack([observed[:, None], null])
    moments = _pooled_moments(pool)
    scores = moments.normal_score(pool)
    best, leading = scores.max(axis=0), scores[:, 0].argmax()
    ranked = calibrate(best[:1], best[1:, None])
    quantiles = Moments(*(moment[leading] for moment in moments)).quantile(ranked.null_quantiles)
    marginals = (pool >= pool[:, :1]).astype(pool.dtype).mean(axis=1)
    return Evidence(ranked.pvalue, marginals, leading, quantiles)


def _pooled_moments(pool: AnyArray) -> Moments:
    """Moments that treat the data and the resamples alike, and that one outlier cannot move."""
    top = pool.max(axis=1, keepdims=True)
    trimmed = xp.minimum(pool, xp.where(pool < top, pool, 0).max(axis=1, keepdims=True))
    mean = trimmed.mean(axis=1, keepdims=True)
    unit = xp.where(mean > 0, mean, 1)
    relative = (trimmed - mean) / unit
    spread = xp.sqrt((relative**2).mean(axis=1, keepdims=True)) + 1e-3
    skew = (relative**2 * relative).mean(axis=1, keepdims=True) / spread**3
    return Moments(mean, spread * unit, xp.clip(skew, 0.1, 8**0.5))


def sandwich_tails(flips: Flips, weights: AnyArray, observed: AnyArray) -> AnyArray:
    """Each step's tail if the signs were normal, which has the heavier tail of the two."""
    scores = flips.shares[:, : weights.shape[1]]
    covariance = matmul(scores.T, scores)

    def tail(roots: AnyArray, threshold: AnyArray) -> AnyArray:
        eigenvalues = xp.linalg.eigvalsh(covariance * xp.outer(roots, roots))
        return chisquare_tail(xp.maximum(eigenvalues, 0), xp.ones_like(roots), threshold)

    return map_rows(tail, xp.sqrt(weights), observed)


def tie_rate(y: AnyArray) -> AnyArray:
    """Roughly the chance that two rows have one value of y, from evenly spaced quantiles."""
    ordered = xp.sort(stop_gradient(y), axis=-1)
    picked = ordered[..., spaced(y.shape[-1], min(y.shape[-1], 32))]
    first, second = np.triu_indices(picked.shape[-1], 1)
    return (picked[..., first] == picked[..., second]).astype(y.dtype).mean(axis=-1)


def inflation(
    design: Design, residuals: AnyArray, ties: AnyArray, flips: Flips, weights: AnyArray
) -> AnyArray:
    """The factor, at least 1, for each step's resamples."""
    parts = matmul(flips.shares[:, : weights.shape[1]] ** 2, weights.T)  # (signs, steps)
    margins = _for_leverage(flips, parts) + _for_skew(design, residuals, flips, weights)
    return _for_unseen_noise(design, residuals, ties, parts, weights) * (1 + margins)


def _for_unseen_noise(
    design: Design, residuals: AnyArray, ties: AnyArray, parts: AnyArray, weights: AnyArray
) -> AnyArray:
    """Lifts the resamples towards what noise of one variance would give, if y is tied or skewed.

    If large values of y are rare, a small group of rows often has none. Their residuals are then
    alike, which looks like a precise departure, when it only shows that the noise went unseen.
    """
    squares = residuals**2
    total = xp.maximum(squares.sum(), 1e-9)
    skew_squared = design.n * (squares * residuals).sum() ** 2 / total**3
    least = xp.clip(skew_squared / 2, ties, 1) * total / design.dof * weights.sum(axis=1)
    return xp.maximum(least / xp.maximum(parts.sum(axis=0), 1e-12 * least + 1e-30), 1)


def _for_leverage(flips: Flips, parts: AnyArray) -> AnyArray:
    """The share of each step's statistic that fitting the null model may have put there.

    Residuals differ from the noise by about their leverage. If a few rows carry the statistic,
    flipping signs hardly moves it, and that small bias would decide.
    """
    concentration = ((parts / xp.maximum(parts.sum(axis=0, keepdims=True), 1e-30)) ** 2).sum(axis=0)
    excess = xp.maximum(concentration - USUAL_CONCENTRATION / flips.n_signs, 0)
    return LEVERAGE_MARGIN * flips.leverage * excess


def _for_skew(design: Design, residuals: AnyArray, flips: Flips, weights: AnyArray) -> AnyArray:
    """The share by which skewed noise overstates each step's statistic.

    Noisy rows that happen to miss the long tail have both a shifted mean and too small a spread.
    As in a t-test, the variance then falls short by a multiple of ``κ z``, where ``z`` is the
    statistic's z-score along its own fit and ``κ`` its skewness. A fit that lies towards the long
    tail needs no margin.
    """
    width = weights.shape[1]
    skew = _local_skew(xp.take(residuals, design.neighbours))
    skew = xp.sign(skew) * xp.maximum(abs(skew) - CHANCE_SKEW, 0) ** 2  # few rows understate it
    if isinstance(skew, float) and not skew:
        return 0
    fits = (weights * flips.scores[None]).T
    fits = fits / xp.maximum(abs(fits).max(axis=0, keepdims=True), 1e-30)
    spread = xp.sqrt(xp.square(matmul(flips.shares[:, :width], fits)).sum(axis=0)) + 1e-15
    sizes = design.spectrum.directions.group_scores(abs(residuals), width)[:, :width]
    pulls = matmul(sizes, fits) / spread[None]
    pulls -= pulls.sum(axis=0, keepdims=True) / flips.n_signs
    is_sign = xp.arange(len(pulls), dtype=pulls.dtype)[:, None] < flips.n_signs
    lopsidedness = xp.where(is_sign, pulls**2 * pulls, 0).sum(axis=0)
    z_scores = matmul(flips.scores, fits) / spread
    return SKEW_MARGIN * xp.clip(-skew * lopsidedness * z_scores, 0, 1e6)


def _local_skew(neighbourhoods: AnyArray) -> AnyArray:
    """The mean skewness among neighbours, which the noisiest rows cannot dominate."""
    centred = neighbourhoods - neighbourhoods.mean(axis=1, keepdims=True)
    squares = centred**2
    return ((squares * centred).mean(axis=1) / (squares.mean(axis=1) + 1e-10) ** 1.5).mean()


class WildBootstrap(PyTree):
    key: jax.Array
    ties: AnyArray  # each response's ``tie_rate``
    n_resamples: int = static()
    tail_bound: bool = static()
    width: int = static()  # the directions that matter to the null distribution
    words = "wild bootstrap"

    def evidence(self, design: Design, weights: AnyArray, responses: Projected) -> Evidence:
        design, weights, responses = stop_gradient((design, weights[:, : self.width], responses))

        def one(item: tuple[Projected, AnyArray]) -> Evidence:
            response, ties = item
            flips = prepare_flips(design, response.residuals, response.scores[: self.width])
            scaled = weights / response.variance
            observed = matmul(scaled, flips.scores**2)
            scaled *= inflation(design, response.residuals, ties, flips, scaled)[:, None]
            found = wild_bootstrap(self.key, flips, scaled, observed, self.n_resamples)
            if not self.tail_bound:
                return found
            tails = sandwich_tails(flips, scaled, observed)
            return below_floor(found, tails, design.path, self.n_resamples)

        rows = len(design.leverage)
        cells = max(rows, max(self.n_resamples, min(rows, GROUPS)) * self.width)
        return map_batch(one, (responses, self.ties), responses.unit.shape, cells)

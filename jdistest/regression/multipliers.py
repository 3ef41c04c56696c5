"""The bootstrap's resamples: each unit's share of the scores, multiplied by a random number.

A unit is a row or a group of rows. Every statistic is a quadratic form in the multipliers, so its
mean and variance are known before any is drawn. They put all statistics on one scale, and the
largest is ranked among the resamples' largest, which is valid however rough that scale is.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jdistest.core.calibration import N_QUANTILES
from jdistest.core.execution import AnyArray, PyTree, matmul, xp
from jdistest.core.loops import only_if
from jdistest.core.samplers import random_words, unit_interval
from jdistest.core.sequential import rows_of
from jdistest.core.sorting import sort
from jdistest.kernels.views import Search
from jdistest.regression.resampling import Moments
from jdistest.regression.serial import Spectra

CRITICAL = 3.0  # about z²/2 plus the log of its share, for a statistic that just rejects
LEAST_SPREAD = 0.02  # times the mean; what varies less is all rounding and bias
SORTED = 9999  # resamples at most, for the quantiles
NEVER = -1e30  # the score of a statistic that is not looked at


class Multipliers(NamedTuple):
    """Random signs, unless a field below says otherwise."""

    shares: AnyArray  # (directions, units): each unit's part in the scores
    null_shares: AnyArray  # and in the null model's
    total: AnyArray  # the sum of squares that any resample has before its null fit
    observed_total: AnyArray
    chance: AnyArray = None  # of each unit's upper value: twice a centred Bernoulli variable
    is_gaussian: AnyArray = None
    squares: AnyArray = None  # each unit's part in the total, which normal multipliers change

    def draw(self, key: jax.Array, count: int, one: jax.Array) -> jax.Array:
        """Squared scores ``(directions, count)``, as if each null fit left what the data's did.

        Dividing by ``one``, which XLA cannot see through, keeps it from hashing anew for each bit.
        """
        units, dtype, total = self.shares.shape[1], self.shares.dtype, self.total
        is_signs = self.chance is None and self.is_gaussian is None
        words = jnp.stack(random_words(key, (-(-units // (64 if is_signs else 2)), count)), axis=1)
        words = words.reshape(-1, count)
        if is_signs:
            bits = (words // one)[:, None] >> np.arange(32, dtype=np.uint32)[None, :, None] & 1
            values = 2 * bits.reshape(-1, count)[:units].astype(dtype) - 1
        else:
            uniform = unit_interval(words[:units])
            chance = 0.5 if self.chance is None else self.chance[:, None]
            values = 2 * ((uniform <= chance).astype(dtype) - chance)
        if self.is_gaussian is not None:
            normal = jax.lax.erf_inv(jnp.clip(2 * uniform - 1, -1 + 1e-7, 1 - 1e-7))
            values = jnp.where(self.is_gaussian, normal, values)
            total = jnp.where(self.is_gaussian, matmul(self.squares, values**2), total)
        fitted = (matmul(self.null_shares, values) ** 2).sum(axis=0)
        left = jnp.maximum(total - fitted, 1e-4 * total + 1e-20)
        return matmul(self.shares, values) ** 2 * (self.observed_total / left)[None]

    def standardised(self) -> tuple[AnyArray, AnyArray, AnyArray]:
        """Both shares for multipliers of variance 1, and those multipliers' excess kurtosis."""
        if self.chance is None:
            return self.shares, self.null_shares, np.full(self.shares.shape[1], -2.0)
        variance = self.chance * (1 - self.chance)
        sd = 2 * xp.sqrt(variance)[None]
        return self.shares * sd, self.null_shares * sd, 1 / xp.maximum(variance, 1e-12) - 6


class Spread(NamedTuple):
    """The resamples' first two moments."""

    mean: AnyArray  # (statistics,)
    variance: AnyArray  # over the squared mean
    concentration: AnyArray  # the sum of squares of the units' parts in the mean
    variances: AnyArray  # (directions,), of the scores
    covariance: AnyArray  # (views, directions, directions), of the first family's

    @classmethod
    def of(cls, search: Search, multipliers: Multipliers, dof: AnyArray) -> "Spread":
        shares, null_shares, kurtosis = multipliers.standardised()
        covariances = [matmul(part, part.swapaxes(1, 2)) for part in search.by_view(shares)]
        variances = xp.concatenate([each.diagonal(0, 1, 2).ravel() for each in covariances])
        mean, ones = search.weigh(variances[None])[0], np.ones(len(kurtosis))
        inverse = 1 / xp.maximum(mean, 1e-15)
        parts = (search.weigh_columns(shares**2) * inverse[:, None]) ** 2
        traces = [
            (matmul(family.weights, covariance**2) * family.weights).sum(axis=-1).ravel()
            for family, covariance in zip(search.families, covariances, strict=True)
        ]
        variance = 2 * xp.concatenate(traces) * inverse**2
        own = matmul(parts, kurtosis)
        # The null fit rescales each resample, by a factor that varies too.
        total, fitted = multipliers.total + 1e-15, matmul(null_shares**2, ones)
        factor = multipliers.observed_total / xp.maximum(total - fitted.sum(), total / 1e4)
        own += 2 * ((fitted / total) ** 2).sum()
        if multipliers.is_gaussian is not None:  # the statistic is then a ratio
            own = xp.where(multipliers.is_gaussian, -2 * (1 + variance) / (dof + 2), own)
        return cls(
            mean * factor,
            variance + own,
            matmul(parts, ones),
            variances * factor,
            covariances[0] * factor,
        )

    def among(self, search: Search, spectra: Spectra) -> "Spread":
        """Once each resample's scores are raised by one of these spectra."""
        chances = xp.diff(spectra.cumulative, prepend=0.0)
        first, second = (
            (chances * spectra.scales**power).reshape(len(spectra.ratios), -1).sum(axis=1)
            for power in (1, 2)
        )
        means = search.weigh_columns(self.variances[:, None] * spectra.ratios.T)
        mean, factors = matmul(means, first), matmul(first, spectra.ratios)
        square = matmul((means / xp.maximum(mean, 1e-15)[:, None]) ** 2, second)
        roots = xp.sqrt(search.split(factors, "eigenvalues")[0])
        return self._replace(
            mean=mean,
            variance=square * (1 + self.variance) - 1,
            variances=self.variances * factors,
            covariance=self.covariance * roots[:, None] * roots[..., None],
        )


class Scale(NamedTuple):
    """``gain * statistic + offset`` is about the log of its share of the level over its tail
    probability, less a constant. The line is the tangent where the test starts to reject."""

    gain: AnyArray
    offset: AnyArray

    @classmethod
    def of(cls, search: Search, spreads: list[Spread]) -> "Scale":
        """With a row for each of the ``spreads``."""
        mean, variance = (xp.stack([each[field] for each in spreads]) for field in (0, 1))
        shares, sd = search.flat("shares")[None], xp.sqrt(xp.maximum(variance, LEAST_SPREAD**2))
        # One chi-square's skewness is twice its relative spread, and uneven weights add to it.
        unevenness = search.totals(3) * search.totals() / (search.totals(2) ** 2 + 1e-30)
        moments = Moments(1, sd, xp.clip(2 * sd * unevenness[None], 0.1, 8**0.5))
        z = xp.sqrt(2 * (CRITICAL - xp.log(shares + 1e-30)))
        gain, is_used = z / moments.slope(z), (shares > 0) & (mean > 1e-15)
        return cls(
            xp.where(is_used, gain / xp.maximum(mean, 1e-15), 0),
            xp.where(is_used, -gain * moments.quantile(z), NEVER),
        )


class Ranked(NamedTuple):
    pvalue: AnyArray
    pvalues: AnyArray  # each view's, adjusted for the search, and then each statistic's own
    quantiles: AnyArray  # of the resamples' best score, for the answer that holds
    n_drawn: AnyArray


class Wild(PyTree):
    """The engine's resampler. It answers for independent units, and with ``spectra`` a second time
    for a series, so its results have a leading axis of one or two."""

    search: Search
    multipliers: Multipliers
    statistics: AnyArray  # the data's
    scale: Scale
    scores: AnyArray  # each view's best, for each answer
    spectra: Spectra | None
    is_series: AnyArray  # if not, the second answer is never worked out

    @property
    def cells(self) -> int:
        return sum(self.multipliers.shares.shape) + 2 * len(self.statistics)

    def draw(self, keys: jax.Array, is_used: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Each resample's best score, and how many match each view and each statistic."""
        key, used = keys[0], is_used.astype(float)
        one = is_used.any().astype(np.uint32)
        squares = self.multipliers.draw(key, len(keys), one)

        def compared(squares: jax.Array, which: int) -> tuple[jax.Array, jax.Array]:
            statistics = self.search.weigh_columns(squares)
            gain, offset = (each[which][:, None] for each in self.scale)
            best = (gain * statistics + offset).max(axis=0)
            # A NaN is never beaten, so invalid data stop at once.
            below = best[None] < self.scores[which][:, None], statistics < self.statistics[:, None]
            return best, matmul(jnp.where(jnp.vstack(below), 0.0, 1.0), used)

        found = [compared(squares, 0)]
        if (spectra := self.spectra) is not None:

            def in_series() -> tuple[jax.Array, jax.Array]:
                uniform = unit_interval(jax.random.key_data(keys)[:, 0])
                return compared(squares * spectra.draw(uniform).T, 1)

            always = jnp.zeros_like(used), jnp.full_like(found[0][1], len(keys))
            found.append(only_if(self.is_series, in_series, always))
        best, counts = zip(*found, strict=True)
        return jnp.where(self.is_series, best[-1], best[0]), jnp.stack(counts)

    def judge(self, _: None, chunks: tuple[AnyArray, AnyArray], count: int) -> Ranked:
        pvalues = (1 + xp.minimum(chunks[1].sum(axis=0), count)) / (1 + count)
        best = sort(rows_of(chunks[0], min(count, SORTED)))
        quantiles = best[(2 * np.arange(N_QUANTILES) + 1) * len(best) // (2 * N_QUANTILES)]
        pvalue = pvalues[:, : len(self.scores[0])].min(axis=1)
        n_drawn = np.full(len(pvalue), count, np.int32)
        return Ranked(pvalue, pvalues, xp.tile(quantiles, (len(pvalue), 1)), n_drawn)

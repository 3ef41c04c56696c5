"""Serial correlation: how far it could raise each score's variance, and cycles beyond it.

A trend and slow noise cannot be told apart without an assumption. Ours is that the noise is a short
autoregression or moving average, which forgets within an eighth of the series. Whittle's likelihood
in the cosine basis weighs such spectra, with and without a smooth departure on top, so that fitting
the departure hides no correlation. Each resample then draws one spectrum from that posterior.
"""

from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jdistest.core.execution import AnyArray, matmul, primitive, segment_sum, stop_gradient, xp
from jdistest.core.sorting import sort
from jdistest.kernels.spectrum import shrinkage

WINDOW = 2048  # consecutive rows from which the spectrum is estimated
N_BANDS = 128  # of frequencies
MEMORY = 8  # times the noise's memory, at least, in the series
# These priors were tuned on the serial panel of scripts/calibrations/models.py.
WHITE_PRIOR, DEPARTURE_PRIOR = 0.7, 0.3
SLOWEST_MIXED_ROOT = 0.87  # beyond it, a root with a nugget would mimic any trend
SHIFT = 5.5  # standard deviations, in a step that no stationary noise is likely to show
LINE = 20  # times its neighbours' median, beyond which an ordinate is a cycle and not noise
CYCLE_BAND = 32  # neighbouring frequencies that a cycle is compared with
CYCLE_SLOPE = 2.5  # the most that a random walk's spectrum exceeds such a band's median
CYCLE_SHARE = 0.02  # of the level


def _dct_by_product(columns: jax.Array) -> jax.Array:
    """It compiles far sooner than an FFT does, and the window is short."""
    n = len(columns)
    k, t = (jax.lax.broadcasted_iota(np.int32, (n, n), axis) for axis in (0, 1))
    angles = (k * (2 * t + 1) % (4 * n)).astype(columns.dtype) * (np.pi / (2 * n))
    return matmul(jnp.cos(angles) * jnp.where(k > 0, 2**0.5, 1.0), columns) / n**0.5


_dct = primitive(lambda x: import_module("scipy.fft").dct(x, axis=0, norm="ortho"), _dct_by_product)


class Spectra(NamedTuple):
    """A posterior over pairs of a noise spectrum and a departure."""

    cumulative: AnyArray  # (spectra * departures,)
    scales: AnyArray  # (spectra * departures,), the noise's share of the residuals' variance
    ratios: AnyArray  # (spectra, directions), of each score's variance to that under independence

    @classmethod
    def blank(cls, n: int, width: int) -> "Spectra":
        """Of the shapes that a series of ``n`` rows has."""
        spectra, _, departures, _ = _candidates(min(n, WINDOW))
        pairs = np.ones(len(spectra) * len(departures))
        return cls(pairs, pairs, np.ones((len(spectra), width)))

    def draw(self, uniform: jax.Array) -> jax.Array:
        """A factor for each score's variance, for each resample."""
        index = jnp.minimum(
            (self.cumulative[None] < uniform[:, None]).sum(axis=1), len(self.scales) - 1
        )
        return (
            self.scales[index][:, None]
            * self.ratios[index // (len(self.scales) // len(self.ratios))]
        )


class Cycle(NamedTuple):
    pvalue: AnyArray
    period: AnyArray  # in rows
    fit: AnyArray


def autocorrelation_score(series: AnyArray) -> AnyArray:
    """The larger z-score of the first lag, and of the first four together, for any variances."""
    return _strongest_lag(lambda lag: series[lag:] * series[:-lag], len(series))


def score_within(series: AnyArray, runs: AnyArray) -> AnyArray:
    """The same within runs of rows, whatever their means."""
    sizes, totals = (
        xp.take(segment_sum(each, runs, len(runs)), runs) for each in (xp.ones_like(series), series)
    )
    centred = series - totals / sizes
    bias = centred**2 / xp.maximum(2 * sizes - 2, 1)  # centring makes the products negative

    def products(lag: int) -> AnyArray:
        unbiased = centred[lag:] * centred[:-lag] + bias[lag:] + bias[:-lag]
        return xp.where(runs[lag:] == runs[:-lag], unbiased, 0)

    return _strongest_lag(products, len(series))


def _strongest_lag(products_at: Callable[[int], AnyArray], n: int) -> AnyArray:
    products = [products_at(lag) for lag in range(1, min(5, n))]
    sums, squares = (
        xp.stack([f(each).sum() for each in products]) for f in (xp.positive, xp.square)
    )
    return xp.maximum(
        sums[0] / xp.sqrt(squares[0] + 1e-20), sums.sum() / xp.sqrt(squares.sum() + 1e-20)
    )


def without_shift(series: AnyArray, null_basis: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The series less its best step, if no noise could mimic that, and the variance's share left.

    A step has the spectrum of a random walk, so a large one would pass for the slowest noise.
    """
    n, places = len(series), np.arange(len(series))
    if n <= 2 * (lasting := memory(n)):  # a level must last, on both sides, to be no noise
        return series, 1.0
    on_null = xp.cumsum(null_basis, axis=0)
    lengths = xp.maximum(places + 1.0 - (on_null**2).sum(axis=1), 1e-3 * n)
    lasts = np.minimum(places + 1, n - 1 - places) >= lasting
    last = xp.argmax(xp.where(lasts, xp.cumsum(series) ** 2 / lengths, 0))
    step = (places <= last).astype(series.dtype) - matmul(null_basis, xp.take(on_null, last, 0))
    rest = series - step * (matmul(series, step) / xp.take(lengths, last))

    # The change from one stretch of rows to the next: at the step, and wherever there is none.
    sums, reach = xp.cumsum(xp.stack([series, rest]), axis=1), lasting // 2
    changes = (sums[:, 2 * reach :] - 2 * sums[:, reach:-reach] + sums[:, : -2 * reach]) ** 2
    is_clear = xp.take(changes[0], xp.maximum(last - reach, 0)) > SHIFT**2 * changes[1].mean()
    share = (rest**2).sum() / ((series**2).sum() + 1e-20)
    return xp.where(is_clear, rest, series), xp.where(is_clear, share, 1)


def memory(n: int) -> int:
    """The rows within which the noise is assumed to forget."""
    return max(min(n, WINDOW) // MEMORY, MEMORY)


def window(n: int) -> slice:
    start = max(n - WINDOW, 0) // 2
    return slice(start, start + min(n, WINDOW))


def posterior_spectra(series: AnyArray, directions: AnyArray, has_trend: AnyArray) -> Spectra:
    """``directions`` are the test's, on the same rows. Without a covariate that follows the order,
    a slow departure is not what is tested, and counts as noise."""
    n = len(series)
    spectra, log_prior, departures, band = _candidates(n)
    # Differences give the local scale, which a smooth departure hardly touches.
    squares = xp.diff(series, prepend=series[1:2]) ** 2
    running = xp.cumsum(xp.pad(squares, (n // 6 + 1, n // 6), mode="reflect"))
    local = (running[-n:] - running[:n]) / (2 * (n // 6) + 1)
    level = series / xp.sqrt(xp.maximum(local, 0) + 1e-3 * squares.mean() + 1e-20)
    squares = _dct(xp.hstack([level[:, None], directions])) ** 2
    power = squares[1:, 0] + 1e-12
    power /= power.mean()
    around = abs(np.arange(n - 1)[:, None] + np.arange(-7, 8))
    median = sort(power[np.minimum(around, 2 * (n - 2) - around).clip(0)])[:, 7]
    is_fast = np.arange(n - 1) >= 7  # slower ordinates have no neighbours on one side
    power = xp.where(has_trend & is_fast, xp.minimum(power, LINE * median), power)

    in_band = (band[None] == np.arange(band[-1] + 1)[:, None]).astype(float)
    counts = in_band[:, 1:].sum(axis=1)
    expected = (spectra[:, None] * departures[None]).reshape(-1, len(counts))
    scales = matmul(1 / expected, matmul(in_band[:, 1:], power)) / (n - 1)
    likelihood = -((n - 1) * xp.log(scales) + np.log(expected) @ counts) / 2
    some = xp.where(has_trend, np.log(DEPARTURE_PRIOR / (len(departures) - 1)), -np.inf)
    prior = (
        log_prior[:, None]
        + xp.where(np.arange(len(departures)) > 0, some, np.log(1 - DEPARTURE_PRIOR))[None]
    )
    posterior = likelihood + prior.ravel()
    cumulative = xp.cumsum(xp.exp(posterior - posterior.max()))

    loads = matmul(in_band, squares[:, 1:]) + 1e-20
    return Spectra(
        cumulative / cumulative[-1],
        scales,
        matmul(spectra, loads / loads.sum(axis=0, keepdims=True)),
    )


@lru_cache(maxsize=16)
def _candidates(n: int) -> tuple[np.ndarray, ...]:
    """Noise spectra and their log priors, the factors by which departures raise them, all by band
    of frequencies, and each frequency's band."""
    k = np.arange(n)
    half = N_BANDS // 2
    band = k if n <= N_BANDS else np.where(k < half, k, half + (k - half) * half // (n - half))
    middle = np.bincount(band, k) / np.bincount(band)

    def gain(root: float) -> np.ndarray:
        return abs(1 - root * np.exp(1j * np.pi * middle / n)) ** 2

    slow = [root for root in (0.92, 0.95, 0.97, 0.98, 0.99, 0.995) if root <= 1 - MEMORY / n + 1e-9]
    roots = (0.4, 0.6, 0.72, 0.8, SLOWEST_MIXED_ROOT)
    groups = [
        [
            1 / gain(a)
            for a in (0, -0.8, -0.6, -0.4, -0.2, *np.arange(1, 9) / 10, SLOWEST_MIXED_ROOT, *slow)
        ],
        [
            gain(b) / gain(a)
            for a in roots
            for b in (-0.6, -0.3, 0.15, 0.3, 0.45, 0.6, 0.72)
            if b < a - 0.1
        ]
        + [gain(b) / gain(a) for a in slow for b in (-0.3, 0.3, 0.6)],
        [1 / gain(a) / gain(b) for a in (*roots, *slow) for b in (-0.45, -0.25, 0.25, 0.5)]
        + [gain(b) for b in (-0.8, -0.6, -0.4)],
    ]
    prior = np.concatenate([np.full(len(g), (1 - WHITE_PRIOR) / 3 / len(g)) for g in groups])
    prior[0] += WHITE_PRIOR
    spectra = np.concatenate(groups)
    spectra /= spectra[:, band[1:]].mean(axis=1, keepdims=True)

    steps = 27.0 ** np.arange(max(int(4 * np.log(n / 4) / np.log(27)), 1))[:4]
    weights = shrinkage(np.maximum(middle, 1) ** -4, steps) ** 2
    weights /= np.sqrt((weights[:, band[1:]] ** 2).sum(axis=1, keepdims=True))
    sizes = np.array([4, 16, 100, 1e3, 1e5])
    departures = 1 + (sizes[:, None, None] * weights).reshape(-1, len(middle))
    return spectra, np.log(prior), np.vstack([np.ones(len(middle)), departures]), band


def strongest_cycle(series: AnyArray, unfitted: AnyArray) -> Cycle:
    """Fisher's test for a hidden period, against the median of neighbouring frequencies.

    It covers cycles too fast for the views' cosines, and fits what they left ``unfitted``.
    Among ``m`` exponential ordinates, one more exceeds ``t`` times the ``j``-th smallest with the
    chance ``Π_{i<j} (m - i) / (m - i + t)``.
    """
    n = len(series)
    transform = xp.fft.rfft(series)
    fast = np.arange(CYCLE_BAND, len(transform))
    # The last band overlaps the one before it, so as to reach the fastest cycle.
    starts = np.minimum(fast[::CYCLE_BAND], len(transform) - CYCLE_BAND)
    frequencies = starts[:, None] + np.arange(CYCLE_BAND)
    power = abs(transform[frequencies]) ** 2 / np.where(2 * frequencies == n, 2.0, 1.0)
    ratios = power / (sort(stop_gradient(power))[:, [CYCLE_BAND // 2 - 1]] + 1e-6 * n)
    others = CYCLE_BAND - 1.0 - np.arange(CYCLE_BAND // 2)
    log_tail = -xp.log1p(stop_gradient(ratios).max() / CYCLE_SLOPE / others).sum()
    peak = xp.take(frequencies.ravel(), ratios.argmax())
    # A period that does not divide the series spreads over the nearest frequencies.
    fit = xp.fft.irfft(
        xp.where(abs(xp.arange(len(transform), like=peak) - peak) <= 3, xp.fft.rfft(unfitted), 0), n
    )
    return Cycle(xp.exp(log_tail) * (ratios.size / CYCLE_SHARE), n / peak.astype(series.dtype), fit)

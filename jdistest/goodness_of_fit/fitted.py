"""The scheme that allows for a fit: uniform draws, regressed on the likelihood's own score.

To first order, fitting a family takes off each feature's mean its regression on the score. So the
same is done to the data and to every resample, and nothing is fitted again. The shift and the
spread are usually gone then, and the views watch the skew and the weight of the tails instead, by
the features z|z| and z² log|z| of the normal score z, as in Desgagné and Lafaye de Micheaux's test.
"""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Key

from jdistest.core.execution import AnyArray, PyTree, matmul, xp
from jdistest.core.loops import map_batch, map_blocks
from jdistest.core.numerics import as_float
from jdistest.core.results import Calibrated, Departure
from jdistest.goodness_of_fit import order
from jdistest.goodness_of_fit.likelihood import Fit
from jdistest.kernels.views import Views
from jdistest.search.engine import Scores, search
from jdistest.search.scale import Moments, Scale

DEPARTURES = (
    *order.DEPARTURES[1:3],
    Departure("skewed_right", "the values are more skewed to the right"),
    Departure("skewed_left", "the values are more skewed to the left"),
    Departure("heavy_tails", "the tails are heavier"),
    Departure("light_tails", "the tails are lighter, or the middle is flatter"),
    *order.DEPARTURES[-2:],
)
STEPS = np.array([625.0, 81.0**3])  # they reach about 5 and 27 cosines
SHARES = np.array([0.06, 0.02, 0.2, 0.2, 0.15, 0.2, 0.003, 0.0001])
POWERS = np.array([1, 1, 0.5, 0.5, 0.5, 0.5, 1, 1])
# What the normal family's fit leaves of the last two features' variances. Where less is left, the
# family has a parameter for that feature, and the rest is not blown up.
LEAST_VARIANCES = np.array([0.447, 0.198])
RIDGE = 0.25  # on each shape's asinh; one that the data hardly tell is not fitted linearly
OWN_SHARE = 1 / 6  # with none, 20 normal draws reject 0.01 of the time; with half, 0.07
NUDGE = 1e-5  # of a shape's asinh, for a derivative


class Freedom(NamedTuple):
    """The ways in which a fit can move the draws among the bins of ``order``."""

    score: Float[AnyArray, "*batch bins free"]  # orthonormal under the fit, but for the ridge
    features: Float[AnyArray, "bins features"]


def freedom(fit: Fit, size: int) -> Freedom:
    from scipy.special import ndtri

    source, is_free, mass = fit.family.source, fit.family.is_free, np.diff(order.EDGES)
    shapes = np.moveaxis(fit.params[..., :-2, None], -2, 0)
    # Beyond the outermost draw, an end that moves changes the CDF in no linear way.
    low, high = np.where(fit.moves, min(1.5 / size, 0.25), 0)
    is_kept = (low < order.EDGES) & (1 - high > order.EDGES)

    def nudged(k: int, by: float) -> np.ndarray:
        moved = np.sinh(np.arcsinh(shapes[k]) + by)
        return source.cdf(quantiles, *shapes[:k], moved, *shapes[k + 1 :])

    with np.errstate(all="ignore"):
        quantiles = fit.family.quantiles(order.EDGES[is_kept], *shapes)
        free = np.flatnonzero(is_free[:-2]).tolist()
        slopes = [(nudged(k, NUDGE) - nudged(k, -NUDGE)) / (2 * NUDGE) for k in free]
        density = source.pdf(quantiles, *shapes)
        slopes += [
            each
            for each, is_ in zip([density, density * quantiles], is_free[-2:], strict=True)
            if is_
        ]
    slopes = np.nan_to_num(np.stack(slopes, axis=-1), posinf=0, neginf=0)
    changes = np.diff(slopes, axis=-2, prepend=0, append=0)
    group = np.cumsum(is_kept[:-1])
    merged = np.bincount(group, mass)
    score = (changes / merged[:, None])[..., group, :]

    ridge = RIDGE / size * (np.arange(score.shape[-1]) < len(free))
    information = score.mT @ (mass[:, None] * score) + np.diag(ridge)
    unit = np.sqrt(np.diagonal(information, axis1=-2, axis2=-1))[..., None] + 1e-150
    variances, axes = np.linalg.eigh(information / unit / unit.mT)
    score = (
        score
        @ (axes / unit)
        / np.sqrt(np.where(variances > 1e-10, variances, np.inf))[..., None, :]
    )

    z = ndtri(order.MIDDLES)
    features = np.column_stack([order.COSINES, z * abs(z), z**2 * np.log(abs(z))])
    features = ((group[:, None] == group) * mass / merged[group, None]) @ features
    score = np.broadcast_to(score, fit.params.shape[:-1] + score.shape[-2:])
    return Freedom(as_float(score), as_float(features - mass @ features))


class Regressed(PyTree):
    draws: order.Binned
    score: Float[AnyArray, "bins free"]
    features: Float[AnyArray, "bins features"]  # less their regression on the score
    null_moments: Moments
    cells = order.N_BINS

    @classmethod
    def of(cls, draws: order.Binned, freedom: Freedom, views: Views) -> "Regressed":
        (score, features), mass = freedom, draws.mass[:, None]
        features = features - matmul(score, matmul(score.T, mass * features))
        waves, last = xp.split(features, [order.N_COSINES], axis=1)
        last /= xp.sqrt(xp.maximum((mass * last**2).sum(axis=0), as_float(LEAST_VARIANCES)))[None]

        # The regression correlates the cosines' scores, so their moments are traces.
        (family,), covariance = views.families, matmul(waves.T, mass * waves)
        first = (
            as_float(family.weights[0, : len(STEPS), : order.N_COSINES, None]) * covariance[None]
        )
        second = matmul(first, first)
        traces = first * np.eye(order.N_COSINES)[None], first * first.mT, second * first.mT
        moments = (
            xp.append(trace.sum(axis=(1, 2)), plain[0, len(STEPS) :])
            for trace, plain in zip(traces, Moments.of(family), strict=True)
        )
        return cls(draws, score, xp.hstack([waves, last]), Moments(*moments))

    def scores(self, counts: AnyArray, expected: AnyArray) -> Float[AnyArray, "directions"]:
        """In a small sample a far draw drags the fit along, and so counts for less. Regressing
        with some of the sample's own information, beside the fit's, allows for that."""
        counts, size = counts.astype(expected.dtype), expected.sum()
        along = matmul(self.score, total := matmul(counts, self.score))
        length = (total**2).sum()
        information = size * length + OWN_SHARE * matmul(counts - expected, along**2)
        weights = 1 - along * (length / xp.maximum(information, 1e-20))
        linear = matmul(counts * weights, self.features) / xp.sqrt(size)
        waves, last = xp.split(linear, [order.N_COSINES])
        sides = xp.maximum(xp.stack([last, -last], axis=1).ravel(), 0)
        return xp.concatenate([waves, sides, *order.extremes(counts - expected, expected)])

    def draw(self, keys: Key[Array, "n"]) -> Scores:
        return Scores(
            map_blocks(lambda key: self.scores(*self.draws.counts(key)), keys, self.cells).T
        )

    def moments(self, views: Views) -> Moments:
        return self.null_moments


def judge(
    key: jax.Array,
    counts: Float[AnyArray, "*batch bins"],
    draws: order.Binned,
    freedom: Freedom,
    n_resamples: int,
) -> Calibrated:
    views = order.views_of(STEPS, SHARES)

    def one(item: tuple[AnyArray, AnyArray]) -> Calibrated:
        scheme = Regressed.of(draws, freedom._replace(score=item[1]), views)
        scores = Scores(scheme.scores(item[0], item[0].sum() * draws.mass)[:, None])
        evidence = search(key, views, scores, scheme, n_resamples)
        return order.by_departure(evidence, Scale.of(scheme.null_moments, SHARES), POWERS)

    return map_batch(one, (counts, freedom.score), counts.shape[:-1], 200 * order.N_BINS)

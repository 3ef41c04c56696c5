"""Calibrations for noise of one variance: exact if it is Gaussian, or by the normal limit.

The statistic is ``Σ weights_k z_k² / variance``. Unless the variance is ``known``, it is the mean
square of all ``dof`` scores ``z``, and the statistic is a ratio.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jdistest.core.calibration import Null, joint_test
from jdistest.core.chisquare import chisquare_tail
from jdistest.core.execution import (
    AnyArray,
    PyTree,
    matmul,
    primitive,
    static,
    stop_gradient,
    xp,
)
from jdistest.core.loops import map_batch, map_rows
from jdistest.core.numerics import float_dtype
from jdistest.core.results import Departure
from jdistest.core.samplers import random_words, split_key, unit_interval
from jdistest.kernels.spectrum import Dense, shrinkage
from jdistest.regression.design import Design
from jdistest.regression.projection import Responses
from jdistest.regression.resampling import (
    NORMAL_QUANTILES,
    UNROUNDED,
    Evidence,
    Moments,
    below_floor,
)

GAUSSIAN, NORMAL = "Gaussian noise", "normal limit"


def z_score(weights: AnyArray, statistic: AnyArray) -> AnyArray:
    """The statistic less its null mean, over its null standard deviation."""
    variance = 2 * (weights**2).sum()
    return (statistic - weights.sum()) / xp.sqrt(xp.where(variance > 0, variance, 1))


def normal_limit(weights: AnyArray, statistic: AnyArray) -> Evidence:
    """Liu and Cheng's two-sided rule."""
    quantiles = weights.sum() + xp.sqrt(2 * (weights**2).sum()) * NORMAL_QUANTILES.astype(
        weights.dtype
    )
    pvalue = primitive(math.erfc, jax.lax.erfc)(abs(z_score(weights, statistic)) / 2**0.5)
    return _single_step(xp.maximum(pvalue, float(np.finfo(float_dtype()).tiny)), quantiles)


def exact_step(
    weights: AnyArray, statistic: AnyArray, dof: AnyArray, width: int, known: bool
) -> Evidence:
    """The exact p-value of one step. The quantiles, which are only drawn, match three moments."""
    mean = weights.sum() + 1e-30
    square, cube = (((weights / mean) ** power).sum() + 1e-20 for power in (2, 3))
    moments = Moments(mean, mean * (2 * square) ** 0.5, 8 * cube / (2 * square) ** 1.5)
    pvalue = exact_tail(weights, statistic, dof, width, known)
    return _single_step(pvalue, moments.quantile(NORMAL_QUANTILES.astype(weights.dtype)))


def exact_tail(
    weights: AnyArray, statistic: AnyArray, dof: AnyArray, width: int, known: bool
) -> AnyArray:
    """Weights past ``width`` are too small to vary the statistic, and enter by their mean."""
    others, place = xp.maximum(dof - width, 0), np.arange(width + 1.0)
    dofs = xp.where(place < width, (place < dof).astype(weights.dtype), others)
    weights = xp.append(weights[:width], weights[width:].sum() / xp.maximum(others, 1))
    if known:
        return chisquare_tail(weights, dofs, statistic)
    ratio = UNROUNDED * statistic / dof
    return chisquare_tail(weights - ratio, dofs, xp.zeros_like(ratio))


class PureNoise(Null):
    """Every step's statistic on Gaussian noise, which serves any response.

    Unless the spectrum is ``complete``, the residuals have directions that it leaves out.
    """

    weights: AnyArray  # (steps, directions)
    dof: AnyArray
    known: bool = static()
    complete: bool = static()

    @property
    def cells(self) -> int:
        return int(self.weights.shape[1])

    def draw(self, key: jax.Array) -> jax.Array:
        rank = self.cells
        radius, angle = map(unit_interval, random_words(key, (-(-rank // 2),)))
        half, swing = -jnp.log(radius), jnp.cos(np.pi * angle)  # Box and Muller's pair, squared
        squares = jnp.stack([half * (1 + swing), half * (1 - swing)], axis=1).ravel()[:rank]
        squares = jnp.where(np.arange(float(rank)) < self.dof, squares, 0)
        statistics, total = matmul(self.weights, squares), squares.sum()
        if self.known:
            return statistics
        if not self.complete:
            rest_key = split_key(key, 1, stream=1)[0]
            rest = jax.random.chisquare(rest_key, jnp.maximum(self.dof - rank, 1), (), total.dtype)
            total += jnp.where(self.dof > rank, rest, 0)
        return statistics * (self.dof / total)


def _single_step(pvalue: AnyArray, quantiles: AnyArray) -> Evidence:
    return Evidence(pvalue, pvalue[None], np.zeros((), int), quantiles)


class EqualVariances(PyTree):
    key: AnyArray  # None for one step
    n_resamples: int = static()  # 0 for one step
    tail_bound: bool = static()
    words: str = static()

    def evidence(self, design: Design, responses: Responses, statistics: AnyArray) -> Evidence:
        batch, draws, known = (
            responses.unit.shape,
            self.n_resamples,
            responses.noise_std is not None,
        )
        weights = shrinkage(design.source.eigenvalues, design.path) ** 2  # type: ignore[union-attr]
        width = design.search.families[0].weights.shape[-1]
        options = {"dof": design.dof, "width": width, "known": known}
        cells = 40 * width * len(weights)
        if not draws:
            step: Any = normal_limit if self.words == NORMAL else partial(exact_step, **options)
            return map_batch(partial(step, weights[0]), statistics[..., 0], batch, cells)

        weights, statistics = stop_gradient((weights, statistics))
        null = PureNoise(weights, design.dof, known, isinstance(design.directions, Dense))
        steps = (Departure("step", ""),) * len(weights)
        ranked = joint_test(self.key, null, UNROUNDED * statistics, steps, draws)
        found = Evidence(
            ranked.pvalue,
            ranked.marginals,
            ranked.leading,
            ranked.null_quantiles,
            ranked.n_drawn,
            assumed=np.zeros(batch, int),
            one_variance=np.ones(batch, bool),
        )
        if not self.tail_bound:
            return found
        every_step = partial(map_rows, partial(exact_tail, **options), weights)
        return below_floor(
            found,
            map_batch(every_step, statistics, batch, cells),
            design.search.flat("shares"),
            draws,
        )

"""The views that the tests on measurements add to the default ones, and the search over them all.

Each statistic is put on one scale, roughly the log of its share of the level over its tail
probability. The largest is then ranked among the permutations' largest, so the p-value is exact
however rough that scale is, and a thousand statistics need no more resamples than one.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from jdistest.core.calibration import N_QUANTILES
from jdistest.core.checks import finite
from jdistest.core.execution import (
    AnyArray,
    PyTree,
    bucket,
    dispatch,
    matmul,
    static,
    stop_gradient,
    to_numpy,
    xp,
)
from jdistest.core.loops import map_blocks
from jdistest.core.numerics import as_float, spaced
from jdistest.core.results import Calibrated
from jdistest.core.samplers import random_words
from jdistest.core.sequential import resample, rows_of
from jdistest.core.sorting import cummax, inverse_permutation
from jdistest.kernels.basis import Basis
from jdistest.kernels.custom import read_kernel
from jdistest.kernels.families import Kernel
from jdistest.kernels.low_rank import low_rank_spectrum, sorted_rows
from jdistest.kernels.spectrum import NullSpace, Spectrum, dense_spectrum, shrinkage
from jdistest.kernels.views import Family, Search, descending
from jdistest.two_sample.measurements import row_sums

# Each step's share of its view's level, and the kernel's width. They were tuned on the continuous
# panel and the dependent pairs of scripts/calibrations/twosample.py.
KERNEL_PATH = {1: 0.3, 4**3: 0.15, 4**5: 0.1, 4**7: 0.25, 4**8: 0.2}
COLUMN_PATH = {1: 0.45, 2**5: 0.25, 2**9: 0.12, 2**13: 0.1, 2**17: 0.08}
SQUARED_WIDTH = 0.25  # for each column
MAX_DETAILED = 64  # columns; of more, each shows only its location and spread
# A data set fills a CPU's block: batched factorisations, run side by side, can deadlock its pool.
LEAST_CELLS = 2**18
EMPTY = 1e-9  # the weight of a statistic with no directions, which must not tie with all the rest
TIE = 1e-3  # evidence this close is the same sum, taken in another order or precision


class Cauchy(Kernel):
    """``1 / (1 + r²)``, a mixture of Gaussian kernels of all widths, by one matrix product."""

    def between(self, left: AnyArray, right: AnyArray) -> AnyArray:
        left, right = as_float(left), as_float(right)
        squares = xp.square(left).sum(axis=1)[:, None] + xp.square(right).sum(axis=1)[None]
        return 1 / (1 + (squares - 2 * matmul(left, right.T)) / (SQUARED_WIDTH * left.shape[1]))


def intercept(n: int) -> NullSpace:
    return NullSpace(np.full((n, 1), n**-0.5), np.ones(n), n - 1.0)


def column_view(
    position: AnyArray | None, score: AnyArray, is_factor: tuple[bool, ...], width: int
) -> tuple[Family, AnyArray]:
    """Descent on each column's score, its square and then cosines; and the ``width`` orthonormal
    directions ``(d, n, width)`` that those give. Up to two need no positions."""
    (n, d), score = score.shape, score.T[..., None].astype(float)
    features = xp.concatenate([score, score**2], axis=-1)[..., :width]
    if width > 2:
        waves = Basis(d, 1, width, 0).families(xp.hstack([position, position]))[0]
        features = xp.concatenate([features, waves[..., 2 - width :].swapaxes(0, 1)], axis=-1)
    # A square that is constant but for rounding must stay short, and so be left out.
    lengths = xp.sqrt(xp.square(features).sum(axis=1, keepdims=True) + 1e-20)
    features = (features - features.mean(axis=1, keepdims=True)) / lengths
    decay = np.where(np.array(is_factor)[:, None], 1.0, np.arange(1.0, width + 1)[None] ** -4)
    path = {step: share for step, share in COLUMN_PATH.items() if step <= 2 * width**4}
    family, mapping = descending(matmul(features.swapaxes(1, 2), features), decay, path, n - 1.0)
    return family._replace(shares=np.asarray(family.shares) * d), matmul(features, mapping)


def read_user_kernel(kernel: Any, values: AnyArray) -> Kernel | None:
    return None if kernel is None else read_kernel(kernel, values.reshape(-1, values.shape[-1]))


def kernel_view(
    kernel: Kernel | None, x: AnyArray, rank: int, *, dense_rows: int
) -> tuple[Family, Spectrum]:
    """Descent on the user's kernel of the rows, or on the default one of their scores."""
    n, points = len(x), x
    if kernel is not None:
        kernel, points = kernel.prepare(x)
        finite("kernel's input", points)
    kernel = kernel or Cauchy()
    if n <= dense_rows:
        spectrum = dense_spectrum(kernel, points, intercept(n), size=bucket(n, 32))
    else:
        # The order is that of x, so that the landmarks stay put while a kernel is trained.
        slopes = np.sqrt(np.arange(x.shape[1]) + np.pi)
        keys = row_sums(lambda part, at: matmul(part - part.min(0)[None], slopes[at]), x)
        order = sorted_rows(points if points.shape[1] == 1 else keys[:, None])
        spectrum = low_rank_spectrum(kernel, points, intercept(n), order, size=bucket(n), rank=rank)
    steps, shares = (np.array([list(each)]) for each in (KERNEL_PATH, KERNEL_PATH.values()))
    weights = shrinkage(spectrum.eigenvalues, steps) ** 2
    return Family(spectrum.eigenvalues[None], weights, shares, steps.astype(np.int32)), spectrum


def turning(spectrum: Spectrum | None, rows: AnyArray) -> AnyArray:
    """Zero for each row of scores and each step. It has the part of their statistics' derivative
    that comes from the turning of the eigenvectors."""
    if spectrum is None or spectrum.drift is None:
        return np.zeros((len(rows), 1), rows.dtype)
    across = spectrum.drift - xp.diag(xp.diag(spectrum.drift))
    return _turning(stop_gradient(spectrum.eigenvalues), across, stop_gradient(rows))


@jax.custom_jvp
def _turning(eigenvalues: jax.Array, drift: jax.Array, rows: jax.Array) -> jax.Array:
    return xp.tile(0 * drift[0, 0] * rows[:, :1], (1, len(KERNEL_PATH)))


@_turning.defjvp
def _turning_slope(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    (eigenvalues, drift, rows), steps = primals, np.array(list(KERNEL_PATH), np.int32)

    def slope(scores: jax.Array) -> jax.Array:
        def statistics(drift: jax.Array) -> jax.Array:
            return xp.square(Spectrum(eigenvalues, None, drift, 1).fit(scores, steps)).sum(axis=1)

        return jax.jvp(statistics, (drift,), (tangents[1],))[1]

    return _turning(*primals), jax.vmap(slope)(rows)


def diagonal(family: Family, spectrum: Spectrum | None, rows: AnyArray) -> AnyArray:
    """What each of these rows of scores adds to a view's statistics by meeting itself.

    Unless that is taken off, a kernel's landmarks and outliers make it the bulk of the noise.
    """
    return matmul(xp.square(rows), family.weights[0].T) + turning(spectrum, rows)


def with_share(family: Family, share: float) -> Family:
    """The family with this much of the level in all."""
    return family._replace(shares=family.shares * (share / family.shares.sum()))


def moments(family: Family, n: int) -> AnyArray:
    """``(3, views, statistics)``: the sum of each statistic's weights, and of their centred squares
    and cubes over all ``n - 1`` directions, on which the squared scores have a fixed total."""
    first, second, third = ((family.weights**power).sum(axis=-1) for power in (1, 2, 3))
    mean = first / (n - 1)
    squares = xp.maximum(second - first * mean, second / 16)  # else rounding, once all is fitted
    return xp.stack([first, squares, third - 3 * second * mean + 2 * first * mean**2])


def excess_kurtosis(directions: AnyArray, axis: int) -> AnyArray:
    """Of directions of unit length. It is large if a few rows make one, as at a rare level."""
    return xp.maximum(directions.shape[axis] * xp.square(xp.square(directions)).sum(axis) - 3, 0)


def damping(kurtosis: AnyArray) -> AnyArray:
    """A factor for scores with this excess kurtosis, whose tails would drown all the others."""
    return (1 + kurtosis) ** -0.25


class Scale(NamedTuple):
    """Every statistic, with the chi-square law that has its first three moments."""

    search: Search
    mean: AnyArray
    spread: AnyArray
    skew: AnyArray  # the chi-square's standard deviation over its mean

    @classmethod
    def of(cls, families: list[Family], their_moments: list[AnyArray]) -> "Scale":
        mean, squares, cubes = xp.hstack([each.reshape(3, -1) for each in their_moments])
        squares = xp.maximum(squares, 1e-10)
        skew = 2**0.5 * xp.clip(cubes / squares / xp.sqrt(squares), 0.02, 1)
        scale = cls(Search(tuple(families)), mean, xp.sqrt(2 * squares), skew)
        return jax.tree.map(as_float, scale)

    def statistics(self, scores: AnyArray) -> AnyArray:
        """Entries beyond the directions' scores are taken off the last statistics."""
        width = self.search.width
        sums, excess = self.search.weigh(xp.square(scores[:width])[None])[0], scores[width:]
        return sums - xp.pad(excess, (len(sums) - len(excess), 0))

    def evidence(self, statistics: AnyArray) -> AnyArray:
        """The best of each view. The signed root of the deviance, moved a little, is normal."""
        excess = xp.maximum((statistics - self.mean) / self.spread * self.skew, -0.999)
        far = xp.where(abs(excess) > 0.01, excess, 1)
        bend = xp.where(abs(excess) > 0.01, 2 * (far - xp.log1p(far)) / far**2, 1 - excess / 1.5)
        z = excess * xp.sqrt(bend) / self.skew + self.skew / 4
        z = xp.where(self.mean <= EMPTY, -10, z)
        return self.search.best_by_view(z * abs(z) / 2 + xp.log(self.search.flat("shares")))


def best_by_kind(evidence: AnyArray, sizes: tuple[int, ...]) -> AnyArray:
    """The best of each run of views."""
    return xp.stack([part.max() for part in xp.split(evidence, np.cumsum(sizes)[:-1])])


def shuffled(key: jax.Array, n: int, stream: int) -> AnyArray:
    """A random order of the rows, which users may have sorted."""
    return xp.argsort(to_numpy(_words(key, stream, bucket(n)))[:n], stable=True)


@dispatch("size")
def _words(key: jax.Array, stream: int, size: int) -> jax.Array:
    return random_words(key, (size,), stream)[0]


def tied_with(evidence: AnyArray) -> AnyArray:
    """The least evidence that is as strong."""
    return evidence - TIE * (1 + abs(evidence))


class Searched(NamedTuple):
    by_view: AnyArray  # p-values, adjusted by Westfall and Young's step-down
    found: Calibrated  # of the kinds of view; its p-value is the least of those

    @property
    def pvalue(self) -> AnyArray:
        return self.found.pvalue


class Permutations(PyTree):
    """The data's evidence among that of permutations. A subclass draws their scores."""

    terms: AnyArray  # what the scores are added up from
    scale: Scale
    observed: AnyArray  # each view's evidence
    sizes: tuple[int, ...] = static()  # of the runs of views of one kind

    def draw_scores(self, key: jax.Array) -> jax.Array:
        raise NotImplementedError

    def test(self, key: jax.Array, n_resamples: int) -> Searched:
        searched = resample(key, self, None, n_resamples)
        best = best_by_kind(self.observed, self.sizes)
        statistic = as_float(xp.logaddexp(0, best.max()))  # roughly -log p, and positive
        return searched._replace(found=searched.found._replace(statistic=statistic))

    @property
    def cells(self) -> int:
        """Blocks of a hundred resamples keep the products efficient, however wide the table."""
        return min(self.scale.search.width, 2048)

    def draw(self, keys: jax.Array, is_used: jax.Array) -> tuple[jax.Array, jax.Array]:
        order = xp.argsort(self.observed)

        def one(key: jax.Array) -> tuple[jax.Array, jax.Array]:
            evidence = self.scale.evidence(self.scale.statistics(self.draw_scores(key)))
            beaten = cummax(evidence[order]) >= tied_with(self.observed[order])
            return beaten, best_by_kind(evidence, self.sizes)

        beaten, by_kind = map_blocks(one, keys, self.cells)
        return (beaten & is_used[:, None]).sum(axis=0), by_kind

    def judge(self, _: None, chunks: tuple[AnyArray, AnyArray], count: int) -> Searched:
        beaten = cummax(chunks[0].sum(axis=0)[::-1])[::-1][
            inverse_permutation(xp.argsort(self.observed))
        ]
        null, best = rows_of(chunks[1], count), best_by_kind(self.observed, self.sizes)
        by_view, shown = as_float(1 + beaten) / (count + 1), xp.logaddexp(0, null.max(axis=1))
        found = Calibrated(
            pvalue=by_view.min(),
            marginals=as_float(1 + (null >= tied_with(best)[None]).sum(axis=0)) / (count + 1),
            leading=xp.argmax(best).astype(np.int32),
            statistic=best.max(),
            null_quantiles=xp.sort(shown)[spaced(count, 2 * N_QUANTILES + 1)[1::2]],
            null_mean=shown.mean(),
            null_spread=shown.std(),
            n_drawn=xp.asarray(count, np.int32, like=shown),
        )
        return Searched(by_view, found)

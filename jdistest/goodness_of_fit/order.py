"""Statistics of values that have an order, for measurements and whole numbers alike.

A value is known by the share u of the reference that lies below it, and the draws are counted in
fixed bins of u: 128 equal ones, of which the outer two are halved again and again. Every statistic
is a function of those counts, so a resample costs no more for a million draws than for a thousand.

Descent runs on the kernel with eigenfunctions √2 cos πku and eigenvalues k⁻⁴. After t steps it has
fitted the share ``shrinkage`` of each cosine's score, and the statistic is m times the squared norm
of that fit. The first step sees a shift, and later ones finer and finer departures. Further views
watch the spread, the tails and the worst bin.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Key

from jdistest.core.calibration import N_QUANTILES, chernoff, mcdiarmid, union
from jdistest.core.categorical import AliasTable
from jdistest.core.execution import AnyArray, Numeric, PyTree, matmul, static, xp
from jdistest.core.loops import map_batch, map_blocks
from jdistest.core.numerics import as_float, deviance
from jdistest.core.results import Calibrated, Departure
from jdistest.goodness_of_fit.nulls import Plan, draw_counts
from jdistest.goodness_of_fit.statistics import LEAST_MASS, sparing
from jdistest.kernels.spectrum import shrinkage
from jdistest.kernels.views import Family, View, Views
from jdistest.search.engine import Evidence, Scores, search_batch
from jdistest.search.scale import Moments, Scale

DEPARTURES = (
    Departure("location", "the values lie too low or too high"),
    Departure("shape", "the distribution has another shape"),
    Departure("bumps", "some ranges of values are drawn too often, and others too seldom"),
    Departure("fine_detail", "narrow ranges of values are drawn at the wrong rates"),
    Departure("too_wide", "the values are too spread out"),
    Departure("too_narrow", "the values are too close together"),
    Departure("tails", "a tail has too many or too few draws"),
    Departure("spike", "one narrow range has far too many or too few draws"),
)
ORDER = Departure("order", "a range of values is drawn too often or too seldom")
STEPS = 81.0 ** np.arange(4)  # they reach about 1, 3, 9 and 27 cosines
N_COSINES = 48
# Each view's share of the level. The last two have it for each tail, and for each bin.
SHARES = np.array([0.2, 0.1, 0.09, 0.06, 0.16, 0.32, 0.025, 0.0006])
MIDDLING = (0.8, 3.6)  # strengths; order then takes about 0.01 of a joint test's level

_EQUAL, _HALVINGS = 128, 13
_HALVES = 2.0 ** np.arange(-_HALVINGS, 0) / _EQUAL
EDGES = np.concatenate([[0], _HALVES, np.arange(1, _EQUAL) / _EQUAL, 1 - _HALVES[::-1], [1]])
N_BINS = len(EDGES) - 1

MIDDLES, _WAVES = (EDGES[1:] + EDGES[:-1]) / 2, np.arange(1, N_COSINES + 1)
COSINES = np.sqrt(2) * np.cos(np.pi * np.outer(MIDDLES, _WAVES))
_LOWER_TAILS = np.arange(N_BINS)[:, None] <= np.arange(_HALVINGS + 1)
_TAILS = np.hstack([_LOWER_TAILS, _LOWER_TAILS[::-1]])
# The cosines, and Fisher's score for the distance from the median.
_FEATURES = np.column_stack([COSINES, -np.log(2 * np.minimum(MIDDLES, 1 - MIDDLES))])
POWERS = np.array([1, 1, 1, 1, 0.5, 0.5, 1, 1])  # of each, as it is shown: the spread's is a score


def views_of(steps: np.ndarray, shares: np.ndarray) -> Views:
    """Descent on the cosines, then squares of single scores, and last the two ``extremes``. They
    share their directions, so they are listed as one family's statistics."""
    n_single = len(shares) - len(steps)
    weights = np.zeros((1, len(shares), N_COSINES + n_single))
    weights[0, : len(steps), :N_COSINES] = shrinkage(_WAVES**-4.0, steps) ** 2
    weights[0, len(steps) :, N_COSINES:] = np.diag([1] * (n_single - 2) + [0.5, 0.5])
    family = Family(np.ones_like(weights[:, 0]), weights, shares[None], np.ones((1, 8), "i4"))
    return Views((family,), (View(ORDER.name),))


(_FAMILY,) = views_of(STEPS, SHARES).families
_WEIGHTS, MOMENTS = _FAMILY.weights[0], Moments.joined([Moments.of(_FAMILY)])


def bin_of(below: AnyArray, above: AnyArray) -> AnyArray:
    """The bin of a value with these shares below and above it; the smaller is the more precise."""
    share = xp.clip(xp.minimum(below, above), _HALVES.item(0) / 2, 0.499)
    halved = xp.frexp(share * _EQUAL)[1]  # 0 in the largest halved bin, and falling outwards
    inward = _HALVINGS + xp.where(halved > 0, (share * _EQUAL).astype(np.int32), halved)
    return xp.where(below < above, inward, N_BINS - 1 - inward).astype(np.int32)


def bins_of_symbols(mass: Float[AnyArray, "n"]) -> Int[AnyArray, "n"]:
    """The bins of symbols in ascending order. Each is placed just short of the middle of its mass,
    which with round probabilities would be on an edge, and go either way by rounding."""
    below, above = xp.cumsum(mass) - mass, xp.cumsum(mass[::-1])[::-1] - mass
    return bin_of(below + 0.4993 * mass, above + 0.5007 * mass)


def scores(counts: Int[AnyArray, "... bins"], expected: Float[AnyArray, "... bins"]) -> AnyArray:
    """``(..., directions)``: the cosines'; the spread's, upwards and downwards; ``extremes``."""
    excess, size = counts.astype(expected.dtype) - expected, expected.sum(axis=-1, keepdims=True)
    linear = matmul(excess, _FEATURES.astype(expected.dtype)) / xp.sqrt(size)
    waves, spread = xp.split(linear, [N_COSINES], axis=-1)
    sides = xp.maximum(spread, 0), xp.maximum(-spread, 0)
    return xp.concatenate([waves, *sides, *extremes(excess, expected)], axis=-1)


def extremes(excess: AnyArray, expected: AnyArray) -> list[Float[AnyArray, "... 1"]]:
    """The root of twice the deviance of the worst tail, and of the worst bin."""
    pair, tails = (excess, xp.maximum(expected, LEAST_MASS)), _TAILS.astype(expected.dtype)
    deviances = deviance(*(matmul(each, tails) for each in pair)), deviance(*pair)
    return [xp.sqrt(2 * xp.maximum(each.max(axis=-1, keepdims=True), 0)) for each in deviances]


def statistics(counts: AnyArray, expected: AnyArray) -> Float[AnyArray, "... statistics"]:
    """In the order of ``DEPARTURES``."""
    return matmul(scores(counts, expected) ** 2, _WEIGHTS.T.astype(expected.dtype))


def strongest(counts: AnyArray, expected: AnyArray, is_alone: Numeric = False) -> AnyArray:
    """``(..., 1)``: the greatest strength, for a test of labels to rank beside its own statistics.
    It spares the level for those, unless it ``is_alone``."""
    scale, found = Scale.of(MOMENTS, SHARES), as_float(statistics(counts, expected))
    strengths = scale.surprise(found.reshape(-1, len(SHARES)).T) + scale.log_share
    # A clear spike grows slowly, to leave a single symbol to the statistic that names it.
    spike = xp.minimum(strengths[-1], xp.sqrt(MIDDLING[1] * xp.maximum(strengths[-1], 1e-6)))
    best = xp.maximum(strengths[:-1].max(axis=0), spike).reshape(*found.shape[:-1], 1)
    return xp.where(is_alone, best, sparing(best, *MIDDLING))


class Binned(PyTree):
    """The scheme of ``size`` draws from bins of this ``mass``."""

    mass: Float[AnyArray, "bins"]
    table: AliasTable
    size: Numeric
    plan: Plan = static()
    cells = N_BINS

    def counts(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """One resample's, and those expected."""
        size, mass = jnp.asarray(self.size), jnp.asarray(self.mass)
        return draw_counts(key, mass, self.table, size, self.plan), size.astype(mass.dtype) * mass

    def draw(self, keys: Key[Array, "n"]) -> Scores:
        return Scores(map_blocks(lambda key: scores(*self.counts(key)), keys, self.cells).T)

    def moments(self, views: Views) -> Moments:
        return MOMENTS

    def log_tail(self, observed: AnyArray, draws: AnyArray) -> AnyArray:
        # A fit's statistic is a squared norm; one draw moves that by at most √(8 Σ fitted / m).
        fits = (
            mcdiarmid(xp.sqrt(observed[step]), xp.sqrt(draws[step]), float(8 * total))
            for step, total in enumerate(_WEIGHTS[: len(STEPS)].sum(axis=1))
        )
        return union(*fits, chernoff(observed[-2:].max(), 2 * N_BINS))


def judge(
    key: jax.Array, observed: Float[AnyArray, "*batch statistics"], null: Binned, n_resamples: int
) -> Calibrated:
    evidence = search_batch(key, views_of(STEPS, SHARES), observed, null, n_resamples)
    named = partial(by_departure, scale=Scale.of(MOMENTS, SHARES), powers=POWERS)
    return map_batch(named, evidence, observed.shape[:-1], 8 * N_QUANTILES)


def by_departure(evidence: Evidence, scale: Scale, powers: np.ndarray) -> Calibrated:
    """One data set's evidence in the terms of its strongest statistic, raised to its power."""
    found = evidence.pvalues
    leading = xp.where(evidence.statistics > 0, evidence.strengths, -np.inf).argmax()
    scale, power = scale.of_one(leading), xp.take(as_float(powers), leading)
    return Calibrated(
        found.pvalue,
        found.by_statistic,
        leading,
        as_float(xp.take(evidence.statistics, leading)) ** power,
        scale.at_strength(found.null_quantiles[None])[0] ** power,
        scale.mean[0, 0],
        scale.sd[0, 0],
        found.n_drawn,
    )

"""Learn the distribution of a sum of unequal coins."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jdistest.core.checks import poison, require, whole
from jdistest.core.data import Counts, Data, read_data
from jdistest.core.domains import on_range, whole_symbols
from jdistest.core.entry import entry_point
from jdistest.core.execution import AnyArray, bucket, dispatch
from jdistest.core.loops import map_batch
from jdistest.core.numerics import resized
from jdistest.learning.coins import GROUPS_PER_SIDE, expand, fit_poisson_binomial
from jdistest.learning.footprint import Footprint
from jdistest.learning.learned import Learned
from jdistest.selection.select import select

MAX_COINS = 10**7
TOLERANCE = 0.03  # a sum seen 1 / TOLERANCE times too often is an outlier to the sparse form
FOOTPRINT = Footprint(held=36, working=40)


class LearnedPoissonBinomial(Learned):
    """The distribution of a sum of coins.

    Attributes:
        pmf: ``(..., n_coins + 1)``. Beyond 16,384 coins, its far tails are lost to rounding.
        probabilities: one of many sets of coins with this pmf; no estimate of the true ones.
        heavy: whether the fit is the sum of two binomials with the data's mean and variance.
    """

    probabilities: AnyArray
    heavy: jax.Array

    def describe(self) -> str:
        coins = np.asarray(self.probabilities, float)
        return (
            f"Learned a Poisson binomial on {self.domain()} with mean {coins.sum():.2f} and "
            f"variance {(coins * (1 - coins)).sum():.2f}.\nThe distribution is learned, not the "
            "coins: very different coins have nearly the same sum."
        )


@entry_point
def learn_poisson_binomial(data: Data, n_coins: int) -> LearnedPoissonBinomial:
    """The distribution of the number of heads among ``n_coins`` coins, from observed sums.

    Scheffé selection decides between a heavy candidate, two binomials with the data's mean and
    variance, and a sparse one, in which the most uncertain coins are fitted one by one. The pmf is
    learned; the coins' own probabilities cannot be.

    Args:
        data: samples ``(..., m)``, ``Counts``, or a mapping from label to count.
        n_coins: how many coins each draw sums, up to ten million.

    Returns:
        The ``pmf``, and ``probabilities`` of coins that have it.

    Reference: Daskalakis, Diakonikolas and Servedio, "Learning Poisson binomial distributions"
    (2012). Nearest equivalent: none.

    >>> truth = np.asarray(jd.poisson_binomial_pmf([0.1, 0.5, 0.8]))
    >>> learned = jd.learn_poisson_binomial(jd.Counts(np.round(1000 * truth)), 3)
    >>> bool(abs(learned.pmf - truth).sum() < 0.002)
    True
    """
    n_coins = whole("n_coins", n_coins, at_most=MAX_COINS)
    observed = read_data(data)
    if observed.weights is None:
        sums = whole_symbols(observed)
        require(
            sums <= n_coins,
            sums,
            lambda bad: (
                f"data has the sum {bad}, more than n_coins={n_coins} can give; raise "
                "n_coins, or wrap the numbers in jdistest.Counts if they are counts."
            ),
        )
    coded = on_range(observed, n_coins + 1)
    FOOTPRINT.require(coded.valid, n_coins + 1, lambda size: bucket(size, 16))
    capacity = bucket(n_coins, 16 if coded.batch_shape else 256, like=coded.valid)
    result = _learn(coded.counts(capacity + 1).astype(float), n_coins, coded.valid)
    pmf, probabilities = resized(result.pmf, n_coins + 1), resized(result.probabilities, n_coins)
    return replace(result, pmf=pmf, probabilities=probabilities)


@dispatch(small=lambda counts, *_: counts.ndim == 1 and counts.size <= bucket(1) + 1)
def _learn(counts: AnyArray, n_coins: Any, valid: AnyArray) -> LearnedPoissonBinomial:
    counts, capacity = jax.lax.stop_gradient(counts), counts.shape[-1] - 1

    def one(counts: jax.Array) -> tuple[jax.Array, ...]:
        fit = fit_poisson_binomial(counts, n_coins, TOLERANCE)
        finalists = jnp.array([0, fit.likeliest])
        winner = finalists[select(Counts(fit.counts), fit.pmfs[finalists]).index]
        return *expand(fit.coins(winner), capacity), winner == 0

    fields = map_batch(one, counts, counts.shape[:-1], 8 * GROUPS_PER_SIDE * capacity)
    probabilities, pmf, heavy = poison(fields, valid)
    return LearnedPoissonBinomial(pmf=pmf, probabilities=probabilities, heavy=heavy, valid=valid)

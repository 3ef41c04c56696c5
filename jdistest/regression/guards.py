"""Where flipping signs would reject too often, a statistic's resamples are scaled up.

Flipping is exact for a known mean and symmetric noise. A fitted null model and skewed noise both
break that, but it matters only when a few rows carry the statistic.
"""

import numpy as np

from jdistest.core.execution import AnyArray, matmul, xp
from jdistest.core.loops import only_if
from jdistest.regression.design import Design
from jdistest.regression.multipliers import Spread
from jdistest.regression.projection import Responses

# These were tuned on the nulls of scripts/calibrations/regression.py, with independent rows.
LEVERAGE_MARGIN = 12  # times leverage times concentration
USUAL_CONCENTRATION = 4  # times 1/n; normal noise of one variance gives about 3
CHANCE_SKEW = 0.15  # a local skewness that symmetric noise often shows
SKEW_MARGIN = 0.85
SKEWED_SCORES = (1.7, 4.5)  # the z-scores between which that margin grows


def inflation(
    design: Design,
    response: Responses,
    scores: AnyArray,
    shares: AnyArray,
    spread: Spread,
    leverage: AnyArray,
    n_units: AnyArray,
) -> AnyArray:
    """The factor, at least 1, for each statistic's resamples.

    ``shares`` are each sign's part in the ``scores``, and ``leverage`` is the rows' mean leverage,
    weighted by their squared residuals. There are ``n_units`` rows, or clusters of them.
    """
    n_signs = xp.minimum(n_units, shares.shape[1])
    # Residuals differ from the noise by about their leverage. If a few rows carry the statistic,
    # flipping signs hardly moves it, and that small bias would decide.
    unusual = xp.maximum(spread.concentration - USUAL_CONCENTRATION / n_signs, 0)
    margin = LEVERAGE_MARGIN * leverage * unusual
    skew = _local_skew(xp.take(response.residuals, design.neighbours))
    skew = xp.sign(skew) * xp.maximum(abs(skew) - CHANCE_SKEW, 0) ** 2  # few rows understate it
    margin += only_if(
        skew != 0,
        lambda: _for_skew(design, response.residuals, scores, shares, skew),
        xp.zeros_like(margin),
    )
    squares = response.residuals**2
    total = xp.maximum(squares.sum(), 1e-9)
    skew_squared = design.n * (squares * response.residuals).sum() ** 2 / total**3
    pooled = xp.clip(skew_squared / 2, response.tie_rate, 1) * total / design.dof
    return _for_unseen_noise(design, response, spread.mean, pooled) * (1 + margin)


def _for_unseen_noise(
    design: Design, response: Responses, mean: AnyArray, variance: AnyArray
) -> AnyArray:
    """Lifts each statistic's ``mean`` to what noise of this ``variance``, or rare events, give.

    If large values of y are rare, a small group of rows often has none. Their residuals are then
    alike, which looks like a precise departure, when it only shows that the noise went unseen.
    """
    if response.events is not None:
        variance = xp.maximum(variance, response.events.least_variance / response.unit**2)
    least = variance * design.search.totals()
    return xp.maximum(least / xp.maximum(mean, 1e-12 * least + 1e-30), 1)


def _for_skew(
    design: Design,
    residuals: AnyArray,
    scores: AnyArray,
    shares: AnyArray,
    skew: AnyArray,
) -> AnyArray:
    """The share by which skewed noise overstates each statistic.

    Noisy rows that happen to miss the long tail have both a shifted mean and too small a spread.
    As in a t-test, the variance then falls short by a multiple of ``κ z``, where ``z`` is the
    statistic's z-score along its own fit and ``κ`` its skewness. A fit that lies towards the long
    tail needs no margin.
    """
    weigh, width = design.search.weigh_columns, len(scores)
    fit = scores[:, None] / xp.maximum(abs(scores).max(), 1e-30)
    ones = np.ones(shares.shape[1])  # a product with these is quicker than a sum
    spread = xp.sqrt(matmul(weigh(shares * fit) ** 2, ones)) + 1e-15
    # The short tail shows each row's scale; one value from the long tail would hide the rest.
    short = xp.maximum(-xp.sign(skew) * residuals, 0)
    pulls = weigh(design.directions.shares(short, width)[0] * fit)
    ones, n_signs = np.ones(pulls.shape[1]), xp.minimum(design.n, pulls.shape[1])
    is_sign = np.arange(float(pulls.shape[1]))[None] < n_signs
    pulls = xp.where(is_sign, pulls - matmul(pulls, ones)[:, None] / n_signs, 0)
    pulls /= xp.sqrt(matmul(pulls**2, ones))[:, None] + 1e-15
    lopsidedness = matmul(pulls**2 * pulls, ones)
    z_scores = weigh(scores[:, None] * fit)[:, 0] / spread
    growth = xp.clip(z_scores, *SKEWED_SCORES) - SKEWED_SCORES[0]
    return SKEW_MARGIN * xp.clip(-skew * lopsidedness * growth, 0, 1e6)


def _local_skew(neighbourhoods: AnyArray) -> AnyArray:
    """The mean skewness among neighbours, which the noisiest rows cannot dominate."""
    centred = neighbourhoods - neighbourhoods.mean(axis=1, keepdims=True)
    squares = centred**2
    return ((squares * centred).mean(axis=1) / (squares.mean(axis=1) + 1e-10) ** 1.5).mean()

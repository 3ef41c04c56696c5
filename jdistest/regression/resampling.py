"""What every calibration of the regression test takes and returns."""

from statistics import NormalDist
from typing import NamedTuple, Protocol

import numpy as np

from jdistest.core.calibration import N_QUANTILES
from jdistest.core.execution import AnyArray, xp
from jdistest.regression.design import Design

# Lowers a statistic past its rounding, so that a resample equal to the data is a tie, and so that a
# statistic that is a constant, as under a very narrow kernel, never rejects.
UNROUNDED = 1 - 1e-5
NORMAL_QUANTILES = np.array(
    [NormalDist().inv_cdf((place + 0.5) / N_QUANTILES) for place in range(N_QUANTILES)]
)


class Projected(NamedTuple):
    """One response in the kernel's eigenvectors, in multiples of ``unit``."""

    residuals: AnyArray
    unit: AnyArray
    scores: AnyArray
    variance: AnyArray  # of the noise, known or estimated
    statistics: AnyArray  # each step's fitted sum of squares, over that variance


class Evidence(NamedTuple):
    pvalue: AnyArray
    marginals: AnyArray  # each step's own p-value
    leading: AnyArray  # which step carried the evidence
    null_quantiles: AnyArray  # of the sum of squares fitted by that step


class Moments(NamedTuple):
    """A shifted chi-square with three given moments, in Wilson and Hilferty's normal form."""

    mean: AnyArray
    spread: AnyArray
    skew: AnyArray

    def normal_score(self, values: AnyArray) -> AnyArray:
        base = 1 + self.skew * (values - self.mean) / (2 * self.spread)
        root = xp.sign(base) * xp.exp(xp.log(abs(base)) / 3)  # several times faster than cbrt
        return 6 / self.skew * (root - 1) + self.skew / 6

    def quantile(self, scores: AnyArray) -> AnyArray:
        root = 1 + self.skew / 6 * (scores - self.skew / 6)
        return xp.maximum(self.mean + 2 * self.spread * (root**3 - 1) / self.skew, 0)


def below_floor(evidence: Evidence, tails: AnyArray, path: AnyArray, n_resamples: int) -> Evidence:
    """Replace p-values at the Monte Carlo floor by the union bound on the steps' own ``tails``.

    A p-value above the floor is left alone, so the result is valid at every level.
    """
    floor = 1 / (n_resamples + 1)

    def lowered(pvalue: AnyArray, bound: AnyArray) -> AnyArray:
        return xp.where(pvalue < 1.5 * floor, xp.minimum(pvalue, bound), pvalue)

    distinct = 1 + (xp.diff(path) > 0).astype(tails.dtype).sum()
    return evidence._replace(
        pvalue=lowered(evidence.pvalue, distinct * tails.min(axis=-1)),
        marginals=lowered(evidence.marginals, tails),
    )


class Resampling(Protocol):
    """A null distribution for the statistics along the path."""

    @property
    def words(self) -> str: ...

    def evidence(self, design: Design, weights: AnyArray, responses: Projected) -> Evidence: ...

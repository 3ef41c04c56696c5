"""Faults imitate each other. Which of those that were found explains the rest?"""

from typing import NamedTuple

import numpy as np

from jdistest.core.results import LEVEL, N_NAMED, rejects
from jdistest.kernels.views import View
from jdistest.models.aspects import ASPECT_OF, GROUPS, MEAN, OUTLIERS, SHAPE, SPREAD, ZEROS
from jdistest.models.examination import Examination

# What each fault can pass for.
IMITATES = {MEAN: (SPREAD, SHAPE, ZEROS, OUTLIERS), SPREAD: (SHAPE, OUTLIERS)}
IMITATES |= {ZEROS: IMITATES[SPREAD]}


class Clue(NamedTuple):
    """The clearest view of an aspect."""

    view: View
    sign: float
    strength: float


def clue(seen: Examination, aspect: str) -> Clue:
    """An overall change also makes trends, and groups also make neighbours alike. So those come
    first, if they are significant."""
    pvalues, strengths = seen.ranked.by_view, seen.ranked.strengths
    own = [place for place, view in enumerate(seen.views) if ASPECT_OF[view.kind] == aspect]
    overall = [k for k in own if seen.views[k] == View(aspect) or seen.views[k].kind == GROUPS]
    overall = [k for k in overall if rejects(pvalues[k], LEVEL)]
    # The model's mean stands in for a covariate only if it shows the fault more plainly.
    is_mean = np.array([view.columns == (seen.x.shape[1] - 1,) for view in seen.views])
    place = max(
        overall or own, key=lambda k: strengths[k] - is_mean[k] * (1 + abs(strengths[k]) / 5)
    )
    return Clue(seen.views[place], seen.ranked.signs[place], strengths[own].max())


def outlying_rows(seen: Examination) -> np.ndarray:
    """The farthest first."""
    count = max(np.count_nonzero(seen.surprise > seen.limit), 1)
    return np.argsort(-seen.surprise, stable=True)[:count]


def leading_faults(
    found: list[str], seen: Examination | None, misfit: np.ndarray | None
) -> list[str]:
    """Those of the significant aspects that no other explains, the clearest first. ``misfit`` is
    each row's part in a departure of a fitted mean."""
    if seen is None or len(found) < 2:
        return found
    left = set(found)
    if OUTLIERS in left:
        rows, excess = outlying_rows(seen)[:N_NAMED], seen.residuals**2 - 1
        if misfit is not None and misfit[rows].sum() > misfit.sum() / 2:
            left -= {MEAN}
        if SPREAD in left and clue(seen, SPREAD)[:2] == (View(SPREAD), 1):
            left -= {SPREAD} if excess[rows].sum() > excess.sum() / 2 else set()
    if {SPREAD, ZEROS} <= left:
        left.remove(SPREAD if _zeros_explain_spread(seen) else ZEROS)
    left -= {each for aspect in left for each in IMITATES.get(aspect, ())}

    def strength(aspect: str) -> float:
        """With that of what it explains. A fitted mean was settled first."""
        if aspect == MEAN and misfit is not None:
            return np.inf
        own = {aspect, *IMITATES.get(aspect, ())} & {*found}
        return max(clue(seen, each).strength for each in own)

    ordered = sorted(left, key=strength, reverse=True)
    if {SHAPE, OUTLIERS} <= left:
        ordered.remove(min(SHAPE, OUTLIERS, key=strength))
    return ordered


def _zeros_explain_spread(seen: Examination) -> bool:
    """Extra zeros with the odds α add ``α mean²`` to the variance, as a random factor of variance
    α does. That factor makes fewer zeros, so the α that the zeros imply tells the two apart."""
    none = np.clip(seen.moments[0].astype(float), 1e-30, 1 - 1e-6)
    rate, mean = -np.log(none), seen.mean.astype(float)
    by_spread = (seen.sd**2 * (seen.residuals**2 - 1)).sum() / (mean**2).sum()
    room = (1 - none * (1 + rate)).sum()
    share = min(((seen.y == 0) - none).sum() / room, 0.999)
    if_spread = (none * rate**2).sum() / 2 / room
    return bool(share / (1 - share) / by_spread > (1 + if_spread) / 2)

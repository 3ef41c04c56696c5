"""Search a model's residuals for faults among its own draws, and keep what the verdict needs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from jdistest.core.execution import AnyArray, PyTree, segment_sum, static, xp
from jdistest.core.points import Column, Columns, recentred
from jdistest.kernels.basis import positions_and_scores
from jdistest.kernels.views import View
from jdistest.models.aspects import (
    ASPECT_OF,
    ASPECTS,
    DEPENDENCE,
    MEAN,
    OUTLIERS,
    SPREAD,
    ZEROS,
    Dependence,
    Layout,
    Shares,
    build,
    judge,
)
from jdistest.models.noise import Noise
from jdistest.regression.autocorrelation import has_order
from jdistest.regression.inputs import date_index, read_x
from jdistest.regression.rows import Time, cluster_ids, read_rows
from jdistest.search.scale import NEVER
from jdistest.search.simulated import Ranked

NARROW, WIDE = 4, 8  # trends along a column: for the spread; for a mean, or for many levels


class Rows(NamedTuple):
    x: Float[AnyArray, "rows covariates"]
    time: Time
    groups: Int[AnyArray, "rows"] | None
    valid: AnyArray | bool


class Plan(NamedTuple):
    aspects: tuple[str, ...]  # that share the level
    searched: tuple[str, ...]  # those of them that are tested here
    estimates: tuple[str, ...]  # those whose overall level was fitted
    levels: tuple[int, ...]  # of each covariate, or 0
    n_resamples: int
    crowding: float = 0  # terms squared over rows, where they bias the shape and the zeros


class Examination(PyTree):
    views: tuple[View, ...] = static()  # in which the column past the last is the model's mean
    ranked: Ranked
    pvalues: Float[AnyArray, "aspects"]  # adjusted for this search
    shares: Float[AnyArray, "aspects"]  # of the level; 0 for one that does not apply
    x: Float[AnyArray, "rows covariates+1"]
    y: Float[AnyArray, "rows"]
    mean: Float[AnyArray, "rows"]
    sd: Float[AnyArray, "rows"]
    residuals: Float[AnyArray, "rows"]  # studentised, and less any departure of the mean
    zeros: Float[AnyArray, "rows"]  # the chance of one
    moments: Float[AnyArray, "2 rows"]  # the third and the fourth, that the model gives a residual
    cdf: Float[AnyArray, "2 rows"]
    surprise: Float[AnyArray, "rows"]
    limit: Float[AnyArray, ""]  # that the greatest surprise of a right model seldom passes
    dependence: Dependence

    @property
    def is_sorted(self) -> bool:
        """Whether the rows are sorted by y, and so have no order in which to be dependent."""
        is_own = np.array([ASPECT_OF[view.kind] == DEPENDENCE for view in self.views])
        return bool(is_own.any() and self.ranked.strengths[is_own].max() < NEVER / 2)


def read_covariates(y: Any, x: Any, time: Any, groups: Any) -> tuple[Rows, tuple[Column, ...]]:
    if x is None:
        given = Columns(np.zeros(((np.shape(y) or (1,))[-1], 1)), (Column(""),), np.array(True))
    else:
        given = read_x(x)
    n, d = len(given.values), len(given.columns) * (x is not None)
    rows, valid = read_rows(given, date_index(x, y) if time is None else time, None, "auto", n)
    ids, are_labels = (None, True) if groups is None else cluster_ids(groups, n)
    (moved,) = recentred(given)
    assert rows.time is not None
    found = Rows(moved.values[:, :d], rows.time, ids, valid & are_labels & given.valid)
    return found, moved.columns[:d]


def examine(
    key: jax.Array,
    plan: Plan,
    noise: Noise,
    y: Float[AnyArray, "rows"],
    rows: Rows,
    beside_effects: Callable[[Any], np.ndarray] | None = None,
) -> Examination:
    """``beside_effects`` takes from columns what a mixed model's random effects span."""
    n, is_factor = len(y), (*map(bool, plan.levels), False)
    x = xp.hstack([rows.x, (noise.mean + noise.own_weight * (y - noise.mean))[:, None]])
    coordinates, effects = positions_and_scores(x, is_factor), None
    if rows.groups is not None:
        is_sloped = np.array([level <= 2 for level in plan.levels], float)[:, None]
        effects = _effects(rows.x.T * is_sloped, rows.groups)
        effects = effects if beside_effects is None else beside_effects(effects)
    layout = Layout(coordinates, rows.time, has_order(rows.time, xp.diff(y)), rows.groups, effects)

    third, fourth, zeros = (noise.moments[at][:n] + 0 * y for at in [(0, 1), (0, 2), (1, 0)])
    is_binary = (fourth - 1 - third**2 < 1e-3 * fourth).all()
    shares = _shares(
        plan, layout, is_binary, zeros.sum() + xp.where(noise.observed.is_zero.any(), 1e-9, 0)
    )
    width = WIDE if MEAN in plan.searched or max(plan.levels, default=0) > NARROW + 1 else NARROW
    views, sums = build(plan.searched, shares, noise, layout, is_factor, width)
    ranked = judge(key, views, sums, noise, plan.n_resamples)

    is_own = np.array([[ASPECT_OF[view.kind] == each for view in views.listed] for each in ASPECTS])
    is_farthest = np.array([view.kind == OUTLIERS for view in views.listed])[views.of_direction]
    observed = noise.observed
    return Examination(
        views.listed,
        ranked,
        xp.where(is_own, ranked.by_view[None], 1).min(axis=1),
        shares.aspects,
        x,
        y,
        noise.mean,
        noise.sd,
        (observed.values - observed.shift)[:n] / xp.sqrt(xp.maximum(1 - noise.leverage, 1e-3)),
        zeros,
        xp.stack([third, fourth]),
        noise.cdf,
        observed.surprise[:n],
        xp.where(is_farthest, ranked.mean + 2 * ranked.sd, 0).max(),  # Gumbel's 95% point, nearly
        sums.dependence,
    )


def _effects(x: Float[AnyArray, "covariates rows"], groups: AnyArray) -> AnyArray:
    """A level, and each covariate less its group's mean."""
    x = x - x.mean(axis=1, keepdims=True)
    x = x / xp.maximum(xp.abs(x).max(axis=1, keepdims=True), 1e-30)
    effects = xp.vstack([np.ones(len(groups)), x]).T
    totals = xp.take(segment_sum(effects, groups, len(groups)), groups, 0)
    return (effects - totals / totals[:, :1] * np.sign(np.arange(float(len(effects.T))))[None]).T


def _shares(plan: Plan, layout: Layout, is_binary: AnyArray, n_zeros: AnyArray) -> Shares:
    """The zeros take over from the shape as more of them are expected. Where a fit biases
    those two, their shares fall faster than the bias raises their strengths."""
    sparse, varies = -xp.expm1(-n_zeros / 3), xp.where(is_binary, 0.0, 1.0)
    trust = np.exp(-plan.crowding / 4).item()
    is_structured = layout.time.is_declared | (layout.groups is not None)
    weights = [
        3.0,
        3.6 * varies,
        (3.0 - 2.6 * sparse) * varies * trust,
        (0.3 + 1.7 * sparse) * xp.where(n_zeros > 0, varies, 0) * trust,
        0.25 if layout.groups is None else 0.75,
        xp.where(is_structured, 2.5, 0.35),
    ]
    kept = xp.stack(weights) * np.isin(ASPECTS, plan.aspects).astype(float)
    overall = {MEAN: 0.25, SPREAD: 0.8, ZEROS: 0.9} | dict.fromkeys(plan.estimates, 0.0)
    return Shares(kept / (kept.sum() + 1e-20), np.array([overall.get(k, 0.0) for k in ASPECTS]))

"""The bootstrap: choose the multipliers that the rows allow, and rank the data among resamples.

| Rows | Multipliers |
|---|---|
| independent | a sign for each leave-one-out residual, so each row keeps its own variance |
| in clusters | a sign for each cluster |
| 0/1, or counts of their family's variance | new events, drawn from the model |
| very few | normal noise of one variance |
| in a series | any of these, with each score's variance raised by a plausible spectrum |
"""

import jax
import numpy as np

from jdistest.core.calibration import N_QUANTILES
from jdistest.core.chisquare import chisquare_tail
from jdistest.core.execution import (
    AnyArray,
    PyTree,
    matmul,
    segment_sum,
    static,
    stop_gradient,
    to_numpy,
    xp,
)
from jdistest.core.numerics import fold, map_batch, only_if, pad
from jdistest.core.results import LEVEL, rejects
from jdistest.kernels.features import GROUPS
from jdistest.kernels.spectrum import Dense, Groups
from jdistest.kernels.views import Search, Views
from jdistest.regression import guards
from jdistest.regression.dependence import Rows
from jdistest.regression.design import Design
from jdistest.regression.events import Events
from jdistest.regression.multipliers import BLOCK, Multipliers, Resampled, resample
from jdistest.regression.projection import Responses
from jdistest.regression.resampling import Assumed, Evidence, Moments, below_floor, noise_variance
from jdistest.regression.serial import autocorrelation_score, posterior_spectra, window

MANY_EVENTS = 128  # expected among many rows; from here on, signs do as well as drawing them
SERIES_TERMS = 24  # of (1 - h)^(-1/2), which converges for a cluster's leverages up to 0.9
# A significant column is named before a pair whose log-likelihood is up to this much higher:
# among correlated covariates, products mimic a square.
PARSIMONY = 2.0


class Bootstrap(PyTree):
    key: jax.Array
    rows: Rows
    n_resamples: int = static()
    tail_bound: bool = static()
    words = "bootstrap"

    def evidence(self, design: Design, responses: Responses, statistics: AnyArray) -> Evidence:
        design, responses = stop_gradient((design, responses))
        cells = max(len(design.points), BLOCK * len(design.search.view_of("eigenvalues")))

        def one(response: Responses) -> Evidence:
            return self.of_one(design, response, design.directions.scores(response.residuals))

        return map_batch(one, responses, responses.unit.shape, cells)

    def of_one(
        self, design: Design, response: Responses, scores: AnyArray, excess: AnyArray = 1.0
    ) -> Evidence:
        """``excess`` raises the resamples, for degrees of freedom that the residuals have lost."""
        search, series = design.search, self.rows.series
        width = len(search.view_of("eigenvalues"))
        scores = scores[:width]
        observed = search.weigh(scores[None] ** 2)[0]
        multipliers, inflation, is_signs = self._multipliers(design, response, scores)
        inflation *= excess

        def rank(multipliers: Multipliers) -> Evidence:
            options = self.n_resamples, isinstance(design.source, Views)
            found = to_numpy(resample(self.key, search, multipliers, observed, inflation, *options))
            return _ranked(design, found, observed, noise_variance(design, response), options[1])

        evidence = rank(multipliers)
        if self.tail_bound:
            tails = _normal_tails(search, multipliers, observed / inflation, evidence.leading)
            tails = xp.where(is_signs, tails, 1)
            evidence = below_floor(evidence, tails, search.flat("shares"), self.n_resamples)
        assumed = Assumed.INDEPENDENT if self.rows.groups is None else Assumed.CLUSTERED
        is_gaussian = False if multipliers.is_gaussian is None else multipliers.is_gaussian
        evidence = evidence._replace(
            assumed=np.int32(assumed), one_variance=xp.asarray(is_gaussian)
        )
        if series is None:
            return evidence

        evidence = evidence._replace(independent_pvalue=evidence.pvalue)
        ordered = xp.take(response.residuals, series.order)
        ordered -= ordered.mean()

        def allowing_for_series() -> Evidence:
            part = window(len(ordered))
            directions = design.directions.at(series.order[part])[:, :width]
            spectra = posterior_spectra(ordered[part], directions, series.has_trend)
            found = rank(multipliers._replace(spectra=spectra))
            kept = {
                name: getattr(evidence, name) for name in ("independent_pvalue", "one_variance")
            }
            return found._replace(assumed=np.int32(Assumed.SERIAL), **kept)

        # A file that is merely sorted by y has no order in time.
        shows = (autocorrelation_score(ordered) > series.threshold) & (
            series.has_trend | ~response.is_sorted
        )
        return only_if(shows, allowing_for_series, evidence)

    def _multipliers(
        self, design: Design, response: Responses, scores: AnyArray
    ) -> tuple[Multipliers, AnyArray, AnyArray]:
        """The multipliers, each statistic's guard, and whether they are signs."""
        residuals, width, groups = response.residuals, len(scores), self.rows.groups
        leverage, observed_total = (design.space.basis**2).sum(axis=1), (residuals**2).sum()
        if groups is not None:
            values = _unshrunk(residuals, design.space.basis, groups)
            shares = design.directions.group_scores(values, width, groups)
            mean = design.search.weigh((shares[:, :width] ** 2).sum(axis=0, keepdims=True))[0]
            inflation = guards.for_unseen_noise(design, response, mean, 0.0)
            return Multipliers(shares, (values**2).sum(), observed_total), inflation, True

        # Residuals are taken as if each row had been left out of the null fit, then scaled so that
        # a resample leaves, on average, as large a sum of squares as the data did.
        spare = xp.maximum(1 - leverage, 1e-4)
        values, expected = residuals / spare, (residuals**2 / spare).sum()
        values *= xp.sqrt(observed_total / xp.where(expected > 0, expected, 1))
        is_row = (np.arange(float(len(values))) < design.n).astype(values.dtype)
        is_drawn, is_gaussian, chance = np.False_, self.rows.one_variance_to, None
        if is_gaussian is not None:
            is_gaussian = design.dof <= is_gaussian
        if response.events is not None:
            is_drawn, chance, drawn = _new_events(design, response.events, response.unit, width)
        is_signs = ~is_drawn
        if is_gaussian is not None:
            is_gaussian, is_signs = is_gaussian & is_signs, ~is_gaussian & is_signs
            values = xp.where(is_gaussian, is_row * design.space.row_scale, values)

        shares, total = design.directions.group_scores(values, width), (values**2).sum()
        mean_leverage = (leverage * values**2).sum() / xp.where(total > 0, total, 1)
        inflation = only_if(
            is_signs,
            lambda: guards.inflation(design, response, scores, shares[:, :width], mean_leverage),
            xp.ones_like(design.search.flat("shares")),
        )
        if chance is not None:  # the variance of events is known, so no resample is rescaled
            shares = xp.where(is_drawn, pad(drawn, shares.shape[1]), shares)
            chance, total = (
                xp.where(is_drawn, chance, 0.5),
                xp.where(is_drawn, observed_total, total),
            )
        squares = None if is_gaussian is None else values**2
        return (
            Multipliers(shares, total, observed_total, chance, is_gaussian, squares),
            inflation,
            is_signs,
        )


def _new_events(
    design: Design, events: Events, unit: AnyArray, width: int
) -> tuple[AnyArray, AnyArray, AnyArray]:
    """Whether to draw them, each unit's chance of one, and its share of the scores.

    Among many rows, the units are a sample of them in proportion to their chances.
    """
    chance = pad(events.chance, len(design.points))
    sizes = pad(events.size, len(chance)) * design.space.row_scale / (2 * unit)
    if isinstance(design.directions, Dense):
        return events.family_holds, chance, design.directions.group_scores(sizes, width)[:, :width]
    running = xp.cumsum(chance)
    each = xp.minimum(running[-1], MANY_EVENTS) / GROUPS
    rows = xp.minimum(xp.searchsorted(running, (np.arange(GROUPS) + 0.5) * each), len(chance) - 1)
    sizes = xp.take(sizes * xp.sqrt((1 - chance) / (1 - each)), rows)
    shares = design.directions.at(rows)[:, :width] * sizes[:, None]
    return events.family_holds & (running[-1] < MANY_EVENTS), each * np.ones(GROUPS), shares


def _unshrunk(residuals: AnyArray, basis: AnyArray, groups: Groups) -> AnyArray:
    """Each cluster's residuals times ``(I - H)^(-1/2)``, for its block ``H`` of the hat matrix."""

    def add_term(state: tuple[AnyArray, AnyArray], order: AnyArray) -> tuple[AnyArray, AnyArray]:
        on_null = segment_sum(state[0][:, None] * basis, groups.ids, groups.count)
        term = (xp.take(on_null, groups.ids, 0) * basis).sum(axis=1) * (1 - 0.5 / order)
        return term, state[1] + term

    # Among many clusters each has little leverage, and the series ends at once.
    orders = np.arange(1.0, 1 + (SERIES_TERMS if basis.size < 2**20 else 3))
    return fold(add_term, (residuals, residuals), orders, like=(residuals, basis, groups))[1]


def _likeliest(design: Design, fits: AnyArray, is_significant: AnyArray) -> AnyArray:
    """The significant view whose fit is best. P-values would not do: a
    strong departure widens its own resamples, and correlated columns then look alike."""
    search, place = design.search, np.arange(len(is_significant), dtype=np.int32)
    fits = fits + xp.where(place < design.n_covariates, PARSIMONY, 0)
    is_specific = is_significant & ((place < len(place) - 1) | (len(search.families) == 1))
    return xp.argmax(
        xp.where(xp.where(is_specific.any(), is_specific, is_significant), fits, -np.inf)
    )


def _ranked(
    design: Design, found: Resampled, observed: AnyArray, variance: AnyArray, stopped_early: bool
) -> Evidence:
    """The p-value of the statistic that stands out most, among resamples that each pick theirs."""
    search = design.search
    best, by_view = found.best.ravel(), search.best_by_view(found.observed)
    drawn = xp.isfinite(best).astype(best.dtype).sum()
    pvalues = (1 + (best[None] >= by_view[:, None]).astype(best.dtype).sum(axis=1)) / (1 + drawn)
    view = search.view_of("shares")
    is_significant = rejects(pvalues, LEVEL)
    fits = observed / (2 * variance) - search.totals() + xp.log(search.flat("shares"))  # Akaike's
    best_fits = search.best_by_view(fits)
    likeliest = _likeliest(design, best_fits, is_significant)
    chosen = xp.where(is_significant.any(), likeliest, by_view.argmax()).astype(np.int32)
    leading = xp.argmax(xp.where(view == chosen, found.observed, -np.inf))
    is_best = fits >= xp.take(best_fits, view)
    steps = search.best_by_view(xp.where(is_best, search.flat("steps"), 0))

    sample = xp.sort(found.best[0] if stopped_early else best)
    places = (2 * np.arange(N_QUANTILES) + 1) * len(sample) // (2 * N_QUANTILES)
    squares = 2 * xp.maximum(
        sample[places] - xp.log(xp.take(search.flat("shares"), leading) + 1e-30), -50
    )
    moments = Moments(*(xp.take(moment[0], leading) for moment in found.moments))
    quantiles = moments.quantile(xp.sign(squares) * xp.sqrt(abs(squares))) / variance
    marginals = (1 + found.exceeded) / (1 + drawn)
    return Evidence(
        pvalues.min(),
        marginals,
        leading,
        quantiles,
        drawn,
        view_pvalues=pvalues,
        view_steps=steps,
        null_scores=found.null_scores,
    )


def _normal_tails(
    search: Search, multipliers: Multipliers, observed: AnyArray, leading: AnyArray
) -> AnyArray:
    """The leading statistic's tail if the signs were normal, which has the heavier tail; else 1."""
    width = len(search.view_of("eigenvalues"))
    roots = xp.sqrt(xp.take(search.weigh(np.eye(width)), leading, 1))
    shares = multipliers.shares[:, :width] * roots[None]
    eigenvalues = xp.maximum(xp.linalg.eigvalsh(matmul(shares.T, shares)), 0)
    tail = chisquare_tail(eigenvalues, xp.ones_like(roots), xp.take(observed, leading))
    return xp.where(np.arange(len(observed)) == leading, tail, 1)

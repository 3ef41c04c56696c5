"""The bootstrap: choose the multipliers that the rows allow, and rank the data among resamples.

| Rows | Multipliers |
|---|---|
| independent | a sign for each leave-one-out residual, so each row keeps its own variance |
| in clusters | a sign for each cluster |
| 0/1, or counts of their family's variance | new events, drawn from the model |
| very few | normal noise of one variance |
| in a series | any of these, with each score's variance raised by a plausible spectrum |
"""

from functools import partial

import jax
import numpy as np

from jdistest.core.chisquare import chisquare_tail
from jdistest.core.execution import (
    AnyArray,
    PyTree,
    dispatch,
    is_traced,
    matmul,
    segment_sum,
    static,
    stop_gradient,
    xp,
)
from jdistest.core.loops import fold, map_batch, one_at_a_time, only_if, where_rows
from jdistest.core.numerics import eigh, pad
from jdistest.core.results import LEVEL, rejects
from jdistest.core.sequential import resample
from jdistest.kernels.features import GROUPS
from jdistest.kernels.spectrum import Dense, Groups
from jdistest.kernels.views import Search
from jdistest.regression import guards
from jdistest.regression.dependence import PLAIN_SIGN, Rows, Series
from jdistest.regression.design import Design
from jdistest.regression.events import Events
from jdistest.regression.multipliers import Multipliers, Ranked, Scale, Spread, Wild
from jdistest.regression.projection import Responses
from jdistest.regression.resampling import (
    UNROUNDED,
    Assumed,
    Evidence,
    below_floor,
    noise_variance,
)
from jdistest.regression.serial import (
    Spectra,
    autocorrelation_score,
    posterior_spectra,
    score_within,
    window,
    without_shift,
)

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
    enough: int = static()
    words = "bootstrap"

    def evidence(self, design: Design, responses: Responses, statistics: AnyArray) -> Evidence:
        design, responses = stop_gradient((design, responses))

        def one(response: Responses) -> Evidence:
            return self.of_one(design, response, design.directions.scores(response.residuals))

        return map_batch(one, responses, responses.unit.shape, design.cells)

    def of_one(
        self, design: Design, response: Responses, scores: AnyArray, excess: AnyArray = 1.0
    ) -> Evidence:
        """``excess`` raises the resamples, for degrees of freedom that the residuals have lost."""
        scores = scores[: design.search.width]
        return one_at_a_time(_evidence)(self, design, response, scores, excess)


@dispatch(host=True)
def _evidence(
    bootstrap: Bootstrap, design: Design, response: Responses, scores: AnyArray, excess: AnyArray
) -> Evidence:
    search, rows = design.search, bootstrap.rows
    multipliers, spread, inflation, is_signs = _multipliers(rows, design, response, scores)
    observed, inflation = search.weigh(scores[None] ** 2)[0], inflation * excess
    is_series, spectra = _noise_spectra(rows.series, design, response)
    spreads, statistics = [spread], UNROUNDED * observed / inflation
    if spectra is not None:
        spreads.append(only_if(is_series, partial(spread.among, search, spectra), spread))
    scale = Scale.of(search, spreads)
    scored = scale.gain * statistics[None] + scale.offset
    best = search.best_by_view(scored)
    wild = Wild(search, multipliers, statistics, scale, best, spectra, is_series)
    ranked = resample(bootstrap.key, wild, None, bootstrap.n_resamples, bootstrap.enough)

    spread, answers = spreads[-1], (ranked, scale, scored)
    answer, scale, scored = jax.tree.map(
        lambda both: xp.where(is_series, both[-1], both[0]), answers
    )
    variance = noise_variance(design, response)
    evidence = _chosen(design, answer, scored, observed / variance)
    gain, offset, raised = (xp.take(each, evidence.leading) for each in (*scale, inflation))
    quantiles = xp.maximum(answer.quantiles - offset, 0) / xp.where(gain > 0, gain, np.inf)
    if bootstrap.tail_bound:
        tails = _normal_tails(search, multipliers, observed / inflation, evidence.leading)
        tails = xp.where(is_signs & ~is_series, tails, 1)
        evidence = below_floor(evidence, tails, search.flat("shares"), bootstrap.n_resamples)
    assumed = np.int32(Assumed.INDEPENDENT if rows.groups is None else Assumed.CLUSTERED)
    independent_pvalue = None
    if rows.series is not None:
        serial = xp.where(
            rows.series.threshold > -np.inf, Assumed.ALIKE.value, Assumed.SERIAL.value
        )
        assumed = xp.where(is_series, serial, assumed).astype(np.int32)
        independent_pvalue = xp.where(is_series, ranked.pvalue[0], evidence.pvalue)
    return evidence._replace(
        null_quantiles=quantiles * raised / variance,
        independent_pvalue=independent_pvalue,
        assumed=assumed,
        n_clusters=None if rows.groups is None else rows.n_clusters,
        one_variance=np.False_ if multipliers.is_gaussian is None else multipliers.is_gaussian,
        variances=spread.variances,
        covariance=spread.covariance,
    )


def _noise_spectra(
    series: Series | None, design: Design, response: Responses
) -> tuple[AnyArray, Spectra | None]:
    """Whether to allow for serial correlation, and the spectra unless that is known not to be."""
    if series is None:
        return np.False_, None

    def along(series: Series) -> tuple[AnyArray, ...]:
        ordered = xp.take(response.residuals, series.order)
        ordered -= ordered.mean()
        # A file that is merely sorted by y has no order in time.
        has_order = series.has_trend | ~response.is_sorted
        score = xp.where(has_order, autocorrelation_score(ordered), -np.inf)
        return score, ordered, series.order, series.has_trend

    chosen, is_panel = along(series), None
    if series.by_unit is not None:
        by_unit = along(series.by_unit)
        is_panel = by_unit[0] > xp.maximum(chosen[0], PLAIN_SIGN)
        chosen = where_rows(is_panel, by_unit, chosen)
    score, ordered, order, has_trend = chosen
    shows = score > series.threshold
    if (runs := series.runs) is not None:
        # Groups that differ make neighbours alike too. Noise would show within the groups, with
        # over a third of its z-score in all.
        least = xp.minimum(score / 3, PLAIN_SIGN)
        shows = only_if(shows & (runs[-1] > 0), lambda: score_within(ordered, runs) > least, shows)

    def spectra() -> Spectra:
        part = window(len(ordered))
        directions = design.directions.at(order[part])[:, : design.search.width]
        noise, share = without_shift(ordered, xp.take(design.space.basis, order, 0))
        found = posterior_spectra(noise[part], directions, has_trend)
        found = found._replace(scales=share * found.scales)
        if is_panel is None:
            return found
        # Rows sorted by y at each time also look like units, but their noise does not cancel.
        raised = Spectra(found.cumulative, xp.ones_like(found.scales), xp.maximum(found.ratios, 1))
        return where_rows(is_panel, raised, found)

    if not is_traced(shows):
        return shows, spectra() if shows else None
    return shows, only_if(shows, spectra, Spectra.blank(len(ordered), design.search.width))


def _multipliers(
    rows: Rows, design: Design, response: Responses, scores: AnyArray
) -> tuple[Multipliers, Spread, AnyArray, AnyArray]:
    """The multipliers, their moments, each statistic's guard, and whether they are signs."""
    residuals, width, search = response.residuals, len(scores), design.search
    leverage, observed_total = (design.space.basis**2).sum(axis=1), (residuals**2).sum()

    def guard(shares: AnyArray, spread: Spread, values: AnyArray, n_units: AnyArray) -> AnyArray:
        squares = values**2
        typical = (leverage * squares).sum() / xp.maximum(squares.sum(), 1e-20)
        return guards.inflation(design, response, scores, shares, spread, typical, n_units)

    if rows.groups is not None:
        values = _unshrunk(residuals, design.space.basis, rows.groups)
        shares, null_shares = design.directions.shares(values, width, rows.groups)
        multipliers = Multipliers(shares, null_shares, (values**2).sum(), observed_total)
        spread = Spread.of(search, multipliers, design.dof)
        inflation = guard(shares, spread, values, rows.n_clusters.astype(float))
        return multipliers, spread, inflation, True

    # Residuals are taken as if each row had been left out of the null fit, then scaled so that
    # a resample leaves, on average, as large a sum of squares as the data did.
    spare = xp.maximum(1 - leverage, 1e-4)
    values, expected = residuals / spare, (residuals**2 / spare).sum()
    values *= xp.sqrt(observed_total / xp.where(expected > 0, expected, 1))
    is_drawn, is_gaussian, chance = np.False_, None, None
    if response.events is not None:
        is_drawn, chance, drawn = _new_events(design, response.events, response.unit, width)
    is_signs = ~is_drawn
    if rows.replicates is not None:
        unweighted = (residuals / design.space.row_scale)[: len(rows.replicates.are_alike)]
        is_gaussian = rows.replicates.share_a_variance(unweighted, design.dof) & is_signs
        is_signs, is_row = ~is_gaussian & is_signs, np.arange(float(len(values))) < design.n
        values = xp.where(is_gaussian, xp.where(is_row, design.space.row_scale, 0), values)

    (shares, null_shares), total = design.directions.shares(values, width), (values**2).sum()
    if chance is not None:  # the variance of events is known, so no resample is rescaled
        shares, null_shares = xp.where(is_drawn, drawn, shares), xp.where(is_drawn, 0, null_shares)
        chance, total = xp.where(is_drawn, chance, 0.5), xp.where(is_drawn, observed_total, total)
    squares = None if is_gaussian is None else values**2
    multipliers = Multipliers(
        shares, null_shares, total, observed_total, chance, is_gaussian, squares
    )
    spread = Spread.of(search, multipliers, design.dof)
    raised = partial(guard, shares, spread, values, design.n)
    return multipliers, spread, only_if(is_signs, raised, xp.ones_like(spread.mean)), is_signs


def _new_events(
    design: Design, events: Events, unit: AnyArray, width: int
) -> tuple[AnyArray, AnyArray, AnyArray]:
    """Whether to draw them, each unit's chance of one, and its share of the scores.

    Among many rows, the units are a sample of them in proportion to their chances.
    """
    chance = pad(events.chance, len(design.space.basis))
    sizes = pad(events.size, len(chance)) * design.space.row_scale / (2 * unit)
    if isinstance(design.directions, Dense):
        return events.family_holds, chance, design.directions.shares(sizes, width)[0]
    running = xp.cumsum(chance)
    each = xp.minimum(running[-1], MANY_EVENTS) / GROUPS
    rows = xp.minimum(xp.searchsorted(running, (np.arange(GROUPS) + 0.5) * each), len(chance) - 1)
    sizes = xp.take(sizes * xp.sqrt((1 - chance) / (1 - each)), rows)
    shares = design.directions.at(rows).T[:width] * sizes[None]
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


def _chosen(design: Design, ranked: Ranked, scores: AnyArray, observed: AnyArray) -> Evidence:
    """Which view, and which of its statistics, to report. ``observed`` is in noise variances."""
    search, view = design.search, design.search.view_of("shares")
    pvalues, marginals = xp.split(ranked.pvalues, [view[-1] + 1])
    is_significant = rejects(pvalues, LEVEL)
    fits = observed / 2 - search.totals() + xp.log(search.flat("shares"))  # Akaike's criterion
    best_fits = search.best_by_view(fits)
    likeliest = _likeliest(design, best_fits, is_significant)
    chosen = xp.where(is_significant.any(), likeliest, search.best_by_view(scores).argmax())
    leading = xp.argmax(xp.where(view == chosen.astype(np.int32), scores, -np.inf))
    is_best = fits >= xp.take(best_fits, view)
    steps = search.best_by_view(xp.where(is_best, search.flat("steps"), 0))
    return Evidence(
        ranked.pvalue,
        marginals,
        leading,
        None,
        ranked.n_drawn,
        view_pvalues=pvalues,
        view_steps=steps,
    )


def _normal_tails(
    search: Search, multipliers: Multipliers, observed: AnyArray, leading: AnyArray
) -> AnyArray:
    """The leading statistic's tail if the signs were normal, which has the heavier tail; else 1."""
    roots = xp.sqrt(xp.take(search.weigh_columns(np.eye(search.width)), leading, 0))
    shares = multipliers.shares * roots[:, None]
    eigenvalues = xp.maximum(eigh(matmul(shares, shares.T))[0], 0)
    tail = chisquare_tail(eigenvalues, xp.ones_like(roots), xp.take(observed, leading))
    return xp.where(np.arange(len(observed)) == leading, tail, 1)

"""Say what is wrong: which views hold the evidence, allowing for each other, and its shape."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import jax
import numpy as np

from jdistest.core.execution import AnyArray, matmul, segment_sum, stop_gradient, xp
from jdistest.core.numerics import iterate, map_rows, only_if, pad
from jdistest.core.results import LEVEL, rejects
from jdistest.kernels.basis import N_POWERS, Basis
from jdistest.kernels.spectrum import shrinkage
from jdistest.kernels.views import COLUMN_PATH, Search, Views
from jdistest.regression.bootstrap import Bootstrap
from jdistest.regression.dependence import Series
from jdistest.regression.design import Covariates, Design, view_columns
from jdistest.regression.findings import Findings
from jdistest.regression.projection import Responses
from jdistest.regression.resampling import Evidence, noise_variance
from jdistest.regression.result import RegressionResult, report
from jdistest.regression.serial import CYCLE_BAND, Cycle, strongest_cycle

ROUNDS = 3  # views that can be named
N_BINS = 64
BAND_QUANTILE = 0.98  # covers about 95%, since the data choose the smoothness and resamples do not
N_CELLS = 8  # along each column of a pair
STEPS = np.append(0, 3 ** np.arange(19)).astype(np.int32)
PENALTY = 2.0  # times Mallows's, so that noise is drawn as flat
SHOWN = 4.0  # the squared z-score from which a higher polynomial is drawn


class Selected(NamedTuple):
    """Forward selection among the views."""

    views: AnyArray  # (ROUNDS,), in the order found, and then -1
    pvalues: AnyArray  # each view's, from the round that picked it or else the last
    steps: AnyArray  # each view's least step, if it was picked
    scores: AnyArray  # each direction's, from that round too
    turn: AnyArray


def diagnose(
    x: Covariates, design: Design, response: Responses, bootstrap: Bootstrap
) -> RegressionResult:
    """The default test of one response."""
    search, views = design.search, cast(Views, design.source)
    basis = cast(Basis, x.basis)
    still: tuple[Design, Responses] = stop_gradient((design, response))
    scores = design.directions.scores(response.residuals)
    evidence = bootstrap.of_one(*still, stop_gradient(scores))
    variances = (evidence.null_scores**2).mean(axis=0)
    rounds = ROUNDS if basis.n_joined > 1 else 1
    selected = _select(*still, stop_gradient(scores), bootstrap, evidence, variances, rounds)

    # Later views are drawn from what the earlier ones leave, by a map that is held fixed.
    leader = xp.take(search.view_of("shares"), evidence.leading)
    is_later = (selected.views[0] >= 0) & (search.view_of("eigenvalues") != leader)
    shown = xp.where(is_later, selected.scores, scores)
    smoother = _Smoother.of(search, views, stop_gradient(shown), variances, selected.steps)
    coefficients = smoother(shown[None])[0]
    is_fitted = (
        search.view_of("eigenvalues")[None] == xp.append(selected.views, leader)[:, None]
    ).any(axis=0)
    fit = design.directions.expand(xp.where(is_fitted, coefficients, 0))

    pvalue, pvalues, period = evidence.pvalue, selected.pvalues, xp.zeros_like(evidence.pvalue)
    series, n = bootstrap.rows.series, len(x.points)
    named = selected.views
    if series is not None and n >= 4 * CYCLE_BAND:
        cycle = _cycle(still[1].residuals, response.residuals - fit, series)
        found = xp.maximum(cycle.pvalue, 1 / (bootstrap.n_resamples + 1))
        is_found, is_clock = found <= LEVEL, np.arange(len(pvalues), dtype=np.int32) == series.clock
        period, fit = xp.where(is_found, cycle.period, 0), fit + xp.where(is_found, cycle.fit, 0)
        pvalues = xp.where(is_clock, xp.minimum(pvalues, found), pvalues)
        pvalue = xp.minimum(pvalue, found).astype(pvalue.dtype)

    members = np.eye(len(pvalues), basis.n_joined, dtype=bool)
    members[basis.n_joined :] = False
    for place, pair in enumerate(basis.pairs + [(0, 1)] * (basis.n_joined == 2)):
        members[basis.n_columns + place, pair] = True
    column = xp.minimum(leader, basis.n_columns - 1)
    path = xp.take(_paths(search), leader, 0)
    sums = search.weigh(scores[None] ** 2)[0], search.totals(), search.totals(2)
    statistic, mean, square = (xp.take(each, evidence.leading) for each in sums)
    statistic /= noise_variance(design, response)
    result = report(
        design,
        response,
        evidence._replace(pvalue=pvalue, marginals=xp.take(evidence.marginals, path)),
        fit,
        statistic,
        (statistic - mean) / xp.sqrt(xp.where(square > 0, 2 * square, 1)),
        fitted_steps=xp.take(smoother.steps, leader),
        path_steps=xp.take(search.flat("steps"), path),
        column=column,
    )
    products = [  # a sign, where the plain product is most of the departure
        xp.where(2 * part[:, 0] ** 2 > (part**2).sum(axis=1), xp.sign(part[:, 0]), 0)
        for part in search.split(stop_gradient(shown), "eigenvalues")
    ]
    return replace(
        result,
        covariate_pvalues=xp.where(members & (result.residual_std > 0), pvalues[:, None], 1).min(
            axis=0
        ),
        findings=Findings(
            views=named,
            signs=xp.take(xp.concatenate(products), xp.maximum(named, 0)),
            cells=_cells(x, *still, named),
            is_fast=xp.take(selected.steps, xp.maximum(named, 0)) > N_BINS**4 // 2,
            period=period,
            clock=xp.asarray(np.int32(-1) if series is None else series.clock),
            **_profiles(
                x,
                *still,
                stop_gradient(coefficients),
                stop_gradient(smoother)(evidence.null_scores),
            ),
        ),
    )


def _paths(search: Search) -> np.ndarray:
    """For each view, where the statistics along its path lie; a short path repeats its last."""
    view = search.view_of("shares")
    first, counts = np.searchsorted(view, np.unique(view)), np.bincount(view)
    return first[:, None] + np.minimum(np.arange(len(COLUMN_PATH)), counts[:, None] - 1)


def _cycle(residuals: AnyArray, unfitted: AnyArray, series: Series) -> Cycle:
    """The strongest cycle along the time axis, if there is one, with its fit by row."""
    ordered = [xp.take(each, series.order) for each in (residuals, unfitted)]
    nothing = Cycle(np.float64(1), np.float64(0), np.zeros(len(series.order)))
    has_clock, cycle = series.clock >= 0, nothing
    if has_clock is not np.False_:
        cycle = jax.tree.map(partial(xp.where, has_clock), strongest_cycle(*ordered), nothing)
    return cycle._replace(fit=segment_sum(cycle.fit, series.order, len(unfitted)))


def _select(
    design: Design,
    response: Responses,
    scores: AnyArray,
    bootstrap: Bootstrap,
    first: Evidence,
    variances: AnyArray,
    rounds: int,
) -> Selected:
    """While a view is significant, fit it, take the fit out of the residuals, and test the rest."""
    search, sample = design.search, cast(Views, design.source).sample
    of_direction, of_statistic = search.view_of("eigenvalues"), search.view_of("shares")
    every = np.arange(len(first.view_pvalues), dtype=np.int32)

    def record(state: Selected, evidence: Evidence, scores: AnyArray, least: AnyArray) -> Selected:
        is_open = (every[None] != state.views[:, None]).all(axis=0)
        pvalues = xp.where(is_open, xp.maximum(evidence.view_pvalues, least), state.pvalues)
        view = xp.take(of_statistic, evidence.leading)
        view = xp.where(rejects(xp.take(pvalues, view), LEVEL) & xp.take(is_open, view), view, -1)
        return Selected(
            views=xp.where(np.arange(ROUNDS, dtype=np.int32) == state.turn, view, state.views),
            pvalues=pvalues,
            steps=xp.where(every == view, evidence.view_steps, state.steps),
            scores=xp.where(xp.take(is_open, of_direction), scores, state.scores),
            turn=state.turn + 1,
        )

    def next_round(state: Selected) -> Selected:
        # What the picked views fit at a later step than the one drawn, to leave nothing behind.
        smoother = _Smoother.of(
            search, cast(Views, design.source), state.scores, variances, state.steps
        )
        is_picked = (of_direction[None] == state.views[:, None]).any(axis=0)
        later = 27.0 * xp.take(xp.maximum(smoother.steps, 1), of_direction).astype(float)
        used = is_picked & (search.flat("eigenvalues") * later > 0.3)
        most = (ROUNDS - 1) * max(family.eigenvalues.shape[1] for family in search.families)
        places = xp.argsort(~used, stable=True)[:most]
        weights = xp.take(used, places).astype(float)
        chosen = xp.take(sample, places, 1) * weights[None]
        gram = matmul(chosen.T, chosen)
        inverse = xp.linalg.inv(gram + 1e-3 * np.eye(len(places)))
        residuals = response.residuals
        for _ in range(2):  # the second pass mends the ridge, and a Gram matrix from a sample
            fit = matmul(inverse, weights * xp.take(design.directions.scores(residuals), places))
            residuals = residuals - design.directions.expand(segment_sum(fit, places, len(used)))

        is_open = (of_statistic[None] != state.views[:, None]).all(axis=0)
        shares = search.split(xp.where(is_open, search.flat("shares"), 0), "shares")
        rest = Search(
            tuple(f._replace(shares=s) for f, s in zip(search.families, shares, strict=True))
        )
        excess = design.dof / xp.maximum(design.dof - (inverse * gram).sum(), 1)
        left = design.directions.scores(residuals)
        evidence = bootstrap.of_one(
            design._replace(search=rest), response._replace(residuals=residuals), left, excess
        )
        least = xp.take(state.pvalues, xp.take(state.views, state.turn - 1))
        return record(state, evidence, left, least)

    start = Selected(
        np.full(ROUNDS, -1, np.int32), first.view_pvalues, 0 * every, scores, np.int32(0)
    )
    state = record(start, first, scores, 0.0)
    if rounds == 1:
        return state
    return iterate(
        lambda state: (state.turn < rounds) & (xp.take(state.views, state.turn - 1) >= 0),
        next_round,
        state,
    )


class _Smoother(NamedTuple):
    """From scores to the coefficients of each view's fit: its clear polynomials in full, and
    descent on what they leave, stopped where Mallows's criterion is least."""

    search: Search
    gram: AnyArray  # (columns, polynomials, directions)
    polynomials: AnyArray  # (columns, polynomials), 1 for those that are fitted
    shrinkage: AnyArray  # (directions,)
    steps: AnyArray  # (views,)

    @classmethod
    def of(
        cls, search: Search, views: Views, scores: AnyArray, variances: AnyArray, least: AnyArray
    ) -> "_Smoother":
        own = search.split(views.sample, "eigenvalues")[0].swapaxes(0, 1)
        gram = matmul(own[..., :N_POWERS].swapaxes(1, 2), own)
        is_clear = search.split(scores**2 > SHOWN * variances, "eigenvalues")[0][:, :N_POWERS]
        is_first = stop_gradient(search.families[0].eigenvalues[:, :N_POWERS]) > 0.999
        polynomials = (is_clear | is_first).astype(scores.dtype)
        eigenvalues, view = search.flat("eigenvalues"), search.view_of("eigenvalues")
        is_polynomial = (view < len(gram)) & (np.arange(len(view)) % gram.shape[-1] < N_POWERS)
        path = shrinkage(xp.where(is_polynomial, 0, eigenvalues), STEPS)

        _, left = stop_gradient(cls(search, gram, polynomials, path, least))._polynomials_first(
            scores[None]
        )
        still = stop_gradient(path)
        risks = still * ((still - 2) * left**2 + 2 * PENALTY * variances[None])
        risks = xp.hstack([part.sum(axis=-1) for part in search.split(risks, "eigenvalues")])
        chosen = xp.argmin(
            xp.where(STEPS[:, None] * 2.0 >= least[None].astype(float), risks, np.inf), axis=0
        )
        shrink = xp.take_along_axis(path, xp.take(chosen, view)[None], 0)[0]
        return cls(search, gram, polynomials, shrink, xp.take(STEPS, chosen))

    def __call__(self, scores: AnyArray) -> AnyArray:
        fitted, left = self._polynomials_first(scores)
        return fitted + self.shrinkage[None] * left

    def _polynomials_first(self, scores: AnyArray) -> tuple[AnyArray, AnyArray]:
        """Their coefficients and the scores that they leave, each ``(rows, directions)``."""
        fitted = (
            self.search.split(scores, "eigenvalues")[0][..., :N_POWERS] * self.polynomials[None]
        )
        explained = matmul(fitted.swapaxes(0, 1), self.gram).swapaxes(0, 1)
        fitted, explained = (
            pad(each.reshape(len(scores), -1), scores.shape[1])
            for each in (pad(fitted, self.gram.shape[-1]), explained)
        )
        return fitted, scores - explained


def _cells(x: Covariates, design: Design, response: Responses, named: AnyArray) -> AnyArray:
    """Over each named view's first and last column, on the scale of the link."""
    n, ends = len(x.points), np.array([(view[0], view[-1]) for view in view_columns(x)], np.int32)
    scale, unit = design.space.feature_scale[:n], response.unit / response.gain
    terms = scale**2, unit * scale * response.residuals[:n]

    def totals(pair: AnyArray) -> AnyArray:
        places = xp.take(design.points[:n], pair, 1) * N_CELLS
        first, second = xp.clip(places, 0, N_CELLS - 1).astype(np.int32).T
        return xp.stack([segment_sum(each, first * N_CELLS + second, N_CELLS**2) for each in terms])

    pairs = xp.take(ends, xp.maximum(named, 0), 0)
    nothing = xp.zeros((ROUNDS, 2, N_CELLS**2), like=pairs)
    cells = only_if((pairs[:, 0] != pairs[:, 1]).any(), lambda: map_rows(totals, pairs), nothing)
    return cells.reshape(ROUNDS, 2, N_CELLS, N_CELLS)


def _profiles(
    x: Covariates, design: Design, response: Responses, coefficients: AnyArray, null: AnyArray
) -> dict[str, AnyArray]:
    """Along each column, in bins: the residuals' mean, the fit, and the band that a right model's
    fit stays within throughout. All are on the scale of the link."""
    search, views, n = design.search, cast(Views, design.source), len(x.points)
    values = xp.hstack([x.values, response.null_fit[:, None]])[:, : design.points.shape[1]].T
    bins = xp.clip(design.points[:n].T * N_BINS, 0, N_BINS - 1).astype(np.int32)
    scale = design.space.feature_scale[:n]
    terms = xp.ones_like(scale), scale**2, scale * response.residuals[:n]

    def totals(bins: AnyArray, values: AnyArray) -> AnyArray:
        return xp.stack([segment_sum(each, bins, N_BINS) for each in (*terms, values - values[0])])

    rows, weight, residuals, offsets = map_rows(totals, bins, stop_gradient(values)).swapaxes(0, 1)
    inside = (
        xp.take(bins, views.rows, 1)[:, None] == np.arange(N_BINS, dtype=np.int32)[None, :, None]
    )
    means = xp.where(inside, xp.take(scale, views.rows)[None, None], 0)
    stretch = (n / len(views.rows)) ** 0.5
    means /= stretch * xp.maximum((means**2).sum(axis=-1, keepdims=True), 1e-20)
    binned = matmul(means, search.split(views.sample, "eigenvalues")[0].swapaxes(0, 1))
    fits = search.split(xp.vstack([coefficients, null]), "eigenvalues")[0]
    curves = matmul(binned, fits.transpose(1, 2, 0))  # (columns, bins, 1 + resamples)
    sd = xp.sqrt((curves[..., 1:] ** 2).mean(axis=-1))
    furthest = xp.sort(
        (abs(curves[..., 1:]) / xp.maximum(sd, 1e-20)[..., None]).max(axis=1), axis=1
    )
    unit = response.unit / response.gain
    return {
        "rows": rows,
        "x": values[:, :1] + offsets / xp.maximum(rows, 1),
        "residuals": unit * residuals / xp.maximum(weight, 1e-20),
        "fit": unit * curves[..., 0],
        "band": unit * sd * furthest[:, [int(BAND_QUANTILE * len(null))]],
    }

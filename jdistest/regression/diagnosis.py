"""Say what is wrong: which views hold the evidence, allowing for each other, and its shape."""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from jdistest.core.execution import AnyArray, matmul, segment_sum, stop_gradient, xp
from jdistest.core.loops import iterate, one_at_a_time, only_if
from jdistest.core.numerics import inverse_cholesky, pad
from jdistest.core.results import LEVEL, rejects
from jdistest.kernels.basis import N_POWERS, Basis
from jdistest.kernels.spectrum import shrinkage
from jdistest.kernels.views import COLUMN_PATH, Search, Views
from jdistest.regression import profiles
from jdistest.regression.bootstrap import Bootstrap
from jdistest.regression.dependence import Series
from jdistest.regression.design import Covariates, Design
from jdistest.regression.findings import Findings
from jdistest.regression.projection import Responses
from jdistest.regression.resampling import Evidence, noise_variance
from jdistest.regression.result import RegressionResult, report
from jdistest.regression.serial import CYCLE_BAND, Cycle, strongest_cycle

ROUNDS = 3  # views that can be named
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
    variances, selected = evidence.variances, _first_round(search, evidence, stop_gradient(scores))
    if basis.n_joined > 1:
        selected = one_at_a_time(_later_rounds)(*still, bootstrap, selected, variances)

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
    if series is not None and series.clock is not None and n >= 4 * CYCLE_BAND:
        cycle = _cycle(still[1].residuals, response.residuals - fit, series)
        found = xp.maximum(cycle.pvalue, 1 / (bootstrap.n_resamples + 1))
        is_found, is_clock = found <= LEVEL, np.arange(len(pvalues), dtype=np.int32) == series.clock
        period, fit = xp.where(is_found, cycle.period, 0), fit + xp.where(is_found, cycle.fit, 0)
        pvalues = xp.where(is_clock, xp.minimum(pvalues, found), pvalues)
        pvalue = xp.minimum(pvalue, found).astype(pvalue.dtype)
        independent = xp.minimum(evidence.independent_pvalue, found).astype(pvalue.dtype)
        evidence = evidence._replace(independent_pvalue=independent)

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
    binned, unit = (
        profiles.binned_directions(still[0], stop_gradient(views)),
        still[1].unit / still[1].gain,
    )
    of_columns = search.split(stop_gradient(coefficients), "eigenvalues")[0]
    clock = None if series is None else series.clock
    return replace(
        result,
        covariate_pvalues=xp.where(members & (result.residual_std > 0), pvalues[:, None], 1).min(
            axis=0
        ),
        findings=Findings(
            views=named,
            signs=xp.take(xp.concatenate(products), xp.maximum(named, 0)),
            cells=profiles.cells(x, *still, named) if basis.n_joined > 1 else None,
            is_fast=xp.take(selected.steps, xp.maximum(named, 0)) > profiles.N_BINS**4 // 2,
            period=period,
            clock=xp.asarray(np.int32(-1) if clock is None else clock),
            fit=unit * matmul(binned, of_columns[..., None])[..., 0],
            band=unit * profiles.band(stop_gradient(smoother).then(binned), evidence.covariance),
            **profiles.binned_rows(stop_gradient(x), *still),
        ),
    )


def _paths(search: Search) -> np.ndarray:
    """For each view, where the statistics along its path lie; a short path repeats its last."""
    view = search.view_of("shares")
    first, counts = np.searchsorted(view, np.unique(view)), np.bincount(view)
    return first[:, None] + np.minimum(np.arange(len(COLUMN_PATH)), counts[:, None] - 1)


def _cycle(residuals: AnyArray, unfitted: AnyArray, series: Series) -> Cycle:
    """The strongest cycle along the time axis, if there is one, with its fit by row."""

    def look() -> Cycle:
        cycle = strongest_cycle(*(xp.take(each, series.order) for each in (residuals, unfitted)))
        return cycle._replace(fit=segment_sum(cycle.fit, series.order, len(unfitted)))

    nothing = Cycle(np.float64(1), np.float64(0), np.zeros(len(unfitted)))
    return only_if((series.clock >= 0) & ~series.is_tied, look, nothing)


def _record(
    search: Search, state: Selected, evidence: Evidence, scores: AnyArray, least: AnyArray
) -> Selected:
    """Add one round. No p-value in it may fall below ``least``."""
    every = np.arange(len(state.pvalues), dtype=np.int32)
    is_open = (every[None] != state.views[:, None]).all(axis=0)
    pvalues = xp.where(is_open, xp.maximum(evidence.view_pvalues, least), state.pvalues)
    view = xp.take(search.view_of("shares"), evidence.leading)
    view = xp.where(rejects(xp.take(pvalues, view), LEVEL) & xp.take(is_open, view), view, -1)
    return Selected(
        views=xp.where(np.arange(ROUNDS, dtype=np.int32) == state.turn, view, state.views),
        pvalues=pvalues,
        steps=xp.where(every == view, evidence.view_steps, state.steps),
        scores=xp.where(xp.take(is_open, search.view_of("eigenvalues")), scores, state.scores),
        turn=state.turn + 1,
    )


def _first_round(search: Search, evidence: Evidence, scores: AnyArray) -> Selected:
    steps = np.zeros(len(evidence.view_pvalues), np.int32)
    start = Selected(
        np.full(ROUNDS, -1, np.int32), evidence.view_pvalues, steps, scores, np.int32(0)
    )
    return _record(search, start, evidence, scores, 0.0)


def _later_rounds(
    design: Design, response: Responses, bootstrap: Bootstrap, first: Selected, variances: AnyArray
) -> Selected:
    """While a view is significant, fit it, take the fit out of the residuals, and test the rest."""
    search, sample = design.search, cast(Views, design.source).sample
    of_direction, of_statistic = search.view_of("eigenvalues"), search.view_of("shares")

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
        root = inverse_cholesky(gram + 1e-3 * np.eye(len(places)))
        inverse = matmul(root.T, root)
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
        return _record(search, state, evidence, left, least)

    def goes_on(state: Selected) -> AnyArray:
        return (state.turn < ROUNDS) & (xp.take(state.views, state.turn - 1) >= 0)

    return iterate(goes_on, next_round, first)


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

    def then(self, linear: AnyArray) -> AnyArray:
        """A ``linear`` map of each column's coefficients, as one of its scores."""
        shrunk = linear * self.search.split(self.shrinkage, "eigenvalues")[0][:, None]
        direct = linear[..., :N_POWERS] - matmul(shrunk, self.gram.swapaxes(1, 2))
        return shrunk + pad(direct * self.polynomials[:, None], shrunk.shape[-1])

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

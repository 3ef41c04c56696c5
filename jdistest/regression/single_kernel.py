"""Liu and Cheng's test: descent on one kernel of all covariates, at one step or along its path."""

from typing import cast

from jdistest.core.execution import AnyArray, matmul, stop_gradient, xp
from jdistest.core.loops import map_batch
from jdistest.kernels.spectrum import Spectrum, shrinkage
from jdistest.regression.bootstrap import Bootstrap
from jdistest.regression.design import Design
from jdistest.regression.gaussian import EqualVariances
from jdistest.regression.outcomes import Assumed, Tested
from jdistest.regression.projection import Responses
from jdistest.regression.result import Descent, RegressionResult, report


def assess(
    design: Design, responses: Responses, calibration: Bootstrap | EqualVariances
) -> RegressionResult:
    """Any number of responses on one design, which may share their null distribution too."""
    spectrum, batch = cast(Spectrum, design.source), responses.unit.shape
    weights = shrinkage(spectrum.eigenvalues, design.path) ** 2
    cells = max(len(design.space.basis), weights.size)

    def descend(response: Responses) -> tuple[AnyArray, AnyArray]:
        scores = design.directions.scores(response.residuals)
        squares = (spectrum.fit(scores, design.path) ** 2).sum(axis=1)
        return scores, squares / response.variance(design.dof)

    def one(item: tuple[Responses, AnyArray, AnyArray, Tested | None]) -> RegressionResult:
        response, scores, statistics, tested = item
        assumed = Assumed()
        if tested is None:
            tested, assumed, *_ = cast(Bootstrap, calibration).run(design, response, scores)
        # The evidence often comes before the departure is fully fitted.
        preferred = _cross_validated(design, scores, (response.residuals**2).sum())
        steps = xp.maximum(xp.take(design.path, tested.leading), preferred)
        fit = design.directions.expand(spectrum.fit(scores, steps[None])[0])
        statistic, own = xp.take(statistics, tested.leading), xp.take(weights, tested.leading, 0)
        descent = Descent(statistic, own.sum(), (own**2).sum(), fit, steps, design.path, 0)
        return report(design, response, tested, assumed, descent)

    scores, statistics = map_batch(descend, responses, batch, cells)
    if isinstance(calibration, Bootstrap):
        return map_batch(one, (responses, scores, statistics, None), batch, design.cells)
    tested = calibration.run(design, weights, statistics, responses.noise_std is not None)
    return map_batch(one, (responses, scores, statistics, tested), batch, cells)


def _cross_validated(design: Design, scores: AnyArray, total: AnyArray) -> AnyArray:
    """The step with the least ``RSS / (dof - trace)²``; logs keep small gains at large n."""
    if len(design.path) == 1:
        return design.path[0]
    shrink = shrinkage(stop_gradient(cast(Spectrum, design.source).eigenvalues), design.path)
    explained = matmul(shrink * (2 - shrink), stop_gradient(scores**2 / xp.maximum(total, 1e-20)))
    left = xp.log1p(-xp.minimum(explained, 1 - 1e-6))
    return xp.take(design.path, xp.argmin(left - 2 * xp.log1p(-shrink.sum(axis=1) / design.dof)))

"""What the regression test returns, and how it is worded."""

import jax
import numpy as np

from jdistest.core.execution import AnyArray, matmul, static, stop_gradient, xp
from jdistest.core.results import TestResult, hidden
from jdistest.kernels.spectrum import shrinkage
from jdistest.regression.design import Design
from jdistest.regression.gaussian import z_score
from jdistest.regression.resampling import Evidence, Projected

STRONG_AUTOCORRELATION = 0.4
AUTOCORRELATION_ERRORS = 3.5  # standard errors; independent rows rarely get a note


class RegressionResult(TestResult):
    """``statistic`` is ``D = mean(f_t²)`` at ``t = steps``, where ``f_t`` is descent's fit to the
    null model's residuals.

    ``null_fit + fitted`` estimates the mean of y. The adaptive test often finds its evidence
    before the departure is fully fitted, so there ``fitted`` is taken at ``fitted_steps``: the
    step that generalised cross-validation prefers, or ``steps`` if that is later.
    """

    steps: jax.Array  # the step that carried the evidence
    testing_steps: jax.Array  # T*, the testing rule's stopping time
    estimation_steps: jax.Array
    step_size: jax.Array  # 1 over the kernel's mean diagonal
    z_score: jax.Array  # D standardised for noise of one variance; smooth in y, x and the kernel
    fitted: jax.Array  # (..., n), the departure from the null model, in y's units
    fitted_steps: jax.Array
    departure: jax.Array  # the root mean square of ``fitted``
    residual_std: jax.Array  # about the null fit
    autocorrelation: jax.Array  # of what is left after ``fitted``, between consecutive rows
    path_steps: jax.Array  # (..., s), every step looked at; the last may repeat
    path_pvalues: jax.Array  # (..., s), each step's own p-value, with no charge for the search
    null_fit: jax.Array = hidden()  # (..., n)
    ignored_noise_std: bool = static(hidden=True, default=False)
    tail_bound: bool = static(hidden=True, default=False)

    def can_reject(self, level: float) -> bool:
        return self.tail_bound or super().can_reject(level)

    def pvalue_text(self) -> str:
        underflowed = self.pvalue <= 32 * np.finfo(self.pvalue.dtype).tiny
        return f"p <= {float(self.pvalue):.3g}" if underflowed else super().pvalue_text()

    def details(self) -> list[str]:
        if self.residual_std == 0:
            return ["The null model fits y exactly."]
        if self.testing_steps < 0:
            return [
                "The null model can already fit every pattern in x that the kernel can, so there "
                "is nothing to test."
            ]
        verb = "The evidence is strongest" if len(self.path_steps) > 1 else "Descent stopped"
        lines = [
            f"{verb} at step {self.steps:,}; the testing rule stops at {self.testing_steps:,} and "
            f"the estimation rule at {self.estimation_steps:,}.",
            f"The fitted departure has a root mean square of {self.departure:.3g} in y's units, "
            f"beside residuals of {self.residual_std:.3g}.",
        ]
        chance = AUTOCORRELATION_ERRORS / np.sqrt(len(self.fitted))
        if self.autocorrelation > max(STRONG_AUTOCORRELATION, chance):
            lines.append(
                f"Note: the residuals of consecutive rows are autocorrelated (about "
                f"{self.autocorrelation:.2f}). The test needs independent rows, so this p-value "
                "may be far too small."
            )
        if self.ignored_noise_std:
            lines.append('Note: noise_std was not used; calibration="gaussian" would use it.')
        return lines


def report(
    design: Design, weights: AnyArray, response: Projected, evidence: Evidence
) -> RegressionResult:
    spectrum = design.spectrum
    residuals, unit, leading = response.residuals, response.unit, evidence.leading
    total = (residuals**2).sum()
    fitted_steps = xp.maximum(
        xp.take(design.path, leading), _cross_validated(design, response.scores, total)
    )
    weighted_fit = spectrum.directions.expand(spectrum.fit(response.scores, fitted_steps[None])[0])
    fit = weighted_fit / design.row_scale
    has_directions = spectrum.eigenvalues[0] > 0
    testable = has_directions & (total > 0)
    to_statistic = unit * (response.variance / design.n) * unit
    rules = {f"{rule}_steps": xp.where(has_directions, t, -1) for rule, t in design.rules.items()}
    return RegressionResult(
        statistic=xp.take(response.statistics, leading) * to_statistic,
        pvalue=xp.where(testable, evidence.pvalue, 1),
        null_quantiles=stop_gradient(evidence.null_quantiles * to_statistic),
        steps=xp.take(design.path, leading),
        step_size=spectrum.step_size,
        z_score=z_score(xp.take(weights, leading, 0), xp.take(response.statistics, leading)),
        fitted=fit * unit,
        fitted_steps=fitted_steps,
        departure=_root_mean_square(fit, design.n) * unit,
        residual_std=_root_mean_square(residuals / design.row_scale, design.dof) * unit,
        autocorrelation=_autocorrelation(stop_gradient(residuals - weighted_fit), design.n),
        path_steps=design.path,
        path_pvalues=xp.where(testable, evidence.marginals, 1),
        null_fit=fit,
        calibration="approximate",
        **rules,
    )


def _cross_validated(design: Design, scores: AnyArray, total: AnyArray) -> AnyArray:
    """The step with the least ``RSS / (dof - trace)²``; logs keep small gains at large n."""
    if len(design.path) == 1:
        return design.path[0]
    shrink = shrinkage(stop_gradient(design.spectrum.eigenvalues), design.path)
    explained = matmul(shrink * (2 - shrink), stop_gradient(scores**2 / xp.maximum(total, 1e-20)))
    left = xp.log1p(-xp.minimum(explained, 1 - 1e-6))
    return xp.take(design.path, xp.argmin(left - 2 * xp.log1p(-shrink.sum(axis=1) / design.dof)))


def _autocorrelation(noise: AnyArray, n: AnyArray) -> AnyArray:
    """Estimated from differences, which a smooth misfit barely touches: for first-order
    autoregression their mean squares at lags 2 and 1 have the ratio ``1 + ρ``."""

    def mean_square(lag: int) -> AnyArray:
        inside = xp.arange(lag, len(noise), dtype=np.int32) < n.astype(np.int32)
        squares = xp.where(inside, (noise[lag:] - noise[:-lag]) ** 2, 0)
        return squares.sum() / xp.maximum(n - lag, 1)

    near, far = mean_square(1), mean_square(2)
    return xp.clip((far - near) / xp.maximum(near, 1e-4), -1, 1)  # the floor: a noiseless y


def _root_mean_square(values: AnyArray, count: AnyArray) -> AnyArray:
    square = (values**2).sum() / count
    return xp.where(square > 0, xp.sqrt(xp.where(square > 0, square, 1)), 0)  # a finite slope at 0

"""Is this regression model adequate? Kernel gradient descent on its residuals, stopped early."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from jdistest.core.calibration import check_resamples
from jdistest.core.checks import (
    Key,
    Scalar,
    as_key,
    finite,
    number,
    numeric,
    one_of,
    poison,
    require,
)
from jdistest.core.execution import AnyArray, at_once_if_concrete, dispatch, entry_point, xp
from jdistest.core.numerics import X64_HINT, as_float, epsilon, float_dtype, map_batch, pad, resized
from jdistest.core.points import read_columns
from jdistest.core.results import Calibration
from jdistest.kernels.coordinates import varying
from jdistest.kernels.custom import read_kernel
from jdistest.kernels.descent import Rule
from jdistest.kernels.families import Kernel
from jdistest.kernels.spectrum import shrinkage
from jdistest.regression.bootstrap import WildBootstrap, tie_rate
from jdistest.regression.design import Design, choose_rank, decompose, needed_width, read_stop
from jdistest.regression.gaussian import GAUSSIAN, NORMAL, EqualVariances
from jdistest.regression.nulls import LinearModel, null_space, read_null, residuals_of
from jdistest.regression.resampling import Projected, Resampling
from jdistest.regression.result import RegressionResult, report


@entry_point
def regression_test(
    x: ArrayLike,
    y: ArrayLike,
    *,
    null: Literal["zero", "constant", "linear"]
    | int
    | ArrayLike
    | Callable[..., Any]
    | LinearModel = "constant",
    kernel: Kernel | Callable[[jax.Array, jax.Array], jax.Array] | None = None,
    stop: Literal["adaptive"] | Rule | int | jax.Array = "adaptive",
    calibration: Literal["bootstrap", "gaussian", "normal"] = "bootstrap",
    noise_std: Scalar | None = None,
    n_resamples: int = 9999,
    tail_bound: bool = False,
    rank: int | None = None,
    key: Key | None = None,
) -> RegressionResult:
    """Test whether the mean of ``y`` given ``x`` follows the null model. Rows must be independent.

    Kernel gradient descent is run on the null model's residuals, and the statistic is
    ``D = mean(f_t²)`` for its fit ``f_t`` after ``t`` steps. Early steps see broad departures and
    late ones fine structure. By default the test looks along the whole path, pays for that
    search, and allows noise of any shape whose variance changes from row to row.

    Args:
        x: ``(n,)`` or ``(n, d)``; arrays, pandas objects or dates.
        y: ``(..., n)``. Leading axes are responses that share one decomposition of ``x``.
        null: "zero", "constant", "linear", a polynomial degree, known values ``f0(x)`` or the
            function that gives them, or a ``LinearModel``.
        kernel: one of ``jdistest.kernels``, or a function of two points. By default Matérn 3/2.
        stop: "adaptive", the rule "testing" or "estimation", or a number of steps.
        calibration: "bootstrap"; "gaussian", exact for Gaussian noise of one variance; or
            "normal", the two-sided normal limit at one step, which is too liberal below 5%.
        noise_std: the noise's standard deviation, if known. The bootstrap has no use for it.
        n_resamples: draws from the null, for the bootstrap and the adaptive "gaussian" test.
        tail_bound: replace a p-value at the Monte Carlo floor by a bound that reaches below it.
        rank: of the kernel's approximation; n or more for the exact kernel. By default the kernel
            is exact up to 1,024 rows.
        key: a JAX key or an integer seed, needed wherever ``n_resamples`` applies.

    Returns:
        ``pvalue``, the ``fitted`` departure, and the ``steps`` that carried the evidence.

    Reference: Liu and Cheng, "Early stopping for nonparametric testing" (2018). Nearest equivalent:
    a smooth term's p-value in R's ``mgcv::gam``.

    >>> x = np.linspace(0, 1, 200)
    >>> y = 2 * x + np.sin(20 * x) + np.random.default_rng(0).normal(size=200)
    >>> jd.regression_test(x, y, null="linear", key=0).pvalue_text()
    'p <= 0.0001'
    """
    calibration, stop = (
        one_of("calibration", calibration, ("bootstrap", "gaussian", "normal")),
        read_stop(stop),
    )
    adaptive = isinstance(stop, str) and stop == "adaptive"
    if adaptive and calibration == "normal":
        raise ValueError(
            'calibration="normal" holds at one step, not for stop="adaptive"; '
            'pass stop="testing", or another calibration.'
        )
    draws = check_resamples(n_resamples) if adaptive or calibration == "bootstrap" else 0
    random_key = as_key(key) if draws else None
    sigma = 1.0 if noise_std is None else number("noise_std", noise_std, above=0)
    x, valid = _read_x(x)
    y, rounding, y_valid = _read_y(y, len(x))
    hypothesis, rank = read_null(null, x, y.shape), choose_rank(rank, len(x))
    space = null_space(hypothesis.design, bound_leverage=calibration == "bootstrap")
    valid = valid & y_valid & hypothesis.valid & _leaves_enough(space.dof, len(x))

    with at_once_if_concrete(x, kernel, space, stop):
        design = decompose(read_kernel(kernel, x), x, space, stop, rank)
    residuals = residuals_of(y, rounding, hypothesis, space)
    _require_range(residuals.unit)
    valid = valid & xp.isfinite(sigma)
    noise = xp.clip(sigma / residuals.unit, 1e-12, 1e12)
    padded = pad(residuals.values, len(design.leverage))
    known = noise_std is not None and calibration != "bootstrap"
    options = draws, bool(tail_bound), needed_width(design)
    resampling: Resampling = (
        WildBootstrap(as_key(key), tie_rate(y), *options)
        if calibration == "bootstrap"
        else EqualVariances(
            random_key, *options, known, NORMAL if calibration == "normal" else GAUSSIAN
        )
    )
    result = _assess(
        design, Responses(padded, residuals.unit, noise if known else None), valid, resampling
    )

    label: Calibration = "conservative" if tail_bound and draws else "exact"
    return replace(
        result,
        fitted=resized(result.fitted, len(x)),
        null_fit=poison(as_float(residuals.null_fit), result.valid),
        calibration=label if calibration == "gaussian" else "approximate",
        method=f"Kernel descent test, {resampling.words}",
        hypothesis=f"the mean of y {hypothesis.words}",
        n_resamples=draws or None,
        ignored_noise_std=noise_std is not None and not known,
        tail_bound=bool(tail_bound),
    )


def _read_x(x: Any) -> tuple[AnyArray, AnyArray]:
    x, _, valid = read_columns("x", x)
    x = x.T.copy().T  # NumPy reduces a narrow matrix far faster when its columns are contiguous
    return x, valid & require(
        varying(x).any(), x[0, 0], lambda _: "x has no variation; give a covariate that varies."
    )


def _read_y(y: Any, n: int) -> tuple[AnyArray, float, AnyArray]:
    """The responses as floats, the rounding they came with, and which are finite."""
    if hasattr(y, "columns"):
        raise ValueError("y is a table; pass one column, or table.to_numpy().T for all of them.")
    y = numeric("y", y)
    if not y.ndim or not y.size or y.shape[-1] != n:
        raise ValueError(
            f"y has shape {y.shape} but x has {n} rows; give y the shape ({n},), "
            f"or (..., {n}) for many responses."
        )
    values, valid = finite("y", y)
    return values, epsilon(y), valid


def _leaves_enough(dof: AnyArray, n: int) -> AnyArray:
    return require(
        dof >= 2,
        n - dof,
        lambda terms: (
            f"x has {n} rows, but a null of rank {terms:.0f} needs at least {terms + 2:.0f}; "
            "add rows or choose a simpler null."
        ),
    )


def _require_range(unit: AnyArray) -> None:
    limits = np.finfo(float_dtype())
    require(
        (unit > float(limits.tiny)) & (unit < float(limits.max)),
        unit,
        lambda bad: (
            f"y varies by about {bad:.1g}, beyond {limits.dtype}; rescale y, or {X64_HINT}."
        ),
    )


class Responses(NamedTuple):
    residuals: AnyArray  # (..., n), in multiples of ``unit``
    unit: AnyArray
    noise_std: AnyArray  # in multiples of ``unit``; None unless it is known


# Of one concrete response, only the resampling is worth compiling.
@dispatch(host=lambda _, __, valid, *___: not np.ndim(valid))
def _assess(
    design: Design, responses: Responses, valid: AnyArray, resampling: Resampling
) -> RegressionResult:
    batch, rows = responses.unit.shape, responses.residuals.shape[-1]
    weights = shrinkage(design.spectrum.eigenvalues, design.path) ** 2
    cells = max(rows, weights.size)
    projected = map_batch(partial(_project, design), responses, batch, cells)
    pairs = projected, resampling.evidence(design, weights, projected)
    result = map_batch(lambda pair: report(design, weights, *pair), pairs, batch, cells)
    return poison(result, valid & ~xp.isnan(result.z_score) & (design.path[0] > 0))


def _project(design: Design, response: Responses) -> Projected:
    residuals = response.residuals
    scores = design.spectrum.directions.scores(residuals)
    variance = (
        (residuals**2).sum() / design.dof if response.noise_std is None else response.noise_std**2
    )
    variance = xp.where(variance == 0, 1, variance)
    statistics = (design.spectrum.fit(scores, design.path) ** 2).sum(axis=1) / variance
    return Projected(residuals, response.unit, scores, variance, statistics)

"""Is this regression model adequate? Kernel gradient descent on its residuals, stopped early."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, get_args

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
    require,
)
from jdistest.core.entry import entry_point
from jdistest.core.execution import AnyArray, is_traced, on_accelerator, xp
from jdistest.core.numerics import epsilon, pad
from jdistest.core.points import Columns, read_columns, require_aligned
from jdistest.core.results import Calibration
from jdistest.core.tables import is_frame
from jdistest.kernels.coordinates import varying
from jdistest.kernels.descent import Rule
from jdistest.kernels.families import Kernel
from jdistest.regression.analysis import analyse
from jdistest.regression.bootstrap import Bootstrap
from jdistest.regression.dependence import Dependence, read_rows
from jdistest.regression.design import (
    every_view,
    one_kernel,
    origins,
    padded_rows,
    read_stop,
    view_columns,
)
from jdistest.regression.findings import Names
from jdistest.regression.gaussian import GAUSSIAN, NORMAL, EqualVariances
from jdistest.regression.nulls import NullModel, Polynomial, read_null
from jdistest.regression.on_device import following_y
from jdistest.regression.projection import project
from jdistest.regression.resampling import Resampling
from jdistest.regression.result import RegressionResult

NullName = Literal["zero", "constant", "linear"]
CalibrationName = Literal["bootstrap", "gaussian", "normal"]
ENOUGH = 20  # bootstrap resamples as extreme as the data; one number is ranked, so few suffice
DATED = ("datetime64", "period")  # pandas indexes that make the rows a series


@entry_point
@following_y
def regression_test(
    x: ArrayLike,
    y: ArrayLike,
    *,
    null: NullName | int | ArrayLike | Callable[..., Any] | NullModel = "constant",
    groups: ArrayLike | None = None,
    dependence: Dependence = "auto",
    kernel: Kernel | Callable[[jax.Array, jax.Array], jax.Array] | None = None,
    stop: Literal["adaptive"] | Rule | int | jax.Array = "adaptive",
    calibration: CalibrationName = "bootstrap",
    noise_std: Scalar | None = None,
    n_resamples: int = 9999,
    tail_bound: bool = False,
    rank: int | None = None,
    key: Key | None = None,
) -> RegressionResult:
    """Test whether the mean of ``y`` given ``x`` follows the null model, and say where it does not.

    Kernel gradient descent is run on the null model's residuals. Early steps see broad departures
    and late ones fine structure. By default the test descends on each covariate, on each pair and
    on all together, pays for that search, and allows noise of any shape whose variance changes
    from row to row. Any of ``kernel``, ``stop``, ``calibration`` and ``rank`` asks for one kernel.

    Args:
        x: ``(n,)`` or ``(n, d)``; arrays or data frames of numbers, dates and factors.
        y: ``(..., n)``. Leading axes are separate responses.
        null: "zero", "constant", "linear", a polynomial degree, known values ``f0(x)`` or the
            function that gives them, or a ``LinearModel``, ``GLM`` or ``NonlinearModel``.
        groups: a cluster's label for each row. Rows may depend on each other within a cluster.
        dependence: "auto" allows for serial correlation if there is a time axis or a date index,
            or the order of the rows shows it; "serial" always does, and "independent" never.
        kernel: one of ``jdistest.kernels``, or a ``jax.numpy`` function of two points or of two
            matrices of points. The default for one kernel is ``Matern()``.
        stop: "adaptive" looks at steps 1, 3, 9 and so on. The rules "testing" and "estimation", or
            a number of steps, look at one step, which is blind to finer structure than it fits.
        calibration: "bootstrap"; "gaussian", exact for independent Gaussian noise of one variance;
            or "normal", the two-sided normal limit at one step, which is too liberal below 5%.
        noise_std: the noise's standard deviation, if known. The bootstrap has no use for it.
        n_resamples: the most draws from the null, for the bootstrap and the adaptive "gaussian".
        tail_bound: replace a p-value at the Monte Carlo floor by a bound that reaches below it.
        rank: of one kernel's approximation; n or more for the exact kernel, which is allowed up to
            8,192 rows. By default it is exact up to 1,024 rows, 512 up to 32,768, and then 256.
        key: a JAX key or an integer seed, needed wherever ``n_resamples`` applies.

    Returns:
        A ``RegressionResult`` with the ``pvalue``, ``covariate_pvalues``, the ``fitted`` departure,
        and the ``dependence`` that was assumed. If the null fits y exactly, p is 1.

    Raises:
        ValueError: for values that are not finite, an x that does not vary, too few rows, pandas
            indexes that differ, a response outside its family's range, a fit that fails or
            separates the data, or a design that rounding has changed. Traced input gives
            ``valid=False`` instead.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> x = rng.random(200)
        >>> y = 2 * x + np.sin(20 * x) + rng.normal(size=200)
        >>> jd.regression_test(x, y, null="linear", key=0).pvalue_text()
        'p <= 0.0001'

    References:
        - Liu and Cheng, "Early stopping for nonparametric testing" (2018).
        - Nearest equivalent: a smooth term's p-value in R's ``mgcv::gam``.
    """
    calibration = one_of("calibration", calibration, get_args(CalibrationName))
    dependence, stop = one_of("dependence", dependence, get_args(Dependence)), read_stop(stop)
    adaptive, bootstraps = isinstance(stop, str) and stop == "adaptive", calibration == "bootstrap"
    if adaptive and calibration == "normal":
        raise ValueError(
            'calibration="normal" holds at one step, not for stop="adaptive"; '
            'pass stop="testing", or another calibration.'
        )
    if not bootstraps and (groups is not None or dependence == "serial"):
        raise ValueError(
            f"calibration={calibration!r} assumes independent rows; use the default calibration."
        )
    draws = check_resamples(n_resamples) if adaptive or bootstraps else 0
    random_key = as_key(key) if draws else None
    sigma = 1.0 if noise_std is None else number("noise_std", noise_std, above=0)
    searches = adaptive and bootstraps and kernel is None and rank is None

    parts = {name: getattr(null, name, None) for name in ("design", "offset", "weights")}
    require_aligned(x=x, y=y, null=null, groups=groups, **parts)
    columns = _read_x(x)
    values, rounding, y_valid = _read_y(y, len(columns.values))
    model = read_null(null, x, values.shape, may_be_fitted=searches)
    fit = model.linearise(columns, values)
    space, responses = project(fit, values, rounding, bootstraps)
    if searches:
        covariates = every_view(columns, not isinstance(model, Polynomial) or model.degree > 0)
    else:
        covariates = one_kernel(columns, kernel, stop, rank)
    # Only the plain test of one response gains by sharing its compilation with nearby sizes.
    is_padded = values.ndim == 1 and not (is_traced(covariates, responses) or on_accelerator())
    shifts = origins(columns)
    moved = columns.values - np.array([shifts]) if any(shifts) else columns.values
    covariates = replace(covariates, values=moved, is_padded=is_padded)
    size = padded_rows(covariates)

    valid = responses.valid & columns.valid & y_valid & xp.isfinite(sigma)
    resampling: Resampling
    if bootstraps:
        indexes: Any = (getattr(each, "index", None) for each in (x, y))
        times = (each.asi8 for each in indexes if getattr(each, "inferred_type", "") in DATED)
        rows, rows_valid = read_rows(columns, groups, dependence, size, next(times, None))
        resampling = Bootstrap(as_key(random_key), rows, draws, bool(tail_bound), ENOUGH)
        valid = valid & rows_valid
    else:
        words = NORMAL if calibration == "normal" else GAUSSIAN
        resampling = EqualVariances(random_key, draws, bool(tail_bound), words)
        if noise_std is not None:
            responses = responses._replace(noise_std=xp.clip(sigma / responses.unit, 1e-12, 1e12))
    padded = responses._replace(residuals=pad(responses.residuals, size), valid=valid)
    result = analyse(covariates, space, padded, resampling, shares_space=fit.link is None)

    response, link = str(getattr(y, "name", None) or "y"), getattr(model, "link", "identity")
    names = Names(columns.columns, response, link, view_columns(covariates), shifts)
    label: Calibration = "conservative" if tail_bound and draws else "exact"
    return replace(
        result,
        calibration=label if calibration == "gaussian" and fit.link is None else "approximate",
        method=f"Kernel descent test, {resampling.words}",
        hypothesis=f"the mean of {response} {model.words.format(x=names.covariates)}",
        n_resamples=draws or None,
        names=names,
        ignored_noise_std=noise_std is not None and bootstraps,
        tail_bound=bool(tail_bound),
    )


def _read_x(x: Any) -> Columns:
    values, columns, valid = read_columns("x", x)
    values = values.T.copy().T  # NumPy reduces contiguous columns far faster
    valid = valid & require(
        varying(values).any(),
        values[0, 0],
        lambda _: "x has no variation; give a covariate that varies.",
    )
    return Columns(values, columns, valid)


def _read_y(y: Any, n: int) -> tuple[AnyArray, float, AnyArray]:
    """The responses as floats, the rounding they came with, and which are finite."""
    if is_frame(y):
        raise ValueError("y is a table; pass one column, or table.to_numpy().T for all of them.")
    y = numeric("y", y)
    if not y.ndim or not y.size or y.shape[-1] != n:
        raise ValueError(
            f"y has shape {y.shape} but x has {n} rows; give y the shape ({n},), "
            f"or (..., {n}) for many responses."
        )
    values, valid = finite("y", y)
    return values, epsilon(y), valid

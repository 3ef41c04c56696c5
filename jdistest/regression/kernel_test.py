"""Is this regression model adequate? Kernel gradient descent on its residuals, stopped early."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, get_args

import jax
from numpy.typing import ArrayLike

from jdistest.core.calibration import check_resamples
from jdistest.core.checks import Key, Scalar, as_key, number, one_of
from jdistest.core.entry import entry_point
from jdistest.core.execution import is_plain_cpu_call, xp
from jdistest.core.numerics import pad
from jdistest.core.points import recentred, require_aligned
from jdistest.core.results import Calibration
from jdistest.kernels.descent import Rule
from jdistest.kernels.families import Kernel
from jdistest.regression.analysis import Resampling, analyse
from jdistest.regression.bootstrap import Bootstrap
from jdistest.regression.design import every_view, one_kernel, padded_rows, read_stop
from jdistest.regression.findings import Names
from jdistest.regression.gaussian import GAUSSIAN, NORMAL, EqualVariances
from jdistest.regression.inputs import date_index, following_y, read_x, read_y
from jdistest.regression.noise import spread_features
from jdistest.regression.nulls import KnownMean, NullModel, Polynomial, read_null
from jdistest.regression.projection import project
from jdistest.regression.result import RegressionResult
from jdistest.regression.rows import Dependence, read_rows

NullName = Literal["zero", "constant", "linear"]
CalibrationName = Literal["bootstrap", "gaussian", "normal"]


@following_y
@entry_point
def regression_test(
    x: ArrayLike,
    y: ArrayLike,
    *,
    null: NullName | int | ArrayLike | Callable[..., Any] | NullModel = "constant",
    time: ArrayLike | None = None,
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
        time: each row's date or number in time, along which the noise may be correlated. By default
            a date index, or a covariate of dates, of years or of 50 equally spaced values or more.
        groups: a cluster's label for each row. Rows may depend on each other within a cluster.
        dependence: "auto" allows for serial correlation along time, or in the order of the table
            if the residuals plainly show it; "serial" always does, and "independent" never.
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
    if not bootstraps and (groups is not None or time is not None or dependence == "serial"):
        raise ValueError(
            f"calibration={calibration!r} assumes independent rows; use the default calibration."
        )
    if time is not None and dependence == "independent":
        raise ValueError('time allows for serial correlation; leave out dependence="independent".')
    draws = check_resamples(n_resamples) if adaptive or bootstraps else 0
    random_key = as_key(key) if draws else None
    sigma = 1.0 if noise_std is None else number("noise_std", noise_std, above=0)
    searches = adaptive and bootstraps and kernel is None and rank is None

    parts = {name: getattr(null, name, None) for name in ("design", "offset", "weights")}
    require_aligned(x=x, y=y, null=null, time=time, groups=groups, **parts)
    columns = read_x(x)
    values, rounding, y_valid = read_y(y, len(columns.values))
    model = read_null(null, x, values.shape, may_be_fitted=searches)
    fit = model.linearise(columns, values)
    space, responses = project(fit, values, rounding, bounds_leverage=searches)
    if searches:
        is_flat = isinstance(model, Polynomial) and model.degree <= 0
        is_given = isinstance(model, KnownMean)
        covariates = every_view(columns, sees_the_fit=not is_flat, is_given=is_given)
    else:
        covariates = one_kernel(columns, kernel, stop, rank)
    # Only the plain test of one response gains by sharing its compilation with nearby sizes.
    is_padded = values.ndim == 1 and is_plain_cpu_call(covariates, responses)
    (moved,) = recentred(columns)
    covariates = replace(covariates, values=moved.values, is_padded=is_padded)
    size = padded_rows(covariates)

    valid = responses.valid & columns.valid & y_valid & xp.isfinite(sigma)
    resampling: Resampling
    if bootstraps:
        time = date_index(x, y) if time is None else time
        rows, rows_valid = read_rows(columns, time, groups, dependence, size)
        levels = tuple(len(column.levels or ()) for column in columns.columns)
        features = pad(spread_features(covariates.coordinates, levels), size)
        resampling = Bootstrap(as_key(random_key), rows, features, draws, bool(tail_bound))
        valid = valid & rows_valid
    else:
        words = NORMAL if calibration == "normal" else GAUSSIAN
        resampling = EqualVariances(random_key, draws, bool(tail_bound), words)
        if noise_std is not None:
            responses = responses._replace(noise_std=xp.clip(sigma / responses.unit, 1e-12, 1e12))
    padded = responses._replace(residuals=pad(responses.residuals, size), valid=valid)
    result = analyse(covariates, space, padded, resampling, shares_space=fit.link is None)

    response, link = str(getattr(y, "name", None) or "y"), getattr(model, "link", "identity")
    names = Names(moved.columns, response, link, covariates.basis.views if covariates.basis else ())
    label: Calibration = "conservative" if tail_bound and draws else "exact"
    return replace(
        result,
        calibration=label if calibration == "gaussian" and fit.link is None else "approximate",
        method=f"Kernel descent test, {resampling.words}",
        hypothesis=f"the mean of {response} {model.words.format(x=names.covariates)}",
        n_resamples=draws or None,
        names=names,
        one_variance=result.valid & (not bootstraps),
        ignored_noise_std=noise_std is not None and bootstraps,
        tail_bound=bool(tail_bound),
    )

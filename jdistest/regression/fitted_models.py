"""Check a model that statsmodels has fitted. Its results are known by their interface."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from jdistest.core.checks import Key
from jdistest.core.execution import AnyArray, PyTree, static
from jdistest.core.numerics import epsilon
from jdistest.core.points import Columns
from jdistest.regression.events import count_events
from jdistest.regression.kernel_test import regression_test
from jdistest.regression.links import FAMILIES, LINKS, separates
from jdistest.regression.model_data import on_its_rows, own_variables
from jdistest.regression.nulls import Fit, Link
from jdistest.regression.projection import null_space
from jdistest.regression.result import RegressionResult
from jdistest.regression.rows import Dependence

LEAST_SQUARES = ("OLS", "WLS")
DISCRETE = ("Logit", "Probit", "Poisson", "NegativeBinomial", "NegativeBinomialP")
COUNTING = ("Binomial", "Poisson", "NegativeBinomial")  # families
MAX_REPEATED_ROWS = 10**7
LEAST_MEAN = 1e-15  # statsmodels' variances stop just below it


class Estimated(PyTree):
    """A fit to these rows, as its own software linearises it."""

    fit: Fit
    words: str = static()
    link: str = static()

    def linearise(self, x: Columns, y: AnyArray) -> Fit:
        return self.fit


def check_model(
    fitted: Any,
    *,
    x: ArrayLike | str | list[str] | None = None,
    time: ArrayLike | str | None = None,
    groups: ArrayLike | str | None = None,
    dependence: Dependence = "auto",
    n_resamples: int = 9999,
    key: Key,
) -> RegressionResult:
    """Test whether a fitted statsmodels model gets the mean right, and say where it does not.

    This is ``regression_test`` with the model as the null, allowing for its estimation.

    Args:
        fitted: the result of OLS, WLS, GLM, Logit, Probit, Poisson or a negative binomial, with or
            without a formula, weights, an offset, binomial trials or dropped rows.
        x: the covariates to look along, or their names in the formula's data; they need not be in
            the model. By default its own.
        time: each row's time, or the name of that column in the formula's data.
        groups: a cluster's label for each row, or the name of that column in the formula's data.
            By default the clusters of the model's covariance, if it has any.
        dependence: as for ``regression_test``. HAC standard errors make it "serial".
        n_resamples: the most draws from the null.
        key: a JAX key or an integer seed.

    Returns:
        A ``RegressionResult`` with the ``pvalue``, ``covariate_pvalues``, the ``fitted`` departure,
        and the ``dependence`` that was assumed.

    Raises:
        ValueError: for other models, penalised or constrained fits, fits that did not converge or
            that separate the data, two-way dependence, and frequency weights that are not whole or
            that total more than ten million.

    Examples:
        >>> import statsmodels.api as sm
        >>> engel = sm.datasets.engel.load_pandas().data
        >>> fit = sm.OLS.from_formula("foodexp ~ income", engel).fit()
        >>> bool(jd.check_model(fit, key=0).rejects())
        False

    References:
        - Stute and Zhu, "Model checks for generalized linear models" (2002).
        - Nearest equivalent: R's ``mgcv::gam`` with a smooth for each covariate, or
          ``DHARMa::testQuantiles``.
    """
    import pandas as pd  # statsmodels needs it

    kind, model = _kind(fitted), fitted.model
    weights, repeats = _weights(model, kind)
    # Rows without weight say nothing, and a frequency stands for that many rows.
    rows = np.repeat(np.arange(len(weights)), repeats * (weights > 0))
    null = _estimated(fitted, kind, weights[rows], rows)

    covariance = getattr(fitted, "cov_type", "").lower()
    if groups is None and covariance == "cluster":
        groups = np.asarray(fitted.cov_kwds["groups"])
    if groups is None and dependence == "auto" and covariance.endswith("groupsum"):
        raise ValueError(
            "the model's standard errors allow dependence both across units and over time; pass "
            "as groups whichever matters more, or blocks of consecutive times."
        )
    if groups is not None:
        labels = on_its_rows("groups", groups, model)
        if labels.shape[1] > 1:
            raise ValueError(
                f"the rows are clustered in {labels.shape[1]} ways; pass the coarsest as groups."
            )
        groups = labels.iloc[rows, 0].to_numpy()
    elif (
        dependence == "auto" and time is None and repeats.max() > 1
    ):  # the copies of a row are no series
        dependence = "independent"
    elif dependence == "auto" and covariance in ("hac", "hac-panel", "nw-panel"):
        dependence = "serial"

    name = np.ravel(model.endog_names)[0]
    response = pd.Series(np.asarray(model.endog, float), model.data.row_labels, name=name)
    covariates = own_variables(model) if x is None else on_its_rows("x", x, model)
    index = response.index[rows]
    return regression_test(
        covariates.set_axis(response.index).iloc[rows],
        response.iloc[rows],
        null=null,
        time=None if time is None else on_its_rows("time", time, model).iloc[rows].set_axis(index),
        groups=groups,
        dependence=dependence,
        n_resamples=n_resamples,
        key=key,
    )


def _kind(fitted: Any) -> str:
    if hasattr(fitted, "endog") and hasattr(fitted, "fit"):
        raise ValueError("fitted is a model that has not been fitted; pass model.fit().")
    kind, result = type(getattr(fitted, "model", fitted)).__name__, type(fitted).__name__
    if "Regularized" in result or result.startswith("L1") or hasattr(fitted, "regularized"):
        kind = f"penalised {kind}"
    elif hasattr(fitted, "results_constrained"):
        kind = f"constrained {kind}"
    if kind not in (*LEAST_SQUARES, "GLM", *DISCRETE) or not hasattr(fitted, "params"):
        raise ValueError(
            f"check_model cannot handle this {kind}; it takes statsmodels' OLS, WLS, GLM, Logit, "
            "Probit, Poisson and NegativeBinomial. Test any other model's predictions on held-out "
            "rows, with regression_test(x, y, null=predictions), and groups= if they are clustered."
        )
    if fitted.model.endog is None:
        raise ValueError("the model's data have been removed; fit it again.")
    if np.ndim(fitted.model.endog) != 1:
        raise ValueError("check_model takes a model of one response; fit each alone.")
    return kind


def _weights(model: Any, kind: str) -> tuple[np.ndarray, np.ndarray]:
    """Each row's precision, and how many rows it stands for."""
    ones = np.ones(len(model.endog))
    if kind != "GLM":
        return ones * getattr(model, "weights", 1), ones.astype(int)
    repeats = np.asarray(model.freq_weights)
    if (repeats % 1).any() or repeats.sum() > MAX_REPEATED_ROWS:
        raise ValueError(
            f"freq_weights must be whole numbers that total at most {MAX_REPEATED_ROWS:,}; "
            "if they are precisions, fit the model with var_weights."
        )
    return ones * model.var_weights * model.n_trials, repeats.astype(int)


class _Family(NamedTuple):
    name: str
    link: str
    mean: Callable[[AnyArray], AnyArray]  # of the predictor
    slope: Callable[[AnyArray], AnyArray]
    variance: Callable[[AnyArray], AnyArray]  # of the mean


def _family(fitted: Any, kind: str) -> _Family:
    model = fitted.model
    if kind == "GLM":
        family, link = model.family, model.family.link
        names = type(family).__name__, type(link).__name__.lower()
        return _Family(*names, link.inverse, link.inverse_deriv, family.variance)
    if kind.startswith("Negative"):
        alpha = np.asarray(fitted.params)[-1] if len(fitted.params) > model.exog.shape[1] else 1
        is_general = kind.endswith("P")
        power = model.parameterization + 1 if is_general else 2 - (model.loglike_method == "nb1")
        return _Family(
            "NegativeBinomial", "log", np.exp, np.exp, lambda m: m + max(alpha, 0) * m**power
        )
    name, link = {
        "Logit": ("Binomial", "logit"),
        "Probit": ("Binomial", "probit"),
        "Poisson": ("Poisson", "log"),
    }.get(kind, ("Gaussian", "identity"))
    sd = FAMILIES[name.lower()].sd
    return _Family(name, link, LINKS[link].mean, LINKS[link].slope, lambda mean: sd(mean) ** 2)


def _estimated(fitted: Any, kind: str, weights: np.ndarray, rows: np.ndarray) -> Estimated:
    model, family = fitted.model, _family(fitted, kind)
    y, design = np.asarray(model.endog, float)[rows], np.asarray(model.exog, float)[rows]
    predictor = design @ np.asarray(fitted.params, float)[: design.shape[1]]
    for name in ("offset", "exposure"):  # the exposure is kept as its logarithm
        if (shift := getattr(model, name, None)) is not None:
            predictor += np.broadcast_to(shift, model.endog.shape)[rows]
    highest = 1.0 if family.name == "Binomial" else np.inf
    with np.errstate(all="ignore"):
        mean, slope = family.mean(predictor), family.slope(predictor)
        if family.name in COUNTING:
            mean = np.clip(mean, LEAST_MEAN, highest - LEAST_MEAN)
        link = Link(np.sqrt(family.variance(mean) / weights), slope, predictor)
    rounding = epsilon(model.exog)
    if kind not in LEAST_SQUARES:
        _require_converged(fitted, kind, family.name, y, Fit(mean, design, rounding, True, link))
    events = None
    if family.name in COUNTING:
        events = count_events(y, mean, slope / link.sd, weights, highest)
    called = f"{family.name} GLM" if kind == "GLM" else f"{kind} model"
    fit = Fit(mean, design, rounding, True, link, events)
    return Estimated(fit, f"follows the {called}", family.link)


def _require_converged(fitted: Any, kind: str, family: str, y: np.ndarray, fit: Fit) -> None:
    """One more step of scoring must change next to nothing."""
    sd, slope, _ = cast(Link, fit.link)
    residuals, gain = (y - fit.mean) / sd, slope / sd
    if is_close := np.isfinite(residuals * gain).all():
        basis = null_space(fit.design, fit.rounding)[0].basis
        change = slope * (basis @ np.linalg.lstsq(basis * gain[:, None], residuals)[0])
        highest = 1.0 if family == "Binomial" else np.inf
        if family != "Gaussian" and separates(y, fit.mean, change, highest):
            raise ValueError(
                f"the {kind} fit has not converged. If a larger maxiter does not help, a term "
                "separates the data, as when y is 0 throughout one level; drop it, or merge rare "
                "levels."
            )
        # Within half a standard error, or else within rounding.
        allowed = 0.25 * (residuals**2).mean() + ((1e-9 * fit.mean / sd) ** 2).sum()
        is_close = ((change / sd) ** 2).sum() <= allowed
    if kind.startswith("Negative"):  # some solve other equations than scoring does
        is_close = is_close or (np.isfinite(gain).all() and fitted.mle_retvals["converged"])
    if not is_close:
        raise ValueError(
            f"the {kind} fit has not converged, or is constrained or penalised; fit it freely, "
            "with a larger maxiter."
        )

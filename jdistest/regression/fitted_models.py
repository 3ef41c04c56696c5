"""Check a model that statsmodels has fitted. Its results are known by their interface."""

import re
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jdistest.core.checks import Key
from jdistest.core.execution import AnyArray, PyTree, static
from jdistest.core.points import Columns
from jdistest.regression.dependence import Dependence
from jdistest.regression.events import count_events
from jdistest.regression.glm import SETTLED
from jdistest.regression.kernel_test import regression_test
from jdistest.regression.links import FAMILIES, LINKS, SATURATING_LINKS
from jdistest.regression.nulls import Fit, Link
from jdistest.regression.projection import null_space
from jdistest.regression.result import RegressionResult

LEAST_SQUARES = ("OLS", "WLS")
DISCRETE = ("Logit", "Probit", "Poisson", "NegativeBinomial", "NegativeBinomialP")
MAX_REPEATED_ROWS = 10**7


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
    x: ArrayLike | None = None,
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
        x: the covariates to look along, which need not be in the model. By default its own.
        groups: a cluster's label for each row, or the name of that column in the formula's data.
            By default the clusters of the model's covariance, if it has any.
        dependence: as for ``regression_test``.
        n_resamples: the most draws from the null.
        key: a JAX key or an integer seed.

    Returns:
        ``pvalue``, ``covariate_pvalues``, the ``fitted`` departure, and the ``dependence`` assumed.

    Reference: Stute and Zhu, "Model checks for generalized linear models" (2002). Nearest
    equivalent: R's ``mgcv::gam`` with a smooth for each covariate, or ``DHARMa::testQuantiles``.

    >>> import statsmodels.api as sm
    >>> engel = sm.datasets.engel.load_pandas().data
    >>> bool(jd.check_model(sm.OLS.from_formula("foodexp ~ income", engel).fit(), key=0).rejects())
    False
    """
    import pandas as pd  # statsmodels needs it

    model, kind = getattr(fitted, "model", None), _kind(fitted)
    y, design = np.asarray(model.endog, float), np.asarray(model.exog, float)
    weights, repeats = _weights(model, kind)
    # Rows without weight say nothing, and a frequency stands for that many rows.
    rows = np.repeat(np.arange(len(y)), repeats * (weights > 0))
    if isinstance(groups, str):
        if groups not in getattr(model.data, "frame", ()):
            raise ValueError(
                f"groups={groups!r} is no column of the formula's data; pass the labels."
            )
        groups = model.data.frame[groups]
    if groups is None and getattr(fitted, "cov_type", "") == "cluster":
        groups = np.asarray(fitted.cov_kwds["groups"])
    if dependence == "auto" and groups is None and getattr(fitted, "cov_type", "").upper() == "HAC":
        dependence = "serial"

    index = pd.RangeIndex(len(y)) if model.data.row_labels is None else model.data.row_labels
    response = pd.Series(y, index, name=_response_name(model)).iloc[rows]
    covariates = _own_variables(model) if x is None else _on_its_rows("x", x, model)
    covariates = covariates.set_axis(index).iloc[rows]
    labels = (
        None if groups is None else _on_its_rows("groups", groups, model).iloc[rows].squeeze(axis=1)
    )
    null = _estimated(fitted, kind, y, design, weights, rows)
    options: dict[str, Any] = {"dependence": dependence, "n_resamples": n_resamples, "key": key}
    return regression_test(
        covariates,
        response,
        null=null,
        groups=labels if labels is None else labels.to_numpy(),
        **options,
    )


def _kind(fitted: Any) -> str:
    if hasattr(fitted, "endog") and hasattr(fitted, "fit"):
        raise ValueError("fitted is a model that has not been fitted; pass model.fit().")
    kind, result = type(getattr(fitted, "model", fitted)).__name__, type(fitted).__name__
    if "Regularized" in result or result.startswith("L1"):
        kind = f"penalised {kind}"
    if kind not in (*LEAST_SQUARES, "GLM", *DISCRETE) or not hasattr(fitted, "params"):
        raise ValueError(
            f"check_model cannot handle a {kind}; it takes statsmodels' {', '.join(LEAST_SQUARES)}, "
            f"GLM, {', '.join(DISCRETE[:-1])}. Test any other model's predictions on held-out "
            "rows, with regression_test(x, y, null=predictions)."
        )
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


def _estimated(
    fitted: Any, kind: str, y: np.ndarray, design: np.ndarray, weights: np.ndarray, rows: np.ndarray
) -> Estimated:
    model, params = fitted.model, np.asarray(fitted.params, float)
    predictor = design @ params[: design.shape[1]]
    predictor = predictor + sum(
        each for name in ("offset", "exposure") if (each := getattr(model, name, None)) is not None
    )
    if kind == "GLM":
        family, link = type(model.family).__name__, type(model.family.link).__name__.lower()
        mean, slope = (
            model.family.link.inverse(predictor),
            model.family.link.inverse_deriv(predictor),
        )
        variance = model.family.variance
    else:
        link = {"Logit": "logit", "Probit": "probit"}.get(
            kind, "identity" if kind in LEAST_SQUARES else "log"
        )
        family = {"identity": "Gaussian", "log": "Poisson"}.get(link, "Binomial")
        mean, slope = LINKS[link].mean(predictor), LINKS[link].slope(predictor)
        variance = FAMILIES[family.lower()].variance
        if kind.startswith("Negative"):
            power = (
                getattr(model, "parameterization", 0) + 1
                if kind.endswith("P")
                else 2 - (model.loglike_method == "nb1")
            )
            alpha = params[-1] if len(params) > design.shape[1] else 1
            variance = (
                np.polynomial.Polynomial([0, 1]) + alpha * np.polynomial.Polynomial([0, 1]) ** power
            )
    y, design, mean, slope, predictor, weights = (
        each[rows] for each in (y, design, mean, slope, predictor, weights)
    )
    sd = np.sqrt(np.maximum(variance(mean), 1e-18 * (family == "Binomial")) / weights)
    _require_converged(fitted, kind, link, (y - mean) / sd, design, slope / sd)
    events = None
    if family in ("Binomial", "Poisson", "NegativeBinomial"):
        growth = (variance(mean * (1 - 1e-6)) - variance(mean)) / (-1e-6 * mean)
        events = count_events(
            y, mean, sd**2, growth, weights, 1.0 if family == "Binomial" else np.inf
        )
    fit = Fit(mean, design, 0.0, True, Link(sd, slope, predictor), events)
    return Estimated(fit, f"follows the {f'{family} ' * (kind == 'GLM')}{kind} model", link)


def _require_converged(
    fitted: Any, kind: str, link: str, residuals: np.ndarray, design: np.ndarray, gain: np.ndarray
) -> None:
    """One more step of scoring must change next to nothing."""
    basis = null_space(design, 0.0, False)[0].basis
    step = basis @ np.linalg.lstsq(basis * gain[:, None], residuals)[0]
    separates = link in SATURATING_LINKS and abs(step).max() > 5 * SETTLED
    # Some negative binomials solve other equations than scoring does.
    is_off = (
        not kind.startswith("Negative")
        and ((gain * step) ** 2).sum() > 0.25 * (residuals**2).mean() + 1e-18 * (gain**2).sum()
    )
    if separates or is_off or not getattr(fitted, "mle_retvals", {}).get("converged", True):
        raise ValueError(
            f"the {kind} fit has not converged, or is constrained or penalised. If a term separates "
            "the data, as when y is the same throughout one level, drop it or merge rare levels."
        )


def _response_name(model: Any) -> str:
    names = model.endog_names
    return re.sub(r"\[.*", "", names if isinstance(names, str) else names[0])


def _own_variables(model: Any) -> Any:
    """The columns that the formula names, as they were before any transformation; or the design's."""
    import pandas as pd

    design = pd.DataFrame(np.asarray(model.exog), columns=model.exog_names[: model.exog.shape[1]])
    chosen = design.loc[:, design.nunique() > 1]
    if isinstance(formula := getattr(model, "formula", None), str):
        terms, frame = formula.partition("~")[2], pd.DataFrame(model.data.frame)
        named = [c for c in frame if re.search(rf"(?<![\w.]){re.escape(str(c))}(?![\w(])", terms)]
        if named:
            chosen = _on_its_rows("the formula's data", frame[named], model)
            factors = [c for c in named if re.search(rf"\bC\(\s*{re.escape(str(c))}\b", terms)]
            chosen = chosen.astype(dict.fromkeys(factors, "category"))
    if chosen.empty:
        raise ValueError("the model has no covariate; pass those to look along as x.")
    return chosen


def _on_its_rows(name: str, values: Any, model: Any) -> Any:
    """A data frame of the rows that the model was fitted to, by index or else by position."""
    import pandas as pd

    n, kept = len(model.endog), model.data.row_labels
    if hasattr(values, "columns") and not hasattr(values, "index"):
        values = pd.DataFrame({column: values[column].to_numpy() for column in values.columns})
    elif hasattr(values, "iloc") and kept is not None and values.index.is_unique:
        if not kept.isin(values.index).all():
            raise ValueError(
                f"{name} lacks rows that the model has; give it the index of the model's data."
            )
        values = values.loc[kept]
    table = pd.DataFrame(values)
    if isinstance(table.columns, pd.RangeIndex):
        table.columns = [name] if table.shape[1] == 1 else [f"{name}[:, {j}]" for j in table]
    dropped = list(getattr(model.data, "missing_row_idx", None) or [])
    if len(table) == n + len(dropped):
        return table.iloc[np.delete(np.arange(len(table)), dropped)]
    if len(table) != n:
        raise ValueError(
            f"{name} has {len(table):,} rows, but the model was fitted to {n:,}; give one for each."
        )
    return table

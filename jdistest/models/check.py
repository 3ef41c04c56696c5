"""Can this model be trusted? Its mean is tested first, and then the rest on what that leaves."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from inspect import unwrap
from typing import Any, get_args

import jax
import numpy as np
from numpy.typing import ArrayLike

from jdistest.core.calibration import check_resamples
from jdistest.core.checks import Key, as_key, one_of, poison, require
from jdistest.core.data import Labels
from jdistest.core.entry import entry_point
from jdistest.core.execution import AnyArray, bucket, dispatch, to_numpy, xp
from jdistest.core.loops import map_batch
from jdistest.core.points import require_aligned
from jdistest.core.results import LEVEL, rejects
from jdistest.core.samplers import split_key
from jdistest.models import fitted as read
from jdistest.models.aspects import ASPECTS, DEPENDENCE, MEAN, most_draws
from jdistest.models.examination import Examination, Plan, Rows, examine, read_covariates
from jdistest.models.given import Given, is_given, read_given
from jdistest.models.model import Estimated
from jdistest.models.noise import drawn_noise, normal_noise
from jdistest.models.result import ModelCheck
from jdistest.models.standard_errors import error_ratio
from jdistest.models.wording import Words
from jdistest.regression.glm import GLM
from jdistest.regression.inputs import read_y
from jdistest.regression.kernel_test import regression_test
from jdistest.regression.result import RegressionResult
from jdistest.regression.rows import Dependence

UNKNOWN_FIT = "If the model was fitted to these rows, the check is conservative."


@entry_point
def check_model(
    fitted: Any,
    *,
    aspects: str | Collection[str] | None = None,
    y: ArrayLike | None = None,
    x: ArrayLike | str | list[str] | None = None,
    time: ArrayLike | str | None = None,
    groups: ArrayLike | str | None = None,
    dependence: Dependence = "auto",
    n_resamples: int = 9999,
    key: Key,
) -> ModelCheck:
    """Test a model as it was fitted, and say where it fails, whether that matters, and what to try.

    It tests the mean, spread, shape, zeros, outlying rows, and dependence between neighbouring rows
    or within groups, as far as the fit assumes them: robust standard errors, say, allow any spread.

    Args:
        fitted: a statsmodels result: least squares, a GLM, GEE or GAM, a mixed linear model, or a
            binary, count, zero-inflated, hurdle, beta, ordinal or multinomial model. With ``y``,
            it may be a SciPy, NumPyro or Distrax distribution with parameters for each row,
            ``Simulations``, or a ``GLM``, which is then fitted.
        aspects: one or more of "mean", "spread", "shape", "zeros", "outliers" and "dependence".
            By default all that apply.
        y: ``(..., n)``, the response, unless the model holds it. Leading axes are separate data
            sets.
        x: the covariates to look along, or their names in the formula's data; they need not be in
            the model. By default its own.
        time: each row's time, or the name of that column in the formula's data.
        groups: a cluster's label for each row, or the name of that column in the formula's data.
            By default the model's own. The test of the mean allows any dependence within them.
        dependence: as for ``regression_test``. "serial", which HAC standard errors imply, leaves
            only the mean to test, and "independent" leaves out dependence.
        n_resamples: the most draws from the model.
        key: a JAX key or an integer seed.

    Returns:
        A ``ModelCheck`` with the ``pvalue`` of the whole model, the leading ``aspect`` and the
        ``aspect_pvalues``.

    Raises:
        ValueError: for other models, penalised or constrained fits, fits that did not converge or
            that separate the data, crossed clusters, frequency weights that are not whole or that
            total more than ten million, draws of the wrong shape, and a response outside the
            model's support. Traced input gives ``valid=False`` instead.

    Examples:
        >>> import statsmodels.api as sm
        >>> engel = sm.datasets.engel.load_pandas().data
        >>> fit = sm.OLS.from_formula("foodexp ~ income", engel).fit()
        >>> jd.check_model(fit, key=0).aspect
        'spread'

    References:
        - Stute and Zhu, "Model checks for generalized linear models" (2002).
        - Cox and Snell, "A general definition of residuals" (1968).
        - Nearest equivalent: R's ``DHARMa``.
    """
    dependence = one_of("dependence", dependence, get_args(Dependence))
    n_resamples, key = check_resamples(n_resamples), as_key(key)
    choose = partial(_chosen, aspects, dependence)
    holds_y = not (is_given(fitted) or isinstance(fitted, GLM))
    if holds_y:
        analysis = read.of_statsmodels(fitted, x, time, groups, dependence)
    if holds_y != (y is None):
        raise ValueError("the model holds its response; leave out y." if holds_y else "pass y too.")
    if is_given(fitted):
        return _check_given(fitted, y, x, time, groups, choose(ASPECTS), n_resamples, key)
    if not holds_y:
        analysis = read.of_glm(fitted, y, x, time, groups, dependence)
    offered = tuple(each for each in analysis.aspects if each != MEAN or analysis.x is not None)
    return _check_fitted(analysis, choose(offered), n_resamples, key)


def _chosen(wanted: Any, dependence: Dependence, assumed: tuple[str, ...]) -> tuple[str, ...]:
    kept = {"serial": [MEAN], "independent": {*ASPECTS} - {DEPENDENCE}}.get(dependence, ASPECTS)
    offered = tuple(each for each in assumed if each in kept)
    names = [wanted] if isinstance(wanted, str) else offered if wanted is None else wanted
    chosen = tuple(
        each for each in offered if each in [one_of("aspects", k, ASPECTS) for k in names]
    )
    if not chosen:
        raise ValueError(
            f"this fit leaves {', '.join(offered) or 'nothing'} to test"
            + ("." if MEAN in offered else "; it has no covariate, so for its mean pass x.")
        )
    return chosen


def _check_fitted(
    analysis: read.Analysis, aspects: tuple[str, ...], n_resamples: int, key: jax.Array
) -> ModelCheck:
    model, n = analysis.model, len(analysis.model.y)
    test = None if analysis.x is None else _test_mean(analysis, n_resamples, key)
    groups = analysis.own_groups if analysis.groups is None else analysis.groups
    words = _words(analysis.name, analysis.y, family=model.family, notes=analysis.notes)
    pvalues, shares = np.ones(len(ASPECTS)), np.isin(ASPECTS, aspects) / len(aspects)
    seen, ratio, searched = None, None, tuple(each for each in aspects if each != MEAN)
    if searched and not model.is_exact:
        rows, columns = read_covariates(analysis.y, analysis.x, analysis.time, groups)
        words, levels = words._replace(columns=columns), tuple(len(c.levels or ()) for c in columns)
        departure: Any = 0
        if test is not None and test.rejects() and not model.categories:
            departure = test.fitted
        noise = model.noise(departure, bucket(n, 32, doubling_to=128))
        plan = Plan(
            aspects, searched, model.estimates, levels, most_draws(n_resamples, n), model.crowding
        )
        beside = model.beside_effects if analysis.groups is None else None
        seen = examine(_own(key), plan, noise, np.asarray(analysis.y, float), rows, beside)
        shares = np.asarray(seen.shares)
        pvalues = _adjusted(seen.pvalues, 1 - shares[0])
    if test is not None and MEAN in aspects:
        # A model of independent rows is wrong whether they trend or drift.
        is_independent = seen is not None and DEPENDENCE in aspects and pvalues[-1] > LEVEL
        own = (test.independent_pvalue if is_independent else None) or test.pvalue
        pvalues[0] = _adjusted(own, 1 if seen is None else shares[0])
    if seen is not None and rejects(pvalues.min(), LEVEL):
        ratio = error_ratio(model, seen, analysis.is_robust)
    check = _result(aspects, pvalues, shares, seen, words, n_resamples)
    if test is None:
        return replace(check, error_ratio=ratio)
    drawn = test.n_drawn if seen is None or pvalues.argmin() == 0 else check.n_drawn
    check = replace(check, statistic=test.statistic, null_quantiles=test.null_quantiles)
    return replace(check, mean_test=test, error_ratio=ratio, n_drawn=drawn)


def _test_mean(analysis: read.Analysis, n_resamples: int, key: jax.Array) -> RegressionResult:
    """Of a response in categories, that of the one that is most clearly wrong."""
    model, y = analysis.model, analysis.y
    parts = [(y if model.beside_effects is None else 0 * y + model.y, model.fit)]
    if model.categories:
        named = model.categories.items()
        parts = [((0 * y + own).rename(f"{y.name} = {k}"), fit) for k, (own, fit) in named]
    options = {"time": analysis.time, "groups": analysis.groups, "dependence": analysis.dependence}
    nulls = (
        (own, Estimated(fit, f"follows the {analysis.name}", model.link)) for own, fit in parts
    )
    run = unwrap(regression_test)  # whose result stays in NumPy
    tests = (
        run(analysis.x, own, null=null, n_resamples=n_resamples, key=key, **options)
        for own, null in nulls
    )
    test = min(map(to_numpy, tests), key=lambda each: each.pvalue)
    pvalue, independent = jax.tree.map(
        lambda p: _adjusted(p, 1 / len(parts)), (test.pvalue, test.independent_pvalue)
    )
    return replace(test, pvalue=pvalue, independent_pvalue=independent)


def _adjusted(pvalue: AnyArray, share: AnyArray | float) -> np.ndarray:
    """Šidák's, for a test that has this share of the level beside nearly independent ones."""
    return np.array(1 - (1 - np.asarray(pvalue, float)) ** (1 / max(float(share), 1e-9)))


def _check_given(
    model: Any,
    y: Any,
    x: Any,
    time: Any,
    groups: Any,
    aspects: tuple[str, ...],
    n_resamples: int,
    key: jax.Array,
) -> ModelCheck:
    """Its draws judge its mean too, since they may depend on each other in any way."""
    require_aligned(x=x, y=y, time=time, groups=groups)
    rows, columns = read_covariates(y, x, time, groups)
    values, _, valid = read_y(y, len(rows.x))
    given = read_given(model, values, _own(key), n_resamples)
    count = most_draws(n_resamples, len(rows.x)) if given.draws is None else given.draws.shape[-2]
    plan = Plan(aspects, aspects, (), tuple(len(each.levels or ()) for each in columns), count)
    seen = to_numpy(_each_given(key, given, values, rows, plan))
    words = _words("model", y, columns=columns, notes=(UNKNOWN_FIT,))
    check = _result(aspects, seen.pvalues, seen.shares, seen, words, count)
    valid = xp.broadcast_to(valid & given.valid & rows.valid, values.shape[:-1])
    return poison(replace(check, calibration="exact", valid=xp.ones_like(valid)), valid)


@dispatch("plan", host=lambda _, __, y, *___: y.ndim == 1)
def _each_given(key: jax.Array, given: Given, y: AnyArray, rows: Rows, plan: Plan) -> Examination:
    shared: Any = given.draws if given.draws is not None and given.draws.ndim == 2 else None

    def one(item: tuple[AnyArray, Any, Any, Any]) -> Examination:
        y, draws, scores, mean = item
        if scores is None:
            noise = drawn_noise(y, shared if draws is None else draws)
        else:
            noise = normal_noise(
                scores, mean, xp.ones_like(mean), np.zeros((len(y), 0)), False, len(y)
            )
        return examine(key, plan, noise, y, rows)

    items = y, given.draws if shared is None else None, given.scores, given.mean
    return map_batch(one, items, y.shape[:-1], 8 * y.shape[-1] * min(plan.n_resamples, 999))


def _own(key: jax.Array) -> jax.Array:
    return split_key(key, 1, stream=1)[0]


def _words(model: str, y: Any, **more: Any) -> Words:
    index = getattr(y, "index", None)
    labels = Labels(np.asarray(index)) if hasattr(index, "equals") else None
    return Words(model, str(getattr(y, "name", None) or "y"), rows=labels, **more)


def _result(
    aspects: tuple[str, ...],
    pvalues: AnyArray,
    shares: AnyArray,
    seen: Examination | None,
    words: Words,
    n_resamples: int,
) -> ModelCheck:
    require(
        shares.max(axis=-1) > 0,
        pvalues[..., 0],
        lambda _: f"this model leaves no {' or '.join(aspects)} to test.",
    )
    return ModelCheck(
        statistic=np.zeros(()) if seen is None else seen.ranked.strengths.max(axis=-1),
        pvalue=pvalues.min(axis=-1),
        calibration="approximate",
        method="Model check",
        hypothesis=f"{words.response} follows the {words.model}",
        n_resamples=n_resamples,
        n_drawn=None if seen is None else seen.ranked.n_drawn,
        pvalues=pvalues,
        shares=shares,
        seen=seen,
        aspects=aspects,
        words=words,
    )

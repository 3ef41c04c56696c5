import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import curve_fit
from scipy.special import expit, ndtr

import jdistest as jd
from tests.reference import regression as reference
from tests.regression import DOSES, by_powers, quick_jit

N = 200
X = np.random.default_rng(0).uniform(-1, 1, N)
DESIGN = np.vander(X, 2)
KERNEL = jd.kernels.Matern(0.5)
# The cheapest call that fits the model, and one that compiles little.
ONE_STEP = {"kernel": KERNEL, "stop": 30, "calibration": "normal"}
MEANS = {
    "logit": expit,
    "probit": ndtr,
    "cloglog": lambda p: -np.expm1(-np.exp(p)),
    "log": np.exp,
    "identity": lambda p: p,
    "inverse": lambda p: 1 / p,
    "sqrt": np.square,
}
FAMILIES = {
    "binomial": (lambda rng, m, w: rng.binomial(w, m) / w, lambda m: m * (1 - m)),
    "poisson": (lambda rng, m, w: rng.poisson(w * m) / w, lambda m: m),
    "gamma": (lambda rng, m, w: rng.gamma(w, m / w), np.square),
    "gaussian": (lambda rng, m, w: rng.normal(m, w**-0.5), np.ones_like),
}


@pytest.mark.parametrize(
    ("family", "link", "params"),
    [
        ("binomial", "logit", (3, -1)),
        ("binomial", "probit", (4, 0)),
        ("binomial", "cloglog", (2, -1)),
        ("binomial", "log", (1, -1.4)),
        ("binomial", "identity", (0.3, 0.45)),
        ("poisson", "log", (4, 3)),
        ("poisson", "identity", (5, 5.5)),
        ("poisson", "sqrt", (1, 2)),
        ("gamma", "log", (5, -12)),
        ("gamma", "inverse", (1, 1.05)),
        ("gamma", "identity", (1, 1.05)),
        ("gaussian", "log", (1, 0)),
        ("gaussian", "identity", (1, 1e6)),
    ],
)
def test_the_fit_solves_the_score_equations(rng, family, link, params):
    (draw, variance), mean_of = FAMILIES[family], MEANS[link]
    offset, weights = 0.1 * rng.random(N), rng.integers(1, 6, N)
    y = draw(rng, mean_of(DESIGN @ params + offset), weights)
    null = jd.GLM(family, link=link, offset=offset, weights=weights)
    expected = reference.glm_mean(DESIGN, y, mean_of, variance, params, offset, weights)
    found = jd.regression_test(X, y, null=null, **ONE_STEP).null_fit
    np.testing.assert_allclose(found, expected, rtol=2e-3, atol=1e-9)


def test_one_step_on_a_logistic_model_matches_the_reference(rng, every_resample):
    y = rng.random(N) < expit(2 * X - 1 + 0.6 * X**2)
    result = jd.regression_test(X, y, null=jd.GLM("binomial"), kernel=KERNEL, stop=100, key=0)
    chances = reference.glm_mean(DESIGN, y, expit, FAMILIES["binomial"][1], (0, 0))
    gram, variance = reference.matern_gram(X, 0.5, 1.5), chances * (1 - chances)
    fit = reference.glm_departure(gram, DESIGN, y, chances, variance, variance, 100)
    np.testing.assert_allclose(result.fitted, fit, atol=0.03 * abs(fit).max())
    expected = reference.bernoulli_pvalue(gram, DESIGN, y, chances, 100, rng, 9999)
    assert 0.02 < expected < 0.9
    found = jd.regression_test(X, y, null=jd.GLM("binomial"), kernel=KERNEL, stop=100, key=0).pvalue
    assert found == pytest.approx(expected, abs=0.03)


def test_a_design_may_have_factors_and_redundant_columns(rng):
    table = pd.DataFrame({"x": X, "site": rng.choice(list("abc"), N)})
    y = rng.poisson(np.exp(X + (table.site == "b")))
    fits = [
        jd.regression_test(table, y, null=jd.GLM("poisson", design), n_resamples=99, key=0).null_fit
        for design in [None, table, table.assign(one=1, again=2 * X)]
    ]
    design = np.column_stack([X, pd.get_dummies(table.site)]).astype(float)
    expected = reference.glm_mean(design, y, np.exp, lambda m: m, np.zeros(4))
    np.testing.assert_allclose(fits, [expected] * 3, rtol=1e-3)


FAR = np.append(X[1:], 40)  # a far row is fitted as certain, and separates nothing
FLAG = np.arange(N) < 20
SOUND = np.random.default_rng(1).random((3, N)) < ndtr(FAR)
SEPARATED = [FAR > 0, SOUND[0] | FLAG, SOUND[0] & ~FLAG, 0 * FAR, 0 * FAR + 1]


def binary_test(y, link):
    null = jd.GLM("binomial", np.c_[np.vander(FAR, 2), FLAG], link=link)
    return jd.regression_test(FAR, y, null=null, **ONE_STEP)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_separation_is_an_error(link):
    assert binary_test(SOUND[0], link).valid
    for y in SEPARATED:
        with pytest.raises(ValueError, match="separates the data"):
            binary_test(y, link)


def test_a_batch_under_jit_agrees_with_single_fits_and_flags_the_failed():
    responses = np.vstack([SOUND, SEPARATED, 2 * SOUND[0]])
    traced = quick_jit(lambda y: binary_test(y, "cloglog"))(responses)
    assert traced.valid.tolist() == [True] * 3 + [False] * 6
    assert np.isnan(traced.pvalue[3:]).all()
    expected = [binary_test(y, "cloglog").z_score for y in SOUND]
    np.testing.assert_allclose(traced.z_score[:3], expected, atol=0.02)


def test_the_response_that_fails_in_a_batch_is_named(rng):
    y = rng.poisson(1, (2, 2, N))
    y[1, 0] = 0
    with pytest.raises(ValueError, match=r"does not converge for y\[1, 0\]"):
        jd.regression_test(X, y, null=jd.GLM("poisson"), **ONE_STEP)


def test_a_gradient_allows_for_the_refit(x64, rng):
    y, direction = rng.gamma(3, np.exp(X)), rng.normal(size=N)

    def z_score(y):
        return jd.regression_test(X, y, null=jd.GLM("gamma"), **ONE_STEP).z_score

    expected = float(z_score(y + 1e-3 * direction) - z_score(y - 1e-3 * direction)) / 2e-3
    assert np.asarray(quick_jit(jax.grad(z_score))(y)) @ direction == pytest.approx(expected, 0.01)


@pytest.mark.parametrize(
    ("make", "y", "message"),
    [
        (lambda: jd.GLM("binomial"), 2, "value 2, but for the binomial family"),
        (lambda: jd.GLM("poisson"), -1, "value -1, but for the poisson family"),
        (lambda: jd.GLM("gamma"), 0, "must be above 0"),
        (lambda: jd.GLM("logistic"), 1, "family must be one of"),
        (lambda: jd.GLM("poisson", link="exp"), 1, "link must be one of"),
        (lambda: jd.GLM("poisson", offset=np.ones(3)), 1, r"offset has shape \(3,\)"),
        (lambda: jd.GLM("poisson", offset=np.full(N, -np.inf)), 1, "offset has the value -inf"),
        (lambda: jd.GLM("poisson", weights=X), 1, "each must be above 0"),
        (lambda: jd.GLM("poisson", DESIGN[1:]), 1, "199 rows"),
    ],
)
def test_bad_input_is_refused(make, y, message):
    with pytest.raises(ValueError, match=message):
        jd.regression_test(X, np.append(np.ones(N - 1), y), null=make(), key=0)


def by_logs(params, dose):
    rise = jax.nn.sigmoid(params["slope"] * (jnp.log(params["middle"]) - jnp.log(dose)))
    return params["low"] + (params["high"] - params["low"]) * rise


@pytest.mark.parametrize("slope", [0.7, 1.5])
@pytest.mark.parametrize(
    "null",
    [
        jd.NonlinearModel(by_powers, np.array([0, 80, 1, 1])),
        jd.NonlinearModel(by_logs, {"low": 0, "high": 80, "middle": 1, "slope": 1}),
    ],
    ids=["powers", "logs"],
)
def test_a_curve_is_fitted_as_by_scipy_though_a_dose_is_zero(rng, null, slope):
    truth = (5, 100, 3, slope)
    y = by_powers(truth, DOSES) + 3 * rng.normal(size=len(DOSES))
    expected = by_powers(curve_fit(lambda d, *p: by_powers(p, d), DOSES, y, truth)[0], DOSES)
    found = jd.regression_test(DOSES, y, null=null, **ONE_STEP).null_fit
    np.testing.assert_allclose(found, expected, atol=0.02)


def decay(params, x):
    return params[0] * jnp.exp(-params[1] * x)


def test_a_curve_under_jit_agrees_and_flags_a_failed_fit(rng):
    x, y = X + 2, 5 * np.exp(-X - 2) + 0.1 * rng.normal(size=(2, N))

    def run(y, start):
        return jd.regression_test(x, y, null=jd.NonlinearModel(decay, start), **ONE_STEP)

    compiled, near = quick_jit(run), np.array([1, 0.1])
    np.testing.assert_allclose(compiled(y, near).z_score[1], run(y[1], near).z_score, atol=0.02)
    for far in [np.array([1.0, 500]), np.array([1.0, -500])]:
        assert not compiled(y, far).valid.any()
        with pytest.raises(ValueError, match="does not converge"):
            run(y[0], far)


def test_rounding_in_a_curve_is_no_evidence(rng, precision):
    null = jd.NonlinearModel(decay, [1.0, 0.0])
    assert jd.regression_test(X, 3 * np.exp(-X), null=null, **ONE_STEP).pvalue == 1
    y = 1e7 * np.exp(-1e-6 * X) + 0.1 * rng.normal(size=N)
    if precision is np.float64:
        assert jd.regression_test(X, y, null=null, **ONE_STEP).pvalue > 0.05
    else:
        with pytest.raises(ValueError, match="jax_enable_x64"):
            jd.regression_test(X, y, null=null, **ONE_STEP)


def test_a_curve_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match=r"function returned the shape \(3,\)"):
        jd.regression_test(X, X, null=jd.NonlinearModel(lambda p, x: p, np.ones(3)), key=0)


@pytest.mark.parametrize("options", [{}, {"groups": np.arange(N) // 5}], ids=["series", "clusters"])
def test_the_default_traces_with_strict_types(precision, options):
    def run(x, y):
        return jd.regression_test(x, y, null=jd.GLM("poisson"), key=0, **options)

    assert jax.eval_shape(run, np.c_[X, X**2], X).covariate_pvalues.dtype == precision

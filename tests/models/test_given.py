"""Models that come as distributions or as draws."""

import jax
import numpy as np
import numpyro.distributions as numpyro
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import jdistest as jd
from tests.wording import said

distrax = pytest.importorskip("distrax")  # it does not install on Python 3.15

N = 120
X = np.random.default_rng(1).uniform(-1, 1, N)
RATES = np.exp(1 + X).astype(np.float32)
COUNTS = {
    "SciPy": stats.poisson(RATES),
    "NumPyro": numpyro.Poisson(RATES),
    "draws": jd.Simulations(np.random.default_rng(2).poisson(RATES, (199, N))),
    "a frame of draws": jd.Simulations(
        pd.DataFrame(np.random.default_rng(2).poisson(RATES, (199, N)))
    ),
}
AMOUNTS = {
    "SciPy": stats.norm(RATES, 2),
    "SciPy's new kind": stats.Normal(mu=RATES, sigma=2),
    "Distrax": distrax.Normal(RATES, 2),
    "one event": numpyro.Normal(RATES, 2).to_event(1),
}


def check(model, y, **options):
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        return jd.check_model(model, y=y, **{"x": X, "n_resamples": 199, "key": 0} | options)


@pytest.mark.parametrize("name", COUNTS)
def test_counts(name, rng):
    ys = [
        rng.poisson(RATES),
        rng.poisson(RATES * np.exp(1.5 * X**2 - 0.5)),
        rng.poisson(RATES * rng.gamma(2, 0.5, N)),
        rng.poisson(RATES) + 30 * (np.arange(N) == 5),
    ]
    found = [check(COUNTS[name], y) for y in ys]
    assert found[0].pvalue > 0.01
    assert [each.aspect for each in found[1:]] == ["mean", "spread", "outliers"]
    assert "Row 5 has" in said(found[3])
    assert "conservative" in said(found[0])


@pytest.mark.parametrize("name", AMOUNTS)
def test_amounts(name, rng):
    noises = rng.normal(0, 2, N), rng.normal(0, 1, N), 2 * stats.zscore(rng.exponential(size=N))
    found = [check(AMOUNTS[name], RATES + each) for each in noises]
    assert [each.aspect for each in found] == [None, "spread", "shape"]
    assert "zeros" not in found[0].aspect_pvalues


def test_a_distribution_without_a_mean(rng):
    assert check(stats.cauchy(X), X + rng.standard_cauchy(N)).aspect is None
    assert check(stats.cauchy(X), 2 + X + rng.standard_cauchy(N)).aspect == "mean"


def test_categories_and_large_amounts_are_read(rng):
    logits = np.outer(X, [0, 1, -1]).astype(np.float32)
    assert (
        check(numpyro.Categorical(logits=logits), rng.gumbel(logits).argmax(axis=1)).pvalue > 0.01
    )
    assert check(numpyro.Normal(5e7 + 1e6 * X, 1e6), rng.normal(5e7 + 1e6 * X, 1e6)).pvalue > 0.01


def test_an_aspect_that_does_not_apply_is_refused():
    with pytest.raises(ValueError, match="no spread to test"):
        check(stats.bernoulli(0.5), X > 0, aspects="spread")


def test_risks_get_their_calibration(rng):
    logits = rng.normal(-1, 1, 2000)
    y = rng.random(2000) < expit(logits)
    found = check(stats.bernoulli(expit(2 * logits)), y, x=None)
    assert {*found.aspect_pvalues} == {"mean", "outliers", "dependence"}
    assert "overconfident" in said(found)
    assert f"over expected events is {y.sum() / expit(2 * logits).sum():.2g}"[:-1] in said(found)


@pytest.mark.exhaustive
@pytest.mark.optimised
def test_the_level_is_exact_for_draws_that_depend_on_each_other(rng):
    """A size of 0.10 would pass one time in five hundred, and one of 0.01 hardly ever."""
    x, shape = np.sort(rng.random(30)), (600, 40)
    draws = rng.lognormal(size=(*shape, 30)) + 2 * rng.normal(size=(*shape, 6)).repeat(5, axis=-1)
    found = check(jd.Simulations(draws[:, 1:]), draws[:, 0], x=x)
    assert 15 <= found.rejects().sum() <= 39
    assert found.aspect.count(None) == 600 - found.rejects().sum()


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (jd.Simulations(np.ones((N, 50))), X, "by transposing it"),
        (jd.Simulations(np.ones(N)), X, "draws has shape"),
        (jd.Simulations(np.ones((9, N))), X, "9 draws can never reject"),
        (jd.Simulations(np.full((50, N), np.nan)), X, "draws has the value nan"),
        (COUNTS["draws"], RATES, "outside the model's support"),
        (COUNTS["SciPy"], -np.ones(N), "value -1, which is outside"),
        (stats.gamma(RATES), X, "outside the model's support"),
        (stats.poisson(RATES[1:]), np.ones(N), r"has shape \(119,\)"),
        (stats.poisson(-RATES), np.ones(N), "invalid parameters"),
        (stats.poisson, np.ones(N), "with its parameters"),
        (distrax.Bernoulli(X), np.full(N, 2), "outside the model's support"),
        (COUNTS["SciPy"], None, "pass y"),
    ],
)
def test_bad_input_is_refused(model, y, message):
    with pytest.raises(ValueError, match=message):
        check(model, y)

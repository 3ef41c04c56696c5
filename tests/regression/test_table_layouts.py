"""How the rows are listed must neither invent a departure nor hide one."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import jdistest as jd
from scripts.calibrations.layouts import NULLS, SIGNALS, calibration_curve, one_way, panel
from scripts.calibrations.models import rate
from tests.regression import quick_jit

pytestmark = pytest.mark.optimised


@pytest.mark.parametrize("name", NULLS)
def test_the_level_holds(name):
    assert rate(NULLS[name], 40, n_resamples=199) <= 0.15


@pytest.mark.parametrize("name", SIGNALS)
def test_a_departure_is_seen(name):
    assert rate(SIGNALS[name], 12, n_resamples=199) >= 0.75


def test_replicates_share_a_variance_only_if_they_look_it(rng):
    results = [jd.regression_test(**calibration_curve(rng, power), key=0) for power in (0, 1)]
    assert [bool(each.one_variance) for each in results] == [True, False]


@pytest.mark.parametrize("drift", [0, 0.9])
def test_groups_are_judged_alike_under_jit(rng, drift):
    case = one_way(rng, 6, 20, effects=3 * (not drift), drift=drift, is_factor=False)
    plain = jd.regression_test(**case, key=0, n_resamples=99)
    traced = quick_jit(lambda x, y: jd.regression_test(x, y, key=0, n_resamples=99))(*case.values())
    assert plain.dependence == traced.dependence == ("serial" if drift else "independent")


def test_a_date_index_gives_the_order(rng):
    case = panel(rng, units=1, times=200, time="index")
    rows = rng.permutation(200)
    shuffled = case | {name: case[name].iloc[rows] for name in "xy"}
    spreads = [jd.regression_test(**each, key=0).null_quantiles[100] for each in (case, shuffled)]
    independent = jd.regression_test(**case, dependence="independent", key=0).null_quantiles[100]
    assert min(spreads) > 1.5 * independent


def test_a_lag_in_a_formula_is_looked_along_as_the_lag(rng):
    noise = rng.normal(size=300)
    table = pd.DataFrame({"x": noise + rng.normal(size=300)})
    table["y"] = table.x.shift(1) + noise
    result = jd.check_model(sm.OLS.from_formula("y ~ x.shift(1)", table).fit(), key=0)
    assert result.covariates == ("x.shift(1)",) and result.pvalue > 0.01


def test_panel_standard_errors_pass_their_assumption_on(rng):
    model = sm.OLS(rng.normal(size=120), sm.add_constant(rng.normal(size=120)))
    options = {"time": np.tile(np.arange(20), 6), "maxlags": 2}
    fit = model.fit(cov_type="hac-panel", cov_kwds=options)
    assert jd.check_model(fit, key=0).dependence == "serial"
    with pytest.raises(ValueError, match="both across units and over time"):
        jd.check_model(model.fit(cov_type="hac-groupsum", cov_kwds=options), key=0)


def test_a_gamma_fit_takes_tiny_responses(rng):
    x, y = rng.normal(size=300), rng.gamma(0.3, size=300)
    y[0] = 1e-12
    expected = sm.GLM(y, sm.add_constant(x), sm.families.Gamma(sm.families.links.Log())).fit().mu
    found = jd.regression_test(x, y, null=jd.GLM("gamma"), key=0).null_fit
    np.testing.assert_allclose(found, expected, rtol=1e-3)

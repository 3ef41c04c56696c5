"""Data on which a plain bootstrap of residuals goes wrong. Bounds on rates allow three standard
errors; scripts/calibrations/regression.py has the long simulations."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.signal import lfilter
from scipy.special import expit

import jdistest as jd
from tests.reference import regression as reference
from tests.regression import DOSES, by_powers, quick_jit

pytestmark = pytest.mark.optimised


def pvalues(x, responses, null="constant", **options):
    """One at a time, which shares one small compilation among all these tests."""
    nulls = map(null, responses) if callable(null) else [null] * len(responses)
    results = (
        jd.regression_test(x, y, null=each, n_resamples=199, key=key, **options)
        for key, (y, each) in enumerate(zip(responses, nulls, strict=True))
    )
    return np.array([float(result.pvalue) for result in results]) * (1 - 1e-6)


def assert_level_holds(found, level=0.05):
    assert np.mean(found <= level) <= level + 3 * (level * (1 - level) / len(found)) ** 0.5


@pytest.mark.parametrize(
    ("n", "shift", "counts"),
    [(200, -5, False), (200, 5, False), (200, -5, True), (1500, -7, False)],
)
def test_rare_events_hold_the_level(rng, n, shift, counts):
    z = rng.normal(size=n)
    p, shape = expit(z + shift), (100 if n < 1000 else 30, n)
    responses = rng.poisson(p, shape) if counts else rng.random(shape) < p
    assert_level_holds(pvalues(z, responses, p))
    assert pvalues(z, [np.full(n, shift > 0)], p) > 0.05  # no event at all is likely enough


@pytest.mark.parametrize("null", ["constant", jd.GLM("binomial")], ids=["constant", "logistic"])
def test_rare_events_hold_the_level_among_rows_that_share_signs(rng, null):
    assert_level_holds(pvalues(rng.normal(size=3000), rng.random((100, 3000)) < 0.003, null))


@pytest.mark.parametrize("null", [jd.GLM("poisson"), np.full(200, 20)], ids=["fitted", "known"])
def test_counts_whose_dispersion_is_right_only_on_average_hold_the_level(rng, null):
    x = rng.random(200)
    noise = np.sqrt(20 * np.where(x > 0.75, 3.4, 0.2)) * rng.normal(size=(60, 200))
    assert_level_holds(pvalues(x, np.round(20 + noise).clip(0), null))


@pytest.mark.parametrize(
    ("n", "root", "slope", "null"), [(100, 0.5, 0.02, "linear"), (200, 0.2, 0, "constant")]
)
def test_correlated_noise_is_no_trend(rng, n, root, slope, null):
    t = np.arange(n)
    responses = slope * t + lfilter([1], [1, -root], rng.normal(size=(80, n + 50)))[:, 50:]
    assert_level_holds(pvalues(t, responses, null))
    assert np.mean(pvalues(t, responses[:30], null, dependence="independent") <= 0.05) > 0.12


def test_dates_give_the_order_of_shuffled_rows(rng, every_resample):
    table = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=150)})
    table["y"] = lfilter([1], [1, -0.6], rng.normal(size=150))
    mixed = table.sample(frac=1, random_state=0)
    shuffled = jd.regression_test(mixed.day, mixed.y, key=0)
    assert shuffled.dependence == "serial"
    assert shuffled.independent_pvalue < 0.05 < shuffled.pvalue
    in_order = jd.regression_test(table.day, table.y, key=0)
    assert shuffled.pvalue == pytest.approx(float(in_order.pvalue), abs=0.03)


@pytest.mark.parametrize(
    ("size", "at", "null"), [(5, 100, "linear"), (50, 60, "linear"), (9, 150, 2)]
)
def test_a_large_step_in_a_series_is_not_taken_for_slow_noise(rng, size, at, null):
    t = np.arange(200)
    y = size * (t >= at) + lfilter([1], [1, -0.3], rng.normal(size=200))
    assert pvalues(t, [y], null) <= 0.005


def test_the_slowest_noise_and_a_last_outlier_are_not_taken_for_a_step(rng):
    t, slow = np.arange(200), lfilter([1], [1, -0.95], rng.standard_t(3, (80, 300)))[:, 100:]
    assert_level_holds(pvalues(t, slow, "linear"))
    assert_level_holds(pvalues(t, rng.normal(size=(20, 200)) + 100 * (t == 199), "linear"))


def test_a_table_that_lists_like_rows_together_is_not_called_a_series(rng):
    x, y = rng.random(200), np.repeat(rng.normal(size=40), 5) + rng.normal(size=200)
    alike, timed = (jd.regression_test(v, y, n_resamples=199, key=0) for v in (x, np.arange(200)))
    assert alike.dependence == timed.dependence == "serial"
    assert "neighbours in the table are alike" in alike.describe()
    assert "series" in timed.describe()
    assert "series" not in alike.describe()


def test_the_verdict_says_when_clusters_are_too_few(rng):
    x, y = rng.random(200), rng.normal(size=200)
    few, many = (
        jd.regression_test(x, y, groups=np.arange(200) % k, n_resamples=199, key=0) for k in (6, 20)
    )
    assert (few.n_clusters, many.n_clusters) == (6, 20)
    assert "almost no power" in few.describe()
    assert "almost no power" not in many.describe()


def test_the_verdict_names_the_column_and_keeps_the_digits_of_timestamps(rng):
    x = pd.Series(1.7e9 + 300 * rng.random(200), name="stamp")
    y = rng.normal(size=200) + 4 * (abs(x - 1_700_000_150) < 30)
    result = jd.regression_test(x, y.rename("load"), null="linear", n_resamples=199, key=0)
    assert result.hypothesis == "the mean of load is linear in stamp"
    text = result.describe().replace(",", "")
    low, high = map(float, re.search(r"above \D+ from ([\d.]+) to (\d+)", text).groups())
    assert (low - 1.7e9, high - 1.7e9) == pytest.approx((120, 180), abs=12)


@pytest.mark.parametrize("sizes", [[10] * 20, [3, 5, 12, 30] * 4], ids=["even", "uneven"])
def test_clusters_hold_the_level_once_named(rng, sizes):
    groups = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    x = rng.random(len(sizes))[groups] + 0.01 * rng.normal(size=200)
    responses = 0.7 * rng.normal(size=(80, len(sizes)))[:, groups] + rng.normal(size=(80, 200))
    labels = np.char.add("ward ", groups.astype(str))
    assert_level_holds(pvalues(x, responses, groups=labels))
    assert np.mean(pvalues(x, responses[:20]) <= 0.05) > 0.5
    assert np.mean(pvalues(x, responses[:20] + 5 * x, groups=labels) <= 0.05) > 0.7


def test_one_step_among_clusters_matches_the_reference(rng, every_resample):
    groups, x = np.arange(90) % 15, rng.random(90)
    y = 0.4 * np.cos(7 * x) + rng.normal(size=15)[groups] + rng.normal(size=90)
    options = {"null": "linear", "kernel": jd.kernels.Matern(0.5), "stop": 100}
    gram, design = reference.matern_gram(x, 0.5, 1.5), np.vander(x, 2)
    expected = reference.cluster_pvalue(gram, design, y, groups, 100, rng, 9999)
    assert 0.02 < expected < 0.9
    found = jd.regression_test(x, y, groups=groups, **options, key=0).pvalue
    assert found == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize("family", [sm.families.Binomial, sm.families.Poisson])
def test_known_values_that_were_fitted_to_these_rows_lose_no_power(rng, family):
    x = rng.uniform(-2, 2, 200)
    predictor = x - 0.5 + (0.5 if family is sm.families.Binomial else 0.2) * x**2
    is_binary = family is sm.families.Binomial
    y = rng.random(200) < expit(predictor) if is_binary else rng.poisson(np.exp(predictor))
    fitted = sm.GLM(y * 1.0, np.vander(x, 2), family=family()).fit()
    expected = float(jd.check_model(fitted, aspects="mean", key=0).pvalue)
    found = jd.regression_test(x, y, null=fitted.fittedvalues, key=0)
    assert found.pvalue == pytest.approx(expected, abs=0.005, rel=0.1)
    with pytest.raises(ValueError, match="check_model"):
        jd.regression_test(x, y, null=fitted, key=0)


@pytest.mark.parametrize(("size", "swap"), [(1, False), (500, False), (-5, True)])
def test_a_small_experiment_shows_its_lack_of_fit(rng, size, swap):
    root = 2**0.5
    a = np.array([1, 1, -1, -1, root, -root, 0, 0, 0, 0, 0, 0, 0])
    b = np.array([1, -1, 1, -1, 0, 0, root, -root, 0, 0, 0, 0, 0])
    true = 80 + 2 * a + b - 3 * a**2 - 2 * b**2 + 0.2 * rng.normal(size=(40, 13))
    x = np.c_[b, a] if swap else np.c_[a, b]
    assert np.mean(pvalues(x, true[:20] + size * a * b**2, 2) <= 0.05) >= 0.9
    if size != 500:  # which has the first case's null
        assert_level_holds(pvalues(x, true, 2))


def test_one_dose_off_a_curve_is_found(rng):
    null = jd.NonlinearModel(by_powers, np.array([0, 80, 1, 1]))
    true = by_powers((5, 100, 3, 1.5), DOSES) + 3 * rng.normal(size=(30, 24))
    for dose, bump in [(0.3, 15), (30, -20)]:
        assert np.mean(pvalues(DOSES, true + bump * np.equal(DOSES, dose), null) <= 0.05) >= 0.8
    assert_level_holds(pvalues(DOSES, true, null))


@pytest.mark.parametrize("guilty", [0, 6])
def test_an_omitted_square_is_named_among_correlated_covariates(rng, guilty):
    x = 0.7**0.5 * rng.normal(size=(250, 1)) + 0.3**0.5 * rng.normal(size=(250, 10))
    responses = x.sum(axis=1) + 0.6 * x[:, guilty] ** 2 + rng.normal(size=(10, 250))
    results = [jd.regression_test(x, y, null="linear", n_resamples=199, key=0) for y in responses]
    flagged = np.array([result.covariate_pvalues for result in results]) <= 0.05
    assert flagged[:, guilty].sum() >= 8
    assert np.delete(flagged, guilty, axis=1).any(axis=1).sum() <= 3


@pytest.mark.parametrize("flip", [False, True])
def test_calibrated_probabilities_show_no_departure(rng, flip):
    p = expit(1.5 * rng.normal(size=1000) - 4.2)
    p = 1 - p if flip else p
    result = jd.regression_test(p, rng.random(1000) < p, null=p, n_resamples=199, key=0)
    curve = np.asarray(result.null_fit) + np.asarray(result.fitted)
    assert result.pvalue > 0.05
    assert result.departure < 0.02
    assert -1e-6 <= curve.min() <= curve.max() <= 1 + 1e-6
    assert (abs(np.asarray(result.findings.fit)) <= np.asarray(result.findings.band)).all()


@pytest.mark.parametrize(("period", "size", "dated"), [(24, 3, False), (7.3, 0.7, True)])
def test_a_fast_cycle_is_found(rng, period, size, dated):
    hours = np.arange(60 * 24)
    y = size * np.sin(2 * np.pi * hours / period) + rng.normal(size=len(hours))
    x = pd.date_range("2020-01-01", periods=len(hours), freq="h") if dated else hours / 24
    result = jd.regression_test(x, y, n_resamples=199, key=0)
    assert result.pvalue <= 0.01
    assert result.findings.period == pytest.approx(period, rel=0.01)


YEARS, SECONDS = np.linspace(1950, 2020, 200), 1.7e9 + np.linspace(0, 600, 200)


@pytest.mark.parametrize(
    ("x", "degree", "null"),
    [
        (YEARS, 2, jd.LinearModel(np.vander(YEARS, 3))),
        (YEARS, 3, jd.LinearModel(np.vander(YEARS, 4))),
        (YEARS.astype(np.float32), 3, 3),
        (SECONDS, 2, 2),
        (YEARS, 40, 40),
    ],
)
def test_an_ill_conditioned_null_is_still_fitted(rng, x, degree, null):
    mean = np.polynomial.Chebyshev(30 * rng.normal(size=degree + 1), [x[0], x[-1]])(
        x * np.float64(1)
    )
    responses = mean + rng.normal(size=(20, 200))
    assert_level_holds(pvalues(x, responses, null, dependence="independent"))


@pytest.mark.parametrize("design", [np.float32(np.vander(YEARS, 4)), np.vander(SECONDS, 3)])
def test_a_design_that_rounding_has_changed_is_refused(rng, design):
    y = 30 * np.linspace(-1, 1, 200) ** (design.shape[1] - 1) + rng.normal(size=200)
    with pytest.raises(ValueError, match="centre the covariates"):
        jd.regression_test(YEARS, y, null=jd.LinearModel(design), key=0)


def test_a_traced_design_is_flagged_if_float32_cannot_hold_it(rng):
    y = 0.02 * (YEARS - 1985) ** 2 + rng.normal(size=200)

    @quick_jit
    def run(null):
        return jd.regression_test(YEARS, y, null=null, stop=50, calibration="normal")

    raw, centred = (run(jd.LinearModel(np.vander(each, 3))) for each in (YEARS, YEARS - 1985))
    assert centred.valid
    assert not raw.valid or raw.z_score == pytest.approx(float(centred.z_score), abs=0.1)


@pytest.mark.parametrize("constant", [3, 2.5, np.int64(0)])
def test_a_function_that_returns_a_number_gives_that_constant(rng, constant):
    x, y = rng.random(100), constant + rng.normal(size=100)
    result = jd.regression_test(x, y + 1, null=lambda x: constant, n_resamples=199, key=0)
    assert result.pvalue <= 0.01
    np.testing.assert_allclose(result.null_fit, constant, atol=1e-6)


def test_a_function_gets_x_as_it_was_given(rng):
    table = pd.DataFrame({"age": rng.uniform(20, 70, 400), "sex": rng.choice(["f", "m"], 400)})
    table["y"] = np.log(table.age) + (table.sex == "f") + rng.normal(size=400)
    model, rest = sm.OLS.from_formula("y ~ np.log(age) + sex", table[:200]).fit(), table[200:]
    result = jd.regression_test(rest[["age", "sex"]], rest.y, null=model.predict, key=0)
    np.testing.assert_allclose(result.null_fit, model.predict(rest), rtol=1e-5)


@pytest.mark.parametrize(("level", "null"), [(1e7, "constant"), (-5e6, "linear")])
def test_float32_noise_in_the_last_bit_is_not_taken_for_an_exact_fit(rng, level, null):
    x = rng.random(200)
    y = np.float32(level + np.sin(9 * x) + 0.3 * rng.normal(size=200))
    single, double = (jd.regression_test(x, v, null=null, key=0) for v in (y, y.astype(float)))
    assert single.pvalue == double.pvalue < 0.001
    assert single.departure == pytest.approx(float(double.departure), rel=1e-3)


@pytest.mark.parametrize("kind", [object, "string", "category"])
def test_text_is_a_factor(rng, kind):
    site = rng.choice(["north", "east", "south", "west"], 200)
    x = pd.DataFrame({"dose": rng.random(200), "site": pd.Series(site, dtype=kind)})
    y = x.dose + 1.2 * (site == "south") + rng.normal(size=200)
    assert "above the model for 'south'" in str(jd.regression_test(x, y, key=0))
    assert jd.regression_test(x, y, null="linear", key=0).pvalue > 0.05


@pytest.mark.parametrize(
    "change",
    [
        lambda s: {"x": s.sort_values()},
        lambda s: {"x": s.to_frame()[::-1]},
        lambda s: {"null": s[::-1]},
        lambda s: {"groups": (s * 10 // 1)[::-1]},
        lambda s: {"null": jd.LinearModel(s.to_frame()[::-1])},
        lambda s: {"null": jd.GLM("gamma", offset=s[::-1])},
    ],
)
def test_misaligned_rows_are_refused(rng, change):
    series = pd.Series(rng.random(50))
    with pytest.raises(ValueError, match="different indexes"):
        jd.regression_test(**{"x": series, "y": series**2, "key": 0} | change(series))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": np.arange(60) % 5}, "5 clusters"),
        ({"groups": ["one"] * 60}, "1 cluster"),
        ({"groups": np.arange(59)}, r"groups has shape \(59,\)"),
        ({"groups": [np.nan, *range(59)]}, "groups"),
        ({"groups": np.arange(60), "calibration": "gaussian"}, "assumes independent rows"),
        ({"groups": np.arange(60), "dependence": "serial"}, "leave out"),
        ({"dependence": "spatial"}, "dependence must be one of"),
    ],
)
def test_bad_clusters_are_refused(rng, options, message):
    with pytest.raises(ValueError, match=message):
        jd.regression_test(rng.random(60), rng.random(60), key=0, **options)


@pytest.mark.parametrize(("degree", "d"), [(900, 1), (40, 2)])
def test_a_huge_null_is_refused_before_it_is_built(rng, degree, d):
    with pytest.raises(ValueError, match=f"null={degree}"):
        jd.regression_test(rng.random((200_000, d)), np.zeros(200_000), null=degree, key=0)

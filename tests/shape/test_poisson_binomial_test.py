import numpy as np
import pytest
from scipy import stats

import jdistest as jd
from tests.reference import shapes as reference

SAXONY = [3, 24, 104, 286, 670, 1033, 1343, 1112, 829, 478, 181, 45, 7]


def run(counts):
    return jd.poisson_binomial_test(jd.Counts(counts), len(counts) - 1, key=0, n_resamples=199)


def test_the_saxony_families_are_rejected():
    result = run(SAXONY)
    assert result.at_floor() and result.calibration == "approximate"
    assert (result.variance, result.max_variance) == pytest.approx((3.489, 2.996), abs=1e-3)
    assert result.observed_share == pytest.approx(sum(SAXONY[result.start : result.stop]) / 6115)
    assert "allow at most 2.996" in str(result)


@pytest.mark.parametrize("n_draws", [4, 100, 10**4, 10**12])
def test_nulls_are_rarely_rejected(n_draws, rng):
    rows = [rng.multinomial(n_draws, pmf, 12) for pmf in reference.coin_nulls(20).values()]
    assert np.mean([float(run(row).pvalue) <= 0.05 for row in np.concatenate(rows)]) <= 0.07


@pytest.mark.parametrize("counts", [[9, 0, 0], [0, 9, 0], [0, 0, 9], [3, 6], [0, 1, 0, 0]])
def test_what_coins_fit_exactly_is_not_rejected(counts):
    assert run(counts).pvalue > 0.5


@pytest.mark.parametrize(
    ("coins", "n_draws"), [([0.3], 3 * 10**6), ([1e-5] * 5, 10**10), ([1, 1, 0], 10**9)]
)
def test_rare_values_among_very_many_draws_are_no_evidence(coins, n_draws, rng):
    pmf = stats.poisson_binom(coins).pmf(np.arange(len(coins) + 1))
    assert np.mean([run(row).rejects() for row in rng.multinomial(n_draws, pmf, 30)]) <= 0.1


def test_very_many_draws_still_show_a_departure():
    assert run(np.array(SAXONY) * 10**8).at_floor()


def test_a_gap_and_an_outlier_are_rejected():
    assert run([0, 0, 30, 0, 30, 0, 0, 0, 0, 0]).at_floor()
    assert run([50, 30, 8, 1] + [0] * 25 + [1]).at_floor()


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("chances", "copies"),
    [
        ([1, 0.3, 0], [500, 500, 3000]),
        ([0.076, 0.988, 0], [11, 13, 3976]),
        ([0.021, 0.001, 0.999, 0], [60, 10, 400, 3530]),
        ([0.5, 0.2, 1, 0], [1, 1, 2000, 1998]),
    ],
)
def test_coins_that_are_hard_to_fit_are_not_rejected(chances, copies):
    assert run(np.round(1e6 * reference.coin_pmf(chances, copies))).pvalue > 0.5


@pytest.mark.usefixtures("x64")
def test_one_of_three_draws_is_not_taken_for_an_outlier():
    assert run(np.bincount([1999, 2000, 2050], minlength=4001)).pvalue > 0.05


@pytest.mark.usefixtures("x64")
def test_far_fewer_draws_than_coins(rng):
    results = {
        name: run(rng.multinomial(400, pmf))
        for name, pmf in reference.coin_alternatives(4000, rng).items()
    }
    assert all(result.pvalue <= 0.05 for result in results.values())
    even = results["even values only"]
    assert even.statistics[even.leading] == "roughness" and even.start < 2000 < even.stop
    assert "Neighbouring counts" in str(even)
    nulls = [run(rng.multinomial(400, pmf)) for pmf in reference.coin_nulls(4000).values()]
    assert np.median([result.pvalue for result in nulls]) > 0.2


@pytest.mark.parametrize(
    ("data", "n_coins", "options", "message"),
    [
        ([0, 5], 4, {}, "outside the domain"),
        (["a"], 4, {}, "whole numbers"),
        (jd.Counts([0.5, 0.5]), 1, {}, "proportions"),
        ([0], 0, {}, "n_coins"),
        ([0], 4, {"n_resamples": 18}, "too few"),
    ],
)
def test_bad_input_is_refused(data, n_coins, options, message):
    with pytest.raises(ValueError, match=message):
        jd.poisson_binomial_test(data, n_coins, key=0, **options)

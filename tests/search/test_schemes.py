"""The tilted signs and the serial allowance, against what they are meant to imitate."""

import jax
import numpy as np
import pytest
from scipy.linalg import toeplitz
from scipy.signal import lfilter

from jdistest.search.series import Series, variance_ratios
from jdistest.search.signs import Multipliers, chance_of_excess


def test_multipliers_have_mean_zero_and_the_chances_asked_for(precision):
    chance, jump, blur = np.array(
        [[0.5, 0.002, 0.8, 0.3], [2, 20, -1, 0], [0, 0, 0, 0.7]], precision
    )
    drawn = np.asarray(Multipliers(chance, jump, blur).draw(jax.random.key(0), 200_000), float)
    np.testing.assert_allclose(drawn.mean(axis=1), 0, atol=0.007)
    expected = jump**2 * chance * (1 - chance) + blur**2
    np.testing.assert_allclose(drawn.var(axis=1), expected, rtol=0.15)
    np.testing.assert_allclose((drawn[:3] * jump[:3, None] > 0).mean(axis=1), chance[:3], rtol=0.15)


def test_the_chance_of_an_excess_is_that_of_the_event_for_binary_rows_and_else_shared(rng):
    risks, ones = rng.random(1000), np.ones(1000)
    found = chance_of_excess((rng.random(1000) < risks) - risks, risks, 1 - risks)
    np.testing.assert_allclose(found, risks, atol=1e-6)
    skewed = chance_of_excess(rng.exponential(size=1000) - 1, ones, ones)
    np.testing.assert_allclose(skewed, np.exp(-1), atol=0.04)


@pytest.mark.parametrize("lags", [[0], [0.7], [-0.5], [0, 0, 0, 0.6], [1.4, -0.7]], ids=str)
def test_variance_ratios_are_those_of_the_true_covariance(rng, lags):
    n, polynomial = 1500, np.r_[1, np.negative(lags)]
    response = lfilter([1], polynomial, np.eye(1, n)[0])
    correlations = np.correlate(response, response, "full")[n - 1 :] / (response @ response)
    waves = np.cos(np.pi * (np.arange(n)[:, None] + 0.5) * np.array([2, 40, 300, 750]) / n)
    directions = np.c_[waves, rng.normal(size=n)]
    expected = np.diag(directions.T @ toeplitz(correlations) @ directions) / (directions**2).sum(0)
    noise = lfilter([1], polynomial, rng.normal(size=n + 200))[200:]
    series = Series(np.arange(n), np.arange(n))
    found = variance_ratios(series, noise - noise.mean(), directions, np.True_)
    np.testing.assert_allclose(np.median(found, axis=1), expected, rtol=0.3)


@pytest.mark.parametrize("times", [300, 3000])
def test_a_shock_that_rows_of_one_time_share_raises_the_variance_along_time(rng, times):
    time = np.repeat(np.arange(times), 4)
    noise = rng.normal(size=times)[time] + rng.normal(size=len(time))
    series = Series(np.arange(len(time)), time)
    slow = np.cos(20 * np.pi * time / times)[series.window().order, None]
    found = variance_ratios(series, noise - noise.mean(), slow, np.True_)
    assert np.median(found) == pytest.approx((4 + 1) / 2, rel=0.25)

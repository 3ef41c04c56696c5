"""The mathematics that the estimators tabulate, against SciPy."""

import numpy as np
import pytest
from scipy.special import digamma, exp1, gammaln

from jdistest.estimators import moment_bounds
from jdistest.estimators.classical import best_polynomial, harmonic_surprisal
from jdistest.estimators.unseen_prior import TIMES, profiles
from tests.reference import estimators as reference

RATES = np.geomspace(1e-12, 30, 400)


def poisson(times, rates):
    return np.exp(np.outer(times, np.log(rates)) - rates - gammaln(times + 1)[:, None])


@pytest.mark.parametrize(
    ("corrections", "rates", "target", "side"),
    [
        (moment_bounds.remainder_from_below, RATES, lambda rate: rate * exp1(rate), -1),
        (moment_bounds.remainder_from_above, RATES, lambda rate: rate * exp1(rate), 1),
        (moment_bounds.unseen_from_below, RATES, lambda rate: np.exp(-rate), -1),
        (lambda: moment_bounds.unseen_from_above(0.3), RATES + 0.3, lambda rate: np.exp(-rate), 1),
    ],
)
def test_corrections_lie_on_their_side_and_touch(corrections, rates, target, side, x64):
    ratios = corrections().T @ poisson(np.arange(4), rates) / target(rates)
    closest = (side * (ratios - 1)).min(axis=0)
    assert closest.min() > -1e-7
    # Midway between contacts, the loosest gap is (λ/λ₀)·expm1(1/32)², or 0.05 at λ = 15.
    assert closest[rates < 15].max() < 0.051


def test_flat_profiles_have_the_uniform_entropy():
    table = profiles()
    np.testing.assert_allclose(TIMES @ table.rare, 1)
    rates = np.exp(table.least_log_rate)
    flat = np.isclose(table.unseen * rates, table.rare[0], rtol=1e-12, atol=0) & (rates < 1)
    assert flat.sum() > 2000
    np.testing.assert_allclose(table.surprisal[flat], -np.log(rates[flat]), atol=1e-4)


def test_harmonic_surprise_is_a_difference_of_digammas():
    counts = np.r_[1:40, 1e3, 1e9]
    for draws in (3.0, 1e9):
        found = harmonic_surprisal(counts, np.array([draws]))
        np.testing.assert_allclose(found, digamma(draws) - digamma(counts), atol=1e-10)


def test_remez_agrees_with_linear_programming():
    np.testing.assert_allclose(best_polynomial(9), reference.minimax_polynomial(9).coef, atol=1e-6)


@pytest.mark.parametrize("degree", [1, 18, 70])
def test_the_best_polynomial_equioscillates(degree):
    x = np.sin(np.linspace(1e-9, np.pi / 2, 50_000)) ** 2
    error = np.polynomial.chebyshev.chebval(2 * x - 1, best_polynomial(degree)) + x * np.log(x)
    extreme = np.sign(error[abs(error) > 0.999 * abs(error).max()])
    assert np.count_nonzero(np.diff(extreme)) == degree + 1

import jax
import numpy as np
import pytest
from scipy import special

from jdistest.core.chisquare import chisquare_tail
from tests.reference import regression as reference


def tail(weights, dofs, threshold):
    """The compiled tail, on one padded shape."""
    weights, dofs = (
        np.pad(np.asarray(each, float), (0, 64 - len(each))) for each in (weights, dofs)
    )
    return float(jax.jit(chisquare_tail)(weights, dofs, np.float64(threshold)))


@pytest.mark.parametrize("threshold", [0.1, 6, 10, 50, 110, 300])
def test_a_tail_with_a_closed_form(precision, threshold):
    expected = 2 * np.exp(-threshold / 4) - np.exp(-threshold / 2)
    assert tail([2, 2, 1, 1], [1, 1, 1, 1], threshold) == pytest.approx(expected, rel=1e-4, abs=0)


@pytest.mark.parametrize("dof", [1, 2, 30, 5000])
def test_one_weight_is_a_chisquare(precision, dof):
    for level in [0.9999, 0.9, 0.5, 0.3, 1e-3, 1e-12, 1e-30]:
        found = tail([1e-9], [dof], 1e-9 * special.chdtri(dof, level))
        assert found == pytest.approx(level, rel=1e-3, abs=0)
        assert found == pytest.approx(level, abs=5e-5)


@pytest.mark.parametrize(("top", "rest"), [(1, 1), (1, 3), (3, 200), (190, 4), (20, 10**6)])
def test_a_ratio_is_a_beta(precision, top, rest):
    for level in [0.999, 0.7, 0.5, 0.05, 1e-4, 1e-12]:
        share = special.betainccinv(top / 2, rest / 2, level)
        other = special.betaincinv(rest / 2, top / 2, level)  # 1 - share, without cancellation
        if other > 1e-10:
            found = tail([other, -share], [top, rest], 0)
            assert found == pytest.approx(level, rel=1e-2, abs=0)
            assert found == pytest.approx(level, abs=5e-5)


def test_uneven_weights_match_imhof(rng, precision):
    for _ in range(5):
        decay, steps = rng.uniform(1, 6), 10 ** rng.uniform(0, 5)
        weights = np.expm1(-steps * np.arange(1, 64) ** -decay / 2) ** 2
        weights, dofs = np.append(weights, 0), np.append(np.ones(63), rng.choice([1, 100]))
        squares = rng.chisquare(dofs)
        observed = weights @ squares
        for signed, threshold in [(weights, observed), (weights - observed / squares.sum(), 0)]:
            expected = reference.chisquare_tail(signed, threshold, dofs)
            assert tail(signed, dofs, threshold) == pytest.approx(expected, abs=5e-5)


def test_the_ends_are_probabilities(precision):
    assert tail([1, 0.5], [1, 1], 0) == pytest.approx(1)
    assert tail([-1, -0.5], [1, 1], 0) < 1e-6
    assert 0 < tail([1, 0.5], [1, 1], 1e12) < 1e-37

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jdistest as jd
from jdistest.kernels.spectrum import shrinkage
from tests.reference import regression as reference


@pytest.fixture
def problem(rng):
    return reference.gaussian_gram(rng.random(20), 0.3), rng.normal(size=(2, 20))


@pytest.mark.parametrize(
    "step_size", [1.5, np.linspace(1, 0.1, 30), lambda step: 1 / (1 + step)], ids=type
)
def test_descent_matches_a_plain_loop(problem, precision, step_size):
    sizes = step_size(np.arange(30)) if callable(step_size) else np.broadcast_to(step_size, 30)
    fit = jd.kernel_descent(*problem, steps=30, step_size=step_size)
    assert fit.dtype == precision
    np.testing.assert_allclose(fit, reference.descend(*problem, sizes), atol=1e-5)


def test_the_closed_form_equals_the_iteration(rng, precision):
    x, y, kernel = rng.random(20), rng.normal(size=20), jd.kernels.Sobolev(2)
    result = jd.regression_test(x, y, null="zero", kernel=kernel, stop=30, calibration="normal")
    fit = jd.kernel_descent(kernel(x), y, steps=30, step_size=result.step_size)
    np.testing.assert_allclose(result.fitted, fit, atol=1e-5)


def test_shrinkage_is_right_at_both_ends(precision):
    shrunk = shrinkage(np.array([1, 1e-12, 0], precision), np.array(1000))
    np.testing.assert_allclose(shrunk, [1, 1e-9, 0], rtol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"step_size": 50.0}, "step_size=50 would diverge"),
        ({"step_size": [1.0, 50.0, 1.0]}, "would diverge"),
        ({"step_size": [1.0, 1.0]}, "one for each of 3 steps"),
        ({"step_size": -1.0}, "above 0, got -1"),
        ({"steps": 2.5}, "steps must be a whole number"),
        ({"y": np.ones(19)}, r"y has shape \(19,\)"),
        ({"y": np.full(20, np.nan)}, "y has the value nan"),
        ({"gram": -np.eye(20)}, "negative eigenvalue"),
        ({"gram": np.tri(20)}, "transpose"),
        ({"gram": np.ones((1100, 1100)), "y": np.ones(1100), "step_size": 2.1}, "would diverge"),
    ],
)
def test_bad_descents_are_refused(problem, change, message):
    arguments = {"gram": problem[0], "y": problem[1], "steps": 3, "step_size": 1.0} | change
    with pytest.raises(ValueError, match=message):
        jd.kernel_descent(**arguments)


def test_a_traced_step_that_diverges_gives_nan(problem):
    descend = jax.jit(lambda size: jd.kernel_descent(*problem, steps=3, step_size=size))
    assert np.isfinite(descend(1.0)).all()
    assert np.isnan(descend(50.0)).all()


@pytest.mark.parametrize(
    ("n", "testing", "estimation"), [(100, 57, 37), (1000, 426, 217), (10_000, 3239, 1319)]
)
def test_stopping_times_of_a_polynomial_spectrum(precision, n, testing, estimation):
    eigenvalues = np.arange(1, n + 1) ** -4.0
    assert jd.stopping_time(eigenvalues) == testing
    assert jd.stopping_time(eigenvalues, rule="estimation") == estimation
    assert jax.jit(jd.stopping_time)(eigenvalues) == testing


@given(
    st.lists(st.sampled_from([0, 1e-3, 0.02, 0.3, 1]), max_size=30),
    st.sampled_from(["testing", "estimation"]),
    st.sampled_from([0.1, 1.0]),
    st.sampled_from([0.5, 1.0, 3.0]),
)
def test_stopping_time_matches_a_linear_search(rest, rule, step_size, noise_std):
    eigenvalues = np.array([0.5, *rest])
    found = jd.stopping_time(eigenvalues, rule=rule, step_size=step_size, noise_std=noise_std)
    assert found == reference.stopping_time(eigenvalues, rule, step_size, noise_std)


@pytest.mark.parametrize(
    ("eigenvalues", "options", "message"),
    [
        ([1.0, -0.5], {}, "negative eigenvalue -0.5"),
        ([1.0, np.nan], {}, "nan"),
        ([0.0, 0.0], {}, "scale the kernel up"),
        ([], {}, "shape"),
        ([100.0], {}, "would diverge"),
        ([1.0], {"rule": "best"}, "rule must be one of"),
        ([1.0], {"noise_std": 0}, "noise_std"),
    ],
)
def test_bad_spectra_are_refused(eigenvalues, options, message):
    with pytest.raises(ValueError, match=message):
        jd.stopping_time(eigenvalues, **options)

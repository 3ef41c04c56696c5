import runpy
from functools import cache
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jdistest as jd
from jdistest.kernels.spectrum import Spectrum
from tests.regression import quick_jit

N = 24
GRID = np.arange(N) / N
SCATTERED = np.random.default_rng(1).random(N)


def outputs(kernel, options, x, y, log_bandwidth):
    xp = jnp if isinstance(y, jax.core.Tracer) else np
    kernel = kernel(xp.exp(log_bandwidth))
    result = jd.regression_test(
        x, y, kernel=kernel, **{"null": "linear", "stop": 40} | dict(options)
    )
    return xp.stack(
        [result.statistic, (xp.asarray(result.fitted) * np.cos(np.arange(N))).sum(), result.z_score]
    )


@cache
def jacobian(kernel, options):
    return quick_jit(jax.jacrev(lambda *inputs: outputs(kernel, options, *inputs), (0, 1, 2)))


def check(kernel, options, x, bandwidth, precision):
    """Reverse mode in the working precision, against central differences in float64."""
    rng = np.random.default_rng(0)
    inputs = [x, rng.normal(size=N), np.log(bandwidth)]
    slopes = jacobian(kernel, options)(*inputs)
    for which, slope in enumerate(slopes):
        direction = rng.normal(size=np.shape(inputs[which]))
        with jax.enable_x64(True):
            ahead, behind = (
                outputs(kernel, options, *inputs[:which], moved, *inputs[which + 1 :])
                for moved in [inputs[which] + 1e-7 * direction, inputs[which] - 1e-7 * direction]
            )
        found = np.tensordot(np.asarray(slope), direction, direction.ndim)
        tolerance = 1e-5 if precision is np.float64 else 2e-3
        np.testing.assert_allclose(found, (ahead - behind) / 2e-7, rtol=tolerance, atol=tolerance)


def periodic(bandwidth):
    return jd.kernels.Periodic(1.0, bandwidth)


NORMAL = (("calibration", "normal"),)


@pytest.mark.parametrize(
    ("x", "bandwidth"),
    [(SCATTERED, 0.3), (GRID * 4 // 1, 1.0), (SCATTERED, 0.003), (GRID, 1e-4)],
    ids=["scattered", "tied", "narrow", "identity"],
)
def test_gradients_where_eigenvalues_meet(precision, x, bandwidth):
    check(jd.kernels.Matern, NORMAL, x, bandwidth, precision)


def test_gradients_on_a_periodic_grid():
    check(periodic, (*NORMAL, ("null", "constant")), GRID, 0.7, np.float32)


ADAPTIVE = (("stop", "adaptive"), ("n_resamples", 99), ("key", 0))


def test_gradients_of_the_default_test(x64):
    check(lambda _: None, ADAPTIVE, SCATTERED, 1.0, np.float64)


def test_gradients_of_the_default_kernel_with_ties_and_high_leverage(x64):
    options = (*ADAPTIVE, ("rank", N))  # the views use ranks, which jump where a tie breaks
    check(lambda _: None, options, np.exp(GRID * 12 // 2) ** (GRID > 0.8), 1.0, np.float64)


@pytest.mark.parametrize("x", [SCATTERED, np.column_stack([SCATTERED, GRID])], ids=["1", "2"])
def test_gradients_at_low_rank(x64, x):
    check(jd.kernels.Matern, (*NORMAL, ("rank", 12)), x, 0.3, np.float64)


@pytest.mark.parametrize("d", [1, 2])
def test_float32_gradients_among_crowded_landmarks(rng, d):
    x, y = rng.random((600, d)), rng.normal(size=600)

    def statistic(x):
        options = {"stop": 100, "calibration": "normal", "rank": 400}
        return jd.regression_test(x, y, kernel=jd.kernels.Gaussian(0.3), **options).statistic

    slope = np.asarray(quick_jit(jax.grad(statistic))(x))
    steps = 1e-7 * rng.normal(size=(4, *x.shape))
    with jax.enable_x64(True):
        changes = [float(statistic(x + step)) - float(statistic(x - step)) for step in steps]
    errors = 2 * np.tensordot(steps, slope) - changes
    assert np.linalg.norm(errors) < 0.005 * np.linalg.norm(changes)


def test_an_exact_pvalue_is_differentiable(x64, rng):
    y = rng.normal(size=N)

    def pvalue(bandwidth):
        kernel = jd.kernels.Gaussian(bandwidth)
        return jd.regression_test(GRID, y, kernel=kernel, stop=40, calibration="gaussian").pvalue

    expected = (float(pvalue(0.2 + 1e-5)) - float(pvalue(0.2 - 1e-5))) / 2e-5
    assert quick_jit(jax.grad(pvalue))(0.2) == pytest.approx(expected, rel=1e-3)


def test_a_gradient_through_a_batch_of_designs_uses_every_direction(x64, rng):
    x, y = rng.random((2, 70)), rng.normal(size=(2, 70))

    def z_score(x, y, bandwidth):
        kernel = jd.kernels.Matern(bandwidth)
        return jd.regression_test(x, y, kernel=kernel, stop=40, calibration="normal").z_score

    slope = quick_jit(jax.grad(lambda h: jax.vmap(z_score, (0, 0, None))(x, y, h).sum()))(0.5)
    ahead, behind = (sum(map(z_score, x, y, [h, h])) for h in (0.5 + 1e-6, 0.5 - 1e-6))
    assert slope == pytest.approx(float(ahead - behind) / 2e-6, rel=1e-5)


def test_a_fit_of_many_scores_has_a_gradient(rng):
    eigenvalues, scores, steps = np.array([0.5, 0.5, 0.1]), rng.normal(size=(4, 3)), np.array([2])

    def total(drift):
        return jax.vmap(lambda row: Spectrum(eigenvalues, None, drift, 1).fit(row, steps))(
            scores
        ).sum()

    # Two steps fit 2 M - M², whose derivative in the entry (i, j) of M is 2 - μ_i - μ_j.
    expected = (2 - eigenvalues[:, None] - eigenvalues) * scores.sum(axis=0)
    np.testing.assert_allclose(quick_jit(jax.grad(total))(np.zeros((3, 3))), expected, rtol=1e-4)


@pytest.mark.optimised
@pytest.mark.exhaustive
def test_learned_bandwidths_gain_power():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "learn_bandwidths.py"))
    study = example["study"](trials=12)
    assert study.learned_power >= study.default_power + 0.2
    assert study.found_the_covariate >= 0.7


def test_a_second_derivative_is_right_or_raises(x64, rng):
    y = rng.normal(size=N)

    def z_score(bandwidth, y):
        kernel = jd.kernels.Gaussian(bandwidth)
        return jd.regression_test(GRID, y, kernel=kernel, stop=40, calibration="normal").z_score

    for transform in [jax.hessian, lambda f: quick_jit(jax.grad(jax.grad(f)))]:
        with pytest.raises(NotImplementedError, match="second derivatives"):
            transform(z_score)(0.2, y)
    slope = quick_jit(jax.grad(z_score, 1))
    expected = (slope(0.2, y + 1e-5 * GRID) - slope(0.2, y - 1e-5 * GRID)) / 2e-5
    found = np.asarray(quick_jit(jax.hessian(z_score, 1))(0.2, y)) @ GRID
    np.testing.assert_allclose(found, expected, atol=1e-6)

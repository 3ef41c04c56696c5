import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jdistest as jd
from jdistest.kernels.families import Gaussian, Laplace, Matern, Periodic, Sobolev
from tests.reference import regression as reference

EXACT = {"stop": 50, "calibration": "gaussian"}


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5, 4.5])
def test_matern_matches_its_bessel_form(rng, precision, nu):
    x, widths = rng.random((9, 2)), np.array([0.3, 2.0])
    gram = Matern(widths, nu)(x)
    assert gram.dtype == precision
    np.testing.assert_allclose(gram, reference.matern_gram(x, widths, nu), atol=1e-6)


def test_the_other_kernels_match_their_formulas(rng):
    x, other = rng.random(9), rng.random(4)
    gaps = abs(x[:, None] - other[None])
    for kernel, expected in [
        (Gaussian(0.3), np.exp(-(gaps**2) / 0.18)),
        (Laplace(0.3), np.exp(-gaps / 0.3)),
        (Periodic(0.4, 2.0), np.exp(-(np.sin(np.pi * gaps / 0.4) ** 2) / 2)),
    ]:
        np.testing.assert_allclose(kernel(x, other), expected, atol=1e-6)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_sobolev_eigenvalues_fall_at_their_rate(x64, order):
    eigenvalues = np.linalg.eigvalsh(Sobolev(order)(np.linspace(3, 7, 300)))[::-1] / 300
    assert eigenvalues[-1] > -1e-12
    assert eigenvalues[20] ** (-0.5 / order) == pytest.approx(20 * np.pi, rel=0.06)


def test_a_kernel_is_a_pytree_that_can_hold_its_gradient():
    slope = jax.jit(jax.grad(lambda kernel: -kernel([0.0], [1.0]).sum()))(Gaussian(1.0))
    assert slope.bandwidth == pytest.approx(-np.exp(-0.5))


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: 7 * jnp.exp(-jnp.sum((a - b) ** 2) / 0.18),
        lambda a, b: jnp.exp(-((a[:, None] - b[None]) ** 2).sum(axis=-1) / 0.18),
    ],
    ids=["points", "matrices"],
)
def test_a_function_serves_as_a_kernel_at_any_scale(rng, function):
    x, y = rng.random((40, 2)), rng.normal(size=40)
    own, built_in = (jd.regression_test(x, y, kernel=k, **EXACT) for k in [function, Gaussian(0.3)])
    assert own.pvalue == pytest.approx(float(built_in.pvalue), abs=1e-4)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Gaussian(0), "bandwidth must be a finite number above 0, got 0"),
        (lambda: Laplace([1, np.nan]), "got nan"),
        (lambda: Gaussian([1, 2, 3]), "3 entries but x has 2 columns"),
        (lambda: Matern(1, 2), "nu must be one of"),
        (lambda: Sobolev(0), "order must be a whole number"),
        (lambda: Periodic(-1), "period"),
        (lambda: "gaussian", "kernel must be a function or a kernel"),
        (lambda: lambda a, b: a - b, "map two points"),
        (lambda: lambda a, b: jnp.sum((a - b) ** 2), "positive semi-definite"),
    ],
)
def test_bad_kernels_are_refused(rng, make, message):
    with pytest.raises(ValueError, match=message):
        jd.regression_test(rng.random((40, 2)), rng.random(40), kernel=make(), **EXACT)


def test_a_function_is_not_given_timestamps_that_float32_merges(rng):
    x = 1.7e9 + 1000 * rng.random(40)
    with jax.enable_x64(False), pytest.raises(ValueError, match="jax_enable_x64"):
        jd.regression_test(x, x, kernel=lambda a, b: jnp.exp(-abs(a - b).sum()), **EXACT)


def test_kernels_add_and_multiply(rng):
    x, trend, season = rng.random((9, 2)), Matern(), Periodic(0.3)
    expected = 2 * np.asarray(trend(x)) * np.asarray(season(x)) + np.asarray(Sobolev()(x)) + 0.5
    combined = np.float64(2) * trend * season + Sobolev() + 0.5
    np.testing.assert_allclose(combined(x), expected, rtol=1e-5)
    with pytest.raises(ValueError, match="above 0"):
        -1 * trend


@pytest.mark.parametrize("rank", [None, 32])
def test_a_sum_with_a_network_is_a_differentiable_pytree(x64, rng, rank):
    x, y, weights = rng.random((40, 2)), rng.normal(size=40), rng.normal(size=(2, 3))

    def z_score(kernel):
        options = {"stop": 30, "calibration": "normal", "rank": rank}
        return jd.regression_test(x, y, kernel=kernel, **options).z_score

    def network(params, rows):
        return jax.numpy.tanh(rows @ params["weights"])

    kernel = jd.kernels.Transformed(network, {"weights": weights}) + 0.5 * Matern(0.7)
    slope = sum(leaf.sum() for leaf in jax.tree.leaves(jax.jit(jax.grad(z_score))(kernel)))
    ahead, behind = (jax.tree.map(lambda v, h=h: v + h, kernel) for h in (1e-6, -1e-6))
    assert slope == pytest.approx(float(z_score(ahead) - z_score(behind)) / 2e-6, rel=1e-4)

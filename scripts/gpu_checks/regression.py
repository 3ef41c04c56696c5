"""The regression test on the default device."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

import jdistest as jd
from scripts.gpu_checks import Accuracy, Scale, Workload
from tests.reference import regression as reference

ROWS, RESAMPLES = 200, 999


def accuracies() -> Iterator[Accuracy]:
    rng = np.random.default_rng(0)
    x = rng.random(100)
    y = 0.3 * np.cos(7 * x) + rng.normal(size=100)
    gram, design = reference.gaussian_gram(x, 0.2), np.vander(x, 2)

    fit = jd.kernel_descent(gram, y, steps=200, step_size=1.0)
    error = abs(np.asarray(fit) - reference.descend(gram, y, np.ones(200))).max()
    yield Accuracy("kernel_descent", error, 1e-4)

    options = {"null": "linear", "kernel": jd.kernels.Gaussian(0.2), "stop": 200}
    # Under jit the decomposition runs on the device too.
    result = jax.jit(lambda x, y: jd.regression_test(x, y, calibration="gaussian", **options))(x, y)
    error = abs(np.asarray(result.fitted) - reference.smoother(gram, design, 200) @ y).max()
    yield Accuracy("regression_test fit", error, 1e-4)
    error = abs(float(result.pvalue) - reference.gaussian_pvalue(gram, design, y, 200))
    yield Accuracy("regression_test exact p-value", error, 1e-4)

    found = float(jd.regression_test(x, y, key=0, **options).pvalue)
    expected = reference.bootstrap_pvalue(gram, design, y, [200], rng, 9999)
    yield Accuracy("regression_test bootstrap p-value", abs(found - expected), 0.025)

    counts = rng.poisson(np.exp(1 + x))
    options = {"null": jd.GLM("poisson"), "stop": 200, "calibration": "normal"}
    fit = jax.jit(lambda y: jd.regression_test(x, y, **options).null_fit)(counts)
    means = reference.glm_mean(design, counts, np.exp, lambda mean: mean, np.ones(2))
    yield Accuracy("regression_test GLM fit", abs(np.asarray(fit) / means - 1).max(), 1e-4)


def workloads(scale: Scale) -> Iterator[Workload]:
    """Work is counted in responses, or for the last one in rows."""
    exact, flipped, rows = {
        "smoke": (8, 2, 64),
        "cpu": (10_000, 500, 20_000),
        "card": (1_000_000, 20_000, 1_000_000),
    }[scale]
    x = np.random.default_rng(0).random(ROWS)

    def noise(*shape: int) -> jax.Array:
        return jax.random.normal(jax.random.key(0), shape)

    def at_stopping_time(y: jax.Array) -> jax.Array:
        return jd.regression_test(x, y, stop="testing", calibration="gaussian").pvalue

    def default(y: jax.Array) -> jax.Array:
        return jd.regression_test(x, y, n_resamples=RESAMPLES, key=0).pvalue

    def many_rows(x: jax.Array, y: jax.Array) -> jax.Array:
        rank = min(256, rows // 8)
        return jd.regression_test(x, y, stop="testing", calibration="normal", rank=rank).z_score

    yield Workload("regression_test, exact at T*", at_stopping_time, (noise(exact, ROWS),), exact)
    yield Workload(
        "regression_test, adaptive bootstrap",
        default,
        (noise(flipped, ROWS),),
        flipped,
        obvious=lambda y: _obvious_bootstrap(x, y),
    )
    table = noise(rows, 6)
    yield Workload("regression_test, 5 covariates", many_rows, (table[:, 1:], table[:, 0]), rows)


def _obvious_bootstrap(x: np.ndarray, y: jax.Array) -> jax.Array:
    """The least p-value along the path, from every eigenvector and from ranks."""
    centre = jnp.eye(ROWS) - 1 / ROWS
    eigenvalues, vectors = jnp.linalg.eigh(centre @ jd.kernels.Matern()(x) @ centre / ROWS)
    weights = (1 - (1 - eigenvalues.clip(0)[:, None]) ** (3.0 ** jnp.arange(13.0))[None]) ** 2
    signs = jax.random.rademacher(jax.random.key(0), (RESAMPLES + 1, ROWS), y.dtype).at[0].set(1)

    def one(row: jax.Array) -> jax.Array:
        statistics = ((signs * (row - row.mean())[None]) @ vectors) ** 2 @ weights
        best = statistics.argsort(axis=0).argsort(axis=0).max(axis=1)
        return (best >= best[0]).mean()

    return jax.lax.map(one, y, batch_size=min(len(y), 250))

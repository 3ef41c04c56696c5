"""Train a deep kernel on half of two samples, and test on the other half.

The samples have 30 columns, and differ only in their spread along one oblique direction. Gradient
ascent on the test's statistic finds that direction, which pays for the half of the rows that it
uses up. The p-value stays exact, because the rows that are tested had no part in the training.

    python examples/train_deep_kernel.py
"""

import jax
import jax.numpy as jnp
import numpy as np

import jdistest as jd

ROWS, COLUMNS, HIDDEN = 1000, 30, 2
STRETCH = 1.35
ASCENT_STEPS, LEARNING_RATE = 25, 0.2


def network(params, x):
    return jnp.tanh(x @ params["inner"]) @ params["outer"]


@jax.jit
def train(key, data, other):
    def evidence(params, key):
        kernel = jd.kernels.Transformed(network, params, jd.kernels.Gaussian(1.0))
        samples = jd.Points(data), jd.Points(other)
        return jd.closeness_test(*samples, kernel=kernel, key=key, n_resamples=19).statistic

    def ascend(params, key):
        slope = jax.grad(evidence)(params, key)
        length = jnp.sqrt(sum((each**2).sum() for each in slope.values())) + 1e-9
        return jax.tree.map(lambda p, s: p + LEARNING_RATE * s / length, params, slope), None

    inner = jax.random.normal(key, (COLUMNS, HIDDEN)) / (3 * COLUMNS**0.5)
    start = {"inner": inner, "outer": jnp.eye(HIDDEN)}
    return jax.lax.scan(ascend, start, jax.random.split(key, ASCENT_STEPS))[0]


def draw(rng):
    direction = np.linalg.qr(rng.normal(size=(COLUMNS, 1)))[0]
    data, other = rng.normal(size=(2, ROWS, COLUMNS))
    return data, other + (STRETCH - 1) * other @ direction @ direction.T


def study(trials=20):
    """How often each test rejects: the default on all rows, and the trained kernel on half."""
    rng, half, outcomes = np.random.default_rng(0), ROWS // 2, []
    for seed in range(trials):
        data, other = draw(rng)
        kernel = jd.kernels.Transformed(
            network, train(jax.random.key(seed), data[:half], other[:half])
        )
        options = {"key": seed, "n_resamples": 499}
        default = jd.closeness_test(jd.Points(data), jd.Points(other), **options)
        held_out = jd.Points(data[half:]), jd.Points(other[half:])
        trained = jd.closeness_test(*held_out, kernel=kernel, **options)
        outcomes.append([default.rejects(), trained.rejects()])
    return np.mean(outcomes, axis=0)


if __name__ == "__main__":
    default, trained = study()
    print(f"Power of the default views, on all rows: {default:.2f}")
    print(f"Power of the trained kernel, on half:    {trained:.2f}")

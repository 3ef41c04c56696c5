"""Train a deep kernel on half of two samples, and test on the other half.

The samples have 20 columns, and differ only in their spread along one oblique direction. Gradient
ascent on the test's statistic finds that direction, which pays for the half of the rows that it
uses up. The p-value stays exact, because the rows that are tested had no part in the training.

    python examples/train_deep_kernel.py
"""

import jax
import jax.numpy as jnp
import numpy as np

import jdistest as jd

ROWS, COLUMNS, HIDDEN = 1000, 20, 2
STRETCH = 1.6
ASCENT_STEPS, LEARNING_RATE = 25, 0.2


def network(params, x):
    return jnp.tanh(x @ params["inner"]) @ params["outer"]


@jax.jit
def train(key, start, data, other):
    def evidence(params, key):
        kernel = jd.kernels.Transformed(network, params)
        samples = jd.Points(data), jd.Points(other)
        return jd.closeness_test(*samples, kernel=kernel, key=key, n_resamples=19).statistic

    def ascend(params, key):
        slope = jax.grad(evidence)(params, key)
        length = jnp.sqrt(sum((each**2).sum() for each in slope.values())) + 1e-9
        return jax.tree.map(lambda p, s: p + LEARNING_RATE * s / length, params, slope), None

    return jax.lax.scan(ascend, start, jax.random.split(key, ASCENT_STEPS))[0]


def draw(rng):
    direction = np.linalg.qr(rng.normal(size=(COLUMNS, 1)))[0]
    data, other = rng.normal(size=(2, ROWS, COLUMNS))
    return data, other + (STRETCH - 1) * other @ direction @ direction.T


def rejects(params, data, other, key):
    kernel = jd.kernels.Transformed(network, params)
    samples = jd.Points(data), jd.Points(other)
    return jd.closeness_test(*samples, kernel=kernel, key=key, n_resamples=499).rejects()


def study(trials=20):
    """How often the kernel rejects: untrained on all rows, and trained on the half held out."""
    rng, half, outcomes = np.random.default_rng(0), ROWS // 2, []
    for key in jax.random.split(jax.random.key(0), trials):
        data, other = draw(rng)
        inner = rng.normal(size=(COLUMNS, HIDDEN)) / (3 * COLUMNS**0.5)
        start = {"inner": inner, "outer": np.eye(HIDDEN)}
        params = train(key, start, data[:half], other[:half])
        after = rejects(params, data[half:], other[half:], key)
        outcomes.append([rejects(start, data, other, key), after])
    return np.mean(outcomes, axis=0)


if __name__ == "__main__":
    untrained, trained = study()
    print(f"Power of the untrained kernel, on all rows: {untrained:.2f}")
    print(f"Power of the trained kernel, on half:       {trained:.2f}")

"""Train a small generator on four far-apart modes, with ``jd.mmd`` as its only loss.

It starts in a corner far from all of them, where a Gaussian kernel would give it no gradient.

    python examples/train_generator.py
"""

import jax
import jax.numpy as jnp
import numpy as np

import jdistest as jd

MODES = np.array([[4.0, 4.0], [4.0, -4.0], [-4.0, 4.0], [-4.0, -4.0]])
WIDTHS, BATCH, STEPS, LEARNING_RATE = (4, 32, 32, 2), 64, 1500, 0.01


def generate(layers, key, count):
    x = jax.random.normal(key, (count, WIDTHS[0]))
    for weights, bias in layers[:-1]:
        x = jnp.tanh(x @ weights + bias)
    return x @ layers[-1][0] + layers[-1][1] + 8


def loss(layers, key):
    own, mode, noise = jax.random.split(key, 3)
    data = jax.random.choice(mode, MODES, (BATCH,)) + 0.5 * jax.random.normal(noise, (BATCH, 2))
    return jd.mmd(jd.Points(generate(layers, own, BATCH)), jd.Points(data))


@jax.jit
def train(key):
    """By RMSProp, with a step that falls to zero."""
    keys = jax.random.split(key, STEPS + len(WIDTHS))
    shapes = zip(keys[STEPS:], WIDTHS, WIDTHS[1:], strict=False)
    layers = [(jax.random.normal(k, (a, b)) / a**0.5, jnp.zeros(b)) for k, a, b in shapes]

    def descend(state, turn):
        (layers, squares), rate = state, LEARNING_RATE * (1 - turn / STEPS)
        slope = jax.grad(loss)(layers, keys[turn])
        squares = jax.tree.map(lambda old, s: 0.9 * old + 0.1 * s**2, squares, slope)
        steps = jax.tree.map(lambda s, size: rate * s / jnp.sqrt(size + 1e-12), slope, squares)
        return (jax.tree.map(jnp.subtract, layers, steps), squares), None

    start = layers, jax.tree.map(jnp.ones_like, layers)
    return generate(jax.lax.scan(descend, start, jnp.arange(STEPS))[0][0], keys[-1], 2000)


if __name__ == "__main__":
    print("Share of the draws within three standard deviations of each mode:")
    for seed in range(10):
        distances = np.linalg.norm(np.asarray(train(jax.random.key(seed)))[:, None] - MODES, axis=2)
        print(f"seed {seed}: {(distances < 1.5).mean(axis=0).round(2)}")

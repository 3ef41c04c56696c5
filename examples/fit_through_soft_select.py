"""Fit a negative binomial to contaminated counts by gradient descent through ``soft_select``.

The model competes with a fixed field of rivals, and Adam raises the weight that ``soft_select``
gives it. A wild value is one draw in a set like any other, so it cannot drag the fit as it drags
the likelihood's. Run it with ``python examples/fit_through_soft_select.py``.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.example_libraries.optimizers import adam
from jax.scipy.special import gammaln

import jdistest as jd

DOMAIN = np.arange(128.0)
TRUTH = np.log([6.0, 4.0])  # the mean and the size
STEPS = 200


def log_pmf(log_params):
    mean, size = jnp.exp(log_params)
    log_odds = jnp.log(mean / (mean + size))
    return jax.nn.log_softmax(gammaln(DOMAIN + size) - gammaln(DOMAIN + 1) + DOMAIN * log_odds)


def pmf(log_params):
    return jnp.exp(log_pmf(log_params))


def selection_loss(log_params, counts):
    field = np.log([(mean, size) for mean in (3, 5, 8, 12, 20) for size in (1, 3, 10, 30)])
    hypotheses = jnp.vstack([pmf(log_params), jax.vmap(pmf)(field)])
    log_weights = jd.soft_select(jd.Counts(counts), hypotheses, temperature=0.05, log=True)
    # The odds against the model still have a slope once its weight is near 1.
    return jax.nn.logsumexp(log_weights[1:]) - log_weights[0]


def likelihood_loss(log_params, counts):
    return -jnp.average(log_pmf(log_params), weights=counts)


@jax.jit(static_argnames="loss")
def minimise(loss, counts):
    start, update, params_of = adam(lambda step: 0.1 * (1 - step.astype(float) / STEPS))

    def descend(step, state):
        return update(step, jax.grad(loss)(params_of(state), counts), state)

    return params_of(jax.lax.fori_loop(0, STEPS, descend, start(jnp.log(jnp.array([15.0, 1.5])))))


def main():
    truth = np.asarray(jax.jit(pmf)(TRUTH), float)
    counts = np.random.default_rng(0).multinomial(1960, truth / truth.sum()).astype(float)
    counts[120] += 40
    print("Truth: mean 6, size 4; 2% of 2,000 draws were replaced by 120.")
    for name, loss in [("soft_select", selection_loss), ("likelihood", likelihood_loss)]:
        fitted = minimise(loss, counts)
        mean, size = np.exp(fitted)
        distance = abs(np.asarray(jax.jit(pmf)(fitted)) - truth).sum() / 2
        print(f"{name}: mean {mean:.2f}, size {size:.2f}, distance from the truth {distance:.3f}")


if __name__ == "__main__":
    main()

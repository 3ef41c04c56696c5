"""Learn a bandwidth for each covariate on half of the rows, and test on the other half.

The null model is linear, and one covariate in ten bends it. A kernel that treats all ten alike
spreads its attention thinly, so gradient ascent on the test's z-score pays for the half of the rows
that it uses up. The p-value stays valid, because the rows that are tested had no part in
choosing the kernel.

    python examples/learn_bandwidths.py
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jdistest as jd

ROWS, COVARIATES = 300, 10
ASCENT_STEPS, LEARNING_RATE = 12, 0.4


class Study(NamedTuple):
    default_power: float
    learned_power: float
    found_the_covariate: float


@jax.jit
def learn_bandwidths(x, y):
    def z_score(log_bandwidths):
        kernel = jd.kernels.Gaussian(jnp.exp(log_bandwidths))
        return jd.regression_test(
            x, y, null="linear", kernel=kernel, stop=10, calibration="normal"
        ).z_score

    def ascend(_, log_bandwidths):
        slope = jax.grad(z_score)(log_bandwidths)
        # Every bandwidth widens unless its covariate is among those that help most.
        return log_bandwidths + LEARNING_RATE * (slope / jnp.abs(slope).max() + 0.3)

    start = jnp.log(1.5 * x.std(axis=0))
    return jnp.exp(jax.lax.fori_loop(0, ASCENT_STEPS, ascend, start))


def study(trials=100):
    rng, outcomes = np.random.default_rng(0), []
    train, test = np.s_[: ROWS // 2], np.s_[ROWS // 2 :]
    for key in range(trials):
        x = rng.random((ROWS, COVARIATES))
        y = 0.5 * np.cos(2 * np.pi * x[:, 0]) + rng.normal(size=ROWS)
        bandwidths = np.asarray(learn_bandwidths(x[train], y[train]))
        default = jd.regression_test(x, y, null="linear", kernel=jd.kernels.Matern(), key=key)
        learned = jd.regression_test(
            x[test], y[test], null="linear", kernel=jd.kernels.Gaussian(bandwidths), key=key
        )
        outcomes.append([default.pvalue <= 0.05, learned.pvalue <= 0.05, bandwidths.argmin() == 0])
    return Study(*np.mean(outcomes, axis=0))


if __name__ == "__main__":
    outcome = study()
    print(f"Power of the default kernel, on all rows: {outcome.default_power:.2f}")
    print(f"Power of learned bandwidths, on half:     {outcome.learned_power:.2f}")
    print(f"The right covariate got the narrowest in {outcome.found_the_covariate:.0%} of trials.")

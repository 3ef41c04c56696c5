"""Scenarios and procedures that compile quickly and have known answers."""

import jax
import jax.numpy as jnp

import jdistest as jd
from jdistest.core.samplers import random_words, unit_interval


def uniform(key, size):
    return unit_interval(random_words(key, (size,))[0])


@jax.jit
def shifted(key, shift):
    return uniform(key, 8) + shift


def describe(data):
    return {"mean": data.mean(), "high": data[0] > 0.75}


def small_study(**changes):
    settings = {
        "scenario": shifted,
        "procedure": describe,
        "grid": {"shift": [0.0, 0.25]},
        "replicates": 400,
        "chunk_size": 100,
    }
    return jd.simulate.Study(**settings | changes)


def host_study():
    return jd.simulate.Study(
        scenario=lambda rng: rng.random(),
        procedure=lambda data, rng: data + rng.random(),
        replicates=51,
        chunk_size=25,
    )


def simulated_test(data, key, n_resamples=199):
    """A Monte Carlo test of one uniform number, whose power at a shift ``s`` is ``level + s``."""
    pvalue = (1 + (uniform(key, n_resamples) >= data[0]).astype(float).sum()) / (n_resamples + 1)
    return jd.TestResult(
        statistic=data[0],
        pvalue=pvalue,
        valid=jnp.isfinite(data[0]),
        calibration="exact",
        method="Rank test",
        hypothesis="the number is uniform",
        n_resamples=n_resamples,
    )


CONFIG = """
title = "Two coins"
replicates = 400
chunk_size = 100
precision = "float32"

[scenario]
name = "discrete"
domain_size = 2
samples = 20

[procedure]
name = "choose"
first = [0.5, 0.5]
second = [0.9, 0.1]
epsilon = 0.05

[grid]
distance = [0.0, 0.1]
"""

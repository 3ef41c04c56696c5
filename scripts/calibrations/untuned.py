"""The default regression test on cases that played no part in choosing its constants."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy.signal import lfilter

import jdistest as jd
from scripts.calibrations.models import Case, Rng, rate


def wages(rng: Rng, bend: float = 0) -> dict[str, Any]:
    """Whole years, a rare factor, and skewed noise that grows with experience."""
    x = pd.DataFrame({"school": rng.binomial(12, 0.5, 300), "experience": rng.integers(0, 40, 300)})
    x["union"] = np.where(rng.random(300) < 0.08, "yes", "no")
    noise = (0.5 + x.experience / 20) * (rng.gamma(2, size=300) - 2)
    return {"x": x, "y": x.school - bend * (x.experience / 20 - 1) ** 2 + noise, "null": "linear"}


def cities(rng: Rng) -> dict[str, Any]:
    """Pareto sizes, listed from the largest."""
    x = np.sort(1 + rng.pareto(1.5, 120))[::-1]
    return {"x": x, "y": x + np.sqrt(x) * rng.standard_t(4, 120), "null": "linear"}


def claims(rng: Rng, kink: float = 0) -> dict[str, Any]:
    """Counts with extra zeros, and exposures."""
    x, exposure = rng.normal(size=(400, 2)), rng.uniform(0.1, 2, 400)
    rates = exposure * np.exp(0.4 * x[:, 0] + kink * abs(x[:, 1]))
    y = rng.poisson(rates) * (rng.random(400) < 0.7)
    return {"x": x, "y": y, "null": jd.GLM("poisson", offset=np.log(exposure))}


def quarters(rng: Rng, step: float = 0) -> dict[str, Any]:
    """Forty years in no order, whose noise is an AR(1) times a seasonal one."""
    polynomial = np.convolve([1, -0.4], [1, 0, 0, 0, -0.4])
    y = lfilter([1], polynomial, rng.laplace(size=260))[100:] + step * (np.arange(160) > 60)
    rows = rng.permutation(160)
    return {"x": pd.date_range("1980", periods=160, freq="QS").to_numpy()[rows], "y": y[rows]}


def visits(rng: Rng) -> dict[str, Any]:
    """A covariate and noise that drift over irregular times, which are declared."""
    x, y = lfilter([1], [1, -0.6], rng.normal(size=(2, 250)))
    time, rows = rng.exponential(size=250).cumsum(), rng.permutation(250)
    return {"x": x[rows], "y": y[rows], "time": time[rows], "null": "linear"}


def schools(rng: Rng, bend: float = 0) -> dict[str, Any]:
    """Twenty-five clusters of uneven size, each with its own level and slope."""
    groups = np.repeat(np.arange(25), 2 + rng.geometric(0.1, 25))
    centre, level, slope = rng.normal(size=(3, 25))[:, groups]
    x = centre + rng.normal(size=len(groups))
    y = level + 0.5 * slope * x + bend * x**2 + rng.normal(size=len(x))
    return {"x": x, "y": y, "groups": groups, "null": "linear"}


def factorial(rng: Rng, product: float = 0) -> dict[str, Any]:
    """Three factors at two levels, twice each, in standard order."""
    x = np.repeat(np.indices((2, 2, 2)).reshape(3, -1).T * 2.0 - 1, 2, axis=0)
    noise = np.exp(0.4 * x[:, 2]) * rng.normal(size=16)
    return {"x": x, "y": x[:, 0] + product * x[:, 0] * x[:, 1] + noise, "null": "linear"}


def growth(rng: Rng, bend: float = 0) -> dict[str, Any]:
    """Twenty-five equally spaced ages in order, with uniform noise."""
    x = np.linspace(0, 1, 25)
    return {"x": x, "y": x + bend * np.tanh(4 * x) + rng.uniform(-1, 1, 25), "null": "linear"}


NULLS: dict[str, Case] = {
    case.__name__: case
    for case in (wages, cities, claims, quarters, visits, schools, factorial, growth)
}
SIGNALS: dict[str, Case] = {
    "wages": partial(wages, bend=1.5),
    "claims": partial(claims, kink=0.35),
    "quarters": partial(quarters, step=3),
    "schools": partial(schools, bend=0.3),
    "factorial": partial(factorial, product=1.2),
    "growth": partial(growth, bend=3),
}


def size(replicates: int = 600) -> Iterator[str]:
    """Rejection rates at 0.05 in float32 and in float64; 600 replicates."""
    for name, case in NULLS.items():
        single = rate(case, replicates, n_resamples=199)
        with jax.enable_x64(True):
            yield f"| {name} | {single:.3f} | {rate(case, replicates, n_resamples=199):.3f} |"


def power(replicates: int = 300) -> Iterator[str]:
    """At 0.05; 300 replicates."""
    for name, case in SIGNALS.items():
        yield f"| {name} | {rate(case, replicates, n_resamples=199):.2f} |"

"""Shape tests, distances, estimators and learners, on draws of ``0..size-1``."""

from functools import partial

import numpy as np

import jdistest as jd
from tests.invariance import OPTIONS, Case, rejects

SIZE = 24
ORDERED = ("columns", "units")  # the values are places in the domain


def _flat(size, has_effect):
    """Uniform, or with a quarter of the mass moved to the last quarter."""
    return np.where(np.arange(size) < size - size // 4, 1, 1 + 2 * has_effect)


def _lifetimes(size, has_effect):
    return 1 + 9 * has_effect * (np.arange(size) < size // 8)


def _heads(size, has_effect):
    """Fair coins, or a mixture of two kinds."""
    from scipy.stats import binom

    chances = 0.5 + has_effect * np.array([[-1], [1]]) / np.sqrt(size)
    return binom.pmf(np.arange(size), size - 1, chances).sum(axis=0)


def _sample(weights, rng, has_effect, size=None, draws=4000):
    """Draws, or beside a limit their counts."""
    pmf = weights(size or SIZE, has_effect) / weights(size or SIZE, has_effect).sum()
    return (jd.Counts(rng.multinomial(draws, pmf)) if size else rng.choice(SIZE, draws, p=pmf),)


def _two_samples(rng, has_effect, **limit):
    return _sample(_flat, rng, has_effect, **limit) + _sample(_flat, rng, False, **limit)


def _size(data):
    return len(data.array) if isinstance(data, jd.Counts) else SIZE


def _either_side(*sizes, draws=4000):
    return [{"size": size + step, "draws": draws} for size in sizes for step in (0, 1)]


def _case(name, weights, verdict, fixed=ORDERED, **options):
    draw = partial(_sample, weights)
    return Case(name, draw, lambda data: verdict(data, _size(data)), fixed=fixed, **options)


def _rejection(test, *arguments, **options):
    return lambda data, size: rejects(test(data, *arguments, domain_size=size, **options))


def _ends_high(learn, *arguments):
    def verdict(data, size):
        return learn(data, *arguments, domain_size=size).pmf[-size // 4 :].sum() > 0.4

    return verdict


def _is_far(result):
    """1 if the interval shows a distance near the effect's, 0 if near none, and else 2."""
    is_near = (result.lower == 0) & (result.estimate < 0.1)
    is_far = (result.lower > 0.1) & (abs(result.estimate - 0.25) < 0.06)
    return 2 - 2 * is_near.astype(int) - is_far.astype(int)


BILLIONS = [{"size": SIZE, "draws": draws} for draws in (2**30, 2**30 + 2**8, 10**12)]
CASES = [
    _case("monotonicity_test", _flat, _rejection(jd.monotonicity_test), limits=_either_side(1024)),
    _case(
        "monotonicity_test:tolerant",
        _flat,
        _rejection(jd.monotonicity_test, tolerance=0.05, key=0),
        limits=_either_side(64) + BILLIONS,
    ),
    _case(
        "hazard_rate_test", _lifetimes, _rejection(jd.hazard_rate_test), limits=_either_side(256)
    ),
    _case("histogram_test", _flat, _rejection(jd.histogram_test, 1), limits=BILLIONS),
    _case(
        "poisson_binomial_test",
        _heads,
        lambda data, size: rejects(jd.poisson_binomial_test(data, size - 1, **OPTIONS)),
        limits=_either_side(32) + BILLIONS,
    ),
    _case(
        "uniformity_test:tolerant",
        _flat,
        _rejection(jd.uniformity_test, tolerance=0.1, key=0),
        fixed=["columns"],
        limits=_either_side(32),
    ),
    Case(
        "tv_distance:two samples",
        _two_samples,
        lambda data, other: _is_far(jd.tv_distance(data, other=other, key=0)),
        wanted=(0, 1),
        fixed=["columns"],
        limits=_either_side(32) + _either_side(4096, draws=200_000),
    ),
    _case(
        "entropy",
        _flat,
        lambda data, size: jd.entropy(data).estimate < np.log(size) - 0.07,
        fixed=["columns"],
        limits=[{"size": 4000, "draws": draws} for draws in (4000, 40_000, 44_000, 10**12)],
    ),
    _case(
        "support_size",
        lambda size, has_effect: np.arange(size) < size // (1 + has_effect),
        lambda data, size: jd.support_size(data, min_mass=0.5 / size).estimate < 0.75 * size,
        fixed=["columns"],
        limits=[{"size": 4000, "draws": draws} for draws in (4000, 40_000, 44_000, 10**12)],
    ),
    _case(
        "learn_monotone",
        _lifetimes,
        lambda data, size: jd.learn_monotone(data, domain_size=size).pmf[: size // 8].sum() > 0.5,
        limits=BILLIONS,
    ),
    _case("learn_unimodal", _flat, _ends_high(jd.learn_unimodal), limits=_either_side(2**15)),
    _case("learn_histogram", _flat, _ends_high(jd.learn_histogram, 2), limits=_either_side(256)),
    _case(
        "learn_poisson_binomial",
        lambda size, has_effect: _heads(size, False) * 3.0 ** (has_effect * np.arange(size)),
        lambda data, size: jd.learn_poisson_binomial(data, size - 1).probabilities.mean() > 0.7,
        limits=BILLIONS,
    ),
    _case(
        "fit_counts",
        lambda size, has_effect: 0.5 ** np.arange(size) if has_effect else _heads(size, False),
        lambda data, _: jd.fit_counts(data).family,
        wanted=("binomial", "geometric"),
        fixed=[*ORDERED, "jit"],
    ),
]

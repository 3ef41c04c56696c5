"""The identity test against SciPy's tests, in batches, and at the largest sizes."""

import time
from collections.abc import Iterator
from functools import partial

import jax
import numpy as np
from scipy import stats

import jdistest as jd
from scripts.harness import against, peak_gigabytes, resamples_and_seconds, seconds

SYMBOLS, DRAWS = 50_000, 2_000


def _zipf(size: int) -> np.ndarray:
    weights = 1 / np.arange(1, size + 1)
    return weights / weights.sum()


def _plain_scipy(sample: np.ndarray, reference: np.ndarray) -> float:
    rng, expected = np.random.default_rng(0), DRAWS * reference
    return stats.monte_carlo_test(
        np.bincount(sample, minlength=SYMBOLS),
        lambda size: rng.multinomial(DRAWS, reference, size[:-1]),
        lambda counts, axis: ((counts - expected) ** 2 / expected).sum(axis),
        alternative="greater",
        batch=100,
    ).pvalue


def _vectorised_scipy(sample: np.ndarray, reference: np.ndarray) -> float:
    rng, cumulative = np.random.default_rng(0), np.cumsum(reference)

    def sparse_pearson(draws: np.ndarray, axis: int) -> np.ndarray:
        draws, place = np.sort(draws, axis), np.arange(DRAWS)
        starts = np.where(np.diff(draws, prepend=-1) > 0, place, 0)
        earlier = place - np.maximum.accumulate(starts, axis)
        return ((2 * earlier + 1) / reference[draws]).sum(axis)

    return stats.monte_carlo_test(
        sample,
        lambda size: np.searchsorted(cumulative, rng.random(size) * cumulative[-1]),
        sparse_pearson,
        alternative="greater",
        batch=100,
    ).pvalue


def die() -> Iterator[str]:
    """600 throws, beside SciPy's monte_carlo_test; the mean over 200 data sets, at the defaults."""
    rng, fair = np.random.default_rng(0), np.full(6, 1 / 6)

    def scipy_test(throws: np.ndarray) -> float:
        return stats.monte_carlo_test(
            np.bincount(throws),
            lambda size: rng.multinomial(600, fair, size[:-1]),
            lambda counts, axis: ((counts - 100) ** 2 / 100).sum(axis),
            alternative="greater",
        ).pvalue

    for name, chances in [("fair", fair), ("loaded", [0.15] * 5 + [0.25])]:
        throws = rng.choice(6, (200, 600), p=chances)
        yield f"{name}: " + against(
            partial(jd.identity_test, reference=fair, key=0), scipy_test, throws
        )


def large_alphabet() -> Iterator[str]:
    """Zipf(1) on 200,000 symbols and a million draws, at the defaults."""
    rng, reference = np.random.default_rng(0), _zipf(200_000)
    test = partial(jd.identity_test, reference=reference, key=0)
    far = reference * rng.uniform(0.5, 1.5, len(reference))
    for name, truth, count in [("true", reference, 8), ("far", far / far.sum(), 1)]:
        yield f"{name}: " + resamples_and_seconds(
            test, rng.choice(200_000, (count, 10**6), p=truth)
        )


def panel() -> Iterator[str]:
    """Zipf(1) on 50,000 symbols and 2,000 draws, at the defaults."""
    reference = _zipf(SYMBOLS)
    samples = np.random.default_rng(0).choice(SYMBOLS, (10_000, DRAWS), p=reference)
    one = seconds(lambda: [jd.identity_test(row, reference, key=0) for row in samples[:20]], 1) / 20
    yield f"one test, the mean of 20: {one:.3f} s"
    many = seconds(lambda: jd.identity_test(samples, reference, key=0), repeats=2)
    yield f"10,000 data sets: {many:.2f} s, {many / one:.1f} times one"
    for name, peer in [("plain", _plain_scipy), ("hand-vectorised", _vectorised_scipy)]:
        theirs = seconds(lambda peer=peer: peer(samples[0], reference), repeats=1, warm_up=False)
        yield f"{name} monte_carlo_test: {theirs:.2f} s, {theirs / one:.1f} times one"


def _monte_carlo_ks(sample: np.ndarray) -> float:
    known = {"loc": 0, "scale": 1}
    return stats.goodness_of_fit(stats.norm, sample, known_params=known, statistic="ks").pvalue


def measurements(sizes: tuple[int, ...] = (200, 10**4, 10**6, 10**7)) -> Iterator[str]:
    """Standard normal draws, 9,999 resamples; SciPy's Kolmogorov-Smirnov test needs none."""
    law = stats.norm()
    for size in sizes:
        sample = np.random.default_rng(0).normal(size=size)
        calls = {
            "identity_test": partial(jd.identity_test, sample, law, key=0),
            "assert_distribution": partial(jd.testing.assert_distribution, sample, law),
            "ks_1samp": partial(stats.ks_1samp, sample, law.cdf),
        }
        if size <= 10**4:
            calls["goodness_of_fit"] = partial(_monte_carlo_ks, sample)
        times = (f"{name} {seconds(call, repeats=2):.3f} s" for name, call in calls.items())
        yield f"{size:,} draws: {', '.join(times)}"


def _large(symbols: int, draws: int, n_resamples: int) -> jax.Array:
    reference = _zipf(symbols)
    counts = jd.Counts(np.random.default_rng(0).multinomial(draws, reference))
    return jd.identity_test(counts, reference, key=0, n_resamples=n_resamples).pvalue


def _ids(domain_size: int, draws: int) -> jax.Array:
    ids = np.random.default_rng(0).integers(domain_size, size=draws)
    return jd.uniformity_test(ids, domain_size=domain_size, key=0).pvalue


def largest() -> Iterator[str]:
    """Time and peak memory of a whole process, start-up and compilation included."""
    for name, *call in [
        ("1e6 symbols, 2,000 draws", _large, 10**6, 2000, 9999),
        ("1,000 symbols, 1e9 draws", _large, 1000, 10**9, 9999),
        ("1e6 symbols, 1e9 draws, 39 resamples", _large, 10**6, 10**9, 39),
        ("uniformity on 1e12 symbols, 1e7 draws", _ids, 10**12, 10**7),
    ]:
        start = time.perf_counter()
        memory = peak_gigabytes(*call)
        yield f"{name}: {time.perf_counter() - start:.1f} s, {memory:.2f} GB"


def families() -> Iterator[str]:
    """200 draws with loc known, against scipy.stats.goodness_of_fit; true, then rejected."""
    rng = np.random.default_rng(0)
    for law in (stats.gamma(2), stats.weibull_min(1.5)):
        options = {"known": {"loc": 0}, "key": 0}
        samples = law.rvs(200, random_state=rng), rng.uniform(1, 4, 200)
        peer = partial(stats.goodness_of_fit, law.dist, samples[0], known_params={"loc": 0})
        theirs = seconds(lambda peer=peer: peer().pvalue, 1, warm_up=False)
        ours = [seconds(partial(jd.identity_test, x, law.dist, **options)) for x in samples]
        shown = ", ".join(
            f"{1e3 * each:.0f} ms ({theirs / each:.0f} times faster)" for each in ours
        )
        yield f"{law.dist.name}: {shown}; SciPy {theirs:.1f} s"

"""The two-sample and independence tests: against SciPy, at the largest sizes, and when cold."""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import stats

import jdistest as jd
from scripts.harness import peak_gigabytes, seconds
from tests.reference.twosample import energy_pvalue, zipf


def _scipy(table: np.ndarray) -> float:
    method = stats.MonteCarloMethod(rng=np.random.default_rng(0))
    return stats.chi2_contingency(table, correction=False, method=method).pvalue


def against_scipy() -> Iterator[str]:
    """9,999 resamples, against chi2_contingency with MonteCarloMethod on a ready table."""
    rng = np.random.default_rng(0)

    def line(name: str, ours: float, table: np.ndarray) -> str:
        theirs = seconds(lambda: _scipy(table), repeats=1, warm_up=False)
        return f"{name}: {ours:.3f} s, SciPy {theirs:.3f} s, ratio {theirs / ours:.2f}"

    x, y = rng.choice(5000, (2, 1000), p=zipf(5000))
    table = stats.contingency.crosstab(np.repeat([0, 1], 1000), np.append(x, y)).count
    ours = seconds(lambda: jd.closeness_test(x, y, key=0))
    yield line("closeness, Zipf on 5,000 symbols, 1,000 against 1,000", ours, table)
    counts = rng.multinomial(10**7, zipf(100), 2)
    ours = seconds(lambda: jd.closeness_test(*map(jd.Counts, counts), key=0))
    yield line("closeness, 100 symbols, 1e7 against 1e7", ours, counts)
    table = rng.multinomial(10**6, np.full(100, 0.01)).reshape(10, 10)
    ours = seconds(lambda: jd.independence_test(jd.Counts(table), key=0))
    yield line("independence, 10 x 10 table of 1e6 pairs", ours, table)
    u, v = rng.integers(80, size=(2, 500))
    ours = seconds(lambda: jd.independence_test(u, v, key=0))
    yield line("independence, 80 x 80 labels, 500 pairs", ours, stats.contingency.crosstab(u, v)[1])


def against_energy() -> Iterator[str]:
    """2,000 against 2,000 draws in 10 columns, beside a vectorised NumPy energy test."""
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 2000, 10))
    for count in (499, 9999):
        ours = seconds(
            partial(jd.closeness_test, jd.Points(a), jd.Points(b), key=0, n_resamples=count)
        )
        theirs = seconds(partial(energy_pvalue, rng, a, b, count), repeats=1, warm_up=False)
        yield f"{count:,} resamples: {ours:.3f} s, energy {theirs:.3f} s, ratio {theirs / ours:.1f}"


def _measurements(test: str, rows: int, columns: int) -> None:
    samples = np.random.default_rng(0).standard_normal((2, rows, columns), np.float32)
    assert 0 < getattr(jd, test)(*map(jd.Points, samples), key=0).pvalue <= 1


def largest_measurements() -> Iterator[str]:
    """A whole process, with its input in float32 and 9,999 resamples."""
    for test in ("closeness_test", "independence_test"):
        for rows, columns in [(250_000, 1), (1_000_000, 1), (25_000, 768), (100_000, 768)]:
            start = time.perf_counter()
            memory = peak_gigabytes(_measurements, test, rows, columns) - 8 * rows * columns / 1e9
            yield (
                f"{test}, twice {rows:,} rows of {columns}: {time.perf_counter() - start:.1f} s, "
                f"{memory:.2f} GB beyond the input"
            )


def _large(name: str) -> None:
    rng = np.random.default_rng(0)
    if name.startswith("independence"):
        x, y = rng.integers(10_000, size=(2, 50_000))
        found = jd.independence_test(x, y, key=0, n_resamples=999).pvalue
    else:
        draws = 10**9 if "1e9" in name else 10**6
        first, second = map(jd.Counts, rng.multinomial(draws, np.full(10**6, 1e-6), 2))
        if name.startswith("closeness"):
            found = jd.closeness_test(first, second, key=0, n_resamples=99).pvalue
        else:
            found = jd.tv_distance(first, second, key=0).estimate
    assert 0 <= found <= 1


def largest() -> Iterator[str]:
    """A whole process, with its imports and compilation."""
    for name in [
        "closeness, 1e6 symbols, 1e6 draws each, 99 resamples",
        "closeness, 1e6 symbols, 1e9 draws each, 99 resamples",
        "tv_distance, 1e6 symbols, 1e9 draws each",
        "independence, 10,000 labels a side, 50,000 pairs, 999 resamples",
    ]:
        start = time.perf_counter()
        memory = peak_gigabytes(_large, name)
        yield f"{name}: {time.perf_counter() - start:.1f} s, {memory:.2f} GB"

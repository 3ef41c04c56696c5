"""The closeness and independence tests, and tv_distance."""

from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

import jdistest as jd
from scripts.gpu_checks import Accuracy, Scale, Workload
from tests.reference.twosample import (
    closeness_statistics,
    exact_pvalues,
    independence_statistics,
    zipf,
)


def accuracies() -> Iterator[Accuracy]:
    table = [[5, 1, 1, 0, 2], [1, 3, 0, 1, 2]]
    found = jd.closeness_test(*map(jd.Counts, table), key=0).marginal_pvalues[:4]
    wanted = exact_pvalues(table, lambda each: closeness_statistics(*each))
    yield Accuracy("closeness_test p-values against all tables", abs(found - wanted).max(), 0.02)
    found = jd.independence_test(jd.Counts(table), key=0).marginal_pvalues[:3]
    wanted = exact_pvalues(table, independence_statistics)
    yield Accuracy("independence_test p-values against all tables", abs(found - wanted).max(), 0.02)
    counts = np.random.default_rng(0).multinomial(10**9, zipf(100, 1.2))
    distance = jd.tv_distance(jd.Counts(counts), zipf(100), key=0)
    truth = abs(zipf(100, 1.2) - zipf(100)).sum() / 2
    error = max(abs(float(end) - truth) for end in (distance.lower, distance.upper))
    yield Accuracy("tv_distance interval at a billion draws", error, 2e-4)


def workloads(scale: Scale) -> Iterator[Workload]:
    rng, reference = np.random.default_rng(0), zipf(5000)
    n_resamples = {"smoke": 99, "cpu": 9999, "card": 999_999}[scale]
    x, y = rng.choice(5000, (2, 1000), p=reference).astype(np.int32)

    def closeness(key: jax.Array) -> jax.Array:
        return jd.closeness_test(x, y, key=key, n_resamples=n_resamples).pvalue

    def obvious(key: jax.Array) -> jax.Array:
        """One statistic where ours has four, on dense counts."""
        pool = jnp.append(x, y)
        totals = jnp.bincount(pool, length=5000).astype(float)

        def statistic(draws: jax.Array) -> jax.Array:
            gap = 2 * jnp.bincount(draws[:1000], length=5000).astype(float) - totals
            return ((gap**2 - totals) / jnp.maximum(totals, 1)).sum()

        def permuted(key: jax.Array) -> jax.Array:
            return statistic(jax.random.permutation(key, pool))

        null = jax.lax.map(permuted, jax.random.split(key, n_resamples), batch_size=9999)
        return (1 + (null >= statistic(pool)).sum()) / (1 + n_resamples)

    key = (jax.random.key(0),)
    yield Workload("closeness_test, permutations", closeness, key, n_resamples, obvious=obvious)

    n_tables = n_resamples // 4
    u, v = rng.integers(1000, size=(2, 2000))

    def independence(key: jax.Array) -> jax.Array:
        return jd.independence_test(u, v, key=key, n_resamples=n_tables).pvalue

    yield Workload("independence_test, sparse permutations", independence, key, n_tables)

    rows = {"smoke": 60, "cpu": 2000, "card": 50_000}[scale]
    points = tuple(rng.normal(size=(2, rows, 10)).astype(np.float32))
    for test in (jd.closeness_test, jd.independence_test):

        def measured(first: jax.Array, second: jax.Array, test: Callable = test) -> jax.Array:
            return test(jd.Points(first), jd.Points(second), key=0, n_resamples=n_tables).pvalue

        yield Workload(f"{test.__name__}, 10 measurements", measured, points, n_tables)

    n_sets = {"smoke": 2, "cpu": 200, "card": 20_000}[scale]
    counts = rng.multinomial(2000, zipf(500, 1.1), n_sets).astype(np.int32)

    def distances(counts: jax.Array) -> jax.Array:
        return jd.tv_distance(jd.Counts(counts), zipf(500), key=0).lower

    yield Workload("tv_distance, batch", distances, (counts,), n_sets)

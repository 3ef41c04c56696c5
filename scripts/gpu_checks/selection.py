"""Scheffé tables and selection."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import jdistest as jd
from scripts.gpu_checks import Accuracy, Scale, Workload
from tests.reference import selection as reference
from tests.selection.normals import normal_density


def accuracies() -> Iterator[Accuracy]:
    rng, grid = np.random.default_rng(0), reference.bell_grid(16, 64)
    # Enough data sets for the tensor cores, and counts that no bfloat16 holds.
    counts = rng.multinomial(10**7, 0.9 * grid[rng.integers(0, 256, 128)] + 0.1 / 64)

    table = jd.scheffe_table(jd.Counts(counts[0]), grid)
    found = np.array([table.own, table.rival, table.empirical])
    yield Accuracy("scheffe_table", abs(found - reference.tables(counts[0], grid)).max(), 2e-6)

    scores = np.asarray(jd.select(jd.Counts(counts), grid).score)[:4]
    expected = [reference.scores(each, grid).min() for each in counts[:4]]
    yield Accuracy("select, a batch", abs(scores - expected).max(), 2e-6)

    weights = jd.soft_select(jd.Counts(counts[0]), grid[::16], temperature=0.1)
    expected = reference.soft_weights(counts[0], grid[::16], 0.1)
    yield Accuracy("soft_select", abs(np.asarray(weights) - expected).max(), 1e-5)

    x, means = rng.normal(size=(3, 1000, 4)).astype(np.float32), (0.0, 0.5)
    table = jd.scheffe_table(x, [normal_density(mean, 4) for mean in means], key=0, n_draws=2**18)
    error = abs(np.asarray(table.empirical)[:, 0, 1] - (x.mean(axis=2) < 0.25).mean(axis=1)).max()
    yield Accuracy("densities, the data's shares", error, 1e-6)
    yield Accuracy("densities, own masses", abs(float(table.own[0, 1]) - stats.norm.cdf(0.5)), 4e-3)


def _table(counts, hypotheses):
    return jd.scheffe_table(jd.Counts(counts), hypotheses)


def _select(counts, hypotheses):
    return jd.select(jd.Counts(counts), hypotheses).index


def _obvious_table(counts, hypotheses):
    sets = hypotheses[:, None] > hypotheses[None]
    measures = hypotheses[:, None], hypotheses[None], (counts / counts.sum())[None, None]
    return [jnp.where(sets, measure, 0).sum(axis=2) for measure in measures]


def _obvious_select(counts, hypotheses):
    frequencies = jnp.atleast_2d(counts / counts.sum(axis=-1, keepdims=True))

    def score(row):
        sets = (row[None] > hypotheses).astype(row.dtype)
        return abs(jnp.matmul(row[None] - frequencies, sets.T, precision="highest")).max(axis=1)

    return jax.lax.map(score, hypotheses).argmin(axis=0)


def workloads(scale: Scale) -> Iterator[Workload]:
    rng = np.random.default_rng(0)
    n = 8 if scale == "smoke" else 256

    def problem(side, n, batch=()):
        grid = reference.bell_grid(side, n)
        counts = rng.multinomial(2000, grid[rng.integers(0, len(grid), batch)])
        return counts.astype(np.float32), grid.astype(np.float32)

    # A comparison and three masked additions are about two of the ceiling's steps.
    side, width = {"smoke": (4, n), "cpu": (20, 256), "card": (64, 1024)}[scale]
    work = 2 * side**4 * width
    yield Workload(
        "scheffe_table", _table, problem(side, width), work, "elementwise", _obvious_table
    )

    side, sets = {"smoke": (4, 8), "cpu": (16, 1024), "card": (16, 32_768)}[scale]
    arguments, work = problem(side, n, sets), side**4 * n * sets
    yield Workload(
        "select, every row of a batch", _select, arguments, work, "matmul", _obvious_select
    )

    side, sets = {"smoke": (4, 8), "cpu": (64, 256), "card": (64, 1024)}[scale]
    obvious = None if scale == "cpu" else _obvious_select  # it takes a CPU many seconds
    yield Workload("select, a pruned batch", _select, problem(side, n, sets), sets, None, obvious)

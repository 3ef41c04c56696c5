"""Scenarios and procedures in NumPy and SciPy, beside those in JAX."""

import sys
from functools import partial
from types import ModuleType

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jdistest as jd
from jdistest.core.data import read_data
from jdistest.core.domains import on_range
from jdistest.core.execution import is_traced
from jdistest.simulate import Study, load, load_replicates, run
from jdistest.simulate.source import source_digest
from tests.simulate.parts import shifted, simulated_test, small_study, uniform

LEGACY = np.random  # its global generator is what these tests are about


def in_jax(data):
    return data[0]


def in_numpy(data):
    return float(np.asarray(data)[0])


def with_rng(rng, shift):
    return rng.random(8) + shift


def with_global_generator(key, shift):
    return LEGACY.random(8) + shift


def half_in_jax(key, shift):
    return (uniform(key, 8) + LEGACY.random(8)) % 1 + shift


def with_concrete_key(key, shift):
    return np.random.default_rng(np.asarray(jax.random.key_data(key))).random(8) + shift


@pytest.mark.parametrize(
    "scenario", [shifted, with_rng, with_global_generator, half_in_jax, with_concrete_key]
)
def test_both_sides_see_the_same_fresh_and_repeatable_data(scenario, tmp_path):
    grid = {"shift": [0.0], "procedure": [in_jax, in_numpy]}
    study = Study(scenario=scenario, grid=grid, replicates=300)
    state = source_digest(LEGACY.get_state())
    results = run(study, tmp_path)
    assert results["procedure"].tolist() == ["in_jax", "in_numpy"] and load(tmp_path) == results
    ours, theirs = (load_replicates(tmp_path, row)["value"] for row in range(2))
    np.testing.assert_allclose(ours, theirs, rtol=1e-6)
    assert stats.kstest(ours, "uniform").pvalue > 1e-3
    assert source_digest(LEGACY.get_state()) == state
    (tmp_path / "chunks/0001/0000000000.npz").unlink()
    assert run(study.model_copy(update={"chunk_size": 77}), tmp_path) == results


def test_a_scipy_test_runs_beside_ours(precision):
    def scipys(data):
        return stats.binomtest(int(data[0] > 0.5) * 10, 10, alternative="greater")

    grid = {"shift": [0.2], "procedure": {"ours": simulated_test, "scipy": scipys}}
    seen = set()
    study = Study(scenario=shifted, grid=grid, replicates=200)
    ours, theirs = run(study, progress=lambda _, activity: seen.add(activity))["reject"]
    assert (ours, theirs) == pytest.approx((0.25, 0.7), abs=0.1)
    assert {each for each in seen if "host" in each} == {
        "shift = 0.2, procedure = scipy (on the host)"
    }


def test_a_procedure_that_draws_with_numpy_is_not_frozen():
    study = small_study(procedure=lambda data: {"rare": data[0] + (LEGACY.random() < 0.1) > 1})
    assert run(study)["rare"][0] == pytest.approx(0.1, abs=0.05)


OWN = np.random.default_rng(0)


def forgetful(key):
    return np.random.default_rng(0).random(8)


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        (lambda key, shift: OWN.random(8), "generator of its own"),
        (lambda key, shift: uniform(key, 8) + np.random.default_rng().random(), "of its own"),
        (lambda key, shift: np.random.default_rng(0).random(8), "does not use key"),
        (lambda key, shift: forgetful(key) + shift, "does not use key"),
        (jax.jit(lambda key, shift: LEGACY.random(8) + shift), "does not use key"),
    ],
)
def test_draws_that_cannot_be_repeated_or_never_change_are_refused(scenario, message):
    with pytest.raises(ValueError, match=f"{message}.*rng"):
        run(small_study(scenario=scenario))


def noisy(key, noise):
    design = np.random.default_rng(0).random(8)
    return design + noise * jax.random.normal(key, design.shape) if noise else design


@pytest.mark.parametrize("levels", [[0, 1], [0]])
def test_a_cell_may_have_no_noise(levels):
    grid = {"noise": levels, "procedure": [in_jax, in_numpy]}
    results = run(Study(scenario=noisy, grid=grid, replicates=20))
    np.testing.assert_allclose(results["value"][:2], noisy(None, 0)[0], rtol=1e-5)
    widths = results["value_upper"] - results["value_lower"]
    np.testing.assert_array_equal(widths > 1e-5, results["noise"] > 0)


@pytest.mark.parametrize(
    ("scenario", "mean"),
    [
        (lambda rng: np.ones(3 + (rng.random() < 0.1)), 3.1),
        (lambda rng: np.array([int(rng.random() < 0.1) * 2**32]), 0.1 * 2**32),
        (lambda rng: pd.Series(rng.random(2), index=["a", "b"]), 1),
    ],
    ids=["sizes that vary", "beyond 32 bits", "pandas"],
)
def test_data_that_the_device_cannot_batch_are_analysed_on_the_host(scenario, mean):
    study = Study(scenario=scenario, procedure=lambda data: 1.0 * data.sum(), replicates=300)
    (row,) = run(study).rows
    assert abs(row["value"] - mean) < row["value_upper"] - row["value_lower"]


def test_numpys_data_get_the_answer_of_a_plain_call():
    def face(roll):
        return {"face": on_range(read_data(roll), 6).symbols[0], "valid": not is_traced(roll)}

    (row,) = run(
        Study(scenario=lambda rng: rng.integers(8, size=1), procedure=face, replicates=200)
    ).rows
    assert 30 < row["invalid"] < 70 and row["face"] == pytest.approx(2.5, abs=0.5)


def test_outcomes_on_the_host_keep_their_values_and_names():
    study = small_study(scenario=lambda rng: rng.random(), grid={})
    halves = study.model_copy(update={"procedure": lambda u, rng: [0, 0.5, np.nan][int(3 * u)]})
    (row,) = run(halves).rows
    assert row["value"] == pytest.approx(0.25, abs=0.05) and 100 < row["invalid"] < 170
    with pytest.raises(ValueError, match="unlike the first"):
        run(study.model_copy(update={"procedure": lambda u: {"ab"[int(u < 0.5)]: 1.0}}))


def test_functions_of_one_name_need_labels():
    with pytest.raises(ValueError, match="label them"):
        Study(grid={"procedure": [lambda x: 1, lambda x: 2]}, replicates=2)
    study = Study(grid={"f": [partial(round, ndigits=1), partial(round, ndigits=2)]}, replicates=2)
    assert [cell.labels["f"] for cell in study.cells()] == ["round(ndigits=1)", "round(ndigits=2)"]


def through_a_callback(body):
    def procedure(data):
        answer = jax.ShapeDtypeStruct((), data.dtype)
        call = partial(jax.pure_callback, body, answer, vmap_method="sequential")
        return jax.lax.map(call, data[None])[0]

    return procedure


@pytest.mark.parametrize("wrap", [through_a_callback, lambda body: lambda x, rng: body(x)])
def test_a_changed_python_function_does_not_reuse_a_folder(tmp_path, wrap):
    def study(body):
        return small_study(procedure=wrap(body), replicates=4)

    first = run(study(lambda x: np.min(x)), tmp_path)
    assert run(study(lambda x: np.min(x)), tmp_path) == first
    with pytest.raises(ValueError, match="other functions"):
        run(study(lambda x: np.max(x)), tmp_path)


SOURCE = """
import functools, numpy as np, pandas as pd
from scipy import stats
import helpers
SETTINGS, TABLE, LAW = {"alpha": 0.05}, pd.Series([1.5, 2]), stats.norm(3)
class Model:
    rate = 7
    def fit(self, x): return x * self.rate + self.shift
MODEL = Model()
MODEL.shift = np.arange(4)
@functools.cache
def cached(n): return n and cached(n - 1) + 11
def procedure(x, depth=6):
    return [MODEL.fit(x) + cached(depth) + helpers.scale + LAW.mean() + TABLE for _ in SETTINGS]
"""


@pytest.mark.parametrize(
    "change",
    [
        *[
            ("0.05", "0.01"),
            ("1.5", "2.5"),
            ("norm(3", "norm(4"),
            ("= 7", "= 8"),
            ("x * s", "x / s"),
        ],
        *[
            ("(4)", "(5)"),
            ("11", "12"),
            ("=6", "=5"),
            ("import helpers", "import helpers; helpers.scale = 2"),
        ],
    ],
)
def test_a_digest_follows_all_that_a_function_uses(change, monkeypatch):
    def digest(source):
        monkeypatch.setitem(sys.modules, "helpers", helpers := ModuleType("helpers"))
        helpers.scale = 1
        exec(source, namespace := {"__name__": "script"})
        return source_digest(namespace["procedure"])

    assert digest(SOURCE) == digest("# moved\n" + SOURCE) != digest(SOURCE.replace(*change))


@pytest.mark.parametrize(
    "alternative",
    [
        lambda rng, n: rng.normal(0.3, size=n),
        lambda key, n: LEGACY.normal(0.3, size=n),
        stats.norm(0.3),
    ],
)
@pytest.mark.parametrize(
    "test",
    [
        lambda x: stats.norm.sf(x.sum() / 20**0.5),
        lambda x: jax.scipy.stats.norm.sf(x.sum() / 20**0.5),
    ],
)
def test_power_with_numpy_or_scipy(alternative, test):
    found = jd.power(test, alternative, 20, key=0, n_replicates=400)
    assert found.estimate == pytest.approx(stats.norm.sf(1.645 - 0.3 * 20**0.5), abs=0.075)


@pytest.mark.parametrize(
    "alternative",
    [
        lambda gen, n: gen.normal(size=n),
        lambda gen, n: stats.norm.rvs(size=n, random_state=gen),
        lambda gen, n: np.random.default_rng(0).normal(size=n),
    ],
)
def test_power_says_how_to_ask_for_numpys_generator(alternative):
    with pytest.raises(ValueError, match="name a parameter rng"):
        jd.power(in_jax, alternative, 20, key=0)

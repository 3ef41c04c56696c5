"""A study gives what its functions give in a plain loop, and NumPy code runs with NumPy."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jdistest as jd
from jdistest.simulate import Study, load_replicates, run
from jdistest.simulate.cell import stage_cell
from jdistest.simulate.programs import Staged
from tests.simulate.parts import simulated_test, uniform


def mean_square(x):
    return np.sum(x**2) / len(x)


def largest(x):
    x.sort()
    return x[-1]


def centred_through_a_view(x):
    view = x[:100]
    view -= x[0]
    return x.mean()


def counts(rng):
    return rng.poisson(5000, 200)


def timestamps(rng):
    return 1.7e9 + rng.normal(0, 10, 200)


def normal(rng):
    return rng.normal(size=200)


@pytest.mark.parametrize(
    ("scenario", "procedure"),
    [
        (counts, mean_square),
        (counts, lambda x: (x * x).sum()),
        (timestamps, np.std),
        (timestamps, lambda x: x.std()),
        (timestamps, lambda x: jnp.std(x - x[0])),
        (timestamps, lambda x: jd.entropy(x - x.min() > 25, method="plug_in").estimate),
        (normal, largest),
        (normal, centred_through_a_view),
    ],
)
def test_a_numpy_scenario_gives_the_values_of_a_plain_loop(scenario, procedure, tmp_path):
    def recorded(rng):
        np.save(tmp_path / f"{rng.bit_generator.seed_seq.entropy[-1]}.npy", data := scenario(rng))
        return data

    run(Study(scenario=recorded, procedure=lambda x: procedure(x), replicates=5), tmp_path / "out")
    plain = [procedure(np.load(tmp_path / f"{number}.npy")) for number in range(5)]
    np.testing.assert_array_equal(load_replicates(tmp_path / "out", 0)["value"], plain)


def in_jax(key):
    return 50_000 + (1000 * uniform(key, 200)).astype(int)


@pytest.mark.parametrize(
    ("procedure", "exact"),
    [(mean_square, 50_500**2), (lambda x: np.prod(x[:3] * 1e20), 50_500e20**3), (largest, 50_995)],
)
def test_a_numpy_procedure_gets_numpy_arrays_from_a_jax_scenario(procedure, exact):
    results = run(Study(scenario=in_jax, procedure=procedure, replicates=400))
    assert results["value"][0] == pytest.approx(exact, rel=2e-3)


def test_a_built_in_scenario_hands_numpy_arrays_to_a_procedure_without_jax():
    scenario = {"name": "family", "family": "poisson", "parameters": [5000], "samples": 200}
    results = run(Study(scenario=scenario, procedure=lambda x: (x * x).sum() / 200, replicates=20))
    assert results["value"][0] == pytest.approx(5000**2, rel=2e-3)


def test_a_fixed_design_keeps_its_bits_and_no_replicate_can_change_it():
    def spread(x, y):
        x *= 2
        return np.std(x)

    def scenario(key):
        return 1.7e9 + np.arange(3.0), uniform(key, 3)

    results = run(Study(scenario=scenario, procedure=spread, replicates=5))
    assert results["value"][0] == pytest.approx(np.std([0, 2, 4]))


def test_a_large_integer_from_a_fixed_design_is_not_wrapped():
    study = Study(
        scenario=lambda key: (np.full(3, 2**31), uniform(key, 3)),
        procedure=lambda x, y: {"total": x.sum(), "first": y[0]},
        replicates=5,
    )
    assert run(study)["total"][0] == 3 * 2**31


def test_a_dict_from_a_numpy_scenario_keeps_its_order():
    study = Study(
        scenario=lambda rng: {"treated": 5 + rng.random(), "control": rng.random()},
        procedure=lambda groups: np.subtract(*groups.values()),
        replicates=5,
    )
    assert run(study)["value"][0] > 4


@pytest.mark.parametrize("alternative", [stats.poisson(5000), {5000: 0.5, 5001: 0.5}])
@pytest.mark.parametrize("statistic", [mean_square, lambda x: (x * x).sum() / len(x)])
def test_power_runs_a_test_without_jax_in_numpy(alternative, statistic):
    found = jd.power(lambda x: statistic(x) > 2e7, alternative, 200, key=0, n_replicates=20)
    assert found.estimate == 1


def test_jax_arrays_from_a_numpy_scenario_reach_a_jax_procedure():
    study = Study(
        scenario=lambda rng: jnp.asarray(normal(rng)),
        procedure=lambda x: x.at[0].set(9.0).max(),
        replicates=3,
    )
    assert run(study)["value"][0] == 9


@pytest.mark.parametrize(
    "procedure",
    [
        lambda x: x.mean(),
        lambda x: x.sort()[-1],
        lambda x: jnp.mean(x) * float(np.sqrt(2)),
        lambda x, key: jd.uniformity_test(
            x > np.float32(0), domain_size=2, key=key, n_resamples=19
        ),
        simulated_test,
    ],
)
def test_a_procedure_in_jax_is_compiled_beside_a_scenario_in_jax(procedure):
    study = Study(scenario=lambda key: in_jax(key).astype(float), procedure=procedure, replicates=2)
    assert isinstance(stage_cell(study, {}), Staged)


def test_a_fault_in_a_later_replicate_is_raised():
    def fussy(x):
        if x[0] > 2:
            raise ValueError("too large")
        return x[0]

    with pytest.raises(ValueError, match="too large"):
        run(Study(scenario=normal, procedure=fussy, replicates=500))


def test_a_refusal_of_every_replicate_is_raised():
    test = partial(jd.uniformity_test, domain_size=-1)
    with pytest.raises(ValueError, match="domain_size"):
        run(Study(scenario=counts, procedure=test, replicates=5))

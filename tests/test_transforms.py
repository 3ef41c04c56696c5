"""Every public function composes with JAX's transforms, and lowers cleanly for an NVIDIA card."""

import inspect
import re
import subprocess
import sys
from operator import itemgetter

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec

import jdistest as jd
from jdistest.core.execution import jit_with
from tests.catalog import collect

CASES = collect("CASES")


@pytest.fixture(scope="module", params=CASES, ids=[case.name for case in CASES])
def case(request):
    return request.param


@pytest.fixture(scope="module")
def traced(case):
    return jax.jit(jax.vmap(case.call)).trace(*case.batch)


@pytest.fixture(scope="module")
def plain(case):
    return [case.call(*jax.tree.map(itemgetter(row), case.batch)) for row in range(2)]


def faults_on_cuda(traced):
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
    rounded = [
        line
        for line in products
        if re.search(r": \(tensor<[^>]*f32>", line) and line.count("HIGHEST") < 2
    ]
    return rounded + re.findall(r"custom_call @\w*callback\w*", text)


def test_the_catalog_has_every_public_function():
    public = {name for name in jd.__all__ if inspect.isfunction(getattr(jd, name))}
    assert public <= {case.name.split(":")[0] for case in CASES} | set(collect("EAGER_ONLY"))


def assert_agrees(mapped, plain):
    """One key gives one answer, p-values included."""
    for row, alone in enumerate(plain):
        assert getattr(alone, "valid", True)
        picked = [np.asarray(leaf)[row] for leaf in jax.tree.leaves(mapped)]
        chex.assert_trees_all_close(picked, jax.tree.leaves(alone), rtol=2e-3, atol=1e-4)


def test_jit_of_vmap_agrees_with_plain_calls(case, traced, plain):
    assert_agrees(traced.lower().compile()(*case.batch), plain)


@pytest.mark.exhaustive
def test_scan_inside_shard_map_agrees_with_plain_calls(case, plain):
    mesh, rows = jax.make_mesh((1,), ("rows",)), PartitionSpec("rows")

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=rows, out_specs=rows)
    def run(batch):
        return jax.lax.scan(lambda _, row: (None, case.call(*row)), None, batch)[1]

    assert_agrees(run(jax.device_put(case.batch, NamedSharding(mesh, rows))), plain)


@pytest.mark.exhaustive
def test_it_lowers_on_a_mesh_with_explicit_axes(case):
    sharding = NamedSharding(jax.make_mesh((1,), ("rows",)), PartitionSpec("rows"))
    lowered = jax.jit(jax.vmap(case.call)).lower(*jax.device_put(case.batch, sharding))
    assert {leaf.shape[0] for leaf in jax.tree.leaves(lowered.out_info)} == {2}


def normal(mean):
    return jd.Density(
        lambda x: jax.scipy.stats.norm.logpdf(x[:, 0], mean),
        lambda key, m: mean + jax.random.normal(key, (m, 1)),
    )


GRID, ONE_STEP = np.linspace(0, 1, 20), {"stop": 20, "calibration": "normal"}
CLOSURES = {
    "kernel": lambda y, h: (
        jd.regression_test(
            GRID, y, kernel=lambda a, b: jnp.exp(-jnp.square(a - b).sum() / h), **ONE_STEP
        ).pvalue
    ),
    "curve": lambda y, h: (
        jd.regression_test(
            GRID, y, null=jd.NonlinearModel(lambda p, x: p[0] * (x + h), np.ones(1)), **ONE_STEP
        ).pvalue
    ),
    "densities": lambda y, h: (
        jd.select(y[..., None], [normal(h), normal(h + 1)], key=0, n_draws=256).score
    ),
    "mapping": lambda y, h: (
        jd.choose(
            jd.Counts(jnp.ceil(9 * y[:, :2] ** 2)), {1: h, 0: 1 - h}, {0: 0.1, 1: 0.9}, epsilon=0.05
        ).distance
    ),
}


@pytest.mark.parametrize("name", CLOSURES)
def test_traced_values_in_closures_follow_a_mesh_with_explicit_axes(name, rng):
    mesh, y = jax.make_mesh((1,), ("rows",)), rng.normal(size=(2, 20)).astype(np.float32)
    places = NamedSharding(mesh, PartitionSpec("rows")), NamedSharding(mesh, PartitionSpec())
    found = jax.jit(CLOSURES[name])(*jax.device_put((y, np.float32(0.3)), places))
    np.testing.assert_allclose(found, CLOSURES[name](y, np.float32(0.3)), atol=2e-3)


ON_TWO_DEVICES = """
import jax, numpy as np, jdistest as jd
jax.config.update("jax_num_cpu_devices", 2)
rows = jax.sharding.NamedSharding(jax.make_mesh((2,), ("rows",)), jax.P("rows"))
rng, options = np.random.default_rng(0), {"key": 0, "n_resamples": 99}
draws, x = rng.integers(3, size=(4, 30)), rng.random(30)
for call in [
    lambda data: jd.identity_test(data, [0.3, 0.3, 0.4], **options).pvalue,
    lambda data: jd.regression_test(x, data + x[None], **options).pvalue,
    lambda data: jd.select(data, [[0.3, 0.3, 0.4], [0.4, 0.3, 0.3]]).score,
]:
    found = jax.jit(call)(jax.device_put(draws, rows))
    assert found.sharding.is_equivalent_to(rows, 1)
    np.testing.assert_allclose(found, call(draws), atol=1e-5)
"""


def test_a_sharded_batch_stays_sharded():
    subprocess.run([sys.executable, "-c", ON_TWO_DEVICES], check=True)


@pytest.mark.parametrize("impl", ["rbg", "unsafe_rbg"])
def test_every_kind_of_key_draws_alike_raw_typed_and_mapped(impl):
    def pvalue(key):
        return jd.identity_test(jd.Counts([30, 20]), [0.5, 0.5], key=key, n_resamples=999).pvalue

    keys = jax.vmap(lambda seed: jax.random.key(seed, impl=impl))(np.arange(4))
    alone = [float(pvalue(key)) for key in keys]
    assert len(set(alone)) > 1
    assert [float(pvalue(raw)) for raw in jax.random.key_data(keys)] == alone
    np.testing.assert_allclose(jax.vmap(pvalue)(keys), alone, rtol=1e-6)


def test_a_compiler_option_that_jaxlib_lacks_is_left_out():
    double = jit_with({"xla_no_longer_an_option": True}, lambda value: 2 * value)
    assert (double(1.0), double(2.0)) == (2, 4)


def test_cuda_lowering_has_no_callback_and_no_rounded_product(traced):
    assert faults_on_cuda(traced) == []


def batched_lapack_calls(traced):
    """Each waits for XLA's threads while it holds one, so a few at once deadlock."""
    text = traced.lower(lowering_platforms=("cpu",)).as_text()
    return re.findall(r"custom_call @(lapack\w+).* : \(tensor<(?!(?:1x)*\d+x\d+x\D)", text)


def test_no_lapack_call_is_batched(traced):
    assert batched_lapack_calls(traced) == []


def test_the_lowering_checks_can_fail():
    assert batched_lapack_calls(jax.jit(jnp.linalg.eigh).trace(jnp.ones((2, 4, 4))))
    assert not batched_lapack_calls(jax.jit(jnp.linalg.eigh).trace(jnp.ones((4, 4))))
    assert faults_on_cuda(jax.jit(lambda matrix: matrix @ matrix).trace(jnp.ones((4, 4))))
    calls_back = jax.jit(lambda vector: jax.pure_callback(abs, vector, vector))
    with pytest.raises((ValueError, NotImplementedError), match=r"callback|lowering platform"):
        faults_on_cuda(calls_back.trace(jnp.ones(4)))

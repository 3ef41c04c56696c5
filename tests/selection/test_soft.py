"""Soft selection: its values, its limit, its gradients and its example."""

import re
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from jax.test_util import check_grads

import jdistest as jd
from tests.reference import selection as reference
from tests.selection.strategies import lattice_problems


def weights(counts, hypotheses, temperature):
    return jd.soft_select(jd.Counts(counts), hypotheses, temperature=temperature)


@given(problem=lattice_problems())
def test_agrees_with_the_reference(problem, precision):
    for temperature in [0.02, 1.0]:
        expected = reference.soft_weights(*problem, temperature)
        np.testing.assert_allclose(weights(*problem, temperature), expected, atol=2e-5)


def test_tends_to_select_even_with_outliers_in_vanishing_tails(rng):
    hypotheses = reference.bell_grid(4, 64)
    counts = rng.multinomial(500, hypotheses[rng.integers(0, 16, (2, 6))])
    counts[..., -1] += 40
    scores = np.apply_along_axis(reference.scores, -1, counts, hypotheses)
    expected = np.eye(16)[scores.argmin(axis=-1)]
    errors = [
        abs(np.asarray(weights(counts, hypotheses, t)) - expected).max() for t in (1, 0.1, 1e-6)
    ]
    assert errors[0] > errors[1] > 1e-4 > errors[2]


def test_duplicates_share_their_weight():
    found = weights([1, 3], [[0.25, 0.75], [0.9, 0.1], [0.25, 0.75]], 1e-4)
    np.testing.assert_allclose(found, [0.5, 0, 0.5], atol=1e-6)


def test_gradients_match_differences_at_ties_too(rng, x64):
    logits = rng.normal(size=(4, 5))
    logits[3] = logits[0]
    smooth = jax.jit(lambda counts, logits, t: weights(counts, jax.nn.softmax(logits), t))
    arguments = rng.uniform(1, 9, 5), logits, 0.3
    check_grads(smooth, arguments, order=1, modes=["rev"], eps=1e-7, atol=1e-5, rtol=1e-5)


def test_gradients_are_finite_with_zeros_and_tails():
    hypotheses = np.float32([[0.5, 0.5, 0, 1e-37], [0.2, 0.8, 0, 1.001e-37], [0, 0.9, 0.1, 0]])
    slope = jax.jit(jax.grad(lambda *arguments: weights(*arguments)[0], argnums=(0, 1, 2)))
    for temperature in [1e-6, 0.01, 0.1, 100.0]:
        slopes = slope(np.float32([6, 10, 0, 1]), hypotheses, temperature)
        assert all(np.isfinite(each).all() for each in slopes)
    by_count, _, _ = slope(np.float32([6, 10, 0, 1]), hypotheses, 0.1)
    assert by_count[0] > 0 > by_count[1]


def test_bad_input():
    with pytest.raises(ValueError, match="temperature"):
        weights([1, 2], np.eye(2), 0)
    traced = jax.jit(weights)
    assert np.isnan(traced(np.float32([1, 2]), np.eye(2), -1.0)).all()
    assert np.isnan(traced(np.float32([-1, 2]), np.eye(2), 0.1)).all()


def test_the_example_resists_contamination(capsys):
    example = Path(__file__).parents[2] / "examples" / "fit_through_soft_select.py"
    runpy.run_path(str(example), run_name="__main__")
    soft, likelihood = map(float, re.findall(r"the truth (\S+)", capsys.readouterr().out))
    assert soft < 0.05
    assert likelihood > 0.2


@pytest.mark.parametrize("log", [True, False])
def test_a_hopeless_hypothesis_keeps_a_finite_log_weight_and_slope(log):
    def log_weight(heads, log):
        coins = jnp.array([[heads, 1 - heads], [0.1, 0.9]])
        weights = jd.soft_select(jd.Counts([10, 90]), coins, temperature=0.005, log=log)
        return weights[0] if log else jnp.log(weights[0])

    value, slope = jax.value_and_grad(log_weight)(0.95, log)
    assert value == pytest.approx(-0.85 / 0.005, rel=0.02) if log else -90 < value < -60
    assert slope == pytest.approx(-1 / 0.005, rel=1e-3)

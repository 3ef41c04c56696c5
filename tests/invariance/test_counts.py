"""Functions of counts give the same numbers, and not just verdicts, for data in any form."""

from collections import Counter
from functools import partial

import chex
import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jdistest as jd
from tests.invariance import OPTIONS
from tests.invariance.counts import SIZE

ON_THE_DOMAIN = [
    jd.monotonicity_test,
    jd.hazard_rate_test,
    partial(jd.monotonicity_test, tolerance=0.05, key=0),
    partial(jd.histogram_test, n_pieces=1),
    jd.learn_monotone,
    jd.learn_unimodal,
    partial(jd.learn_histogram, n_pieces=2),
]
LABEL_FREE = [jd.entropy, partial(jd.support_size, min_mass=0.5 / SIZE)]
FUNCTIONS = [
    *(partial(function, domain_size=SIZE) for function in ON_THE_DOMAIN),
    *LABEL_FREE,
    partial(jd.poisson_binomial_test, n_coins=SIZE - 1, **OPTIONS),
    partial(jd.learn_poisson_binomial, n_coins=SIZE - 1),
    partial(jd.tv_distance, reference=np.full(SIZE, 1 / SIZE), key=0),
    partial(jd.fit_counts, families=["poisson", "binomial"]),
]
FORMS = [
    np.sort,
    np.uint8,
    np.float16,
    np.ndarray.tolist,
    jax.device_put,
    pd.Series,
    pl.Series,
    lambda draws: Counter(draws.tolist()),
    lambda draws: jd.Counts(np.bincount(draws, minlength=SIZE).astype(float)),
    lambda draws: jd.Counts(pd.Series(draws).value_counts()),
]
SAMPLES = st.lists(st.integers(0, SIZE - 1), min_size=1, max_size=200).map(np.array)


def assert_same(first, second):
    chex.assert_trees_all_close(*map(jax.tree.leaves, (first, second)), rtol=1e-6)


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda f: getattr(f, "func", f).__name__)
@settings(max_examples=5)
@given(draws=SAMPLES)
def test_the_form_of_the_data_changes_no_number(function, draws):
    wanted = function(draws)
    for form in FORMS:
        assert_same(function(form(draws)), wanted)


@pytest.mark.parametrize("function", LABEL_FREE, ids=["entropy", "support_size"])
@given(
    draws=SAMPLES, step=st.integers(-(2**40), 2**40).filter(bool), origin=st.integers(-99, 2**62)
)
def test_an_estimator_ignores_the_labels(function, draws, step, origin):
    wanted = function(draws)
    for labels in [origin + step * draws, draws.astype(str), draws.astype("datetime64[D]")]:
        assert_same(function(labels), wanted)
    assert_same(function(np.stack([draws, draws[::-1]]))[1], wanted)


@pytest.mark.parametrize("dtype", [np.uint8, jax.numpy.bfloat16])
def test_traced_draws_of_a_narrow_dtype_are_all_counted(dtype):
    draws = np.arange(3000) % 7
    found = jax.jit(lambda draws: jd.support_size(draws).draws)(draws.astype(dtype))
    assert found == 3000

"""The scan's bounds hold, and what it alone can see is named."""

from functools import partial

import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jdistest as jd
from jdistest import Points
from jdistest.two_sample import scan
from tests.wording import said

closeness = partial(jd.closeness_test, key=0, n_resamples=199)


@given(st.lists(st.integers(0, 200), min_size=4, max_size=4).filter(any))
def test_the_bound_is_above_fishers_pvalue(cells):
    first, second = np.repeat([[1, 1, 0, 0], [1, 0, 1, 0]], cells, axis=1) > 0
    exact = stats.hypergeom.logsf(cells[0] - 1, sum(cells), first.sum(), second.sum())
    assert scan._log_tail(first, second) >= exact - 1e-9


def test_a_set_is_not_tested_on_the_rows_that_picked_it(rng):
    """Of 2,000 tables, each bound should fall below 1 in 20 at most that often."""
    columns = rng.integers(rng.integers(2, 400, 1000), size=(400, 1000)).astype(float)
    found = scan.sets_of_values(columns, rng.random((400, 2)) < [0.5, 0.1])
    unadjusted = np.exp(found) * scan.SHARE / found.size
    assert (unadjusted < 0.05).mean() < 0.05


def test_the_pair_and_the_levels_are_named_among_many_columns(rng):
    a, b = rng.normal(size=(2, 100, 400))
    assert "With 400 columns, only gross" in said(closeness(Points(a), Points(b)))
    ids = 2 * rng.integers(40, size=(2, 100)) + [[0], [1]]
    frames = [pl.DataFrame(x).with_columns(id=own) for x, own in zip((a, b), ids, strict=True)]
    assert np.flatnonzero(np.asarray(closeness(*frames).column_pvalues) < 0.05).tolist() == [400]
    b[:, 7] = b[:, 300]
    assert "data[:, 7] and data[:, 300] vary together" in said(closeness(Points(a), Points(b)))
    b[:, 7] = a[:, 300]
    text = said(jd.independence_test(Points(a), Points(b), key=0, n_resamples=199))
    assert "x[:, 300] and y[:, 7] depend" in text and "160,000 pairs of columns" in text

"""The parts under the permutation tests: tallies, hypergeometric counts and random subsets."""

from collections import Counter

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from jdistest.core.domains import tally
from jdistest.core.samplers import Urn, hypergeometric
from jdistest.core.subsets import count_before, random_subset

URNS = [
    (1, 1, 2),
    (3, 2, 5),
    (1, 7, 1000),
    (20, 19, 40),
    (20, 20, 40),
    (300, 3300, 100_000),
    (990, 995, 1000),
    (30, 2_000_000, 2_000_050),
    (5, 10**9, 2 * 10**9),
    (10**9, 10**9, 2 * 10**9),
    (1_700_000_000, 3 * 10**8, 2 * 10**9),
]


@given(st.lists(st.tuples(st.integers(-3, 3), st.integers(0, 2), st.integers(0, 4)), min_size=1))
def test_a_tally_adds_up_equal_keys(entries):
    x, y, weights = np.array(entries).T
    wanted = Counter()
    for *key, weight in entries:
        wanted[tuple(key)] += weight
    cells = tally([x, y], [weights])
    keys = list(zip(*(side.tolist() for side in cells.keys), strict=True))
    assert list(zip(keys, cells.counts[0], strict=True)) == sorted((+wanted).items())
    assert [keys[place] for place in cells.place[weights > 0]] == [e[:2] for e in entries if e[2]]


@pytest.mark.optimised
def test_counts_are_hypergeometric(precision):
    draw, positions = jax.jit(hypergeometric), np.arange(140_000)
    for marked, taken, total in URNS:
        urn = Urn(*np.outer([marked, taken, total], np.ones_like(positions)))
        counts = np.asarray(draw(jax.random.key(total), urn, positions))
        mean = marked * taken / total
        spread = (mean * (1 - marked / total) * (total - taken) / (total - 1)) ** 0.5
        edges = np.unique(np.floor(mean + spread * np.linspace(-4, 4, 33)))
        if spread > 1000:
            wanted = stats.norm.cdf(edges + 0.5, mean, spread)
        else:
            values = np.arange(max(0, marked + taken - total), min(marked, taken) + 1)
            cells = [values, marked - values, taken - values, total - marked - taken + values]
            masses = special.softmax(-special.gammaln(np.add(cells, 1)).sum(axis=0))
            wanted = (values <= edges[:, None]) @ masses
        found = (counts <= edges[:, None]).mean(axis=1)
        assert abs(found - wanted).max() < 1.95 / len(counts) ** 0.5, (marked, taken, total)


def test_a_cell_that_holds_nearly_everything_keeps_its_excess():
    urn = Urn(*np.array([10**9 + 5, 10**9 + 7, 10**9 + 15], np.int32))
    assert abs(jax.jit(Urn.excess)(urn, np.int32(10**9)) - 3) < 1e-5


@pytest.mark.optimised
def test_subsets_have_their_size_and_are_uniform():
    places = np.array([1, 31, 32, 33, 64, 70], np.int32)

    def counts(key):
        return count_before(random_subset(key, *jax.device_put([70, 23]), 3), places)

    found = np.asarray(jax.jit(jax.vmap(counts))(jax.random.split(jax.random.key(0), 20_000)))
    assert (found[:, -1] == 23).all()
    for place, column in zip(places, found.T, strict=True):
        shares = np.bincount(column, minlength=24).cumsum() / len(column)
        assert abs(shares - stats.hypergeom.cdf(np.arange(24), 70, place, 23)).max() < 0.013

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from jdistest.core.categorical import alias_table, draw, multinomial
from jdistest.core.checks import as_key
from jdistest.core.numerics import deviance
from jdistest.core.samplers import binomial, random_words, split_key

KEY = jax.random.key(7)


def rates(table):
    """The probability with which a table gives each symbol."""
    kept = np.asarray(table.threshold) / 2.0**32
    return (kept + np.bincount(np.asarray(table.alias), 1 - kept, len(kept))) / len(kept)


def fit_pvalue(sample, distribution):
    """Pearson's test on up to 70 bins, some of them far out in the tails."""
    levels = np.r_[np.geomspace(1e-4, 0.01, 10), np.linspace(0.02, 0.5, 25)]
    edges = np.unique(distribution.ppf(np.r_[levels, 1 - levels]))
    expected = len(sample) * np.diff(distribution.cdf(edges), prepend=0, append=1)
    seen = np.bincount(np.searchsorted(edges, sample), minlength=len(expected))
    assert not seen[expected == 0].any()
    return stats.chisquare(seen[expected > 0], expected[expected > 0]).pvalue


def test_the_bits_are_those_of_jax():
    ours, theirs = split_key(KEY, 300), jax.random.split(KEY, 300)
    np.testing.assert_array_equal(jax.random.key_data(ours), jax.random.key_data(theirs))
    for other in (
        random_words(KEY, (300,), 1),
        random_words(as_key(jax.random.key(7, impl="rbg")), (300,)),
    ):
        assert not np.isin(other, jax.random.key_data(ours)).any()


@given(st.lists(st.sampled_from([0, 0, 1, 1, 2, 3, 7, 1e-3, 100]), min_size=1).filter(any))
def test_a_table_holds_its_distribution(weights):
    mass = np.array(weights) / sum(weights)
    found = rates(alias_table(mass))
    np.testing.assert_allclose(found[: len(mass)], mass, atol=1e-9)
    assert not found[: len(mass)][mass == 0].any() and not found[len(mass) :].any()


def test_rare_cells_keep_their_rate_in_float32_traced_or_not():
    zipf = np.arange(1, 50_001) ** -1.5
    zipf[5::7] = 0
    build = jax.jit(alias_table)
    for weights in (zipf, np.ones(50_000)):
        mass = (weights / weights.sum()).astype(np.float32)
        for table in (alias_table(mass), build(mass)):
            found = rates(table)[:50_000]
            assert not found[mass == 0].any()
            assert np.count_nonzero(abs(found - mass) > 1e-5 * mass) <= 1
            assert abs(found - mass).sum() < 1e-6


def test_draws_follow_the_table_and_extend_each_other(precision):
    mass = np.array([0.1, 0.2, 0.0, 0.3, 0.4], precision)
    sample = jax.jit(lambda traced: draw(KEY, alias_table(traced), 100_000))(mass)
    counts = np.bincount(np.asarray(sample))
    assert counts[2] == 0
    assert stats.chisquare(counts[mass > 0], [1e4, 2e4, 3e4, 4e4]).pvalue > 1e-3
    shorter = jax.jit(draw, static_argnums=2)(KEY, alias_table(mass), (2, 500))
    np.testing.assert_array_equal(np.ravel(shorter), np.asarray(sample)[:1000])


def test_binomials_follow_their_law(precision):
    sample = jax.jit(lambda trials, chance: binomial(KEY, jnp.full(200_000, trials), chance))
    for trials, chance in [
        (1, 0.3), (19, 0.5), (20, 0.5), (21, 0.52), (99, 0.1), (100, 0.9), (1000, 0.013),
        (10**5, 0.3), (10**8, 0.5), (2**31 - 1, 0.75), (2 * 10**9, 1e-12), (2 * 10**9, 6e-9),
    ]:  # fmt: skip
        drawn = np.asarray(sample(trials, chance))
        assert fit_pvalue(drawn, stats.binom(trials, chance)) > 1e-4, (trials, chance)
    for trials, chance, only in [(0, 0.5, 0), (50, 0.0, 0), (50, 1.0, 50), (50, np.nan, 0)]:
        assert set(np.asarray(sample(trials, chance))) == {only}


def test_deviance_keeps_its_digits_in_float32():
    expected = np.array([1e9, 1e9, 1e4, 10, 10, 10, 0.5], np.float32)
    excess = np.array([3e4, -1e3, 500, 2, 2.5, -10, 6.5], np.float32)
    ratio = excess.astype(float) / expected
    exact = expected * (special.xlog1py(1 + ratio, ratio) - ratio)
    np.testing.assert_allclose(jax.jit(deviance)(excess, expected), exact, rtol=1e-5)


def test_multinomial_counts_have_the_right_total_and_spread():
    size = 701
    mass = np.arange(1, size + 1) ** -1.0
    mass[3::10] = 0
    mass[400:600] = 0
    mass /= mass.sum()
    many = jax.jit(jax.vmap(multinomial, (0, None, None)))
    for trials in (30_000, 2 * 10**9):
        counts = np.asarray(many(jax.random.split(KEY, 500), trials, mass))
        assert (counts.sum(axis=1) == trials).all() and not counts[:, mass == 0].any()
        pearson = stats.chisquare(counts[:, mass > 0], trials * mass[mass > 0], axis=1)
        assert stats.kstest(pearson.pvalue, "uniform").pvalue > 1e-3
        pooled = counts.sum(axis=0, dtype=np.int64)[mass > 0]
        assert stats.chisquare(pooled, 500 * trials * mass[mass > 0]).pvalue > 1e-3

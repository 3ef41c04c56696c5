import jax
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import jdistest as jd
from tests.reference import estimators as reference
from tests.reference.estimators import levels, zipf
from tests.wording import said

SIZE = 10_000
TRIALS = 60


def test_wu_yang_gives_its_published_value(precision):
    result = jd.support_size(jd.Fingerprint({1: 2910, 2: 45}), min_mass=1e-5, method="wu_yang")
    assert float(result.estimate) == pytest.approx(23_722.4, abs=0.05)


@pytest.mark.parametrize("draws", [800, 5_000, 50_000])
def test_classical_methods_match_their_formulas(draws, precision, rng):
    counts = rng.multinomial(draws, zipf(1000, 1))
    wanted = {
        "plug_in": np.count_nonzero(counts),
        "chao1": reference.chao1(counts),
        "wu_yang": reference.wu_yang_support(counts, 1e-4),
    }
    for method, value in wanted.items():
        result = jd.support_size(jd.Counts(counts), min_mass=1e-4, method=method)
        assert float(result.estimate) == pytest.approx(
            value, rel=1e3 * float(np.finfo(precision).eps)
        )


@pytest.mark.parametrize(
    ("pmf", "draws", "tolerance"),
    [
        (zipf(SIZE, 0), SIZE, 1.5 * 201),  # the better of Chao1 and Wu-Yang, with half to spare
        (zipf(SIZE, 0.5), SIZE, 1.5 * 209),
        (zipf(SIZE, 1), SIZE, 1.5 * 914),
        (levels([1, 30], [9500, 500]), SIZE, 600),
        (zipf(6, 0), 20, 0.5),
        (zipf(1000, 1), 10**9, 0),
    ],
    ids=["uniform", "Zipf(0.5)", "Zipf(1)", "levels", "die", "1e9"],
)
def test_the_default_is_accurate_and_covers(pmf, draws, tolerance, rng):
    data = jd.Counts(rng.multinomial(draws, pmf, TRIALS))
    result = jax.device_get(jd.support_size(data, min_mass=pmf.min()))
    assert np.sqrt(np.mean((result.estimate - len(pmf)) ** 2)) <= tolerance
    assert np.mean((result.lower <= len(pmf)) & (len(pmf) <= result.upper)) >= 0.95
    assert np.all(result.upper - result.lower < 1.5 * len(pmf))


def test_without_min_mass_the_answer_is_a_lower_bound(rng):
    counts = rng.multinomial(SIZE, zipf(SIZE, 1))
    result = jd.support_size(jd.Counts(counts))
    assert result.is_lower_bound
    assert "lower bound" in said(result)
    assert result.seen < result.lower < result.estimate < SIZE < result.upper == np.inf
    assert float(result.estimate) == pytest.approx(reference.chao1(counts))

    bounded = jd.support_size(jd.Counts(counts), min_mass=1e-5)
    assert not bounded.is_lower_bound
    assert "lower bound" not in said(bounded)


@given(
    st.dictionaries(st.integers(1, 14), st.integers(1, 10**6), min_size=1, max_size=5),
    st.sampled_from([0, 1, 10**3, 10**9, 10**29]),
)
@example({1: 1}, 0)
@example({1: 49}, 0)
@example({1: 10**5, 3: 10**5}, 10**9)
@example({2**53: 1, 1: 1}, 10**29)
def test_any_counts_give_possible_answers(table, room):
    seen = sum(table.values())
    result = jd.support_size(jd.Fingerprint(table), min_mass=1 / (seen + room)).to_dict()
    assert seen <= result["lower"] <= result["estimate"] <= result["upper"]
    assert result["upper"] <= (seen + room) * (1 + 1e-7)


def test_sizes_and_alphabets_share_one_compilation(rng, compilations):
    jd.support_size([0, 1], min_mass=0.5)
    compilations.clear()
    for size in range(3, 3000, 60):
        jd.support_size(rng.integers(size, size=2 * size), min_mass=1 / size)
    assert not compilations


def test_min_mass_can_be_traced():
    def estimate(min_mass):
        return jd.support_size([1, 1, 2, 3, 4], min_mass=min_mass, method="chao1")

    result = jax.jit(jax.vmap(estimate))(np.array([0.01, 0.25, 0.3, -1.0]))
    np.testing.assert_allclose(result.estimate, [5.2, 4, np.nan, np.nan], rtol=1e-6)
    assert result.valid.tolist() == [True, True, False, False]


def test_wu_yang_works_on_traced_batches(rng):
    counts = np.stack([rng.multinomial(draws, zipf(1000, 1)) for draws in (800, 50_000)])
    call = jax.jit(lambda data: jd.support_size(data, min_mass=1e-4, method="wu_yang").estimate)
    wanted = [reference.wu_yang_support(row, 1e-4) for row in counts]
    np.testing.assert_allclose(call(jd.Counts(counts)), wanted, rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_mass": 0.4}, "3 distinct values, more than min_mass=0.4 allows"),
        ({"min_mass": 0}, "min_mass must be"),
        ({"min_mass": 100}, "min_mass must be"),
        ({"method": "wu_yang"}, "needs min_mass"),
        ({"method": "bayes"}, "needs min_mass"),
        ({"method": "ace"}, "method must be one of"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        jd.support_size(["a", "b", "c"], **options)


def test_gradients_through_the_estimators_are_zero():
    def total(counts, min_mass):
        data = jd.Counts(counts)
        return jd.entropy(data).estimate + jd.support_size(data, min_mass=min_mass).estimate

    slopes = jax.grad(total, (0, 1))(np.array([40.0, 1, 3, 0]), 0.01)
    assert np.append(*slopes).tolist() == [0] * 5


def test_singletons_that_belie_min_mass_leave_the_support_open():
    assert jd.support_size({"a": 5000, "b": 4000}, min_mass=0.01).upper == 2
    assert jd.support_size({"a": 5000, "b": 4000, "c": 1}, min_mass=0.01).upper == 100

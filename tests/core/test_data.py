import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jdistest import Counts
from jdistest.core.data import read_data
from jdistest.core.distributions import TAIL_LABEL, align, align_all
from jdistest.core.domains import on_range, pooled


def table(data, reference):
    coded, mass = align(read_data(data), reference)
    labels = range(coded.domain_size) if coded.labels is None else coded.labels.tolist()
    return dict(zip(labels, zip(coded.counts().tolist(), mass.tolist(), strict=True), strict=True))


@pytest.mark.parametrize(
    "data",
    [
        [0, 2, 2],
        np.float32([2, 0, 2]),
        pd.Series([2, 2, 0], index=[7, 8, 9]),
        Counts([1, 0, 2]),
        {2: 2, 0: 1},
        Counts(pd.Series([2, 2, 0]).value_counts()),
    ],
)
def test_every_form_of_data_gives_the_same_counts(data):
    assert on_range(read_data(data), 3).counts().tolist() == [1, 0, 2]


@pytest.mark.parametrize(
    "labels", [[1, 2**32 + 1], ["007", "7"], ["NA", "nan"], [1, "1"], [2**63 + 1, 2**63 + 2, -1]]
)
def test_labels_stay_distinct(labels):
    (coded,) = pooled(read_data(labels))
    assert [coded.labels[code] for code in coded.symbols] == labels


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (Counts([0.5, 0.25, 0.25]), "not proportions"),
        (Counts([1, -1, 2]), "count -1"),
        (Counts([1, np.nan, 2]), "count nan"),
        (Counts([0, 0, 0]), "only zero counts"),
        (Counts([1, 2]), "2 counts but the domain has 3"),
        (Counts(["1", "2", "3"]), "real numbers"),
        ([], "empty"),
        ({}, "empty"),
        (2, "single value"),
        ([0, np.nan], "missing value"),
        (["a", None], "missing value"),
        (pd.Series(["a", pd.NA], dtype="string"), "missing value"),
        (np.ma.masked_equal([0, 1], 1), "masked"),
        ([[0, 1], [1]], "different sizes"),
        (pd.DataFrame({"a": [0, 1]}), "one of its columns"),
        ([37, 36, 19], "value 37.*Counts"),
        ([0, 2**32 + 1], "4294967297"),
        ([0, -1], "value -1"),
        ([0, 0.5], "value 0.5"),
        (["a"], "mapping from label"),
    ],
)
def test_bad_data_is_refused(data, message):
    with pytest.raises(ValueError, match=message):
        table(data, [0.5, 0.25, 0.25])


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ([0.5, 0.4], "sums to 0.9"),
        ([1.5, -0.5], "probability -0.5"),
        ([np.nan, 1], "probability nan"),
        ([[0.5, 0.5]], "shape"),
        (stats.norm(), "continuous"),
        (stats.poisson, "freeze"),
        (stats.poisson(-1), "invalid"),
        (stats.randint(0, 10**9), "bin the data"),
    ],
)
def test_bad_distributions_are_refused(reference, message):
    with pytest.raises(ValueError, match=message):
        table([0, 1], reference)


def test_a_float32_softmax_is_accepted(rng):
    reference = jax.nn.softmax(3 * rng.normal(size=50_000).astype(np.float32))
    assert align(read_data([0]), reference)[1].sum() == pytest.approx(1, abs=1e-5)


def test_an_unknown_label_has_probability_zero():
    reference = pd.Series({"b": 0.75, "a": 0.25})
    assert table(["a", "z", "z"], reference) == {"a": (1, 0.25), "b": (0, 0.75), "z": (2, 0.0)}


DAYS = np.array(["2020-01-01", "2020-01-02", "2020-01-01"], "M8[D]")


@pytest.mark.parametrize("times", [DAYS, DAYS - DAYS[0]], ids=["dates", "durations"])
def test_times_match_in_any_unit_or_type(times):
    in_nanoseconds = times.astype(f"{times.dtype.kind}8[ns]")
    forms = [times, in_nanoseconds, times.tolist(), list(times), list(pd.Series(in_nanoseconds))]
    coded = pooled(*map(read_data, forms))
    assert [each.counts().tolist() for each in coded] == [[2, 1]] * len(forms)
    shares = pd.Series(in_nanoseconds).value_counts(normalize=True)
    assert list(table(times, shares).values()) == [(2, 2 / 3), (1, 1 / 3)]


def test_times_a_nanosecond_apart_stay_distinct():
    assert pooled(read_data(list(pd.to_datetime([1, 2]))))[0].domain_size == 2


def test_counts_and_tuples_are_not_mistaken_for_samples():
    for column in (list("aab"), [7, 7, 3]):
        with pytest.raises(ValueError, match="value_counts"):
            read_data(pd.Series(column).value_counts())
    assert read_data(pd.Series([3, 2, 2], name="count")).size == 3
    with pytest.raises(ValueError, match="Counter"):
        align(read_data([(1, 2), (2, 3)]), {(1, 2): 0.5, (2, 3): 0.5})


def test_scipy_tails_share_one_cell_and_impossible_values_keep_theirs():
    cells = table([0, 1, 60, 700, -3, 0.5], stats.poisson(1))
    assert cells[1] == (1, pytest.approx(np.exp(-1)))
    assert cells[-3] == cells[0.5] == (1, 0.0)
    assert cells[TAIL_LABEL][0] == 2
    assert 0 < cells[TAIL_LABEL][1] < 1e-14


@pytest.mark.parametrize("frozen", [stats.zipf(1.5), stats.poisson(1e6), stats.skellam(3, 40)])
def test_wide_and_heavy_distributions_keep_their_mass(frozen):
    draws = frozen.rvs(500, random_state=0)
    coded, mass = align(read_data(draws), frozen)
    assert mass.sum() == pytest.approx(1)
    assert np.all(mass[coded.symbols] > 0)


def test_hypotheses_may_mix_forms_and_have_names():
    hypotheses = {"coin": [0.5, 0.5], "sure": {2: 1.0}, "binomial": stats.binom(2, 0.5)}
    _, mass, names = align_all(read_data([0, 2]), hypotheses)
    assert names.tolist() == list(hypotheses)
    np.testing.assert_allclose(mass, [[0.5, 0.5, 0, 0], [0, 0, 1, 0], [0.25, 0.5, 0.25, 0]])


@pytest.mark.parametrize(
    ("data", "reference", "valid"),
    [
        (np.array([[0, 1], [0, 2], [-1, 0]]), [0.5, 0.5], [True, False, False]),
        (np.array([[0, 1], [0, 0.5], [np.nan, 0]]), [0.5, 0.5], [True, False, False]),
        (Counts(np.array([[1, 2], [0.5, 1], [0, 0]])), [0.5, 0.5], [True, False, False]),
        (np.array([[0, 1]]), [0.5, 0.4], [False]),
    ],
)
def test_traced_bad_input_is_flagged(precision, data, reference, valid):
    flags = jax.jit(lambda d, r: align(read_data(d), r)[0].valid)(data, np.array(reference))
    assert flags.tolist() == valid


def test_traced_samples_meet_a_scipy_distribution(precision):
    def probabilities(draws):
        coded, mass = align(read_data(draws), stats.poisson(1))
        return jax.numpy.asarray(mass)[coded.symbols]

    common, far, impossible = jax.jit(probabilities)(np.array([1, 60, -3]))
    assert common == pytest.approx(np.exp(-1))
    assert far > impossible == 0

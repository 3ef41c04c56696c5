"""Numbers match at the precision that they came with, and missing ones are a value of their own."""

from decimal import Decimal
from fractions import Fraction
from functools import partial

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import jdistest as jd
from jdistest import Points
from jdistest.core.data import factorize, read_data
from jdistest.core.distributions import align
from jdistest.core.points import read_columns
from jdistest.core.precision import matched
from tests.wording import said

closeness = partial(jd.closeness_test, key=0, n_resamples=199)
independence = partial(jd.independence_test, key=0, n_resamples=199)

FORMS = {
    "float32": np.float32,
    "float32, widened": lambda a: np.float32(a).tolist(),
    "float16": np.float16,
    "multiplied": lambda a: np.round(10 * a) * 0.1,
    "moved there and back": lambda a: a + 1000 - 1000,
    "Decimal": lambda a: [Decimal(str(x)) for x in a],
    "Polars' Decimal": lambda a: pl.Series(a).cast(pl.Decimal(scale=1)),
    "Fraction": lambda a: [Fraction(str(x)) for x in a],
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_rounded_numbers_match_in_any_form(form, rng):
    a, b = rng.normal(20, 2, (2, 400)).round(1)
    assert closeness(form(a), b).pvalue == closeness(a, b).pvalue > 0.05
    wanted = float(closeness(Points(a), Points(b)).pvalue)
    assert closeness(Points(form(a)), Points(b)).pvalue == pytest.approx(wanted, abs=0.02)
    coded, mass = align(read_data(form(np.array([0.1, 0.2, 0.1]))), {0.1: 0.4, 0.2: 0.6})
    assert (coded.counts().tolist(), mass.tolist()) == ([2, 1], [0.4, 0.6])


@given(st.floats(1e-6, 1e6), st.floats(-500, 500), st.sampled_from([np.float32, np.float64]))
def test_a_lattice_keeps_its_points_however_they_are_computed(step, origin, dtype):
    places = np.tile(np.arange(-20, 20), 2)
    first, second = ((places + origin) * step).astype(dtype), places * step + origin * step
    labels, codes = factorize(first.astype(float), second)
    assert len(labels) == 40 and np.array_equal(*codes)
    tables = matched([first[:, None], second[:, None]])
    assert len(np.unique(tables)) == 40


def test_numbers_that_differ_stay_apart(rng):
    for values in [1.7e9 + np.arange(50) / 1e3, 10.0 ** -np.arange(12), rng.normal(size=10**5)]:
        assert len(factorize(values)[0]) == len(values)


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_measurements_meet_at_the_coarser_precision(dtype, rng):
    a, b = rng.normal(1e7 if dtype is np.float32 else 300, 5, (2, 400))
    assert closeness(a.astype(dtype), b).pvalue > 0.05


@pytest.mark.parametrize("contain", [lambda column: column, lambda column: column.to_frame()])
def test_times_match_across_zones_and_libraries(contain, rng):
    hours = pd.to_datetime(rng.integers(20, size=60), unit="h", utc=True)
    column = pd.Series(hours, name="at")
    others = [column.dt.tz_convert("Asia/Tokyo"), pl.Series("at", hours.to_pydatetime().tolist())]
    for other in [*others, others[1].dt.convert_time_zone("America/Lima")]:
        assert closeness(contain(column), contain(other)).pvalue > 0.9


def test_durations_and_nanoseconds_are_numbers(rng):
    a, b = rng.integers(300, size=(2, 200))
    wanted = float(closeness(Points(a), Points(b + 50)).statistic)
    for start in [np.timedelta64(0, "ns"), np.datetime64("2024-05-01T23:59:59.999999980")]:
        first, second = ({"t": start + each.astype("m8[ns]")} for each in (a, b + 50))
        found = closeness(pl.DataFrame(first), pd.DataFrame(second))
        assert found.statistic == pytest.approx(wanted, rel=0.01)


SIZES = ["tiny", "small", "medium", "large", "huge"]
ORDERED = {
    "pandas": lambda codes: pd.Series(pd.Categorical.from_codes(codes, SIZES, ordered=True)),
    "Polars": lambda codes: pl.Series(np.take(SIZES, codes).tolist(), dtype=pl.Enum(SIZES)),
    "intervals": lambda codes: pd.Series(pd.cut(4 * codes + 1, 4 * np.arange(6))),
    "bare intervals": lambda codes: [pd.Interval(4 * x, 4 * x + 4) for x in codes.tolist()],
}


@pytest.mark.parametrize("form", ORDERED.values(), ids=ORDERED)
def test_categories_keep_their_own_order(form, rng):
    a, b = rng.binomial(4, [[0.5], [0.55]], (2, 200))
    assert read_columns("x", form(a)).values[:, 0].tolist() == a.tolist()
    for test in (closeness, independence):
        assert test(form(a), form(b)).statistic == test(a, b).statistic
    assert closeness(Points(form(a)), Points(form(b))).pvalue == closeness(Points(a), b).pvalue


@pytest.mark.parametrize("form", [pl.LazyFrame, pa.table])
def test_lazy_frames_and_arrow_tables_are_read(form, rng):
    a, b = ({"x": rng.normal(size=40), "town": rng.choice(["Ayr", "Ely"], 40)} for _ in "ab")
    wanted = closeness(pl.DataFrame(a), pl.DataFrame(b))
    assert closeness(form(a), form(b)).to_dict() == wanted.to_dict()
    counted = read_data(jd.Counts(form({"town": ["Ayr", "Ely"], "count": [3, 4]})))
    assert counted.weights.tolist() == [3, 4]
    with pytest.raises(ValueError, match="data is a table"):
        jd.entropy(form(a))


def test_whole_numbers_show_bumps_curves_and_groups(rng):
    a, b = rng.normal(500, 100, (2, 300)).round()
    b[:60] = rng.normal(520, 8, 60).round()
    result = closeness(b, a)
    assert result.at_floor() and "too many rows with value from 5" in said(result)
    days = np.arange(1095)
    warmth = (np.sin(2 * np.pi * days / 365) + 2 * rng.normal(size=1095)).round(1)
    assert independence(days.astype("M8[D]"), warmth).at_floor()
    group = rng.integers(5, size=200)
    weight = rng.normal(1000 + 60 * (group % 2), 60).round()
    assert independence(group, weight).at_floor()


COLUMNS = {
    "fractions": lambda rng: rng.normal(size=200),
    "whole numbers": lambda rng: pd.array(rng.integers(9, size=200)),
    "text": lambda rng: rng.choice(["a", "b"], 200),
    "dates": lambda rng: rng.integers(30, size=200).astype("M8[D]"),
    "flags": lambda rng: pd.array(rng.random(200) < 0.5),
}


@pytest.mark.parametrize("draw", COLUMNS.values(), ids=COLUMNS)
def test_a_difference_in_missing_values_is_named(draw, rng):
    first, second = (pd.DataFrame({"age": rng.normal(size=200), "pay": draw(rng)}) for _ in "ab")
    second["pay"] = second["pay"].where(gaps := rng.random(200) > 0.1)
    result = closeness(second, first)
    assert f"too many rows with pay missing (seen {(~gaps).sum()}, expected almost 0)" in said(
        result
    )
    assert (np.asarray(result.column_pvalues) < 0.01).tolist() == [False, True]
    assert (
        "missing in"
        in jd.plots.differences(result, second, first, Figure().subplots()).get_xlabel()
    )
    bare = closeness(second["pay"], first["pay"])
    assert bare.at_floor() and "missing" in said(bare)
    first["pay"] = first["pay"].where(rng.random(200) > 0.1)
    assert closeness(first, second).pvalue > 0.02 < closeness(first["pay"], second["pay"]).pvalue


def test_a_column_may_be_missing_throughout(rng):
    first = pl.DataFrame({"x": rng.normal(size=30), "town": ["Ayr", "Ely"] * 15})
    assert "town missing" in said(closeness(first.with_columns(town=None), first))


def test_being_missing_may_depend_on_the_other_variable(rng):
    age, pay = rng.normal(size=(2, 200))
    for x, y in [(age, pay), (age.round(), pay.round())]:
        result = independence(pd.Series(x, name="age"), pd.Series(y, name="pay").where(x < 1))
        assert result.at_floor() and "missing" in said(result)
        assert independence(x, np.where(rng.random(200) < 0.3, np.nan, y)).pvalue > 0.02

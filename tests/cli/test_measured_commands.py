import json
import re

import numpy as np
import polars as pl
import pytest

import jdistest as jd
from jdistest.cli.inputs import Inputs
from jdistest.cli.reader.table import Reading
from jdistest.cli.samples import two_samples


@pytest.fixture
def table(tmp_path, rng, monkeypatch):
    arm = np.repeat(["drug", "placebo"], 100)
    dose = rng.gamma(2, size=200)
    columns = {
        "arm": arm,
        "dose": dose,
        "pulse": rng.normal(70 - 8 * (arm == "drug"), 8),
        "rash": np.where(dose + rng.normal(size=200) > 2, "yes", "no"),
        "day": np.datetime64("2024-03-01") + rng.integers(60, size=200),
    }
    monkeypatch.chdir(tmp_path)
    pl.DataFrame(columns).write_csv("trial.csv")


@pytest.fixture
def fields(command, table, tmp_path):
    def run(line):
        status, out, err = command(f"test {line} trial.csv --n-resamples 199 --json --plot p.svg")
        assert (status, err) == (0, "")
        return json.loads(out), (tmp_path / "p.svg").read_text("utf-8")

    return run


def test_closeness_names_the_column_that_differs(fields):
    result, plot = fields(
        "closeness --by arm --column dose --column pulse --column rash --column day"
    )
    assert [name for name, p in result["column_pvalues"].items() if p <= 0.05] == ["pulse"]
    assert result["explanation"]["over_represented"][0]["label"].startswith("pulse from")
    assert "more in drug" in plot
    assert fields("closeness --column dose --other-column pulse")[0]["pvalue"] < 0.01


def test_independence_takes_measurements_beside_labels(fields):
    result, plot = fields("independence --x dose --x pulse --y rash")
    assert [name for name, p in result["column_pvalues"].items() if p <= 0.05] == ["dose", "rash"]
    assert "too many" in plot
    assert fields("independence --x arm --y pulse")[0]["pvalue"] < 0.01


def test_identity_takes_a_continuous_reference(fields):
    assert fields("identity --column dose --reference 'gamma(2)'")[0]["pvalue"] > 0.05
    result, plot = fields("identity --column dose --reference 'gamma(3)'")
    assert result["pvalue"] < 0.01 and "clearest departure" in plot


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("closeness --by arm --column dose --tolerance 0.1", "--tolerance is for"),
        ("uniformity --column dose --domain-size 500", "looks like measurements"),
    ],
)
def test_what_needs_labels_refuses_measurements(line, message, command, table):
    status, _, err = command(f"test {line} trial.csv")
    assert status and message in " ".join(err.split())


@pytest.mark.parametrize("digits", [0, 1, 6])
def test_the_answer_is_that_of_python(digits, command, rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = rng.normal([[20], [20.3]], 2, (2, 200)).round(digits)
    first[10:30] = np.nan
    wanted = jd.closeness_test(first, second, key=0, n_resamples=199)
    pl.DataFrame({"a": first, "b": second}).write_csv("wide.csv")
    pl.DataFrame({"a": second}).write_csv("other.csv")
    stacked = {"a": np.append(first, second), "g": np.repeat(["x", "y"], 200)}
    pl.DataFrame(stacked).fill_nan(None).write_csv("long.csv")
    for line in ["long.csv --by g", "wide.csv --other-column b", "wide.csv --other other.csv"]:
        status, out, _ = command(f"test closeness {line} --column a --n-resamples 199 --plot p.svg")
        text = " ".join(out.split())
        assert status == 0 and "missing" in text and "Rows: 400 used." in text
        assert float(re.search(r"statistic (.*?)\. ", text)[1]) == pytest.approx(
            float(wanted.statistic), rel=0.1
        )


def test_a_shorter_column_has_no_missing_values(tmp_path):
    (path := tmp_path / "two.csv").write_text("old,new\na,a\nb,\na,b\nb,\nb,\n")
    found = two_samples(Inputs(Reading()), path, ["old"], None, None, ["new"], None, None)
    assert found[:2] == ({"a": 2, "b": 3}, {"a": 1, "b": 1, None: 1})


def test_being_missing_may_depend_on_another_column(command, tmp_path):
    (path := tmp_path / "pairs.csv").write_text("x,y\n" + "a,1\na,2\nb,NA\nb,1\n" * 30)
    status, out, _ = command(f"test independence {path} --x x --y y --plot {tmp_path}/p.svg")
    assert status == 0 and "('b', missing) (seen 30" in " ".join(out.split())


def test_a_frequency_table_holds_labels_as_in_python(tmp_path):
    (path := tmp_path / "stars.csv").write_text("stars,old,new\n0.5,30,9\n1,8,20\n1.5,11,40\n")
    found = two_samples(Inputs(Reading()), path, ["stars"], "old", None, [], "new", None)
    assert found.first == {0.5: 30, 1: 8, 1.5: 11}

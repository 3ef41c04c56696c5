import json

import numpy as np
import polars as pl
import pytest

from jdistest.cli.inputs import Inputs
from jdistest.cli.reader.table import Reading
from jdistest.cli.samples import two_samples
from jdistest.two_sample.closeness import are_measured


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


SHARED = np.arange(20) + 0.5  # each occurs once in a sample, but twice in the column


@pytest.mark.parametrize(
    ("first", "second"),
    [(SHARED, SHARED), (np.repeat([1.5, 2.5], 10), SHARED), (np.arange(20), np.arange(20) + 9)],
    ids=["shared values", "only the second", "whole numbers"],
)
def test_measurements_are_recognised_as_in_python(first, second, tmp_path):
    expected = are_measured(data=first, other=second)
    pl.DataFrame({"a": first, "b": second}).write_csv(wide := tmp_path / "wide.csv")
    pl.DataFrame({"a": second}).write_csv(other := tmp_path / "other.csv")
    stacked = {"a": np.append(first, second), "g": np.repeat(["x", "y"], 20)}
    pl.DataFrame(stacked).write_csv(long := tmp_path / "long.csv")
    for file, *second_sample in [
        (long, None, None, None, "g"),
        (wide, None, ["b"], None, None),
        (wide, other, None, None, None),
    ]:
        found = two_samples(Inputs(Reading()), file, ["a"], None, *second_sample)
        assert isinstance(found.first, pl.DataFrame) == expected


def test_a_frequency_table_holds_labels_as_in_python(tmp_path):
    (path := tmp_path / "stars.csv").write_text("stars,old,new\n0.5,30,9\n1,8,20\n1.5,11,40\n")
    found = two_samples(Inputs(Reading()), path, ["stars"], "old", None, None, "new", None)
    assert isinstance(found.first, dict)


def test_only_complete_pairs_show_whether_values_repeat(tmp_path):
    (path := tmp_path / "pairs.csv").write_text("x,y\n0.5,1\n1.5,2\n0.5,NA\n1.5,NA\n")
    assert Inputs(Reading()).holds_measurements(path, "x", paired="y")

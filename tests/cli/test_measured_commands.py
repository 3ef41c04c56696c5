import json

import numpy as np
import polars as pl
import pytest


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

"""A test that could not have rejected says so."""

import numpy as np
import pytest

import jdistest as jd
from tests.wording import said


@pytest.mark.parametrize(
    ("test", "arguments", "reason"),
    [
        (jd.closeness_test, ([300, 50], [40, 310]), "wrap them in jdistest.Counts"),
        (jd.closeness_test, (list("abcdefghijkl"), list("mnopqrstuvwx")), "occurs twice"),
        (jd.independence_test, (jd.Counts([[100, 5, 1]]),), "x never varies"),
        (jd.independence_test, (np.linspace(0, 9, 40), np.ones(40)), "y never varies"),
    ],
)
def test_the_verdict_gives_the_reason(test, arguments, reason):
    verdict = said(test(*arguments, key=0))
    assert verdict.startswith("No verdict") and reason in verdict


def test_the_fewest_rows_that_could_reject_get_a_verdict():
    assert said(jd.closeness_test(list("aabb"), list("abab"), key=0)).startswith("No evidence")

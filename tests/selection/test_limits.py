import math
import re
from functools import partial

import numpy as np
import pytest
from scipy import stats

import jdistest as jd
from jdistest.core import memory

soft_select = partial(jd.soft_select, temperature=0.1)


def coins(k):
    heads = np.linspace(0.1, 0.9, k)
    return np.column_stack([heads, 1 - heads])


@pytest.fixture
def cpu_with_a_gigabyte(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 1e9)
    monkeypatch.setattr("jdistest.selection.limits.block_cells", lambda: 2**18)


@pytest.mark.parametrize(
    ("function", "data", "hypotheses", "message"),
    [
        (jd.scheffe_table, [0, 1], coins(100_000), "100,000 hypotheses need about .* GB"),
        (jd.scheffe_table, np.zeros((10_000, 2)), coins(1000), "1,000 hypotheses need about .* GB"),
        (soft_select, [0, 1], coins(100_000), "100,000 hypotheses need about .* comparisons"),
        (soft_select, np.zeros((100_000, 1)), coins(5000), "5,000 hypotheses need about .* GB"),
        (jd.select, [0.5], [stats.norm()] * 100_000, "100,000 hypotheses need about .* GB"),
        (jd.select, [0.5], [stats.norm()] * 2000, "2,000 hypotheses need about .* comparisons"),
    ],
)
def test_a_vast_call_is_refused_before_anything_is_compiled(
    function, data, hypotheses, message, cpu_with_a_gigabyte, compilations
):
    with pytest.raises(ValueError, match=rf"{message}.*use at most [\d,]+, or"):
        function(data, hypotheses)
    assert not compilations


@pytest.mark.parametrize("function", [jd.scheffe_table, soft_select])
def test_the_size_on_offer_is_the_largest_that_runs(function):
    with pytest.raises(ValueError, match="max_work") as refusal:
        function([0, 1], coins(16), max_work=300)
    fits = int(re.findall(r"at most (\d+)", str(refusal.value))[0])
    function([0, 1], coins(fits), max_work=300)
    function([0, 1], coins(16), max_work=math.inf)
    with pytest.raises(ValueError, match="max_work"):
        function([0, 1], coins(fits + 1), max_work=300)

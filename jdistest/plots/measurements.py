"""Measurements beside a continuous reference, or whole numbers beside a very wide one."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jdistest.core.data import Data
from jdistest.core.frozen import Continuous, is_continuous, is_frozen, is_listable
from jdistest.core.intervals import intervals
from jdistest.core.laws import read_law
from jdistest.core.points import Points
from jdistest.goodness_of_fit.result import IdentityResult
from jdistest.goodness_of_fit.transform import lattice_of, read_measurements
from jdistest.plots.bins import equal_bins
from jdistest.plots.canvas import (
    ACCENT,
    DATA,
    GUIDE,
    MODEL,
    legend,
    prepared,
    require_no_batch,
    require_one,
)

MOST_BINS = 80


def histogram(
    data: Data | Points,
    reference: Continuous,
    axis: Axes | None = None,
    *,
    result: IdentityResult | None = None,
    name: str = "value",
) -> Axes:
    """A histogram beside the reference's counts, on a square-root scale that shows the tails.

    Args:
        data: one sample of numbers.
        reference: a continuous distribution, or one on very many whole numbers.
        axis: where to draw; by default pyplot's current axis.
        result: of ``identity_test``, to shade the ranges that it names. It gives a family its
            parameters.
        name: the label of the horizontal axis.

    Returns:
        The axis.
    """
    if result is not None and result.params and callable(reference):
        require_one(result)
        reference = reference(**result.params)
    measured = read_measurements(data)
    values = np.asarray(measured.values)
    require_no_batch(values.shape[:-1])
    n_bins, step = (
        min(2 * np.sqrt(len(values)) + 4, MOST_BINS),
        float(lattice_of(measured.sorted()).step),
    )
    if is_continuous(reference):
        law = read_law("reference", reference, values[0])
        if law.shape not in [(), (1,)]:
            raise ValueError(
                "reference has arrays of parameters; plot reference.cdf(data) instead."
            )
        values, reference = np.asarray(law.wrapped(values)), law
    # The margin shows a tail that the data lack.
    edges = equal_bins(values, n_bins, step=step, fence=2, margin=1 / 6)
    below = _mass_below(reference, edges)
    expected, observed = len(values) * np.diff(below), np.histogram(values, edges)[0]

    title = "The data beside the reference"
    if result is not None:
        require_one(result)
        title += f" ({result.pvalue_text()})"
    beyond = len(values) - observed.sum()
    label = name + f" ({beyond:,} beyond this range)" * bool(beyond)
    axis = prepared(axis, title, label, "count, on a square-root scale")
    axis.stairs(observed, edges, fill=True, color=DATA, alpha=0.7, label="observed")
    axis.stairs(expected, edges, baseline=None, color=MODEL, linewidth=2, label="reference")
    low, high = (np.maximum(np.sqrt(expected) + way * (expected > 0), 0) ** 2 for way in (-1, 1))
    band: dict[str, Any] = {"color": GUIDE, "alpha": 0.2, "linewidth": 0}
    axis.stairs(high, edges, baseline=low, fill=True, label="range of chance", **band)
    for place, found in enumerate([] if result is None else result.ranges()):
        start = edges[0] if found["start"] is None else found["start"]
        stop = edges[-1] if found["stop"] is None else found["stop"]
        label = "clearest departure" if place == 0 else ""
        axis.axvspan(start, stop, color=ACCENT, alpha=0.18, zorder=0, label=label)
    axis.set_yscale("function", functions=(lambda y: np.sqrt(np.maximum(y, 0)), np.square))
    axis.set(xlim=(edges[0], edges[-1]), ylim=(0, None))
    return legend(axis)


def _mass_below(reference: Continuous, edges: np.ndarray) -> np.ndarray:
    if is_frozen(reference) and not is_listable("reference", reference):
        runs = intervals("reference", reference)  # SciPy's generic CDF would sum the whole range
        return np.interp(edges, runs.edges - 0.5, np.append(0, np.cumsum(runs.mass)))
    # A CDF may be undefined on either side of its support.
    return np.fmax.accumulate(np.append(0, reference.cdf(edges)))[1:]

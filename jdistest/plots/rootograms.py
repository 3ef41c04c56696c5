"""Counts beside a model's."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jdistest.core.data import Data
from jdistest.core.distributions import Distribution, align
from jdistest.core.domains import pooled
from jdistest.core.execution import AnyArray
from jdistest.core.frozen import has_bulk, is_continuous, is_frozen
from jdistest.learning.count_fit import CountFit
from jdistest.plots.canvas import DATA, GUIDE, MODEL, legend, prepared, require_one
from jdistest.plots.counts import MAX_BARS, labels_of, name_ticks, rank_residuals, read_one
from jdistest.plots.measurements import histogram

POINTS_PER_BIN = 4096  # wider bins are integrated on a grid


def comparison(
    data: Data, reference: Any, axis: Axes | None = None, *, name: str = "value"
) -> Axes:
    """The data beside a reference, in the plot that suits it.

    That is a rootogram where the values are few or ordered, a histogram where they cannot be
    listed, and otherwise residuals by rank.

    Args:
        data: one data set: samples, ``Counts``, or a mapping from label to count.
        reference: a distribution in any form that ``identity_test`` takes.
        axis: where to draw; by default pyplot's current axis.
        name: the label of the horizontal axis.

    Returns:
        The axis.
    """
    if is_continuous(reference) or (is_frozen(reference) and not has_bulk("reference", reference)):
        return histogram(data, reference, axis, name=name)
    coded, mass = align(read_one(data), reference)
    few = np.count_nonzero((mass > 1e-6) | (coded.counts() > 0)) <= MAX_BARS
    one_bar_would_dominate = mass.max() * np.count_nonzero(mass > 1e-6) > 200
    # In an array or a mapping, whole numbers may be mere ids, whose neighbours mean nothing.
    if few or (is_frozen(reference) and not one_bar_would_dominate):
        return rootogram(data, reference, axis, name=name)
    return rank_residuals(data, reference, axis)


def rootogram(
    data: Data, model: Distribution | CountFit, axis: Axes | None = None, *, name: str = "value"
) -> Axes:
    """Bars of observed counts hanging from the model's counts, on a square-root scale.

    A bar that ends below zero holds more than the model expects. Noise moves each end by about
    0.5, whatever the count. Nearest equivalent: ``rootogram`` in R's vcd.

    Args:
        data: one data set: samples, ``Counts``, or a mapping from label to count.
        model: a distribution, or the result of ``fit_counts``.
        axis: where to draw; by default pyplot's current axis.
        name: the label of the horizontal axis.

    Returns:
        The axis.
    """
    axis = prepared(axis, "Observed counts hanging from the model's", name, "square root of count")
    if isinstance(model, CountFit):
        return _against_fit(axis, data, model)
    coded, mass = align(read_one(data), model)
    observed, expected, labels = coded.counts(), mass * coded.size, labels_of(coded)
    whole = np.array([isinstance(label, int) for label in labels.tolist()])
    if expected[~whole].sum() < 0.05 * coded.size and (
        is_frozen(model) or not observed[~whole].any()
    ):
        values = labels[whole].astype(np.int64)
        edges = _edges(values, expected[whole], values[observed[whole] > 0])
        seen, wanted = (
            np.histogram(values, edges, weights=x[whole])[0] for x in (observed, expected)
        )
        return _hang_bins(axis, edges, seen, wanted, float(coded.size))
    shown = np.sort(np.argsort(-np.maximum(observed, expected), kind="stable")[:MAX_BARS])
    return _hang(axis, name_ticks(axis, labels[shown]), 1, observed[shown], expected[shown], "o")


def _against_fit(axis: Axes, data: Data, fit: CountFit) -> Axes:
    require_one(fit)
    (coded,) = pooled(read_one(data))
    fitted = labels_of(coded) >= fit.minimum
    values, counts = labels_of(coded)[fitted], coded.counts()[fitted]
    explained = counts * ~np.isin(values, list(fit.outliers))
    edges = _edges(values, explained, values[counts > 0])
    width = int(edges[1] - edges[0])
    offsets = np.unique(np.linspace(0, width - 1, POINTS_PER_BIN).round())
    mass = width * fit.probability(edges[:-1, None] + 0.5 + offsets).mean(axis=1)
    seen = np.histogram(values, edges, weights=counts)[0]
    return _hang_bins(axis, edges, seen, mass * counts.sum(), float(coded.size))


def _edges(values: np.ndarray, weights: AnyArray, seen: np.ndarray) -> np.ndarray:
    """Equal bins over the bulk of ``weights``, and over the seen values that are near it."""
    low, high = values[np.searchsorted(np.cumsum(weights), weights.sum() * np.array([0.01, 0.99]))]
    reach = max((high - low) // 2, 10)
    near = seen[(seen >= low - reach) & (seen <= high + reach)]
    low, high = near.min(initial=low), near.max(initial=high)
    width = -(-(high - low + 1) // MAX_BARS)
    return np.arange(low, high + width + 1, width) - 0.5


def _hang_bins(
    axis: Axes, edges: np.ndarray, observed: np.ndarray, expected: np.ndarray, draws: float
) -> Axes:
    width, left_out = int(edges[1] - edges[0]), int(draws - observed.sum())
    binning = f", in bins of {width:,}" * (width > 1)
    axis.set_xlabel(
        axis.get_xlabel() + binning + f" ({left_out:,} beyond this range)" * bool(left_out)
    )
    axis.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _hang(axis, edges[:-1] + width / 2, width, observed, expected, "o-")


def _hang(
    axis: Axes,
    places: np.ndarray,
    width: int,
    observed: AnyArray,
    expected: AnyArray,
    style: str,
) -> Axes:
    top = np.sqrt(expected)
    axis.use_sticky_edges = False
    axis.bar(places, -np.sqrt(observed), 0.85 * width, top, color=DATA, alpha=0.7, label="observed")
    axis.plot(places, top, style, color=MODEL, markersize=4, label="model")
    axis.axhline(0, color="black", linewidth=0.8)
    axis.axhspan(-1, 1, color=GUIDE, alpha=0.15, linewidth=0, label="bars end here by chance")
    return legend(axis)

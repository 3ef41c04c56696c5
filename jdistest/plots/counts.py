"""Counts by label and by rank."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jdistest.core.data import Data, Observed, read_data
from jdistest.core.distributions import Distribution, align
from jdistest.core.domains import Coded, pooled
from jdistest.core.execution import AnyArray
from jdistest.estimators.fingerprint import read_frequency_counts
from jdistest.plots.bins import ranges
from jdistest.plots.canvas import DATA, GUIDE, MODEL, legend, literal, prepared, require_no_batch
from jdistest.two_sample.order import have_order

MAX_BARS = 60  # beyond this, whole numbers are binned and labels are ranked
RANK_BINS = 30
MOST_RANGES = 12
IN_RANGES = "in ranges of about equal count"


def read_one(data: Data, *, missing: bool = False) -> Observed:
    observed = read_data(data, missing=missing)
    require_no_batch(observed.batch_shape)
    return observed


def labels_of(coded: Coded) -> np.ndarray:
    if coded.labels is None:
        return np.arange(coded.domain_size)
    values = coded.labels.values
    return np.append(values[:-1], np.array("missing", object)) if values[-1] is None else values


def name_ticks(axis: Axes, labels: np.ndarray) -> np.ndarray:
    names = [literal(label, 28 if len(labels) <= 12 else 16) for label in labels.tolist()]
    crowded = len(names) * max(map(len, names)) > 60
    size = 6 if len(names) > 30 else None
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    axis.set_xticks(range(len(names)), names, fontsize=size, **slant if crowded else {})
    return np.arange(len(names))


def rank_residuals(data: Data, reference: Distribution, axis: Axes | None = None) -> Axes:
    """For large alphabets: excess counts in groups of symbols, from likeliest to rarest.

    Args:
        data: one data set: samples, ``Counts``, or a mapping from label to count.
        reference: the distribution to compare with.
        axis: where to draw; by default pyplot's current axis.

    Returns:
        The axis.
    """
    coded, mass = align(read_one(data), reference)
    order = np.argsort(-mass, kind="stable")
    expected = mass[order] * coded.size
    return _by_rank(axis, coded.counts()[order] - expected, expected, "the reference's probability")


def two_samples(
    data: Data,
    other: Data,
    axis: Axes | None = None,
    *,
    name: str = "value",
    groups: Sequence[Any] = ("first sample", "second sample"),
) -> Axes:
    """Each symbol's share of two samples.

    Many numbers or times are merged into ranges. Many other labels are compared by rank.

    Args:
        data: one data set: samples, ``Counts``, or a mapping from label to count.
        other: the second sample.
        axis: where to draw; by default pyplot's current axis.
        name: the label of the horizontal axis.
        groups: the two samples' names in the legend.

    Returns:
        The axis.
    """
    first, second = pooled(*(read_one(each, missing=True) for each in (data, other)))
    counts, labels = [first.counts(), second.counts()], labels_of(first)
    total, is_large = counts[0] + counts[1], first.domain_size > MAX_BARS // 2
    if is_large and not have_order(first.labels):
        share = first.size / (first.size + second.size)
        order = np.argsort(-total, kind="stable")
        excess, variance = counts[0] - share * total, share * (1 - share) * total
        return _by_rank(axis, excess[order], variance[order], "count in both samples")
    axis = prepared(axis, "The two samples", name, "share of the sample")
    if is_large:
        merged, labels = ranges(labels, total, int(np.clip(total.sum() // 15, 4, MOST_RANGES)))
        counts = [np.bincount(merged, each) for each in counts]
        axis.set_xlabel(f"{axis.get_xlabel()}, {IN_RANGES}")
    places = name_ticks(axis, labels)
    for count, shift, color, label in zip(counts, (-0.2, 0.2), (DATA, MODEL), groups, strict=True):
        axis.bar(
            places + shift, count / count.sum(), 0.4, color=color, label=f" {literal(label, 24)}"
        )
    return legend(axis)


def _by_rank(axis: Axes | None, excess: AnyArray, variance: AnyArray, ranking: str) -> Axes:
    edges = np.unique(np.geomspace(1, len(excess) + 1, RANK_BINS).round().astype(int))
    sums, spreads = (np.add.reduceat(each, edges[:-1] - 1) for each in (excess, variance))
    scores = sums / np.sqrt(np.maximum(spreads, 0.25))
    axis = prepared(axis, "Excess counts by rank", f"rank by {ranking}", "standard deviations")
    axis.bar(
        edges[:-1],
        scores,
        np.diff(edges),
        align="edge",
        color=DATA,
        edgecolor="white",
        label="group of symbols",
    )
    axis.axhspan(-2, 2, color=GUIDE, alpha=0.15, linewidth=0, label="range of chance")
    axis.set_xscale("log")
    return legend(axis)


def ranked_counts(data: Any, axis: Axes | None = None, *, domain_size: int | None = None) -> Axes:
    """Counts from the commonest symbol down.

    Args:
        data: one data set: samples, ``Counts``, a mapping, or a ``Fingerprint``.
        axis: where to draw; by default pyplot's current axis.
        domain_size: if given, a line shows the mean count of that many equally likely symbols.

    Returns:
        The axis.
    """
    tally = read_frequency_counts(data)
    require_no_batch(tally.counts.shape[:-1])
    order = np.argsort(tally.counts)
    times, symbols = tally.counts[order], tally.symbols[order].astype(int)
    times, symbols = times[symbols > 0], symbols[symbols > 0]
    axis = prepared(axis, f"Counts of the {symbols.sum():,} values seen", "rank", "count")
    axis.stairs(
        times[::-1],
        0.5 + np.append(0, np.cumsum(symbols[::-1])),
        baseline=None,
        color=DATA,
        linewidth=2,
        label="observed",
    )
    if domain_size:
        axis.axhline(float(times @ symbols / domain_size), color=MODEL, label="mean if uniform")
    if symbols.sum() > MAX_BARS // 2:
        axis.set(xscale="log", yscale="log")
    else:
        axis.set_ylim(bottom=0)
        axis.xaxis.set_major_locator(MaxNLocator(integer=True))
    return legend(axis)

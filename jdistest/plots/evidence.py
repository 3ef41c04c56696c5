"""The evidence behind a test's verdict."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from jdistest.core.data import Data
from jdistest.core.domains import Coded, pooled
from jdistest.core.results import TestResult
from jdistest.plots.bins import ranges
from jdistest.plots.canvas import ACCENT, DATA, MODEL, legend, literal, prepared, require_one
from jdistest.plots.counts import IN_RANGES, MOST_RANGES, labels_of, read_one
from jdistest.shape.poisson_binomial import PoissonBinomialResult
from jdistest.shape.result import ShapeResult
from jdistest.two_sample.order import have_order

MAX_SIDE = 20  # labels along one side of a table
STEP_DRAWS = 20  # a step of the hazard rate is pooled until it has this many


def null_distribution(result: TestResult, axis: Axes | None = None) -> Axes:
    """The null distribution of the statistic that gave the most evidence, and its observed value.

    Args:
        result: of a test that drew resamples.
        axis: where to draw; by default pyplot's current axis.

    Returns:
        The axis.
    """
    require_one(result)
    if result.null_quantiles is None:
        raise ValueError(f"result ({result.method}) was computed without a null distribution.")
    null, observed = np.asarray(result.null_quantiles), float(result.statistic)
    null = null[np.isfinite(null)]
    title = f"The statistic if the hypothesis held ({result.pvalue_text()})"
    axis = prepared(axis, title, "statistic", "share of resamples")
    axis.hist(
        null,
        24,
        weights=np.full(len(null), 1 / len(null)),
        color=DATA,
        alpha=0.7,
        label="resamples",
    )
    low, high = axis.get_xlim()
    if low - 3 * (high - low) <= observed <= high + 3 * (high - low):
        axis.axvline(observed, color=MODEL, linewidth=2, label=f"observed: {observed:.3g}")
    else:  # drawn to scale, the null would shrink to a line
        edge, marker = (0.98, ">") if observed > high else (0.02, "<")
        label = f"observed: {observed:.3g}, off the scale"
        axis.plot(
            edge, 0.5, marker, color=MODEL, markersize=12, transform=axis.transAxes, label=label
        )
    return legend(axis)


def association(
    x: Data,
    y: Data,
    axis: Axes | None = None,
    *,
    counts: Any = None,
    names: tuple[str, str] = ("x", "y"),
) -> Axes:
    """How far each pair of labels lies from independence, in standard deviations.

    Many numbers or times are merged into ranges. Of many other labels, the commonest are shown.

    Args:
        x: one variable's labels.
        y: the other's, pair by pair.
        axis: where to draw; by default pyplot's current axis.
        counts: how often each pair occurs; once by default.
        names: the labels of the two axes.

    Returns:
        The axis.
    """
    coded = [pooled(read_one(side, missing=True))[0] for side in (x, y)]
    weights = np.ones(coded[0].symbols.shape) if counts is None else np.asarray(counts, float)
    across, up = (_side(each, weights) for each in coded)
    table = np.zeros((len(across.ticks), len(up.ticks)))
    inside = (across.places >= 0) & (up.places >= 0)
    np.add.at(table, (across.places[inside], up.places[inside]), weights[inside])
    expected = weights.sum() * np.outer(across.shares, up.shares)
    variance = expected * np.outer(1 - across.shares, 1 - up.shares)
    scores = (table - expected) / np.sqrt(np.maximum(variance, 0.25))

    axis = prepared(axis, "Excess of each pair over independence", *names)
    axis.set(xlabel=axis.get_xlabel() + across.note, ylabel=axis.get_ylabel() + up.note)
    limit = max(3, abs(scores).max())
    origin: Any = "lower" if have_order(coded[1].labels) else "upper"
    image = axis.imshow(
        scores.T, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", origin=origin
    )
    axis.figure.colorbar(image, ax=axis, label="standard deviations")
    is_crowded = len(across.ticks) > 6 or sum(map(len, across.ticks)) > 40
    axis.set_xticks(range(len(across.ticks)), across.ticks, rotation=90 * is_crowded)
    axis.set_yticks(range(len(up.ticks)), up.ticks)
    return axis


class _Side(NamedTuple):
    places: np.ndarray  # of each draw along the axis, or -1 if it is left out
    shares: np.ndarray  # of all draws, at each place
    ticks: list[str]
    note: str  # what was merged or left out


def _side(coded: Coded, weights: np.ndarray) -> _Side:
    labels, shares = labels_of(coded), np.bincount(coded.symbols, weights) / weights.sum()
    if len(labels) > MAX_SIDE and have_order(coded.labels):
        most = int(np.clip(np.sqrt(weights.sum() / 5), 3, MOST_RANGES))  # about 5 draws in a cell
        merged, names = ranges(labels, shares, most)
        ticks = [literal(name, 28) for name in names]
        return _Side(merged[coded.symbols], np.bincount(merged, shares), ticks, f",\n{IN_RANGES}")
    shown = np.sort(np.argsort(-shares, kind="stable")[:MAX_SIDE])
    places = np.full(len(labels), -1)
    places[shown] = range(len(shown))
    note = ""
    if rarer := len(labels) - len(shown):
        note = f"\n({rarer:,} rarer left out: {shares[places < 0].sum():.1%} of draws)"
    return _Side(places[coded.symbols], shares[shown], list(map(literal, labels[shown])), note)


def shape(
    result: ShapeResult | PoissonBinomialResult,
    axis: Axes | None = None,
    *,
    name: str = "value",
    start: int = 0,
) -> Axes:
    """The data of a shape test, and the range of values where its evidence lies.

    A hazard rate test shows the hazard rate, with rare values pooled.

    Args:
        result: of a monotonicity, hazard rate, histogram or Poisson binomial test.
        axis: where to draw; by default pyplot's current axis.
        name: the label of the horizontal axis.
        start: is added to the values on the axis.

    Returns:
        The axis.
    """
    require_one(result)
    axis = prepared(
        axis, f"{result.method} ({result.pvalue_text()})", name, "share of draws per value"
    )
    if isinstance(result, ShapeResult):
        edges = np.append(np.arange(0, result.domain_size, result.bin_width), result.domain_size)
        shares = np.asarray(result.profile, float)[: len(edges) - 1]
        if result.is_about_hazard:
            _hazard(axis, edges + start - 0.5, np.round(shares * float(result.draws)))
        else:
            _shares(axis, edges + start - 0.5, shares)
    else:
        edges, used = np.unique(result.edges) + start - 0.5, np.diff(np.asarray(result.edges)) > 0
        _shares(axis, edges, np.asarray(result.observed)[used])
        fitted = np.asarray(result.fitted)[used] / np.diff(edges)
        axis.stairs(fitted, edges, color=MODEL, linewidth=2, label="best fit")
    if result.rejects():
        span = int(result.start) + start - 0.5, int(result.stop) + start - 0.5
        axis.axvspan(*span, color=ACCENT, alpha=0.18, zorder=0, label="strongest evidence")
    return legend(axis)


def _shares(axis: Axes, edges: np.ndarray, shares: np.ndarray) -> None:
    heights = shares / np.diff(edges)
    axis.stairs(heights, edges, fill=True, color=DATA, alpha=0.7, linewidth=0, label="data")


def _hazard(axis: Axes, edges: np.ndarray, counts: np.ndarray) -> None:
    """On each step, the constant hazard that leaves as many survivors as the data have."""
    at_risk = np.append(np.cumsum(counts[::-1])[::-1], 0)
    least, cuts = min(STEP_DRAWS, at_risk[0] / 8), [0]
    # The last value seen has hazard 1 whatever it holds, so it is drawn only if it is alone.
    last = int(np.flatnonzero(counts)[-1]) or 1
    for place in range(1, last + 1):
        if max(at_risk[cuts[-1]] - at_risk[place], counts[place : place + 1].sum()) >= least:
            cuts.append(place)
    cuts = cuts if cuts[1:] else [0, last]
    hazard = 1 - (at_risk[cuts[1:]] / at_risk[cuts[:-1]]) ** (1 / np.diff(edges[cuts]))
    axis.stairs(hazard, edges[cuts], baseline=None, color=DATA, linewidth=2, label="data")
    beyond = f" ({at_risk[cuts[-1]]:,.0f} draws beyond the curve)" * bool(at_risk[cuts[-1]])
    axis.set(xlabel=axis.get_xlabel() + beyond, ylabel="hazard rate", ylim=(0, None))

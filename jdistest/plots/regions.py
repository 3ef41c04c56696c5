"""Where two samples of measurements differ, and where two variables depend on each other."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.patches import Rectangle

from jdistest.core.execution import to_numpy
from jdistest.core.numerics import spaced
from jdistest.core.points import Column, Columns
from jdistest.plots.bins import equal_bins
from jdistest.plots.canvas import ACCENT, DATA, GUIDE, MODEL, legend, literal, prepared, require_one
from jdistest.two_sample.measurements import read_samples, read_table
from jdistest.two_sample.regions import MeasuredResult

MOST_POINTS, MOST_BINS, MOST_TICKS = 3000, 60, 30


def differences(
    result: MeasuredResult,
    data: Any,
    other: Any,
    axis: Axes | None = None,
    *,
    groups: tuple[Any, ...] = ("data", "other"),
) -> Axes:
    """Both samples in the column that differs most, with the ranges that ``closeness_test`` names.

    Where no column differs by itself but some do together, it is a scatter plot of two.

    Args:
        result: of ``closeness_test`` on measurements.
        data: the first sample that it tested.
        other: the second.
        axis: where to draw; by default pyplot's current axis.
        groups: the two samples' names in the legend.

    Returns:
        The axis.
    """
    tables = _checked(result, read_samples(data, other))
    columns, (first, second) = tables[0].columns, map(int, np.asarray(result.leading_columns))
    styles: list[dict[str, Any]] = [
        {"color": c, "label": literal(g)} for c, g in zip((DATA, MODEL), groups, strict=True)
    ]
    title = f"{result.method} ({result.pvalue_text()})"
    if result.rejects() and not result.explanation.entries("over") and first != second:
        axis = prepared(axis, title, columns[first].name, columns[second].name)
        for table, style in zip(tables, styles, strict=True):
            _scatter(axis, [(table, first), (table, second)], **style)
        return legend(axis)

    named = int(result.explanation.over.code[0])
    first = first if named < 0 else named
    values = [table.values[:, first] for table in tables]
    pooled = np.concatenate(values)
    edges = _edges(pooled, columns[first])
    beyond = sum(np.count_nonzero((each < edges[0]) | (each > edges[-1])) for each in values)
    name = columns[first].name + f" ({beyond:,} beyond this range)" * bool(beyond)
    if np.isnan(pooled).any():
        name += " (missing in {:.0%} and {:.0%})".format(*(np.isnan(x).mean() for x in values))
    axis = prepared(axis, title, name, "share of draws")
    for each, style in zip(values, styles, strict=True):
        shares = np.histogram(each, edges)[0] / len(each)
        axis.stairs(shares, edges, fill=True, alpha=0.5, **style)
    for kind, who, box in _boxes(result, groups):
        shading = {"color": ACCENT if kind == "over" else GUIDE, "alpha": 0.15, "zorder": 0}
        axis.axvspan(*box[0], label=f"more in {literal(who)}", **shading)  # type: ignore[arg-type]
    axis.set_xlim(edges[0], edges[-1])
    _label(axis.xaxis, columns[first])
    return legend(axis)


def dependence(result: MeasuredResult, x: Any, y: Any, axis: Axes | None = None) -> Axes:
    """The two columns that depend most on each other, and where.

    Boxes mark where there are the most and the fewest pairs beside what independence expects.

    Args:
        result: of ``independence_test`` on measurements.
        x: the first variable that it tested.
        y: the second.
        axis: where to draw; by default pyplot's current axis.

    Returns:
        The axis.
    """
    tables = _checked(result, [read_table("x", x), read_table("y", y)])
    first, second = map(int, np.asarray(result.leading_columns))
    title = f"{result.method} ({result.pvalue_text()})"
    axis = prepared(axis, title, result.columns[first], result.columns[second])
    sides = [(tables[0], first), (tables[1], second - len(tables[0].columns))]
    _scatter(axis, sides, color=DATA, label="pairs")
    for kind, words, box in _boxes(result, ("too many", "too few")):
        colour = ACCENT if kind == "over" else MODEL
        sizes = np.diff(box)[:, 0]
        axis.add_patch(Rectangle(tuple(box[:, 0]), *sizes, color=colour, alpha=0.18, label=words))
    return legend(axis)


def _checked(result: MeasuredResult, tables: list[Columns]) -> list[Columns]:
    require_one(result)
    if not isinstance(result, MeasuredResult):
        raise ValueError("result is of a test on labels; use plots.two_samples or association.")
    if any(table.values.ndim > 2 for table in tables):
        raise ValueError("the data are a batch; plot one data set, with its own result.")
    return [x._replace(values=x.values + np.array([c.origin for c in x.columns])) for x in tables]


def _boxes(result: MeasuredResult, words: tuple[Any, ...]) -> list[tuple[str, Any, np.ndarray]]:
    """The leading regions, as a row of bounds for each of their columns."""
    regions = to_numpy(result.explanation)
    places = [int(each) for each in (regions.over.code[0], regions.partners[0]) if each >= 0]
    origins = np.array([[regions.columns[place].origin] for place in places])
    margins = np.array([[-0.5, 0.5] if regions.columns[j].levels else [0, 0] for j in places])
    return [
        (kind, word, np.reshape(regions.bounds[kind][0], (2, 2))[: len(places)] + origins + margins)
        for kind, word in zip(("over", "under"), words, strict=True)
        if places and not np.isnan(regions.bounds[kind][0]).any()  # missing values lie nowhere
    ]


def _scatter(axis: Axes, sides: list[tuple[Columns, int]], **style: Any) -> None:
    rng, points = np.random.default_rng(0), []
    for (table, place), line in zip(sides, (axis.xaxis, axis.yaxis), strict=True):
        n, column = len(table.values), table.columns[place]
        values = table.values[spaced(n, min(n, MOST_POINTS)), place]
        points.append(values + rng.uniform(-0.3, 0.3, len(values)) * bool(column.levels))
        _label(line, column)
    axis.scatter(points[0], points[1], s=10, alpha=0.6, linewidths=0, **style)


def _edges(values: np.ndarray, column: Column) -> np.ndarray:
    """Equal bins over all but far outliers; whole numbers are not split unevenly."""
    if column.levels:
        return np.arange(len(column.levels) + 1) - 0.5
    values = np.zeros(1) if np.isnan(values).all() else values[~np.isnan(values)]
    are_whole = np.all(values == np.round(values))
    return equal_bins(values, min(np.sqrt(len(values)) + 4, MOST_BINS), step=int(are_whole))


def _label(line: Axis, column: Column) -> None:
    if column.levels:
        shown = spaced(len(column.levels), min(len(column.levels), MOST_TICKS))
        turned = 90 * (len(shown) > 6 and line is line.axes.xaxis)
        line.set_ticks(shown, [literal(column.levels[code]) for code in shown], rotation=turned)
    elif column.is_date:
        locator = AutoDateLocator()  # Matplotlib too counts days from 1970
        line.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))

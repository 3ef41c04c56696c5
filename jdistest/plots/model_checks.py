"""What a regression model misses, drawn from the test's result alone."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import binom

from jdistest.core.results import LEVEL
from jdistest.models.result import ModelCheck
from jdistest.plots.aspects import aspect_panels
from jdistest.plots.canvas import (
    BAND,
    DATA,
    MODEL,
    arrange,
    figure_options,
    label_levels,
    legend,
    literal,
    prepared,
    require_one,
)
from jdistest.plots.regression import date_ticks, descent_path
from jdistest.regression.findings import Misfit
from jdistest.regression.profiles import N_CELLS
from jdistest.regression.result import RegressionResult
from jdistest.search.findings import as_dates, value_text

MOST_COVARIATES = 4  # drawn when none is named
MOST_TICKS = 16
MOST_DOTS = 32
N_STRIPS = 4  # along each number of a pair
MOST_SHARES, EVENTS_EACH = 10, 5  # a reliability curve's groups, and the events each should expect


def diagnostics(result: RegressionResult | ModelCheck, figure: Figure | None = None) -> Figure:
    """A panel for each covariate or pair that the verdict names, or else for those with the least
    p-values; for probabilities ``reliability``; and for a whole model one for each other aspect.

    Args:
        result: of ``regression_test`` or ``check_model``, for one response.
        figure: where to draw; by default pyplot makes one.

    Returns:
        The figure.
    """
    chosen = panels(result)
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure(**figure_options(len(chosen)))
    return arrange(chosen, figure)


def panels(result: RegressionResult | ModelCheck) -> list[Callable[[Axes], Any]]:
    require_one(result)
    if not isinstance(result, ModelCheck):
        return _of_mean(result, MOST_COVARIATES)
    others, test = aspect_panels(result), result.mean_test
    if test is None or ("mean" not in result.aspects and others):
        return others
    return [*_of_mean(test, 1 if others else MOST_COVARIATES), *others]


def _of_mean(result: RegressionResult, most: int) -> list[Callable[[Axes], Any]]:
    last: list[Any] = [partial(reliability, result)] * bool(result.are_probabilities)
    if result.findings is None:
        return [partial(descent_path, result), *last]
    named = _named(result)
    leading = [view[0] for view in named if len(view) == 1]
    if not named or max(map(len, named)) > 2:
        # Along a factor that the model has, the residuals are all rounding.
        reach = np.asarray(result.findings.band).max(axis=1)
        others = [each for each in _by_evidence(result) if reach[each] > 1e-3 * reach.max()]
        leading = list(dict.fromkeys([*leading, *others]))[: max(most, len(leading))]
    return [
        *(partial(profile, result, along=column) for column in leading),
        *(partial(interaction, result, pair=view) for view in named if len(view) == 2),
        *last,
    ]


def profile(
    result: RegressionResult, axis: Axes | None = None, *, along: str | int | None = None
) -> Axes:
    """The residuals and the fitted departure along one covariate, by default the leading one.

    If the model is right, the whole curve stays within the band about 95% of the time.

    Args:
        result: of ``regression_test`` or ``check_model``, for one response.
        axis: where to draw; by default pyplot's current axes.
        along: a covariate's name or place.

    Returns:
        The axes.
    """
    found = _findings(result)
    index = _by_evidence(result)[0] if along is None else _index(result, along)
    column, used = result.names.column(index), np.asarray(found.rows[index]) > 0
    rows, residuals, fit, band = (
        np.asarray(each[index], float)[used]
        for each in (found.rows, found.residuals, found.fit, found.band)
    )
    x = np.asarray(found.x[index], float)[used] + column.origin
    axis = prepared(axis, _title(result, index), column.name, _scale(result))
    axis.axhline(0, color="black", linestyle="--", linewidth=1)
    if column.levels:
        places = np.arange(len(x))
        axis.bar(places, 2 * band, bottom=-band, **BAND)
        shown = np.sort(np.argsort(-abs(fit) / np.maximum(band, 1e-30))[:MOST_TICKS])
        label_levels(axis, shown, [column.levels[round(code)] for code in x[shown]])
        dots, sizes = places, rows
    else:
        # A mean of a few 0s and 1s says little, so dots hold several events each.
        wanted = _expected_events(result) / EVENTS_EACH if result.are_probabilities else rows.sum()
        groups = (np.cumsum(rows) - rows / 2) * np.clip(wanted, 4, MOST_DOTS) // rows.sum()
        sizes, dots, residuals = _means(groups, rows, x, residuals)
        places, dots = (as_dates(each) if column.is_date else each for each in (x, dots))
        axis.fill_between(places, -band, band, linewidth=0, **BAND)
        if column.is_date:
            date_ticks(axis)
    areas = 6 + 18 * sizes / sizes.max()
    axis.scatter(dots, residuals, areas, DATA, linewidths=0, zorder=3, label="mean residuals")
    style = "_" if column.levels else "-"
    pen: dict[str, Any] = {
        "linewidth": 2,
        "markeredgewidth": 2,
        "markersize": min(24, 200 / len(x)),
    }
    axis.plot(places, fit, style, color=MODEL, label="fitted departure", **pen)
    # On a link's scale, one row that the model all but rules out lies hugely far off.
    reach = 4 * max(np.median(band), np.quantile(abs(residuals), 0.75), np.quantile(abs(fit), 0.9))
    if reach:
        axis.set_ylim(*np.clip(axis.get_ylim(), -reach, reach))
    return legend(axis)


def interaction(
    result: RegressionResult,
    axis: Axes | None = None,
    *,
    pair: tuple[str | int, ...] | None = None,
) -> Axes:
    """The mean residuals over a pair that the verdict names.

    Args:
        result: of ``regression_test`` or ``check_model``, for one response.
        axis: where to draw; by default pyplot's current axes.
        pair: the two covariates, by name or place; by default the first pair named.

    Returns:
        The axes.
    """
    found, named = _findings(result), _named(result)
    pairs = [view for view in named if len(view) == 2]
    if pair is not None:
        pairs = [view for view in pairs if {*view} == {_index(result, each) for each in pair}]
    if not pairs:
        raise ValueError("the verdict names no such pair; draw each covariate with profile.")
    first, second = (result.names.column(index) for index in pairs[0])
    title = f"Interaction of {literal(first.name)} and {literal(second.name)}"
    axis = prepared(axis, title, first.name, second.name)
    cells = np.asarray(found.cells, float)[named.index(pairs[0])]
    (across, xticks), (up, yticks) = (_strips(result, index) for index in pairs[0])
    weights, totals = up @ cells.swapaxes(1, 2) @ across.T
    means = np.ma.divide(totals, weights)
    reach = abs(means).max()
    image = axis.imshow(means, "RdBu_r", vmin=-reach, vmax=reach, origin="lower", aspect="auto")
    axis.figure.colorbar(image, ax=axis, label=literal(_scale(result), 60))
    axis.set_xticks(range(len(xticks)), xticks)
    axis.set_yticks(range(len(yticks)), yticks)
    return axis


def reliability(result: RegressionResult, axis: Axes | None = None) -> Axes:
    """The observed and fitted shares of events against the model's chance, in groups of rows.

    If the chances are right and the rows independent, every share is within the band at least 95%
    of the time.

    Args:
        result: of a test on one 0/1 response.
        axis: where to draw; by default pyplot's current axes.

    Returns:
        The axes.
    """
    require_one(result)
    if not result.are_probabilities:
        raise ValueError("result is not about probabilities; draw it with profile or departure.")
    chances = np.clip(np.asarray(result.null_fit, float), 0, 1)
    count = int(np.clip(_expected_events(result) // EVENTS_EACH, 2, MOST_SHARES))
    # Groups hold equal variance, so that rare events are not spread thinly. Ties stay together.
    ordered = np.sort(chances)
    spread = np.cumsum(ordered * (1 - ordered))
    cuts = ordered[np.searchsorted(spread, spread[-1] * np.arange(1, count) / count)]
    groups, ones = np.searchsorted(cuts, chances), np.ones(len(chances))
    rows, predicted, fitted = _means(groups, ones, chances, np.asarray(result.fitted, float))
    low, high = np.array(binom.interval(1 - LEVEL / len(rows), rows, predicted)) / rows
    response = result.names.response
    axis = prepared(
        axis, "Reliability", f"the model's chance of {response}", f"share of {response}"
    )
    if len(rows) > 1:
        axis.fill_between(predicted, low, high, linewidth=0, **BAND)
    else:
        axis.vlines(predicted, low, high, linewidth=12, **BAND)
    axis.plot(predicted, predicted + fitted, ".-", color=MODEL, linewidth=2, label="fitted chance")
    shares = predicted + _means(groups, ones, np.asarray(result.residuals, float))[1]
    axis.plot(predicted, shares, "o", color=DATA, markersize=5, label="observed")
    axis.axline((predicted[0],) * 2, slope=1, color="black", linestyle="--", linewidth=1)
    return legend(axis)


def _findings(result: RegressionResult) -> Misfit:
    require_one(result)
    if result.findings is None:
        raise ValueError(
            "result is the test of one kernel, which does not look along each covariate; draw it "
            "with departure, or leave out kernel, stop, calibration and rank."
        )
    return result.findings


def _named(result: RegressionResult) -> list[tuple[int, ...]]:
    return [
        result.names.views[view].columns for view in _findings(result).views.tolist() if view >= 0
    ]


def _by_evidence(result: RegressionResult) -> list[int]:
    """The columns that the verdict names alone, and then the rest by p-value."""
    alone = [view[0] for view in _named(result) if len(view) == 1]
    return [*alone, *np.argsort(np.asarray(result.covariate_pvalues), stable=True).tolist()]


def _index(result: RegressionResult, along: str | int) -> int:
    names = [result.names.column(index).name for index in range(len(_findings(result).x))]
    if along not in (*names, *range(len(names))):
        raise ValueError(
            f"there is no covariate {along!r}; choose from {names}, or give its place."
        )
    return names.index(along) if isinstance(along, str) else along


def _title(result: RegressionResult, index: int) -> str:
    found, title = _findings(result), f"Along {literal(result.names.column(index).name, 30)}"
    if index < len(pvalues := np.asarray(result.covariate_pvalues)):
        is_least = pvalues[index] * (result.n_resamples or np.inf) < 1
        title += f" (adjusted p {'<=' if is_least else '='} {pvalues[index]:.2g})"
    if found.period and index == result.assumed.axis:
        title += f"\nA cycle of about {float(found.period):.3g} rows is missed, and not drawn"
    return title


def _scale(result: RegressionResult) -> str:
    link, response = result.names.link, result.names.response
    if link == "natural":
        link = "logit" if result.are_probabilities else "log" if result.are_counts else "identity"
    return f"{response} minus the model" + f", {link} scale" * (link != "identity")


def _expected_events(result: RegressionResult) -> float:
    chances = np.asarray(result.null_fit, float)
    return float(np.minimum(chances, 1 - chances).sum())


def _means(groups: np.ndarray, weights: np.ndarray, *values: np.ndarray) -> list[np.ndarray]:
    """The weight of each group that has any, and then the weighted means of each of the values."""
    groups = np.unique(groups, return_inverse=True)[1]
    totals = np.bincount(groups, weights)
    return [totals, *(np.bincount(groups, weights * each) / totals for each in values)]


def _strips(result: RegressionResult, index: int) -> tuple[np.ndarray, list[str]]:
    """Which of a pair's cells make up each strip along one column, and each strip's label."""
    found, column = _findings(result), result.names.column(index)
    rows, x = np.asarray(found.rows[index]), np.asarray(found.x[index], float)
    cells = N_CELLS
    of_cell = np.arange(cells) * (cells if column.levels else N_STRIPS) // cells
    of_bin, span = np.repeat(of_cell, len(x) // cells)[rows > 0], np.ptp(x := x[rows > 0])
    labels = []
    for strip in np.unique(of_bin):
        own = x[of_bin == strip]
        if column.levels:
            labels.append(", ".join(dict.fromkeys(str(column.levels[round(k)]) for k in own)))
        else:
            labels.append(
                value_text(np.average(own, weights=rows[rows > 0][of_bin == strip]), column, span)
            )
    return (np.unique(of_bin)[:, None] == of_cell).astype(float), [*map(literal, labels)]

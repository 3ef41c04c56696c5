"""A panel for each aspect of a model check, with a band for a model that is right."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from scipy.stats import chi2, norm

from jdistest.core.execution import AnyArray
from jdistest.core.results import LEVEL, N_NAMED
from jdistest.models import aspects
from jdistest.models.examination import Examination
from jdistest.models.faults import clue, outlying_rows
from jdistest.models.result import ModelCheck
from jdistest.models.wording import autocorrelations, stretches
from jdistest.plots.canvas import BAND, DATA, MODEL, label_levels, legend, literal, prepared
from jdistest.plots.regression import MAX_POINTS, date_ticks
from jdistest.search.findings import as_dates

MOST_BINS, ROWS_EACH = 12, 15
N_LAGS = 12


def aspect_panels(check: ModelCheck) -> list[Callable[[Axes], Any]]:
    """All but that of a fitted mean, which has panels of its own."""
    check = jax.device_get(check)
    draw = {aspects.SHAPE: _shape, aspects.OUTLIERS: _outliers, aspects.DEPENDENCE: _dependence}
    if check.seen is None:
        return []
    left_out = [aspects.MEAN] * (check.mean_test is not None)
    left_out += [aspects.DEPENDENCE] * check.seen.is_sorted
    shown = [each for each in check.aspect_pvalues if each not in left_out]
    return [partial(draw.get(each, _along), check, check.seen, each) for each in shown]


def _prepared(check: ModelCheck, aspect: str, axis: Axes, *labels: str) -> Axes:
    title = f"{aspect.capitalize()} (adjusted p = {check.aspect_pvalues[aspect]:.2g})"
    return prepared(axis, title, *labels)


def _reach(count: int) -> float:
    """The normal score that ``count`` independent ones all stay within."""
    return float(norm.isf(LEVEL / 2 / count))


def _compare(axis: Axes, x: Any, seen: Any, expected: Any, low: Any, high: Any) -> Axes:
    if len(x) > 1 and not np.issubdtype(x.dtype, np.integer):
        axis.fill_between(x, low, high, linewidth=0, **BAND)
    else:
        axis.bar(x, high - low, bottom=low, **BAND)
    axis.plot(x, expected + 0 * seen, "--", color="black", linewidth=1, label="the model")
    axis.plot(x, seen, "o", color=DATA, markersize=5, label="observed")
    return legend(axis)


def _along(check: ModelCheck, seen: Examination, aspect: str, axis: Axes) -> Axes:
    """The mean, the spread or the zeros, along the column that shows their fault."""
    place = (*clue(seen, aspect).view.columns, seen.x.shape[1] - 1)[0]
    x, column = seen.x[:, place].astype(float), check.words.column(place)
    ids = stretches(x, column, int(np.clip(len(x) // ROWS_EACH, 2, MOST_BINS)))
    rows = np.bincount(ids)
    reach, none, variances = _reach(len(rows)), seen.zeros, seen.moments[1] - 1

    def means(values: AnyArray) -> np.ndarray:
        return np.bincount(ids, values) / rows

    curves: tuple[Any, ...]
    if aspect == aspects.SPREAD:
        label, dof = (
            "standard deviation over the model's",
            2 * rows / np.maximum(means(variances), 1e-9),
        )
        low, high = (np.sqrt(chi2.ppf(norm.cdf(z), dof) / dof) for z in (-reach, reach))
        curves = np.sqrt(means(seen.residuals**2)), 1, low, high
    elif aspect == aspects.ZEROS:
        label, error = "share of zeros", reach * np.sqrt(means(none * (1 - none)) / rows)
        low, high = np.maximum(means(none) - error, 0), means(none) + error + 0.5 / rows
        curves = means(seen.y == 0), means(none), low, high
    else:
        label, error = "mean residual, in standard deviations", reach / np.sqrt(rows)
        curves = means(seen.residuals), 0, -error, error
    _prepared(check, aspect, axis, column.name, label)
    places = means(x) + column.origin
    if column.levels:
        label_levels(axis, np.arange(len(rows)), [column.levels[round(k)] for k in places])
        places = np.arange(len(rows))
    elif column.is_date:
        axis.xaxis.axis_date()
        date_ticks(axis)
    return _compare(axis, as_dates(places) if column.is_date else places, *curves)


def _shape(check: ModelCheck, seen: Examination, aspect: str, axis: Axes) -> Axes:
    """The histogram of Czado, Gneiting and Held, in which a count is spread over its step of the
    CDF. Its bins are narrow in the tails."""
    n, (below, upto) = len(seen.y), seen.cdf.astype(float)
    count = int(np.clip(n // ROWS_EACH, 5, MOST_BINS))
    scores = norm.isf(max(min(5 / n, 1 / count), 0.002)) * np.linspace(-1, 1, count - 1)
    edges = norm.cdf(scores)
    under = [np.clip((edge - below) / (upto - below + 1e-12), 0, 1).mean() for edge in edges]
    observed, expected = (np.diff(each, prepend=0, append=1) for each in (under, edges))
    error = _reach(count) * np.sqrt((1 - expected) / (n * expected))
    step = scores[1] - scores[0]
    _prepared(check, aspect, axis, "normal score under the model", "rows seen over rows expected")
    places = np.append(scores, scores[-1] + step) - step / 2
    return _compare(axis, places, observed / expected, 1, np.maximum(1 - error, 0), 1 + error)


def _outliers(check: ModelCheck, seen: Examination, aspect: str, axis: Axes) -> Axes:
    scores, limit = np.sign(seen.residuals) * np.sqrt(seen.surprise), float(seen.limit) ** 0.5
    _prepared(check, aspect, axis, "the fitted value", "each row's normal score")
    axis.axhspan(-limit, limit, linewidth=0, **BAND)
    shown = np.union1d(
        np.arange(0, len(scores), -(-len(scores) // MAX_POINTS)), outlying_rows(seen)
    )
    axis.plot(seen.mean[shown], scores[shown], ".", color=DATA, markersize=4, label="rows")
    for row in outlying_rows(seen)[:N_NAMED]:
        if seen.surprise[row] > seen.limit:
            place = seen.mean[row], scores[row]
            axis.annotate(f" {literal(check.words.row(row))}", place, color=MODEL, size="small")
    return legend(axis)


def _dependence(check: ModelCheck, seen: Examination, aspect: str, axis: Axes) -> Axes:
    view, n, rows = clue(seen, aspect).view, len(seen.y), seen.dependence
    if view.kind != aspects.GROUPS or rows.groups is None or rows.effects is None:
        found = autocorrelations(seen, view.kind, min(N_LAGS, n // 4 + 1))
        error = np.full(len(found), _reach(len(found)) / n**0.5)
        _prepared(check, aspect, axis, "lag", "autocorrelation of the residuals")
        return _compare(axis, np.arange(1, len(found) + 1), found, 0, -error, error)
    effect, ids = rows.effects[:n, sum(view.columns, len(view.columns))], rows.groups[:n]
    sizes = np.bincount(ids, effect**2)
    scores = np.sort(
        (np.bincount(ids, effect * seen.residuals) / np.sqrt(sizes + 1e-30))[sizes > 1e-9]
    )
    shares = (np.arange(len(scores)) + 0.5) / len(scores)
    expected = norm.ppf(shares)
    error = _reach(MOST_BINS) * np.sqrt(shares * (1 - shares) / len(scores)) / norm.pdf(expected)
    what = (
        f"slope on {check.words.column(view.columns[0]).name}" if view.columns else "mean residual"
    )
    _prepared(check, aspect, axis, "normal quantile", f"each group's {what}, standardised")
    return _compare(axis, expected, scores, expected, expected - error, expected + error)

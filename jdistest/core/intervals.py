"""Cells for a discrete SciPy distribution with too many values to list: runs of whole numbers."""

from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jdistest.core.data import Observed, factorize
from jdistest.core.distributions import TAIL_LABEL, UNKNOWN_LABEL, as_numbers, locate, spread
from jdistest.core.domains import Coded, recode, whole_symbols
from jdistest.core.execution import AnyArray, is_traced, xp
from jdistest.core.frozen import NEGLIGIBLE, SUM_TOLERANCE, centre_of, is_possible

LARGEST = 2**63 - 2
GROWTH = 2**-7  # a run's length, at most, over its distance from the mean and from either end
HEAVIEST = 2**-15  # the mass of a run, unless it is one value


class Intervals(NamedTuple):
    edges: np.ndarray  # run i is from edges[i] to under edges[i + 1]
    mass: np.ndarray  # short of 1 by what lies beyond 64 bits
    slack: float  # the distance from the distribution that is flat in each run


def intervals(name: str, frozen: Any) -> Intervals:
    """Runs so short that the pmf is all but a parabola in each, which gives their masses.

    Only the pmf is used: SciPy's generic CDF sums it from the start of the range.
    """
    low, high = (int(min(max(np.asarray(x).item(), -LARGEST), LARGEST)) for x in frozen.support())
    steps = np.unique(np.exp(np.arange(0, np.log(2.0**64), GROWTH)).round())
    anchors = low, centre_of(frozen), high + 1
    near = {at + way * int(step) for at in anchors for way in (-1, 1) for step in [0, *steps]}
    edges = np.array(sorted(edge for edge in near if low <= edge <= high + 1))
    with np.errstate(all="ignore"):
        mass, _ = _summed(frozen, edges)
        if len(kept := np.flatnonzero(mass > NEGLIGIBLE)):
            edges, mass = edges[kept[0] : kept[-1] + 2], mass[kept[0] : kept[-1] + 1]
        edges = _split(edges, np.ceil(np.minimum(mass, 1) / HEAVIEST).astype(np.int64))
        mass, slack = _summed(frozen, edges)
    is_open = edges[-1] > LARGEST // 2 and frozen.support()[1] > LARGEST
    total = max(mass.sum(), 1) if is_open and mass.sum() > 0 else mass.sum()
    if not abs(total - 1) <= SUM_TOLERANCE:
        raise ValueError(
            f"{name} has too many values to list, and its pmf is too rough to sum in runs, which "
            f"add up to {total:.6g}; bin the data and give the bins' probabilities."
        )
    return Intervals(edges, mass / total, slack + max(1 - mass.sum() / total, 0))


def _summed(frozen: Any, edges: np.ndarray) -> tuple[np.ndarray, float]:
    """The sum, over each run, of the parabola through its first, middle and last probability;
    and the distance from flat runs, if the pmf is monotone in each."""
    length = np.diff(edges)
    places = edges[:-1], edges[:-1] + (length - 1) // 2, edges[1:] - 1
    first, middle, last = probes = np.nan_to_num([frozen.pmf(each) for each in places])
    before, after = np.maximum(np.diff(places, axis=0), 1).astype(float)
    bend = ((last - middle) / after - (middle - first) / before) / (before + after)
    mean = np.maximum((first + last) / 2 - bend * (length - 1.0) * (length - 2.0) / 6, 0)
    return length * mean, float(length @ abs(probes - mean).max(axis=0)) / 2


def _split(edges: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """Cut each run into about equal ``parts``, or into single values."""
    length = np.diff(edges)
    parts = np.clip(parts, 1, length)
    run = np.repeat(np.arange(len(parts)), parts)
    part = np.arange(len(run)) - (np.cumsum(parts) - parts)[run]
    short, longer = np.divmod(length[run], parts[run])
    return np.append(edges[run] + part * short + np.minimum(part, longer), edges[-1])


def interval_of(edges: np.ndarray, values: AnyArray) -> AnyArray:
    """Which run each whole number is in, -1 before the first. Edges may exceed the values' type."""
    if values.dtype == object:
        return np.searchsorted(edges, values, "right") - 1
    limits = jnp.iinfo(values.dtype)
    inside = edges[(edges > limits.min) & (edges <= limits.max)].astype(values.dtype)
    return xp.searchsorted(inside, values, side="right") + (int(np.sum(edges <= limits.min)) - 1)


def align_intervals(
    data: Observed, frozen: Any, runs: Intervals
) -> tuple[Coded, np.ndarray, np.ndarray]:
    """As ``align``, with a cell for each run; also each cell's least value, if it has one."""
    starts = runs.edges[:-1]
    if is_traced(data.symbols):
        symbols = whole_symbols(data)
        run = interval_of(runs.edges, symbols).astype(np.int32)
        # An impossible value takes the cell after the last run, and the far tail the next.
        low, high = (float(end) for end in frozen.support())
        is_whole = symbols > jnp.iinfo(symbols.dtype).min
        in_tail = is_whole & (symbols.astype(float) >= low) & (symbols.astype(float) <= high)
        in_tail &= (run < 0) & (runs.edges[0] > low) | (run >= 0) & (runs.edges[-1] <= high)
        is_listed = is_whole & (run >= 0) & (run < len(starts))
        codes: AnyArray = jnp.where(is_listed, run, len(starts) + in_tail.astype(np.int32))
        domain, commonest = np.append(starts.astype(object), UNKNOWN_LABEL), None
    else:
        values, (codes,) = factorize(data.symbols)
        numbers = as_numbers(values)
        whole = np.flatnonzero(is_possible(frozen, numbers) & (abs(numbers) < LARGEST))
        run = interval_of(runs.edges, values[whole].astype(np.int64))
        is_listed = (run >= 0) & (run < len(starts))
        moved = values.copy()
        moved[whole[is_listed]] = starts[run[is_listed]]
        commonest = _commonest(recode(data, codes, len(values)), values, moved)
        domain, cells = locate(replace(data, symbols=moved), starts, [frozen])
        codes = cells[codes]

    names = {a: f"{a:,} to {b - 1:,}" for a, b in pairwise(runs.edges.tolist()) if b - a > 1}
    if commonest and commonest[0] in names:
        names[commonest[0]] += f", mostly {commonest[1]:,}"
    labels = np.array([*(names.get(x, x) for x in domain.tolist()), TAIL_LABEL], object)
    tail = max(1 - runs.mass.sum(), np.finfo(float).eps)
    mass = np.append(spread(starts, runs.mass, domain), tail)
    return recode(data, codes, len(labels), labels), mass, np.append(as_numbers(domain), np.nan)


def _commonest(data: Coded, values: np.ndarray, starts: np.ndarray) -> tuple[Any, Any] | None:
    """The start of the commonest value's run, and that value, if it has most of the run's draws."""
    weights = data.weights
    if data.batch_shape or is_traced(weights):
        return None
    counts = np.bincount(data.symbols, weights)
    top = counts.argmax()
    is_most = counts[top] > max(1, counts[starts == starts[top]].sum() / 2)
    return (starts.item(top), values.item(top)) if is_most else None

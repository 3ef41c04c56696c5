"""Line data up with a discrete reference over all its mass, keeping what is known of numbers."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jdistest.core.data import Observed
from jdistest.core.distributions import Distribution, align, as_numbers
from jdistest.core.domains import Coded, whole_symbols
from jdistest.core.execution import AnyArray, is_traced, xp
from jdistest.core.frozen import is_frozen, is_listable
from jdistest.core.intervals import align_intervals, intervals
from jdistest.goodness_of_fit import bits

FEW_SYMBOLS = 8  # so few are seen well enough one by one


class Cells(NamedTuple):
    data: Coded
    mass: AnyArray
    starts: np.ndarray | None = None  # each cell's least value, if the cells have an order
    values: AnyArray | None = None  # the data's symbols as whole numbers, or 0
    shares: bits.Shares | None = None


def read_cells(data: Observed, reference: Distribution) -> Cells:
    """Each value has a cell, unless a SciPy distribution has too many, which then share cells."""
    if not is_frozen(reference) or is_listable("reference", reference):
        return listed_cells(*align(data, reference))
    runs = intervals("reference", reference)
    coded, mass, starts = align_intervals(data, reference, runs)
    return Cells(coded, mass, _filled(starts), _whole_or_zero(data), bits.of_intervals(*runs))


def listed_cells(data: Coded, mass: AnyArray) -> Cells:
    """Cells are in the order of their labels, numbers first; without labels, they are numbers."""
    starts = np.arange(len(mass)) if data.labels is None else as_numbers(data.labels.values)
    if np.count_nonzero(np.isfinite(starts)) <= FEW_SYMBOLS:
        return Cells(data, mass)
    if data.labels is None:
        return Cells(data, mass, _filled(starts), data.symbols, bits.of_values(starts, mass))
    whole = _whole_or_zero(replace(data, symbols=data.labels.values))
    # What the other cells hold, such as the far tail, may have any bits.
    shares = bits.of_values(np.asarray(whole), mass, xp.where(whole != starts, mass, 0).sum())
    values = xp.asarray(whole, like=data.symbols)[data.symbols]
    return Cells(data, mass, _filled(starts), values, shares)


def _whole_or_zero(data: Observed) -> AnyArray:
    if is_traced(data.symbols) or data.symbols.dtype == np.int64:
        return whole_symbols(data)
    labels = data.symbols.ravel().tolist()
    whole = (
        x if isinstance(x, int | float) and not x % 1 and abs(x) < 2**63 else 0 for x in labels
    )
    return np.fromiter(whole, np.int64).reshape(data.symbols.shape)


def _filled(starts: np.ndarray) -> np.ndarray:
    """With an end for the last number's cell, where the cells that are no numbers begin."""
    end = np.nanmax(starts) + 1.0
    return np.append(np.where(np.isnan(starts), end, starts), end)

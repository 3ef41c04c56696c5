"""Look for every kind of fault in draws from known references, and say what each one is."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jdistest.goodness_of_fit.tail_bounds import (
    CUTS,
    TILTS,
    cut_bounds,
    tilt_bound,
    unevenness_bound,
)

BLOCK_CELLS = 2**18
N_CHECKS = 5  # unevenness, tilt, two orderings, and the data sets one by one


class Draws(NamedTuple):
    """Entry i says that ``symbol[i]`` was drawn ``weight[i]`` times from ``table[row[i]]``, in
    the data set numbered ``data_set[i]``. Entries are in order of row."""

    table: np.ndarray
    row: np.ndarray
    symbol: np.ndarray
    weight: np.ndarray
    data_set: np.ndarray

    def blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray, slice, tuple[np.ndarray, ...]]]:
        """Normalised rows, the draws from each, which entries those are, and their cells."""
        step = max(1, BLOCK_CELLS // self.table.shape[1])
        for first in range(0, len(self.table), step):
            mass = self.table[first : first + step].astype(float)
            entries = slice(*np.searchsorted(self.row, [first, first + step]))
            rows = self.row[entries] - first
            uses = np.bincount(rows, self.weight[entries], len(mass))
            yield (
                mass / mass.sum(axis=1, keepdims=True),
                uses,
                entries,
                (rows, self.symbol[entries]),
            )


class Fault(NamedTuple):
    log_pvalue: float  # valid for the whole search
    words: str


def symbol_counts(draws: Draws) -> tuple[np.ndarray, np.ndarray]:
    """How often each symbol was drawn, and how often it was expected."""
    counts = np.bincount(draws.symbol, draws.weight, draws.table.shape[1])
    return counts, np.sum([uses @ mass for mass, uses, _, _ in draws.blocks()], axis=0)


def audit(draws: Draws, batch_shape: tuple[int, ...]) -> list[Fault]:
    """The strongest fault of each kind, strongest first. No draw may be impossible."""
    pooled, apart = zip(*(_misplaced(draws, order, batch_shape) for order in _ORDERS), strict=True)
    faults = [_uneven(draws), _tilted(draws), *pooled, *([min(apart)] if batch_shape else [])]
    return sorted(Fault(bound + np.log(N_CHECKS), words) for bound, words in faults)


def _uneven(draws: Draws) -> Fault:
    counts, expected = symbol_counts(draws)
    # With a reference for each draw, the expected counts may depend on the draws.
    bands = np.log2(expected.clip(2**-6)) // 3 if len(draws.table) == 1 else np.zeros(len(counts))
    words = "Some symbols are drawn too often or too seldom."
    return Fault(unevenness_bound(counts, expected, bands), words)


def _tilted(draws: Draws) -> Fault:
    seen = mean = variance = 0.0
    for mass, uses, entries, cells in draws.blocks():
        logs = np.log(mass, where=mass > 0, out=np.zeros_like(mass))
        means = (mass * logs).sum(axis=1, keepdims=True)
        seen += draws.weight[entries] @ logs[cells]
        mean += uses @ means[:, 0]
        variance += uses @ (mass * (logs - means) ** 2).sum(axis=1)
    # The bound pays for every tilt, so the data may choose which ones to work out.
    guess = np.clip((seen - mean) / max(variance, 1e-300), -1, TILTS[-1])
    tilts = np.unique([TILTS[np.argmin(abs(TILTS - guess * scale))] for scale in (1, 0.4)])
    normalisers = np.zeros(len(tilts))
    for mass, uses, _, _ in draws.blocks():
        top = mass.max(axis=1)
        for index, power in enumerate(1 + tilts):
            scaled = np.power(mass / top[:, None], power, where=mass > 0, out=np.zeros_like(mass))
            normalisers[index] += uses @ (np.log(scaled.sum(axis=1)) + power * np.log(top))
    size = draws.weight.sum()
    kind = (
        "Probable symbols are drawn too often, as with a cut-off tail or a lower temperature"
        if seen > mean
        else "Improbable symbols are drawn too often, as at a higher temperature"
    )
    words = f"{kind}: the mean log probability is {seen / size:.5g}, expected {mean / size:.5g}."
    bounds = [tilt_bound(tilt, seen, log) for tilt, log in zip(tilts, normalisers, strict=True)]
    return Fault(min(bounds), words)


_ORDERS = {"probability": ("least probable", "most probable"), "label": ("first", "last")}


def _misplaced(draws: Draws, order: str, batch_shape: tuple[int, ...]) -> tuple[Fault, Fault]:
    """Too many or too few draws at one end of an ordering: in all the data, and in one data set."""
    start, width = np.empty((2, len(draws.row)))
    for mass, _, entries, cells in draws.blocks():
        ranking = np.argsort(mass, axis=1) if order == "probability" else None
        ordered = mass if ranking is None else np.take_along_axis(mass, ranking, axis=1)
        before = np.zeros_like(mass)
        np.cumsum(ordered[:, :-1], axis=1, out=before[:, 1:])
        if ranking is not None:
            np.put_along_axis(before, ranking, before.copy(), axis=1)
        start[entries], width[entries] = before[cells], mass[cells]

    def tally(values: np.ndarray) -> np.ndarray:
        return np.bincount(draws.data_set, draws.weight * values)

    below = np.stack([tally(np.clip(cut - start, 0, width) / width) for cut in CUTS], axis=1)
    sizes = tally(np.ones(1))[:, None]

    def worst(below: np.ndarray, sizes: np.ndarray) -> tuple[float, int, str]:
        bounds = cut_bounds(below, sizes)
        index, cut = np.unravel_index(bounds.argmin(), bounds.shape)
        share, seen, size = CUTS[cut], below[index, cut], sizes[index, 0]
        end = _ORDERS[order][int(share > 0.5)]
        share, seen = (1 - share, size - seen) if share > 0.5 else (share, seen)
        words = (
            f"{end} symbols, which hold {share:.3g} of the probability, got {seen:,.0f} of "
            f"{size:,.0f} draws."
        )
        return bounds.min(), int(index), words

    bound, _, words = worst(below.sum(axis=0, keepdims=True), sizes.sum(axis=0, keepdims=True))
    pooled = Fault(bound, f"The {words}")
    bound, index, words = worst(below, sizes)
    name = list(map(int, np.unravel_index(index, batch_shape or (1,))))
    return pooled, Fault(bound + np.log(2 * len(sizes)), f"In data set {name}, the {words}")

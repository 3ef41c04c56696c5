"""Frequencies of frequencies: all that an estimator of a label-free property needs of the data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jdistest.core.checks import require
from jdistest.core.data import Counts, Data, factorize, is_labelled, read_data, refuse_probabilities
from jdistest.core.execution import AnyArray, PyTree, is_traced, xp
from jdistest.core.numerics import run_lengths
from jdistest.core.points import require_labels

ROUNDING = 0.025  # of the sum of probabilities that were typed with two decimals


class Fingerprint(PyTree):
    """A frequency-of-frequencies table: ``table[j]`` symbols were each seen exactly ``j`` times.

    The table is a mapping or a pandas Series. Values that are arrays of one shape make a batch.
    An entry for ``j = 0`` is ignored.

    >>> result = jd.support_size(jd.Fingerprint({1: 2910, 2: 45}))
    >>> int(result.draws), int(result.seen)
    (3000, 2955)
    """

    table: Any


@dataclass(frozen=True)
class FrequencyCounts:
    """``symbols[..., i]`` symbols were seen ``counts[..., i]`` times.

    Counts are at least 1 and may repeat. Concrete ones are NumPy float64.
    """

    counts: AnyArray
    symbols: AnyArray
    valid: AnyArray

    def total(self, term: Callable[[AnyArray], AnyArray]) -> AnyArray:
        """The sum of ``term(count)`` over the symbols seen."""
        return (self.symbols * term(self.counts)).sum(axis=-1)

    @property
    def draws(self) -> AnyArray:
        return self.total(lambda count: count)

    @property
    def seen(self) -> AnyArray:
        return self.symbols.sum(axis=-1)

    def rare(self, depth: int) -> AnyArray:
        """``(..., depth)``: how many symbols were seen once, twice, ..., ``depth`` times."""
        columns = (xp.where(self.counts == j + 1, self.symbols, 0) for j in range(depth))
        return xp.stack([column.sum(axis=-1) for column in columns], axis=-1)

    def within(self, most: AnyArray, limit: str) -> AnyArray:
        """Validity, given that at most ``most`` symbols exist; ``limit`` ends the complaint."""
        seen = self.seen[..., None]
        return self.valid & require(
            seen <= most, seen, lambda bad: f"data has {bad:,.0f} distinct symbols, {limit}."
        )


def read_frequency_counts(
    data: Data | Fingerprint, function: str = "this function"
) -> FrequencyCounts:
    """Check samples, counts or a fingerprint, and forget the labels."""
    if isinstance(data, Fingerprint):
        return _from_table(data.table)
    observed = read_data(data)
    symbols, counts = observed.symbols, observed.weights
    if counts is None:
        refuse_probabilities("data", symbols, ROUNDING)
        require_labels(observed, function)
        symbols = symbols if symbols.dtype.kind in "biuf" else factorize(symbols)[1][0]
        counts = run_lengths(xp.sort(symbols, stable=False))
    return _from_counts(counts, observed.valid)


def _from_table(table: Any) -> FrequencyCounts:
    if not is_labelled(table):
        raise ValueError(
            f"Fingerprint takes a mapping, got {type(table).__name__}; "
            "write {1: symbols seen once, 2: symbols seen twice, ...}."
        )
    observed = read_data(Counts(table), "the Fingerprint")
    for count in observed.symbols.tolist():
        if not isinstance(count, int | float) or not 0 <= count <= 2**53 or count % 1:
            raise ValueError(
                f"the Fingerprint has the key {count!r}; keys say how often symbols were seen, so "
                "they must be whole numbers from 0 to 2**53. Pass counts by label as a plain dict."
            )
    seen = np.flatnonzero(observed.symbols)
    symbols = observed.weights[..., seen].astype(float)  # type: ignore[index]
    total = symbols.sum(axis=-1, keepdims=True)
    valid = require(
        total > 0, total, lambda _: "the Fingerprint has no symbol that was seen; one is needed."
    )
    counts = xp.broadcast_to(observed.symbols[seen].astype(float), symbols.shape)
    return FrequencyCounts(counts, symbols, observed.valid & valid)


def _from_counts(counts: AnyArray, valid: AnyArray) -> FrequencyCounts:
    if is_traced(counts) or counts.max() > counts.shape[-1]:
        real = counts.astype(float)
        return FrequencyCounts(xp.maximum(real, 1), (real > 0).astype(float), valid)
    # A histogram of the counts is no larger than they are, and leaves few logarithms to take.
    rows = counts.reshape(-1, counts.shape[-1])
    width = int(counts.max()) + 1
    cells = rows + width * np.arange(len(rows))[:, None]
    table = np.bincount(cells.ravel(), minlength=len(rows) * width).reshape(-1, width)
    used = 1 + np.flatnonzero(table[:, 1:].any(axis=0))
    symbols = table[:, used].reshape(*counts.shape[:-1], -1)
    return FrequencyCounts(
        np.broadcast_to(used.astype(float), symbols.shape), symbols.astype(float), valid
    )

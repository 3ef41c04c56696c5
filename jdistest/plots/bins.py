"""Bins for measurements, and ranges of ordered labels."""

import math
from typing import Any

import numpy as np

from jdistest.core.execution import AnyArray


def equal_bins(
    values: np.ndarray,
    n_bins: float,
    *,
    weights: np.ndarray | None = None,
    step: float = 0,
    tail: float = 0.05,
    fence: float = 1,
    margin: float = 0,
) -> np.ndarray:
    """The edges of about ``n_bins`` equal bins over all but far outliers.

    The bulk lies between two tails of the share ``tail``. Outliers are over ``fence`` of its widths
    beyond it, and the bins go on for ``margin`` widths past the other values. Each bin holds
    equally many of the values that rounding to ``step`` can give.
    """
    lower, upper = np.quantile(values, [tail, 1 - tail], weights=weights, method="inverted_cdf")
    bulk = upper - lower or np.ptp(values) or abs(lower) or 1.0
    near = values[(values >= lower - fence * bulk) & (values <= upper + fence * bulk)]
    low, high = near.min() - margin * bulk, near.max() + margin * bulk
    if not step:
        room = bulk / 2 * (low == high)
        return np.linspace(low - room, high + room, math.ceil(n_bins) + 1)
    width = max(np.ceil((high - low) / n_bins / step), 1) * step
    low = lower + (np.floor((low - lower) / step + 0.01) - 0.5) * step
    return low + width * np.arange(np.ceil((high - low) / width) + 1)


def ranges(labels: np.ndarray, counts: AnyArray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Merge sorted labels into ranges with about equal counts, which suits any scale or tail.

    Gives the range of each label, and the ranges' names."""
    middles = (np.cumsum(counts) - counts / 2) / counts.sum()
    shares = np.minimum(most * middles, most - 1).astype(int)
    _, firsts, places = np.unique(shares, return_index=True, return_inverse=True)
    ends = zip(labels[firsts], labels[np.append(firsts[1:], len(labels)) - 1], strict=True)
    return places, np.array([" to ".join(dict.fromkeys(map(_brief, pair))) for pair in ends])


def _brief(label: Any) -> str:
    if isinstance(label, np.datetime64):
        return str(np.datetime_as_string(label, "auto"))
    return f"{label:g}" if isinstance(label, float) else str(label)

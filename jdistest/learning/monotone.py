"""Learn a non-increasing or a unimodal distribution, with no cover to list."""

from functools import partial
from typing import Any

import jax
import numpy as np

from jdistest.core.checks import poison, whole
from jdistest.core.data import Data, read_data
from jdistest.core.domains import on_range
from jdistest.core.execution import AnyArray, entry_point, xp
from jdistest.core.numerics import as_float, fold
from jdistest.learning.footprint import Footprint
from jdistest.learning.isotonic import majorant_gap, non_increasing
from jdistest.learning.learned import MAX_DOMAIN, Learned

MONOTONE, UNIMODAL = Footprint(held=24, working=16), Footprint(held=76, working=16)


class Monotone(Learned):
    def describe(self) -> str:
        steps = np.count_nonzero(np.diff(self.pmf))
        return (
            f"Learned a non-increasing distribution on {self.domain()}, falling from "
            f"{self.pmf[0]:.3g} to {self.pmf[-1]:.3g} in {steps} step{'s' * int(steps != 1)}."
        )


class Unimodal(Learned):
    mode: jax.Array

    def describe(self) -> str:
        return f"Learned a unimodal distribution on {self.domain()}, with its peak at {self.mode}."


@entry_point
def learn_monotone(data: Data, *, domain_size: int) -> Monotone:
    """The likeliest non-increasing distribution on ``0..domain_size-1``: Grenander's estimator.

    Its error falls like ``(log n / m)^(1/3)`` for ``m`` draws, as with Birgé's cover.

    Args:
        data: samples ``(..., m)``, ``Counts``, or a mapping from label to count.
        domain_size: the values are ``0..domain_size-1``.

    Returns:
        The ``pmf``.

    Reference: Birgé, "On the risk of histograms for estimating decreasing densities" (1987).
    Nearest equivalent: ``scipy.optimize.isotonic_regression``.

    >>> print(jd.learn_monotone(jd.Counts([4, 1, 3, 0]), domain_size=4).pmf)
    [0.5  0.25 0.25 0.  ]
    """
    frequencies, valid = _read(data, domain_size, MONOTONE)
    return poison(Monotone(pmf=as_float(non_increasing(frequencies)), valid=valid), valid)


@entry_point
def learn_unimodal(data: Data, *, domain_size: int) -> Unimodal:
    """A distribution that rises, then falls: Grenander's estimator on either side of a split.

    The split is the one whose fit is nearest to the data in Kolmogorov distance.

    Args:
        data: samples ``(..., m)``, ``Counts``, or a mapping from label to count.
        domain_size: the values are ``0..domain_size-1``.

    Returns:
        The ``pmf`` and its ``mode``.

    Reference: Birgé, "Estimation of unimodal densities without smoothness assumptions" (1997).
    Nearest equivalent: R's ``Iso::ufit``.

    >>> learned = jd.learn_unimodal(jd.Counts([2, 0, 8, 1, 3, 2]), domain_size=6)
    >>> print(learned.mode, learned.pmf * 16)
    2 [1. 1. 8. 2. 2. 2.]
    """
    frequencies, valid = _read(data, domain_size, UNIMODAL)
    pmf = as_float(_unimodal(frequencies))
    return poison(Unimodal(pmf=pmf, mode=pmf.argmax(axis=-1), valid=valid), valid)


def _read(data: Data, domain_size: int, footprint: Footprint) -> tuple[AnyArray, AnyArray]:
    coded = on_range(read_data(data), whole("domain_size", domain_size, at_most=MAX_DOMAIN))
    footprint.require(coded.valid, coded.domain_size)
    counts = coded.counts().astype(float)
    return counts / counts.sum(axis=-1, keepdims=True), coded.valid


def _unimodal(frequencies: AnyArray) -> AnyArray:
    """Moving the split right widens the gap on its left and narrows the other, so bisect."""
    size = frequencies.shape[-1]
    split = xp.zeros((*frequencies.shape[:-1], 1), int)
    state = (split, split + size, xp.full(split.shape, np.inf, float), split)
    steps = np.arange((size + 1).bit_length())
    split = fold(partial(_bisect, frequencies), state, steps, like=frequencies)[-1]
    rising, falling = non_increasing(_sides(frequencies, split))
    offsets = xp.arange(size, like=split).reshape((1,) * (split.ndim - 1) + (size,)) - split
    return _take(rising, -1 - offsets) + _take(falling, offsets)


def _bisect(frequencies: AnyArray, state: tuple[AnyArray, ...], _: Any) -> tuple[AnyArray, ...]:
    low, high, least, best = state
    split = (low + high) // 2
    sides = _sides(frequencies, split)
    left, right = majorant_gap(sides, non_increasing(sides))[..., None]
    # The margin makes equal gaps tie alike in both precisions.
    gap, too_far = xp.maximum(left, right), left > right * (1 + 1e-4)
    better = gap < least * (1 - 1e-4)
    low, high = xp.where(too_far, low, xp.minimum(split + 1, high)), xp.where(too_far, split, high)
    return low, high, xp.where(better, gap, least), xp.where(better, split, best)


def _sides(frequencies: AnyArray, split: AnyArray) -> AnyArray:
    """The cells before the split and those from it on, each read outwards and filled with zeros."""
    steps = xp.arange(frequencies.shape[-1], like=split).reshape((1,) * (split.ndim - 1) + (-1,))
    return xp.stack([_take(frequencies, split - 1 - steps), _take(frequencies, split + steps)])


def _take(values: AnyArray, cells: AnyArray) -> AnyArray:
    inside = xp.clip(cells, 0, values.shape[-1] - 1)
    return xp.where(inside == cells, xp.take_along_axis(values, inside, axis=-1), 0)

"""Scores for labels that have an order, so that the tests on labels also see a shift or a trend."""

from collections.abc import Callable

import numpy as np

from jdistest.core.execution import AnyArray, matmul, segment_sum, xp
from jdistest.core.loops import fold, map_rows
from jdistest.core.numerics import as_float
from jdistest.core.sorting import inverse_permutation

# Of the polynomials in the rank. Whole numbers more often differ in location than in spread.
WEIGHTS = np.array([1.0, 0.7, 0.4])
N_LUMPS = 32  # runs of the symbols seen once, which are drawn as if each run were one symbol
N_CONTRASTS = 7


def midranks(totals: AnyArray) -> AnyArray:
    """Of symbols in ascending order, as shares of the draws."""
    totals = totals.astype(float)
    running = xp.cumsum(totals, axis=-1)
    return (running - totals / 2) / xp.maximum(running[..., -1:], 1)


def lumps(first: AnyArray, totals: AnyArray) -> list[AnyArray]:
    """The symbols seen once in equal runs: the first sample's counts, the totals, the midranks."""
    lone = (totals == 1).astype(totals.dtype)
    earlier = xp.cumsum(lone, axis=-1) - lone
    run = earlier // (lone.sum(axis=-1, keepdims=True) // N_LUMPS + 1)
    weights = [(first * lone).astype(float), lone.astype(float)]
    terms = xp.stack([*weights, weights[1] * midranks(totals)], axis=-1)
    rows = (
        terms.reshape(-1, *terms.shape[-2:]),
        xp.minimum(run, N_LUMPS - 1).reshape(-1, run.shape[-1]),
    )
    sums = map_rows(lambda terms, run: segment_sum(terms, run, N_LUMPS), *rows)
    own, size, ranks = xp.moveaxis(sums.reshape(*run.shape[:-1], N_LUMPS, 3), -1, 0)
    return [
        *(xp.round(each).astype(totals.dtype) for each in (own, size)),
        ranks / xp.maximum(size, 1),
    ]


def polynomials(ranks: AnyArray, totals: AnyArray) -> AnyArray:
    """``(..., symbols, 3)``: orthogonal over the draws, with the variances ``WEIGHTS``."""
    mass = totals.astype(float) / xp.maximum(totals.sum(axis=-1, keepdims=True), 1).astype(float)
    found = _orthonormal(mass, len(WEIGHTS), lambda last, _: (ranks - 0.5) * last)
    return as_float(found * np.sqrt(WEIGHTS).reshape((1,) * ranks.ndim + (-1,)).astype(found.dtype))


def contrasts(totals: AnyArray) -> AnyArray:
    """``(symbols, 7)``: for labels without an order, the commonest against the rest."""
    mass = totals.astype(float) / xp.maximum(totals.sum(axis=-1, keepdims=True), 1).astype(float)
    place = inverse_permutation(xp.argsort(-totals, axis=-1, stable=True))
    return as_float(_orthonormal(mass, N_CONTRASTS, lambda _, rank: place.astype(np.int32) == rank))


def _orthonormal(mass: AnyArray, count: int, candidate: Callable[..., AnyArray]) -> AnyArray:
    """``(..., symbols, count)``: what the earlier scores leave of each ``candidate(last score, its
    number)``, at variance 1; zero if that is only rounding. Products compile quicker than sums."""
    slots = np.arange(count + 1, dtype=np.int32).reshape((1,) * (mass.ndim - 1) + (-1, 1))
    mass = mass[..., None, :]

    def mean_square(values: AnyArray) -> AnyArray:
        return matmul(values * mass, values.mT)

    def add(state: tuple[AnyArray, AnyArray], number: AnyArray) -> tuple[AnyArray, AnyArray]:
        found, last = state
        values = candidate(last, number).astype(mass.dtype)[..., None, :]
        before = mean_square(values)
        for _ in range(2):  # the second pass removes the first's rounding
            values = values - matmul(matmul(values * mass, found.mT), found)
        left = mean_square(values)
        new = xp.where(mass > 0, values, 0) / xp.sqrt(xp.where(left > 1e-9 * before, left, np.inf))
        return xp.where(slots == number + 1, new, found), new[..., 0, :]

    ones = xp.ones_like(mass)
    start = xp.where(slots == 0, ones, 0), ones[..., 0, :]
    return fold(add, start, np.arange(count, dtype=np.int32), like=mass)[0][..., 1:, :].mT

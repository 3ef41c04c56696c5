"""Scores for labels that have an order, so that the tests on labels also see a shift or a trend."""

import numpy as np

from jdistest.core.domains import tally
from jdistest.core.execution import AnyArray, xp
from jdistest.core.numerics import as_float, resized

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
    sums = tally([run], [*weights, weights[1] * midranks(totals)]).counts
    own, size, ranks = (resized(each, N_LUMPS) for each in sums)
    return [own.astype(totals.dtype), size.astype(totals.dtype), ranks / xp.maximum(size, 1)]


def polynomials(ranks: AnyArray, totals: AnyArray) -> AnyArray:
    """``(..., symbols, 3)``: orthogonal over the draws, with the variances ``WEIGHTS``."""
    mass = totals.astype(float) / xp.maximum(totals.sum(axis=-1, keepdims=True), 1).astype(float)
    found = [xp.ones_like(ranks)]
    for _ in WEIGHTS:
        found.append(_beside(found, (ranks - 0.5) * found[-1], mass))
    scaled = [each * float(weight) ** 0.5 for each, weight in zip(found[1:], WEIGHTS, strict=True)]
    return as_float(xp.stack(scaled, axis=-1))


def contrasts(totals: AnyArray) -> AnyArray:
    """``(symbols, 7)``: for labels without an order, the commonest against the rest."""
    mass = totals.astype(float) / xp.maximum(totals.sum(axis=-1, keepdims=True), 1).astype(float)
    place = xp.argsort(xp.argsort(-totals, axis=-1, stable=True), axis=-1)
    found = [xp.ones_like(mass)]
    for rank in range(N_CONTRASTS):
        found.append(_beside(found, (place == rank).astype(mass.dtype), mass))
    return as_float(xp.stack(found[1:], axis=-1))


def _beside(earlier: list[AnyArray], values: AnyArray, mass: AnyArray) -> AnyArray:
    """What the earlier scores leave of these, at variance 1; zero if that is only rounding."""

    def mean(terms: AnyArray) -> AnyArray:
        return (mass * terms).sum(axis=-1, keepdims=True)

    before = mean(values**2)
    for each in earlier * 2:  # the second pass removes the first's rounding
        values = values - each * mean(each * values)
    left = mean(values**2)
    return xp.where(mass > 0, values, 0) / xp.sqrt(xp.where(left > 1e-9 * before, left, np.inf))

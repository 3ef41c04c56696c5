"""Counts of events. Signs cannot make an event that did not happen, but the model can."""

from typing import NamedTuple

import numpy as np

from jdistest.core.execution import AnyArray, stop_gradient, xp

AGREEMENT = 2.0  # standard errors within which the residuals show the family's own variance
FEW_EVENTS = 8  # expected; fewer cannot refute the family, and their signs are no null
# Of the rows at 0 or at their trials, as for Poisson counts of mean 1.9. Larger counts may be more
# dispersed in one place and less in another, which signs allow and the family does not.
RARE_SHARE = 0.15


class Events(NamedTuple):
    """Where the family holds, a residual is drawn as ``size * (Bernoulli(chance) - chance)``: that
    has the family's variance and skewness, and for 0/1 data it is exact."""

    family_holds: AnyArray
    chance: AnyArray
    size: AnyArray
    least_variance: AnyArray  # of the residuals, where it does not
    lowest: AnyArray  # the mean's bounds
    highest: AnyArray


def read_events(
    y: AnyArray,
    mean: AnyArray,
    variance: AnyArray,
    skewness: AnyArray,
    *,
    are_counts: AnyArray,
    is_binary: AnyArray,
    highest: AnyArray,
    sd: AnyArray,
) -> Events:
    """``variance`` and ``skewness`` are the family's, and the residuals are divided by ``sd``.
    The flags and ``highest`` are ``(..., 1)``."""

    def average(values: AnyArray, weights: AnyArray) -> AnyArray:
        return (values * weights).sum(axis=-1, keepdims=True) / weights.sum(axis=-1, keepdims=True)

    y, mean, variance, skewness, sd = stop_gradient((y, mean, variance, skewness, sd))
    squares, holds, dispersion = (y - mean) ** 2 / variance, are_counts, 1.0
    # Overdispersion may lie in all rows, or only in those of large variance, which count the most.
    for weights in (xp.ones_like(y), variance / variance.max(axis=-1, keepdims=True)):
        found = average(squares, weights)
        error = (
            average((2 + skewness**2) * weights, weights) / weights.sum(axis=-1, keepdims=True)
        ) ** 0.5
        holds, dispersion = (
            holds & (abs(found - 1) < AGREEMENT * error),
            xp.maximum(dispersion, found),
        )
    dispersion = xp.where(is_binary, 1, dispersion)
    skewness = skewness * xp.sqrt(dispersion)  # as if events came in bursts of that many
    root = xp.sqrt(4 + skewness**2)
    rarer = 2 / (root * (root + abs(skewness)))
    size = root * xp.sqrt(dispersion * variance) / sd
    # The rarer the events, the less the residuals say of the variance, and the more the model.
    at_bounds = xp.maximum(
        *(average((y == end).astype(y.dtype), xp.ones_like(y)) for end in (0, highest))
    )
    least = xp.where(are_counts, at_bounds * (variance / sd**2).mean(axis=-1, keepdims=True), 0)
    are_few = are_counts & (rarer.sum(axis=-1, keepdims=True) < FEW_EVENTS)
    return Events(
        family_holds=((holds & (at_bounds >= RARE_SHARE)) | is_binary | are_few)[..., 0],
        chance=rarer,
        size=xp.where(skewness < 0, -size, size),
        least_variance=least[..., 0],
        lowest=xp.where(are_counts, 0.0, -np.inf) + xp.zeros_like(least),
        highest=highest + xp.zeros_like(least),
    )


def is_all(flags: AnyArray) -> AnyArray:
    return flags.all(axis=-1, keepdims=True)


def count_events(
    y: AnyArray,
    mean: AnyArray,
    variance: AnyArray,
    growth: AnyArray,
    weights: AnyArray,
    highest: float,
) -> Events:
    """Those of a binomial or count family, whose variance function has the slope ``growth``."""
    sd, weights = xp.sqrt(variance), xp.broadcast_to(weights, y.shape)
    # Survey weights are no precisions, and amounts in arbitrary units are no counts. Neither has
    # the family's variance, though 0/1 data can have only one.
    is_binary = is_all(((y == 0) | (y == 1)) & (highest == 1))
    counts = stop_gradient(y * weights)
    are_counts = is_binary | is_all(abs(counts - xp.round(counts)) <= 1e-5 * counts)
    variance = xp.where(is_binary, variance * weights, variance)
    skewness = growth / (xp.where(is_binary, 1, weights) * xp.sqrt(variance))
    events = read_events(
        y,
        mean,
        variance,
        skewness,
        are_counts=are_counts,
        is_binary=is_binary,
        highest=highest,
        sd=sd,
    )
    return events._replace(lowest=xp.zeros_like(events.lowest))

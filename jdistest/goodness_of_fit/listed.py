"""The identity test against listed probabilities, simulated in the cheapest of three ways."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jdistest.core.batching import calibrate_by_size, calibrate_by_traced_size
from jdistest.core.calibration import simulate_null
from jdistest.core.categorical import AliasTable, alias_table, draw, multinomial
from jdistest.core.checks import poison
from jdistest.core.data import Observed
from jdistest.core.domains import Coded
from jdistest.core.execution import AnyArray, bucket, dispatch, is_traced, stop_gradient, xp
from jdistest.core.numerics import as_float, fits_an_integer, fori_loop, lookup, map_batch, pad
from jdistest.core.results import Calibrated, Departure, Explanation, JointResult, explain
from jdistest.goodness_of_fit.statistics import (
    DEPARTURES,
    DRAWS_PER_HEAD_SYMBOL,
    LEAST_MASS,
    Expectation,
    departures,
    expectation,
)

IMPOSSIBLE = Departure("impossible_symbol", "a symbol of probability zero was drawn")
Examined = tuple[AnyArray, AnyArray, AnyArray, Explanation]  # statistics, offset, unit, symbols


class Ranked(NamedTuple):
    """The reference, padded and in order of falling probability. A rank is a place in it."""

    mass: AnyArray
    code: AnyArray  # of each rank
    rank: AnyArray  # of each code
    table: AliasTable


class Plan(NamedTuple):
    """The ways of simulating that a call may need. What is drawn depends on the number of draws
    alone, so a key gives one answer whether or not that number is known when compiling."""

    head: int  # how many symbols are visited one by one; the rest are reached through the draws
    may_draw: bool  # symbol by symbol
    may_split: bool  # as counts
    n_resamples: int


def listed_identity(
    data: Coded, probabilities: AnyArray, key: jax.Array, n_resamples: int
) -> JointResult:
    reference = ranked(probabilities)
    width = len(reference.mass)
    sizes, valid = total_draws(data)
    plan = plan_for(reference, data.known_size, n_resamples)
    # Counting visits the whole domain, which pays only for one data set on the host.
    counted = data.weights is not None or not (data.batch_shape or is_traced(data.symbols))
    if counted:
        values = data.counts(width)
    else:
        slots = plan.head * DRAWS_PER_HEAD_SYMBOL if plan.head < width else int(sizes)
        values = pad(data.symbols, slots)
    return _test(key, reference, values, sizes, valid, plan, counted, data.known_size is None)


# For one concrete data set only the simulation is worth compiling.
@dispatch("plan", "counted", "traced_size", host=lambda _, __, data, *___: data.ndim == 1)
def _test(
    key: jax.Array,
    reference: Ranked,
    data: AnyArray,
    sizes: AnyArray,
    valid: AnyArray,
    plan: Plan,
    counted: bool,
    traced_size: bool,
) -> JointResult:
    def examine(row: tuple[AnyArray, AnyArray | None]) -> Examined:
        values, size = row[0], sizes if row[1] is None else row[1]
        if counted:
            return _examine(reference, values[reference.code].astype(int), size, len(values))
        counts, draws = tally(lookup(reference.rank, values), size, len(reference.mass))
        return _examine(reference, counts, size, plan.head, draws)

    rows = (data, sizes if sizes.ndim else None)
    examined = map_batch(examine, rows, data.shape[:-1], len(reference.mass))
    observed, offset, unit, explanation = examined
    calibrate = calibrate_by_traced_size if traced_size else calibrate_by_size
    calibrated = calibrate(partial(null_departures, plan=plan), (key, reference), observed, sizes)
    return identity_result(
        calibrated, DEPARTURES, explanation, valid, plan.n_resamples, offset, unit
    )


def _examine(
    reference: Ranked, counts: AnyArray, size: AnyArray, head: int, draws: jax.Array | None = None
) -> Examined:
    expected = expectation(reference.mass, size, head)
    seen, mass, code = counts[:head], reference.mass[:head], reference.code[:head]
    if draws is None or head == len(counts):
        statistics = departures(expected, counts, head)
    else:
        statistics = departures(expected, counts, head, draws)
        # Each symbol drawn past the head is a candidate once, at its last draw.
        place = jnp.arange(len(draws), dtype=counts.dtype)
        last = lookup(jnp.zeros_like(counts).at[draws].max(place), draws)
        tail = [lookup(each, draws) for each in (counts, reference.mass, reference.code)]
        keep = (draws >= head) & (last == place)
        seen, mass, code = (
            jnp.concatenate([first, jnp.where(keep, rest, 0)])
            for first, rest in zip((seen, mass, code), tail, strict=True)
        )
    explanation = explain(seen, size.astype(mass.dtype) * mass, codes=code)
    return statistics, expected.offset, expected.unit, explanation


def ranked(probabilities: AnyArray) -> Ranked:
    mass, size = stop_gradient(probabilities), len(probabilities)
    mass = as_float(xp.where(mass > 0, xp.maximum(mass, LEAST_MASS), 0))
    # Padding is cheap here, so widths grow fourfold and few alphabets compile anew.
    width = max(64, 4 ** (((size - 1).bit_length() + 1) // 2)) if size <= 4**8 else bucket(size)
    mass = pad(mass, width)
    code = xp.argsort(-mass, stable=True).astype(np.int32)
    return Ranked(mass[code], code, xp.argsort(code).astype(np.int32), alias_table(mass[code]))


def plan_for(reference: Ranked, sizes: np.ndarray | None, n_resamples: int) -> Plan:
    width = len(reference.mass)
    if sizes is None:
        return Plan(width, True, True, n_resamples)
    slots = bucket(int(sizes.max()), smallest=1024)
    if width > 4096 and 3 * slots <= width:
        return Plan(slots // DRAWS_PER_HEAD_SYMBOL, True, False, n_resamples)
    is_drawn = sizes <= _most_drawn(width)
    return Plan(width, bool(is_drawn.any()), not is_drawn.all(), n_resamples)


def null_departures(inputs: tuple[jax.Array, Ranked], size: AnyArray, plan: Plan) -> jax.Array:
    key, reference = inputs
    return _simulate(key, reference, expectation(reference.mass, size, plan.head), size, plan)


def tally(sample: jax.Array, size: jax.Array, width: int) -> tuple[jax.Array, jax.Array]:
    """The counts of the first ``size`` draws, and those draws padded with rank 0."""
    draws = jnp.where(jnp.arange(len(sample)) < size, sample, 0)
    counter = jnp.uint16 if len(sample) < 2**16 else jnp.int32  # less memory to clear
    return _add(jnp.zeros(width, counter), draws, size), draws


@dispatch("plan")
def _simulate(
    key: jax.Array, reference: Ranked, expected: Expectation, size: jax.Array, plan: Plan
) -> jax.Array:
    width = len(reference.mass)

    def sparse(key: jax.Array) -> jax.Array:
        sample = draw(key, reference.table, plan.head * DRAWS_PER_HEAD_SYMBOL)
        counts, draws = tally(sample, size, width)
        return departures(expected, counts, plan.head, draws)

    def drawn(key: jax.Array) -> jax.Array:
        chunk = max(64, width // 8)

        def add(turn: jax.Array, counts: jax.Array) -> jax.Array:
            sample = draw(key, reference.table, chunk, start=turn * chunk)
            return _add(counts, sample, size - turn * chunk)

        counts = fori_loop(0, -(-size // chunk), add, jnp.zeros(width, jnp.int32))
        return departures(expected, counts, width)

    def split(key: jax.Array) -> jax.Array:
        return departures(expected, multinomial(key, size, reference.mass), width)

    def simulate(method: Callable[[jax.Array], jax.Array]) -> jax.Array:
        return simulate_null(key, method, plan.n_resamples, width)

    if plan.head < width:
        return simulate(sparse)
    if plan.may_draw and plan.may_split:
        is_drawn = size <= _most_drawn(width)
        return jax.lax.cond(is_drawn, lambda: simulate(drawn), lambda: simulate(split))
    return simulate(drawn if plan.may_draw else split)


def _most_drawn(width: int) -> int:
    """Beyond this many draws, a binomial for each symbol is cheaper than a symbol for each draw."""
    return min(max(1024, 12 * width), 2**30)


def _add(counts: jax.Array, sample: jax.Array, size: jax.Array) -> jax.Array:
    """``counts`` with the first ``size`` draws of ``sample``."""
    real = (jnp.arange(len(sample)) < size).astype(counts.dtype)
    return counts.at[sample].add(real, mode="promise_in_bounds", wrap_negative_indices=False)


def total_draws(data: Observed) -> tuple[AnyArray, AnyArray]:
    """Each data set's number of draws, a scalar if they are known to be equal, and its validity."""
    valid = data.valid & fits_an_integer(data.size, "data has")
    if data.known_size is None:
        return jnp.where(valid, jnp.asarray(data.weights).astype(int).sum(axis=-1), 1), valid
    sizes = data.size.astype(np.int64)
    return (sizes.max() if sizes.min() == sizes.max() else sizes), data.valid


def identity_result(
    found: Calibrated,
    kinds: tuple[Departure, ...],
    explanation: Explanation,
    valid: AnyArray,
    n_resamples: int,
    *units: AnyArray,
) -> JointResult:
    """``units`` are each statistic's offset and unit. An impossible draw settles the test: it is
    the departure after the last, and the statistic is the number of such draws."""

    def one(item: tuple[Calibrated, Explanation, AnyArray, AnyArray]) -> JointResult:
        found, explanation, *units = item
        offset, unit = (xp.take(each, found.leading) for each in units)
        result = JointResult.of(found, (*kinds, IMPOSSIBLE), explanation, n_resamples, offset, unit)
        impossible = explanation.novel_draws > 0
        return replace(
            result,
            statistic=xp.where(impossible, explanation.novel_draws, result.statistic),
            pvalue=xp.where(impossible, 0, result.pvalue),
            null_quantiles=xp.where(impossible, 0, result.null_quantiles),
            departure=xp.where(impossible, len(kinds), result.departure),
        )

    return poison(map_batch(one, (found, explanation, *units), found.pvalue.shape, 1), valid)

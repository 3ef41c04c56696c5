"""The identity test against listed probabilities, simulated in the cheapest of three ways."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jdistest.core.batching import calibrate_by_size, calibrate_by_traced_size
from jdistest.core.calibration import simulate_null
from jdistest.core.categorical import AliasTable, alias_table, draw
from jdistest.core.execution import (
    AnyArray,
    bucket,
    dispatch,
    is_traced,
    segment_sum,
    stop_gradient,
    xp,
)
from jdistest.core.numerics import as_float, lookup, map_batch, pad
from jdistest.core.results import Departure, Explanation, explain
from jdistest.goodness_of_fit import bits, order
from jdistest.goodness_of_fit.cells import Cells
from jdistest.goodness_of_fit.nulls import Plan, add_draws, dense_plan, simulate_counts, total_draws
from jdistest.goodness_of_fit.result import (
    IdentityResult,
    identity_result,
    in_two_parts,
    profile_of,
)
from jdistest.goodness_of_fit.statistics import (
    DEPARTURES,
    DRAWS_PER_HEAD_SYMBOL,
    LEAST_MASS,
    Expectation,
    departures,
    expectation,
)


class Bins(NamedTuple):
    """The bins of ``order``, for symbols that are numbers."""

    of_rank: AnyArray
    mass: AnyArray
    edges: AnyArray


class Examined(NamedTuple):
    statistics: AnyArray
    units: tuple[AnyArray, AnyArray]
    explanation: Explanation
    binned: AnyArray | None


class Ranked(NamedTuple):
    """The reference, padded and in order of falling probability. A rank is a place in it."""

    mass: AnyArray
    code: AnyArray  # of each rank
    rank: AnyArray  # of each code
    table: AliasTable
    bins: Bins | None


def listed_identity(cells: Cells, key: jax.Array, n_resamples: int) -> IdentityResult:
    data, reference = cells.data, ranked(cells.mass, cells.starts)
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
    traced_size = data.known_size is None
    pattern = cells.shares and bits.clearest(cells.values, data.weights, data.size, cells.shares)
    return _test(key, reference, values, sizes, valid, pattern, plan, counted, traced_size)


# For one concrete data set only the simulation is worth compiling.
@dispatch("plan", "counted", "traced_size", host=lambda _, __, data, *___: data.ndim == 1)
def _test(
    key: jax.Array,
    reference: Ranked,
    data: AnyArray,
    sizes: AnyArray,
    valid: AnyArray,
    pattern: bits.Pattern | None,
    plan: Plan,
    counted: bool,
    traced_size: bool,
) -> IdentityResult:
    def examine(row: tuple[AnyArray, AnyArray | None]) -> Examined:
        values, size = row[0], sizes if row[1] is None else row[1]
        if counted:
            return _examine(reference, values[reference.code].astype(int), size, len(values))
        counts, draws = tally(lookup(reference.rank, values), size, len(reference.mass))
        return _examine(reference, counts, size, plan.head, draws)

    rows = (data, sizes if sizes.ndim else None)
    observed, units, explanation, binned = map_batch(
        examine, rows, data.shape[:-1], len(reference.mass)
    )
    kinds: tuple[Departure, ...] = DEPARTURES
    more: dict[str, Any] = {}
    if (bins := reference.bins) and pattern:
        observed = xp.concatenate([observed, bits.statistic(pattern)], axis=-1)
        units = pad(units[0], observed.shape[-1]), pad(units[1], observed.shape[-1], value=1)
        kinds += (order.ORDER, bits.BITS)
        more = {"profile": profile_of(binned, bins.mass, bins.edges), "pattern": pattern}
    calibrate = calibrate_by_traced_size if traced_size else calibrate_by_size
    calibrated = calibrate(partial(null_departures, plan=plan), (key, reference), observed, sizes)
    return identity_result(calibrated, kinds, explanation, valid, plan.n_resamples, units, **more)


def _examine(
    reference: Ranked, counts: AnyArray, size: AnyArray, head: int, draws: jax.Array | None = None
) -> Examined:
    expected = expectation(reference.mass, size, head)
    seen, mass, code = counts[:head], reference.mass[:head], reference.code[:head]
    statistics, binned = _statistics(reference, expected, counts, size, head, draws)
    if draws is not None and head < len(counts):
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
    return Examined(statistics, (expected.offset, expected.unit), explanation, binned)


def _statistics(
    reference: Ranked,
    expected: Expectation,
    counts: AnyArray,
    size: AnyArray,
    head: int,
    draws: jax.Array | None = None,
) -> tuple[AnyArray, AnyArray | None]:
    """Those of the symbols and then, with the count in each bin, that of their order."""
    found = departures(expected, counts, head, draws if head < len(counts) else None)
    if (bins := reference.bins) is None:
        return found, None
    if draws is None:
        binned = segment_sum(counts, bins.of_rank, order.N_BINS)
    else:
        binned = add_draws(jnp.zeros(order.N_BINS, jnp.int32), lookup(bins.of_rank, draws), size)
    ordered = order.statistics(binned, size.astype(found.dtype) * bins.mass)
    return xp.concatenate([found, order.strongest(ordered)]), binned


def ranked(probabilities: AnyArray, starts: np.ndarray | None = None) -> Ranked:
    mass, size = stop_gradient(probabilities), len(probabilities)
    mass = as_float(xp.where(mass > 0, xp.maximum(mass, LEAST_MASS), 0))
    # Padding is cheap here, so widths grow fourfold and few alphabets compile anew.
    width = max(64, 4 ** (((size - 1).bit_length() + 1) // 2)) if size <= 4**8 else bucket(size)
    mass = pad(mass, width)
    code = xp.argsort(-mass, stable=True).astype(np.int32)
    bins = None
    if starts is not None:
        precise = pad(stop_gradient(probabilities).astype(float), width)
        of_code = order.bins_of_symbols(precise)
        first = xp.searchsorted(of_code[:size], np.arange(order.N_BINS + 1, dtype=np.int32))
        edges = xp.asarray(in_two_parts(starts), like=first)[first]
        bins = Bins(of_code[code], as_float(segment_sum(mass, of_code, order.N_BINS)), edges)
    rank = xp.argsort(code).astype(np.int32)
    return Ranked(mass[code], code, rank, alias_table(mass[code]), bins)


def plan_for(reference: Ranked, sizes: np.ndarray | None, n_resamples: int) -> Plan:
    width = len(reference.mass)
    if sizes is not None and width > 4096:
        slots = bucket(int(sizes.max()), smallest=1024)
        if 3 * slots <= width:
            return Plan(slots // DRAWS_PER_HEAD_SYMBOL, True, False, n_resamples)
    return dense_plan(width, sizes, n_resamples)


def null_departures(inputs: tuple[jax.Array, Ranked], size: AnyArray, plan: Plan) -> jax.Array:
    key, reference = inputs
    return _simulate(key, reference, expectation(reference.mass, size, plan.head), size, plan)


def tally(sample: jax.Array, size: jax.Array, width: int) -> tuple[jax.Array, jax.Array]:
    """The counts of the first ``size`` draws, and those draws padded with rank 0."""
    draws = jnp.where(jnp.arange(len(sample)) < size, sample, 0)
    counter = jnp.uint16 if len(sample) < 2**16 else jnp.int32  # less memory to clear
    return add_draws(jnp.zeros(width, counter), draws, size), draws


@dispatch("plan")
def _simulate(
    key: jax.Array, reference: Ranked, expected: Expectation, size: jax.Array, plan: Plan
) -> jax.Array:
    width = len(reference.mass)

    def sparse(key: jax.Array) -> jax.Array:
        sample = draw(key, reference.table, plan.head * DRAWS_PER_HEAD_SYMBOL)
        counts, draws = tally(sample, size, width)
        return _statistics(reference, expected, counts, size, plan.head, draws)[0]

    def dense(counts: jax.Array) -> jax.Array:
        return _statistics(reference, expected, counts, size, width)[0]

    if plan.head < width:
        null = simulate_null(key, sparse, plan.n_resamples, width)
    else:
        null = simulate_counts(key, dense, reference.mass, reference.table, size, plan)
    if reference.bins is None:
        return null
    return jnp.hstack([null, bits.null_statistic(key, plan.n_resamples)])

"""The probability integral transform of measurements, allowing for how they were rounded.

A recorded value stands for an interval: a step of the grid that it was rounded to, or else a few
neighbouring floats. A point drawn evenly between the CDF's values at the two ends is uniform under
the reference, however many values tie (Dunn and Smyth, "Randomized quantile residuals", 1996).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jdistest.core.checks import finite, number, numeric, require
from jdistest.core.data import Data, Observed, read_data
from jdistest.core.execution import (
    AnyArray,
    bucket,
    dispatch,
    is_traced,
    stop_gradient,
    to_numpy,
    xp,
)
from jdistest.core.frozen import is_continuous
from jdistest.core.loops import map_batch
from jdistest.core.memory import require_memory
from jdistest.core.numerics import epsilon, pad, spaced
from jdistest.core.points import Points, read_columns
from jdistest.core.samplers import key_for, random_words, unit_interval

# The steps that values may be rounded to, from the coarsest.
STEPS = np.unique(
    [*np.outer(10.0 ** np.arange(-9, 10), [1, 2, 2.5, 5]).flat, *2.0 ** -np.arange(3, 11)]
)[::-1]
N_PROBES = 32  # values from which the step is guessed
MANY = 16  # draws
FLOATS = 8  # in an interval, which forgives a sampler the rounding of its last bits
BYTES_PER_DRAW = 160


class Measurements(NamedTuple):
    values: AnyArray  # (..., m) floats
    precision: np.dtype  # the type that they were rounded to
    valid: AnyArray


class Levels(NamedTuple):
    """The shares of the reference that lie on either side of each draw."""

    below: AnyArray
    above: AnyArray
    is_impossible: AnyArray
    valid: AnyArray
    finest: float  # the least share that the CDF can be trusted to tell from none
    parameters: tuple[int, ...]  # their shape in the reference

    @property
    def is_shared(self) -> bool:
        """Whether the draws of a data set have one reference."""
        return self.parameters[-1:] in [(), (1,)]


def read_labels(data: Data | Points, reference: Any, resolution: float | None) -> Observed:
    """The data for a discrete reference, which nothing meant for measurements may accompany."""
    if is_continuous(reference):
        raise ValueError(
            "tolerance needs a discrete reference, and this one is continuous; leave it out, or "
            "bin the data and give the bins' probabilities."
        )
    if isinstance(data, Points) or resolution is not None:
        raise ValueError(
            f"{'data in Points' if resolution is None else f'resolution={resolution}'} needs a "
            "continuous reference with a cdf, and this one is discrete; leave it out."
        )
    return read_data(data)


def read_measurements(data: Data | Points) -> Measurements:
    """Samples ``(..., m)``, ``Points`` with one column, or a mapping from value to count."""
    given = data.array if isinstance(data, Points) else data
    if isinstance(data, Points):
        values, columns, _ = read_columns("data", given, batch=True)
        if len(columns) > 1 or columns[0].levels or columns[0].is_time:
            raise ValueError(
                f"data has the columns {[each.name for each in columns][:4]}, but a reference with "
                "a cdf is for one column of numbers; give a batch as a bare array (..., m)."
            )
        values = values[..., 0]
    else:
        values = _samples(read_data(data))
    values, valid = finite("data", stop_gradient(values))
    precision = values.dtype
    if str(getattr(given, "dtype", "")) in ("float16", "bfloat16", "float32"):
        precision = np.dtype(given.dtype)  # type: ignore[union-attr]
    elif not is_traced(values) and np.any(values % 1):
        with np.errstate(over="ignore"):
            precision = np.dtype("f4" if np.all(values == values.astype("f4")) else "f8")
    return Measurements(values, precision, valid)


def _samples(data: Observed) -> AnyArray:
    values = numeric("data", data.symbols)
    if data.weights is None:
        return values
    if data.positional or data.batch_shape or data.known_size is None:
        raise ValueError(
            "data are counts, but reference is continuous; pass the samples, or one mapping from "
            "value to count, or give the probability of each bin as the reference."
        )
    require_memory(int(data.size), lambda size: BYTES_PER_DRAW * size, "draws", "bin them")
    return np.repeat(values, data.weights)


def read_step(data: Measurements, resolution: float | None) -> tuple[AnyArray, AnyArray]:
    """The step ``(...)`` to which each data set was rounded, or 0, and whether that is clear."""
    if resolution is not None:
        given = number("resolution", resolution, at_least=0, static=True)
        return np.full(data.values.shape[:-1], given), np.ones(data.values.shape[:-1], bool)
    step, (low, inner, _) = find_step(data), _ends(data.values)
    # Many draws of just two values fit a coarsely rounded reference as well as a broken sampler.
    is_clear = (inner > low) | (step[..., None] == 0) | (data.values.shape[-1] < MANY)
    return step, require(
        is_clear,
        step[..., None],
        lambda step: (
            "data has no more than two distinct values, but reference is continuous; pass "
            f"resolution={step:g} if they were rounded to that step, or resolution=0 if exact."
        ),
    )


def _ends(values: AnyArray) -> list[AnyArray]:
    """The least value, the greatest one between the ends if there is any, and the greatest."""
    low, high = values.min(axis=-1, keepdims=True), values.max(axis=-1, keepdims=True)
    return [low, xp.where(values < high, values, low).max(axis=-1, keepdims=True), high]


def find_step(data: Measurements) -> AnyArray:
    """The largest of ``STEPS`` that divides all values; at most 1, unless three are distinct."""
    values, rounding = data.values, float(jnp.finfo(data.precision).eps)

    def is_multiple(values: AnyArray, step: AnyArray) -> AnyArray:
        ratio = values / step
        return xp.abs(ratio - xp.round(ratio)) <= 2 * rounding * xp.abs(ratio)

    # The ends show the step where nearly all the other values are equal.
    low, inner, _ = ends = _ends(values)
    probes = xp.concatenate([values[..., spaced(values.shape[-1], N_PROBES)], *ends], -1)[..., None]
    steps = STEPS.astype(values.dtype).reshape((1,) * values.ndim + (-1,))
    is_visible = (steps > 4 * FLOATS * rounding * abs(probes)).sum(axis=-2) > N_PROBES // 2
    fits = is_multiple(probes, steps).all(axis=-2) & is_visible
    step = xp.where(fits, steps[0], 0).max(axis=-1, keepdims=True)
    holds = is_multiple(values, xp.where(step > 0, step, 1)).all(axis=-1, keepdims=True)
    return xp.where(holds, xp.where(inner > low, step, xp.minimum(step, 1)), 0)[..., 0]


def transform(
    data: Measurements,
    reference: Any,
    step: AnyArray,
    key: jax.Array,
    *,
    is_pooled: bool = False,
) -> Levels:
    """``is_pooled`` is for an assertion, where a batch is one sample and the far tails matter."""
    values = data.values
    probe, lower, upper = _inspect(reference, values)
    precision = min(data.precision, probe.dtype, key=lambda each: each.itemsize)
    with np.errstate(over="ignore"):
        words = values.astype(np.float32).view(np.uint32)
    words = words.ravel() if is_pooled else words
    noise = to_numpy(_noise(key, pad(words, bucket(words.shape[-1], like=words))))
    place, coin = (each[..., : words.shape[-1]].reshape(values.shape) for each in noise)

    low, high = _neighbourhood(values, precision, coin)
    half = step[..., None] / 2
    on_grid = 2 * half > high - low
    low, high = xp.where(on_grid, values - half, low), xp.where(on_grid, values + half, high)
    lower, upper = (xp.broadcast_to(end, values.shape).astype(low.dtype) for end in (lower, upper))
    is_impossible = (high <= lower) | (low >= upper)

    def between(function: Any, first: float, last: float) -> AnyArray:
        """A CDF may be undefined outside the support, which an interval can overhang."""
        with np.errstate(all="ignore"):
            ends = [to_numpy(function(xp.clip(end, lower, upper))) for end in (low, high)]
        start, stop = (xp.asarray(end).astype(float) for end in ends)
        start = xp.where((low <= lower) | (xp.isnan(start) & ~xp.isnan(stop)), first, start)
        stop = xp.where((high >= upper) | (xp.isnan(stop) & ~xp.isnan(ends[0])), last, stop)
        return xp.clip(start + (stop - start) * place.astype(start.dtype), 0, 1)

    below = between(reference.cdf, 0.0, 1.0)
    valid = data.valid & require(
        ~xp.isnan(below),
        values,
        lambda bad: (
            f"reference.cdf gives nan at the value {bad:g} of data; check the reference's "
            "parameters, and that the value is in its support."
        ),
    )
    survival = getattr(reference, "sf", getattr(reference, "ccdf", None))
    if is_pooled and survival and probe.dtype == np.float64:
        above, finest = between(survival, 1.0, 0.0), 2.0**-100
    else:
        above, finest = 1 - below, 32 * epsilon(probe)
    return Levels(below, above, is_impossible, valid, finest, probe.shape)


def _inspect(reference: Any, values: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
    """The CDF at one value, which has its type and its parameters' shape; the support's ends."""
    if tuple(getattr(reference, "event_shape", ())) or getattr(reference, "dim", 1) != 1:
        raise ValueError("reference draws vectors; test one coordinate against its marginal.")
    support = getattr(reference, "support", None)
    try:
        if hasattr(reference, "pdf") and support:
            lower, upper = support()
        else:  # NumPyro's is an object
            lower = getattr(support, "lower_bound", -np.inf)
            upper = getattr(support, "upper_bound", np.inf)
        with np.errstate(all="ignore"):
            probe = xp.asarray(reference.cdf(xp.clip(values.ravel()[0], lower, upper)))
    except jax.errors.TracerArrayConversionError:
        raise ValueError(
            "reference.cdf works in NumPy, so data cannot be traced; call this outside jit, or "
            "give a distribution written in JAX, such as NumPyro's."
        ) from None
    except NotImplementedError:
        raise ValueError(
            f"reference, a {type(reference).__name__}, does not implement its cdf; give one that "
            "does, or compare the data with its draws in closeness_test."
        ) from None
    except TypeError as error:
        raise ValueError(
            f"reference.cdf cannot be called ({error}); freeze it, as in gamma(2)."
        ) from error
    fitted = zip(probe.shape[::-1], values.shape[::-1], strict=False)
    if probe.ndim > values.ndim or any(ours not in (1, theirs) for ours, theirs in fitted):
        raise ValueError(
            f"reference has parameters of shape {probe.shape}, but data has shape {values.shape}; "
            "give one for each draw, or add a last axis of length 1 for one per data set."
        )
    return probe, lower, upper


@dispatch()
def _noise(key: jax.Array, words: AnyArray) -> tuple[jax.Array, jax.Array]:
    """Each data set has its own, or those of a batch would reject together."""

    def one(row: jax.Array) -> tuple[jax.Array, jax.Array]:
        place, coin = random_words(key_for(key, row), row.shape, stream=1)
        return unit_interval(place), coin >> 31

    return map_batch(one, words, words.shape[:-1], words.shape[-1])


def _neighbourhood(values: AnyArray, precision: np.dtype, coin: AnyArray) -> list[AnyArray]:
    """The ends of the run of ``FLOATS`` floats that each value is in. One at an end came from
    either side, and ``coin`` says which. Round numbers, and zero, are in the middle of theirs."""
    whole = np.dtype(f"i{precision.itemsize}")
    limits = jnp.finfo(precision)
    smallest, largest = (int(np.array(x, precision).view(whole)) for x in (limits.tiny, limits.max))
    with np.errstate(over="ignore"):
        bits = xp.minimum(xp.abs(values).astype(precision).view(whole), largest - 2 * FLOATS)
    middle = (bits + (FLOATS // 2 - coin.astype(whole))) & -FLOATS
    # Processors and samplers differ on subnormal numbers, so these all count as zero.
    is_zero = middle <= smallest
    middle = xp.maximum(middle, smallest)
    inner, outer = (
        (middle + way * FLOATS // 2).view(precision).astype(values.dtype) for way in (-1, 1)
    )
    inner = xp.where(is_zero, -outer, inner)
    return [xp.where(values < 0, -outer, inner), xp.where(values < 0, -inner, outer)]

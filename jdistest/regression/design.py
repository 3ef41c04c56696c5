"""Everything that depends on x alone. It is worked out once, for any number of responses."""

from typing import Any, NamedTuple

import numpy as np

from jdistest.core.checks import numeric, one_of, require, whole
from jdistest.core.execution import AnyArray, bucket, dispatch, is_traced, stop_gradient, xp
from jdistest.core.numerics import pad, spaced
from jdistest.kernels.descent import MAX_STEPS, RULES, adaptive_path, first_step
from jdistest.kernels.families import Kernel
from jdistest.kernels.features import GROUPS
from jdistest.kernels.low_rank import low_rank_spectrum, sorted_rows
from jdistest.kernels.spectrum import NullSpace, Spectrum, dense_spectrum, shrinkage

DENSE_ROWS = 1024  # beyond this, the default is a low rank
MAX_DENSE_ROWS = 8192
RANK = 256
MAX_RANK = 2048
DOUBLE_RANK_ROWS = 2**15  # up to here, twice the rank is affordable
NEGLIGIBLE_VARIANCE = 1e-6
N_NEIGHBOURHOODS = 64
N_NEIGHBOURS = 16


class Design(NamedTuple):
    """Arrays over rows are padded, so that nearby sample sizes share a compilation."""

    spectrum: Spectrum
    path: AnyArray  # the steps at which the test looks
    rules: dict[str, AnyArray]  # each rule's stopping time
    leverage: AnyArray
    row_scale: AnyArray
    neighbours: AnyArray  # (neighbourhoods, rows in each)
    n: AnyArray
    dof: AnyArray


def choose_rank(rank: Any, n: int) -> int | None:
    """The rank of the kernel's approximation, or None for the exact kernel."""
    if rank is None:
        return None if n <= DENSE_ROWS else RANK * (2 if n <= DOUBLE_RANK_ROWS else 1)
    rank = whole("rank", rank, at_least=8)
    if rank > MAX_RANK and n > MAX_DENSE_ROWS:
        raise ValueError(f"rank={rank:,} needs too much memory; use at most {MAX_RANK:,}.")
    return None if rank >= n else rank


def read_stop(stop: Any) -> Any:
    """A rule's name, or a number of steps, which becomes 0 if it is traced and out of range."""
    if isinstance(stop, str):
        return one_of("stop", stop, ("adaptive", *RULES))
    given = numeric("stop", stop)
    if given.ndim:
        raise ValueError(f"stop has shape {given.shape}; give one number, or use jax.vmap.")
    steps = given.astype(float)
    wanted = f"stop must be a whole number from 1 to {MAX_STEPS:,}"
    sound = (steps % 1 == 0) & (steps > 0) & (steps <= MAX_STEPS) & (given.dtype != bool)
    sound = require(sound, given, lambda bad: f"{wanted}, got {bad}.")
    return xp.where(sound, given, 0).astype(np.int32)


def decompose(kernel: Kernel, x: AnyArray, space: NullSpace, stop: Any, rank: int | None) -> Design:
    n, (kernel, points) = len(x), kernel.prepare(x)
    order = sorted_rows(points)
    if rank is None:
        size, columns = bucket(n), bucket(space.basis.shape[1], smallest=2)
        space = space._replace(basis=pad(space.basis, columns))
        spectrum = dense_spectrum(kernel, points, space, size=size)
    else:
        size = bucket(n, smallest=GROUPS)
        spectrum = low_rank_spectrum(kernel, points, space, order, size=size, rank=rank)

    # Noise is measured in its own standard deviation, so no rule depends on y or its units.
    rules = {rule: first_step(spectrum.eigenvalues, n, 1.0, 1.0, rule=rule) for rule in RULES}
    if not isinstance(stop, str):
        path = stop[None]
    elif stop == "adaptive":
        path = adaptive_path(spectrum.eigenvalues, space.dof, bucket(n))
    else:
        path = rules[stop][None]
    leverage, row_scale = (
        pad((space.basis**2).sum(axis=1), size),
        pad(space.row_scale, size, value=1),
    )
    neighbours = neighbourhoods(points, order)
    return Design(spectrum, path, rules, leverage, row_scale, neighbours, np.float64(n), space.dof)


def needed_width(design: Design) -> int:
    """How many leading directions carry the statistic's variance; all, if that is not yet known."""
    rank = len(design.spectrum.eigenvalues)
    if is_traced(design.spectrum.eigenvalues, design.path):
        return rank
    variances = shrinkage(design.spectrum.eigenvalues, design.path[-1]) ** 4
    remaining = np.cumsum(variances[::-1])
    return min(bucket(int((remaining > NEGLIGIBLE_VARIANCE * remaining[-1]).sum()), 64), rank)


@dispatch(host=True)
def neighbourhoods(points: AnyArray, order: AnyArray) -> AnyArray:
    """The nearest rows to each of some centres, within a sample that spans the sorted rows."""
    rows = order[spaced(len(order), min(len(order), N_NEIGHBOURHOODS * N_NEIGHBOURS))]
    centres = spaced(len(rows), N_NEIGHBOURHOODS)
    distances = sum(
        abs(column[centres, None] - column[None]) for column in stop_gradient(points)[rows].T
    )
    # Tied rows take turns, since the file may list them in the order of y.
    distances += 1e-20 * np.random.default_rng(0).random((len(centres), len(rows)))
    nearest = xp.argpartition(distances, min(N_NEIGHBOURS, len(rows)) - 1)
    return rows[nearest[:, np.arange(N_NEIGHBOURS) % len(rows)]]

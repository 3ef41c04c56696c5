"""Features ``F`` and a small matrix ``L`` with ``K ≈ (F L)(F L)ᵀ``, for rows in sorted order.

Row ``i`` belongs to group ``i mod GROUPS``, unless groups are given. Both kinds give ``Fᵀv``
(``sums``), the same by group, and ``F w`` (``combine``), without ever holding the whole of ``F``.
"""

from collections.abc import Callable
from functools import reduce
from math import gcd
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jdistest.core.execution import (
    AnyArray,
    PyTree,
    block_cells,
    dispatch,
    matmul,
    segment_sum,
    static,
    stop_gradient,
    to_numpy,
    xp,
)
from jdistest.core.loops import scan, zeros_of
from jdistest.core.numerics import as_float, eigh, epsilon, inverse_cholesky, pad, spaced
from jdistest.core.threads import map_pieces
from jdistest.kernels.derivatives import tangent
from jdistest.kernels.families import Kernel

GROUPS = 1024  # of rows, each of which takes one random sign
SINGLE = float(np.finfo(np.float32).eps)
FAINT = 1e-11  # times the trace; no number of steps fits such a direction


class Factorisation(NamedTuple):
    features: Any
    root: AnyArray  # L, (m, m)
    gram: AnyArray  # (F L)ᵀ W (F L), for the rows' weights W
    on_null: AnyArray  # Qᵀ √W F L, for the null basis Q
    diagonal: AnyArray  # the kernel's typical K(x, x)
    rounding: float  # of ``gram``


class Hats(PyTree):
    """One covariate: the kernel is interpolated linearly between knots, at O(1) cost a row."""

    cell: AnyArray  # the knot to the left of each row
    along: AnyArray  # how far the row lies towards the next knot
    m: int = static()

    def sums(self, values: AnyArray) -> AnyArray:
        return self._scatter(values, self.cell, self.m)

    def group_sums(self, values: AnyArray, ids: AnyArray | None) -> AnyArray:
        ids = xp.arange(len(values), like=values) % GROUPS if ids is None else ids.astype(int)
        return self._scatter(values, ids * self.m + self.cell, GROUPS * self.m).reshape(GROUPS, -1)

    def _scatter(self, values: AnyArray, slots: AnyArray, count: int) -> AnyArray:
        passed_on = segment_sum(values * self.along, slots, count)  # the last knot starts no cell
        return segment_sum(values, slots, count) - passed_on + xp.roll(passed_on, 1)

    def at(self, rows: AnyArray) -> AnyArray:
        place = xp.take(self.cell, rows).astype(float) + xp.take(self.along, rows)
        return xp.maximum(1 - abs(place[:, None] - np.arange(float(self.m))[None]), 0)

    def combine(self, weights: AnyArray) -> AnyArray:
        return xp.take(weights, self.cell) + xp.take(xp.diff(weights), self.cell) * self.along


def choose_landmarks(points: AnyArray, m: int) -> AnyArray:
    """Evenly spaced rows or, on a line, knots that are even in the bulk and spread in the tails.

    Rows would crowd there, and in float32 the slope between close knots is all rounding.
    """
    if points.shape[1] > 1:
        return points[spaced(len(points), m)]
    low, first, middle, third, high = points[spaced(len(points), 5), 0]
    unit = third - first + 1e-3 * (high - low) + 1e-20
    start, end = (xp.arcsinh((each - middle) / unit) for each in (low, high))
    return (middle + unit * xp.sinh(start + (end - start) * np.linspace(0, 1, m)))[:, None]


def interpolate(
    kernel: Kernel, points: AnyArray, landmarks: AnyArray, scale: AnyArray, null_basis: AnyArray
) -> Factorisation:
    line, knots, m = points[:, 0], landmarks[:, 0], len(landmarks)
    cell = xp.clip(
        xp.searchsorted(stop_gradient(knots), stop_gradient(line), side="right") - 1, 0, m - 2
    )
    widths = xp.diff(knots)
    along = (line - knots[cell]) / xp.where(widths > 0, widths, np.inf)[cell]
    hats = Hats(pad(cell.astype(int, copy=False), len(scale)), pad(along, len(scale)), m)

    on_knots = kernel.between(landmarks, landmarks)
    root, diagonal = _sharpened(square_root(on_knots), widths), on_knots.trace() / m
    weights = scale**2
    beside = segment_sum(weights * hats.along * (1 - hats.along), hats.cell, m)[:-1]
    band = xp.diag(beside, 1) + xp.diag(beside, -1)
    band += xp.diag(hats.sums(weights) - band.sum(axis=1))  # the hats sum to 1
    on_null = xp.stack([hats.sums(scale * column) for column in null_basis.T])
    gram = matmul(root.T, matmul(band, root))
    return Factorisation(hats, root, gram, matmul(on_null, root), diagonal, epsilon(on_knots))


def _sharpened(values: AnyArray, widths: AnyArray) -> AnyArray:
    """Values at the knots, less ``h² f'' / 12``: chords would otherwise flatten fine structure."""
    rises, left, right = xp.diff(values, axis=0), widths[:-1, None], widths[1:, None]
    bend = (left * rises[1:] - right * rises[:-1]) / xp.where(left + right > 0, left + right, 1)
    return values - xp.pad(bend, ((1, 1), (0, 0))) / 6


class Features(Protocol):
    """A pytree that maps points ``(coordinates, rows)`` to features, in parts ``(some, rows)``."""

    @property
    def width(self) -> int: ...

    def parts(self, points: AnyArray) -> list[AnyArray]: ...


class Landmarks(PyTree):
    """Nyström features: the kernel to each landmark."""

    kernel: Kernel
    landmarks: AnyArray

    @property
    def width(self) -> int:
        return len(self.landmarks)

    def parts(self, points: AnyArray) -> list[AnyArray]:
        return [self.kernel.between(self.landmarks, points.T)]


class Blockwise(NamedTuple):
    """Any features of the rows, made on the device block by block."""

    features: Features
    points: AnyArray  # (blocks, coordinates, rows in each)

    @classmethod
    def of(cls, features: Features, points: AnyArray, size: int) -> "Blockwise":
        """``points`` are ``(n, coordinates)``, and are padded to ``size`` rows."""
        fitting = max(GROUPS, block_cells() // features.width)
        length = gcd(size, 1 << (fitting.bit_length() - 1))
        blocks = pad(as_float(points).T, size).reshape(points.shape[1], -1, length)
        return cls(features, to_numpy(jax.device_put(blocks.swapaxes(0, 1))))

    def sums(self, values: AnyArray) -> AnyArray:
        """For one vector, or for each row of a matrix. One shares the groups' compilation."""
        if values.ndim > 1 and len(values) > 1:
            return to_numpy(self._products(values)).astype(float)
        sums = to_numpy(self.group_sums(values.ravel(), None)).astype(float).sum(axis=0)
        return sums.reshape(*values.shape[:-1], -1)

    @dispatch()
    def _products(self, values: AnyArray) -> jax.Array:
        sums = self.total(lambda parts, rows: [matmul(part, rows) for part in parts], values.T)
        return jnp.concatenate(sums).T

    @dispatch()
    def group_sums(self, values: AnyArray, ids: AnyArray | None) -> jax.Array:
        def sums(parts: list[jax.Array], rows: jax.Array, ids: jax.Array | None) -> list[jax.Array]:
            terms = [rows[None] * part for part in parts]
            if ids is not None:
                return [segment_sum(each.T, ids, GROUPS) for each in terms]
            return [each.reshape(len(each), -1, GROUPS).sum(axis=1) for each in terms]

        found = self.total(sums, values, ids)
        return jnp.vstack(found).T if ids is None else jnp.hstack(found)

    def combine(self, weights: AnyArray) -> AnyArray:
        shared, cells = (self.features, weights), block_cells() // 16  # so 16 blocks make a piece
        return map_pieces(_combined, shared, self.points, self.points.shape[:1], cells).ravel()

    def at(self, rows: AnyArray) -> AnyArray:
        blocks, places = divmod(rows, self.points.shape[2])
        points = xp.asarray(self.points, like=rows)[blocks, :, places]
        return xp.vstack(to_numpy(self.features.parts(points.T))).T

    def total(self, function: Callable[..., Any], *columns: Any) -> Any:
        """The sum over blocks of rows of ``function(parts, *columns)``."""
        one = jax.checkpoint(lambda points, *rest: function(self.features.parts(points), *rest))
        cut = jax.tree.map(lambda x: x.reshape(len(self.points), -1, *x.shape[1:]), columns)
        start = jax.eval_shape(one, *jax.tree.map(lambda block: block[0], (self.points, *cut)))

        def add(total: Any, block: Any) -> tuple[Any, None]:
            return jax.tree.map(jnp.add, total, one(*block)), None

        return _scan_late(add, zeros_of(start), (self.points, *cut))[0]


@dispatch()
def _combined(shared: tuple[Features, jax.Array], blocks: jax.Array) -> jax.Array:
    features, weights = shared

    @jax.checkpoint
    def one(_: None, points: jax.Array) -> tuple[None, jax.Array]:
        parts = features.parts(points)
        pieces = jnp.split(weights, np.cumsum([len(part) for part in parts[:-1]], dtype=int))
        return None, reduce(jnp.add, map(matmul, pieces, parts))

    return jnp.roll(_scan_late(one, None, blocks)[1], -1, axis=0)


def _scan_late(step: Callable[[Any, Any], Any], start: Any, blocks: Any) -> tuple[Any, Any]:
    """``scan``, beginning with the last block. Each is cut out a turn before it is used, since on
    a CPU, XLA does not vectorise a loop that does the cutting too: that is 8 times slower."""

    def late(state: tuple[Any, Any], following: Any) -> tuple[tuple[Any, Any], Any]:
        total, found = step(*state)
        return (total, following), found

    (total, _), found = scan(late, (start, jax.tree.map(lambda leaf: leaf[-1], blocks)), blocks)
    return total, found


def nystrom(
    kernel: Kernel, points: AnyArray, landmarks: AnyArray, scale: AnyArray, null_basis: AnyArray
) -> Factorisation:
    on_landmarks, m = kernel.between(landmarks, landmarks), len(landmarks)
    root, diagonal = inverse_root(on_landmarks), on_landmarks.trace() / m
    features = Blockwise.of(Landmarks(kernel, landmarks), points, len(scale))
    moments = to_numpy(_moments(features, root, scale, null_basis)).astype(float)
    return Factorisation(features, root, moments[:m], moments[m:], diagonal, SINGLE)


@dispatch()
def _moments(
    features: Blockwise, root: AnyArray, scale: AnyArray, null_basis: AnyArray
) -> jax.Array:
    def moments(parts: list[jax.Array], scale: jax.Array, null_basis: jax.Array) -> jax.Array:
        whitened = scale[:, None] * matmul(parts[0].T, root)  # first, or squaring would lose digits
        return jnp.vstack([matmul(whitened.T, whitened), matmul(null_basis.T, whitened)])

    return features.total(moments, scale, null_basis)


def square_root(gram: AnyArray) -> AnyArray:
    """``L`` with ``L Lᵀ = gram``, less the directions that are rounding."""
    values, vectors = eigh(stop_gradient(gram).astype(float))
    kept = values > max(epsilon(gram) / 8, FAINT) * xp.trace(stop_gradient(gram))
    inverse = vectors / xp.sqrt(xp.where(kept, values, np.inf))[None]
    root = inverse * values[None]
    if (change := tangent(gram)) is None:
        return root
    moved = matmul(change, inverse)
    return root + moved - matmul(root, matmul(inverse.T, moved)) / 2


def inverse_root(gram: AnyArray) -> AnyArray:
    """``L`` with ``L Lᵀ = gram⁻¹``. Both precisions assume float32's rounding, and so agree."""
    lifted = gram.astype(float) + 4 * SINGLE * xp.trace(gram) * np.eye(len(gram))
    return inverse_cholesky(lifted).T

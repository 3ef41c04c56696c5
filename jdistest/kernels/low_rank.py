"""A spectrum of low rank, found in one pass over the rows without forming the n × n matrix."""

from typing import Any, NamedTuple

import numpy as np

from jdistest.core.execution import (
    AnyArray,
    dispatch,
    matmul,
    segment_sum,
    stop_gradient,
    to_numpy,
    xp,
)
from jdistest.core.numerics import eigh, pad
from jdistest.core.sorting import argsort, inverse_permutation
from jdistest.kernels.derivatives import tangent
from jdistest.kernels.families import Kernel
from jdistest.kernels.features import GROUPS, choose_landmarks, interpolate, nystrom
from jdistest.kernels.spectrum import NEGLIGIBLE, Groups, NullSpace, Spectrum


class Factored(NamedTuple):
    """Eigenvectors ``U = √W F weights - Q null_weights``, with ``Q`` the null basis.

    For the bootstrap, the sorted rows are dealt into groups that each take one random sign. Sums
    of independent rows are independent, so this stays valid when a few rows carry all the
    variance, and it costs the same at any n.
    """

    features: Any
    weights: AnyArray  # (m, r)
    null_weights: AnyArray  # (p, r)
    place: AnyArray  # of each row once sorted
    order: AnyArray  # the rows, sorted; the two fields below are in this order
    gain: AnyArray
    null_basis: AnyArray

    @classmethod
    def of(
        cls,
        features: Any,
        weights: AnyArray,
        null_weights: AnyArray,
        order: AnyArray,
        *rest: AnyArray,
    ) -> "Factored":
        size = len(rest[0])
        order = xp.concatenate([order, np.arange(len(order), size)], dtype=int)
        return cls(features, weights, null_weights, inverse_permutation(order), order, *rest)

    @property
    def groups(self) -> Groups:
        return Groups(self.place % GROUPS, GROUPS)

    def scores(self, values: AnyArray) -> AnyArray:
        values = xp.take(values, self.order)
        on_features = self.features.sums(self.gain * values)
        on_null = matmul(values, self.null_basis)
        return matmul(on_features, self.weights) - matmul(on_null, self.null_weights)

    def at(self, rows: AnyArray) -> AnyArray:
        places = xp.take(self.place, rows)
        features = to_numpy(self.features.at(places)) * xp.take(self.gain, places)[:, None]
        on_null = matmul(xp.take(self.null_basis, places, 0), self.null_weights)
        return matmul(features, self.weights) - on_null

    def expand(self, coefficients: AnyArray) -> AnyArray:
        values = self.gain * to_numpy(self.features.combine(matmul(self.weights, coefficients)))
        values -= matmul(self.null_basis, matmul(self.null_weights, coefficients))
        return xp.take(values, self.place)

    def terms(self, values: AnyArray, width: int | None, groups: Groups | None) -> list[AnyArray]:
        """Each group's terms ``(width, groups)`` in the first scores, and in the null model's."""
        values, ids = xp.take(values, self.order), groups and xp.take(groups.ids, self.order)
        on_features = to_numpy(self.features.group_sums(self.gain * values, ids))
        on_null = values[:, None] * self.null_basis
        if ids is None:
            on_null = on_null.reshape(-1, GROUPS, len(self.null_weights)).sum(axis=0)
        else:
            on_null = segment_sum(on_null, ids, GROUPS)
        scores = matmul(on_features, self.weights[:, :width])
        scores -= matmul(on_null, self.null_weights[:, :width])
        return [each[: groups and groups.count].T for each in (scores, on_null)]


@dispatch("size", "rank", host=True, prepares=True)
def low_rank_spectrum(
    kernel: Kernel,
    points: AnyArray,
    space: NullSpace,
    order: AnyArray,
    *,
    size: int,
    rank: int,
) -> Spectrum:
    """The decomposition of a kernel of the given rank, padded to ``size`` rows."""
    n, d = points.shape
    points, (scale, null_basis) = (
        xp.take(points, order, 0),
        in_order(order, size, space.gain, space.basis),
    )
    landmarks = choose_landmarks(points, rank)
    parts = (interpolate if d == 1 else nystrom)(kernel, points, landmarks, scale, null_basis)

    matrix = (parts.gram - matmul(parts.on_null.T, parts.on_null)) / (n * parts.diagonal)
    eigenvalues, vectors = eigh(stop_gradient(matrix))
    eigenvalues, vectors = eigenvalues[::-1], vectors[:, ::-1]
    least = max(parts.rounding / 4, NEGLIGIBLE)
    faint = eigenvalues <= least
    if (change := tangent(matrix)) is not None:
        # The kept directions turn towards the dropped ones, or the features' basis would matter.
        gaps = xp.maximum(eigenvalues[None] - eigenvalues[:, None], least / 8)
        turns = matmul(vectors.T, matmul(change, vectors)) / gaps
        vectors += matmul(vectors, xp.where(faint[:, None], turns, 0))
    vectors = vectors / xp.sqrt(xp.where(faint, np.inf, eigenvalues))[None]
    eigenvalues = xp.where(faint, 0, eigenvalues)

    drift = None
    if change is not None:
        # U moves with the features. Keeping it orthonormal hands the stretch to the drift.
        stretch = matmul(stop_gradient(vectors).T, matmul(change, stop_gradient(vectors)))
        # Of each pair the fainter direction gives way, so that no large terms must cancel.
        share = eigenvalues[:, None] / xp.maximum(eigenvalues[:, None] + eigenvalues[None], least)
        vectors -= matmul(vectors, stretch * share)
        drift = 2 * stretch * share * eigenvalues[None]
        eigenvalues += xp.diag(drift)
    vectors = vectors / xp.sqrt(n * parts.diagonal)
    weights, null_weights = matmul(parts.root, vectors), matmul(parts.on_null, vectors)
    directions = Factored.of(parts.features, weights, null_weights, order, scale, null_basis)
    return Spectrum(eigenvalues, directions, drift, 1 / parts.diagonal)


def sorted_rows(points: AnyArray) -> AnyArray:
    """The rows along a direction that no grid shares, which frees results from the given order."""
    keys = matmul(stop_gradient(points), np.sqrt(np.arange(points.shape[1]) + np.pi))
    return argsort(keys.astype(np.float32))


def in_order(order: AnyArray, size: int, *arrays: AnyArray) -> list[AnyArray]:
    return [pad(xp.take(array.T, order, -1), size).T for array in arrays]

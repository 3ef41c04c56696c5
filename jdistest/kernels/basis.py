"""Eigenfunctions of the default views' kernels: of each column, of each pair, and of all columns.

A column has two coordinates. Its *position* in [0, 1] carries cosines, and its *score*, which is
standardised with its tails drawn in, carries polynomials.
"""

from collections import Counter
from functools import cache
from itertools import combinations, combinations_with_replacement, count, islice

import numpy as np

from jdistest.core.execution import AnyArray, PyTree, dispatch, static, xp
from jdistest.core.numerics import map_rows, spaced
from jdistest.core.points import Column
from jdistest.kernels.coordinates import centred

N_POWERS = 4  # of each column, from the constant to the cube
LINEAR_RANGE = 8  # standard deviations beyond which a score grows only logarithmically
N_KNOTS = 64  # quantiles, between which ranks are interpolated
MAX_COSINES = 128
FEW_PAIRS = 15  # up to here a pair has four terms, and beyond only its product
MAX_PAIRS = 1225  # those of 50 columns; more columns are seen one by one and all together


class Basis(PyTree):
    """Maps rows of positions and scores to features, in three families of views."""

    n_columns: int = static()  # each has a view
    n_joined: int = static()  # the first so many are also seen in pairs and all together
    n_cosines: int = static()
    n_joint: int = static()  # features of the view of all columns

    @classmethod
    def of(cls, n: int, columns: tuple[Column, ...], n_joined: int) -> "Basis":
        """Fewer features for each of many columns, but enough for any factor's levels."""
        levels = max(len(column.levels or ()) for column in columns)
        wanted = max(MAX_COSINES >> min(n_joined - 1, 1 + (n_joined > 3)), levels)
        most = MAX_COSINES if n > 256 else MAX_COSINES // 2
        joint = most if n_joined == 2 else max(48, 2 * n_joined)
        return cls(len(columns), n_joined, min(1 << (wanted - 1).bit_length(), most), joint)

    @property
    def pairs(self) -> list[tuple[int, int]]:
        every = self.n_joined * (self.n_joined - 1) // 2 <= MAX_PAIRS
        return list(combinations(range(self.n_joined if every else 0), 2))

    @property
    def joint_terms(self) -> tuple[np.ndarray, np.ndarray]:
        """The columns ``(features, 3)`` whose cosines are multiplied, and their frequencies."""
        return _joint_terms(self.n_joined, self.n_joint)

    def families(self, points: AnyArray) -> list[AnyArray]:
        """Features ``(rows, views, features)`` of the columns, of the pairs, and of them all."""
        position, score = points[:, : self.n_columns], points[:, self.n_columns :]
        powers = xp.stack(
            [xp.ones_like(score), score, score**2 - 1, score * (score**2 - 2)], axis=-1
        )
        waves = _cosine(position[..., None] * np.arange(1.0, self.n_cosines + 1)[None, None])
        found = [xp.concatenate([powers, waves], axis=-1)]
        if self.pairs:
            terms = 2 if len(self.pairs) <= FEW_PAIRS else 1
            first, second = (powers[:, each, 1 : 1 + terms] for each in np.transpose(self.pairs))
            products = first[..., None] * second[:, :, None]
            found.append(products.reshape(len(points), len(self.pairs), -1))
        if self.n_joined > 1:
            a, b, c = (
                _cosine(position[:, columns] * frequencies[None])
                for columns, frequencies in zip(*(each.T for each in self.joint_terms), strict=True)
            )
            found.append((a * b * c)[:, None])
        return found

    def __call__(self, points: AnyArray) -> AnyArray:
        return xp.hstack([family.reshape(len(points), -1) for family in self.families(points)])


@dispatch("is_factor", host=True)
def positions_and_scores(x: AnyArray, is_factor: tuple[bool, ...]) -> AnyArray:
    """``(n, 2d)``. Positions follow the ranks, unless a column is about evenly spread already:
    ranks would then only blur a regular cycle. A factor's levels are evenly spaced."""
    n, x = len(x), centred(x).T
    knots = xp.sort(x)[:, spaced(n, min(n, N_KNOTS))]
    low, high = knots[:, :1], knots[:, -1:]
    span = xp.where(high > low, high - low, 1)
    ranks = xp.sign(knots[..., None] - knots[:, None]).mean(axis=-1) / 2 + 0.5  # before rounding
    x, knots = (x - low) / span, (knots - low) / span
    # Cramér and von Mises's statistic, which uniform data keep below 0.46 in 95% of samples.
    unevenness = min(n, 512) * ((ranks - knots) ** 2).mean(axis=1, keepdims=True)
    by_rank = xp.clip(2 * unevenness - 0.8, 0, 1) * (1.0 - np.array(is_factor))[:, None]
    cells = xp.where(
        np.array(is_factor)[:, None], 1 / xp.where(x > 0, x, 1).min(1, keepdims=True) + 1, n
    )
    position = (0.5 + (cells - 1) * x) / cells
    position += by_rank * (map_rows(xp.interp, x, knots, ranks) - position)

    middle, inner = xp.median(knots, axis=1, keepdims=True), knots[:, 1:-1]
    scale = 1.25 * abs(inner - middle).mean(axis=1, keepdims=True) + 1e-6
    score = xp.arcsinh((x - middle) / (LINEAR_RANGE * scale))
    score -= score.mean(axis=1, keepdims=True)
    return xp.vstack([position, score / xp.sqrt((score**2).mean(axis=1, keepdims=True) + 1e-20)]).T


def _cosine(turns: AnyArray) -> AnyArray:
    """``cos(π turns)`` within 1e-4. Any feature gives a valid test, and this one vectorises."""
    wave = 1 - 2 * abs(turns - 2 * xp.round(turns / 2))
    square = wave * wave
    return wave * (1.570_627 + square * (0.072_710 * square - 0.643_337))


@cache
def _joint_terms(n_columns: int, n_terms: int) -> tuple[np.ndarray, np.ndarray]:
    """Products over at most three columns, by rising degree, and then by how many columns."""

    def of_degree(degree: int) -> list[Counter[int]]:
        every = map(Counter, combinations_with_replacement(range(n_columns), degree))
        return sorted((term for term in every if len(term) <= 3), key=len)

    terms = islice((term for degree in count(1) for term in of_degree(degree)), n_terms)
    table = np.array([[*term.items(), (0, 0), (0, 0)][:3] for term in terms])
    return table[..., 0], table[..., 1].astype(float)

"""Masses of Scheffé sets in one dimension, from the hypotheses' CDFs.

The line is cut into cells on which every density is light and nearly straight, and those in which
two cross are cut further. Only a cell with a crossing is partly in a set, which bounds the error.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jdistest.core.execution import AnyArray
from jdistest.selection.densities import Model
from jdistest.selection.shares import exceeds, log_densities

TAIL = 1e-6  # of a hypothesis on each side; a CDF that is an integral is unreliable beyond
CELL_MASS = 2**-9  # at most, so a feature that falls between two edges has no more
BEND = 0.01  # the trapezoid rule misses by this much at a third of a standard deviation
MAX_EDGES, FINE_EDGES = 2**16, 2**13  # for rough cells, and then for crossings
MAX_CELLS = 2**25  # of the table of hypotheses by edges
PARTS, MAX_ROUNDS = 4, 256
FIX = "check its parameters, or pass n_draws and key to use its draws"
FAR = 2.0 ** np.arange(-20, 20)  # where outliers lie, in widths of the range with any mass


class Line(NamedTuple):
    edges: np.ndarray  # (n,), ascending
    logs: np.ndarray  # (k, n)
    cdfs: np.ndarray  # (k, n)

    def masses(self) -> tuple[np.ndarray, np.ndarray, float]:
        """``h_i(A_ij)``, ``h_j(A_ij)`` and a bound on their errors."""
        cells = np.diff(self.cdfs)
        unseen = 1 - cells.sum(axis=1, where=~self.rough()).min()
        cells /= cells.sum(axis=1, keepdims=True)
        weights = (np.pad(cells, [(0, 0), (0, 1)]) + np.pad(cells, [(0, 0), (1, 0)])) / 2
        k = len(cells)
        own, rival, split = np.zeros((3, k, k))
        for i, logs in enumerate(self.logs):
            inside = exceeds(logs, self.logs)
            own[i], rival[i] = np.einsum("jx,x", inside, weights[i]), np.vecdot(inside, weights)
            j, cell = np.divmod(np.flatnonzero(np.diff(inside)), cells.shape[1])
            split[i] = np.bincount(j, np.maximum(cells[i, cell], cells[j, cell]), k)
        return own, rival, float(split.max() / 2 + unseen)

    def rough(self) -> np.ndarray:
        """Whether each cell may hide a feature: it is heavy, or its masses are not what the
        densities at its edges suggest."""
        cells = np.diff(self.cdfs)
        with np.errstate(all="ignore"):
            heights = np.exp(self.logs)
            misfit = abs((heights[:, :-1] + heights[:, 1:]) / 2 * np.diff(self.edges) - cells)
        heaviest = cells.max(axis=0)
        return (heaviest > CELL_MASS) | ~(
            misfit.max(axis=0, where=cells > 0, initial=0) <= BEND * heaviest
        )

    def crossed(self) -> np.ndarray:
        """Whether any set begins or ends in each cell."""
        found = np.zeros(len(self.edges) - 1, bool)
        for logs in self.logs:
            found |= np.diff(exceeds(logs, self.logs)).any(axis=0)
        return found

    def look_up(self, points: AnyArray) -> tuple[AnyArray, AnyArray]:
        """Numbers in the order of the log densities at the nearest edges, for traced points."""
        order = np.argsort(self.logs, axis=0)
        ascending = np.take_along_axis(self.logs, order, axis=0)
        ranks = np.zeros(self.logs.shape)
        np.put_along_axis(ranks, order[1:], exceeds(ascending[1:], ascending[:-1]).cumsum(0), 0)
        limit = float(jnp.finfo(points.dtype).max)
        between = np.clip(self.edges[:-1] / 2 + self.edges[1:] / 2, -limit, limit)
        nearest = jnp.searchsorted(between.astype(points.dtype), points[:, 0])
        return jnp.asarray(ranks)[:, nearest], jnp.ones(len(points), bool)


def cut_line(models: Sequence[Model]) -> Line:
    knots = np.array([_knots(model) for model in models])

    def line_at(edges: np.ndarray) -> Line:
        cdfs = np.stack([_cdf(model, edges, row) for model, row in zip(models, knots, strict=True)])
        logs = np.stack([model.log_density(edges[:, None]) for model in models])
        # Far from its mass, a formula may overflow; elsewhere NaN is an error.
        if (faulty := np.isnan(logs) & (abs(cdfs - 0.5) < 0.5 - TAIL)).any():
            log_densities(models, edges[faulty.any(axis=0), None])
        return Line(edges, np.where(np.isnan(logs), -np.inf, logs), cdfs)

    def split(line: Line, cells: np.ndarray) -> Line:
        low, high = line.edges[cells, None], line.edges[cells + 1, None]
        new = np.setdiff1d(low + (high - low) * np.arange(1, PARTS) / PARTS, line.edges)
        if not len(new):
            return line
        places = np.searchsorted(line.edges, new)
        pairs = zip(line, line_at(new), strict=True)
        return Line(*(np.insert(old, places, more, axis=-1) for old, more in pairs))

    reach = np.ptp(knots) * FAR
    line = line_at(np.unique(np.r_[knots.min() - reach, knots.ravel(), knots.max() + reach]))
    for is_in_doubt, more in [(Line.rough, MAX_EDGES), (Line.crossed, FINE_EDGES)]:
        room = min(len(line.edges) + more, MAX_CELLS // len(models))
        for _ in range(MAX_ROUNDS):
            if (spare := (room - (before := len(line.edges))) // (PARTS - 1)) <= 0:
                break
            mass = np.diff(line.cdfs).max(axis=0) * is_in_doubt(line)
            heaviest = np.argsort(-mass)[: min(spare, np.count_nonzero(mass > TAIL))]
            if len((line := split(line, heaviest)).edges) == before:
                break
    return line


def _knots(model: Model) -> np.ndarray:
    """The quartiles, between two points that enclose nearly all the mass. These are found by
    stepping outwards, since SciPy's search for a far quantile overshoots and then fails."""
    with np.errstate(all="ignore"):
        quartiles = model.quantile(np.array([0.25, 0.5, 0.75]))  # type: ignore[misc]
    if not 0 < (spread := np.ptp(quartiles)) < np.inf:
        raise ValueError(f"{model.name} has the quartiles {quartiles}; {FIX}.")

    def end(point: float, step: float) -> float:
        while abs(point) < 1e300 and abs(_cdf(model, np.array([point]))[0] - 0.5) < 0.5 - TAIL:
            point, step = point + step, 2 * step
        return point

    low, high = end(quartiles[0] - spread, -spread), end(quartiles[2] + spread, spread)
    return np.r_[low, quartiles, high]


def _cdf(model: Model, edges: np.ndarray, knots: np.ndarray | None = None) -> np.ndarray:
    within = edges if knots is None else np.clip(edges, knots[0], knots[-1])
    distinct, places = np.unique(within, return_inverse=True)
    with np.errstate(all="ignore"):
        values = model.cdf(distinct)  # type: ignore[misc]
    if (faulty := ~(np.diff(values, prepend=values[0]) > -CELL_MASS)).any():
        raise ValueError(
            f"the CDF of {model.name} is NaN or falls at {distinct[faulty][0]:g}; {FIX}."
        )
    return values.clip(0, 1)[places]  # the von Mises CDF goes on round the circle

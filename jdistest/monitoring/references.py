"""What a stream is compared with. Each gives every draw an interval in [0, 1], within which a
random point is uniform and independent of the past, if nothing has changed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

import jax
import numpy as np
from jaxtyping import Float

from jdistest.core.checks import numeric, require, require_concrete
from jdistest.core.data import label_array
from jdistest.core.distributions import listed_probabilities
from jdistest.core.execution import AnyArray, xp
from jdistest.core.frozen import SUM_TOLERANCE, is_continuous
from jdistest.core.laws import read_law, wrap
from jdistest.core.points import Column, Points, read_columns
from jdistest.core.tables import in_memory, is_frame
from jdistest.monitoring.bets import REACH
from jdistest.regression.links import LINKS

SCORES = np.linspace(-REACH, REACH, 513)  # at which a continuous CDF is tabulated
Intervals = Float[AnyArray, "2 draws columns"]


class Reference(Protocol):
    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def has_text(self) -> list[bool]: ...

    def read(self, batch: Any) -> tuple[list[AnyArray], AnyArray | bool]:
        """Each column's values, and whether they are valid."""

    def place(self, columns: list[AnyArray]) -> tuple[Intervals, "Reference"]:
        """With the intervals comes the reference for the draws that follow."""


def read_reference(reference: Any, resolution: float) -> Reference:
    if is_continuous(reference := in_memory(reference)):
        return Quantiles.of(reference, resolution)
    if resolution:
        raise ValueError("resolution is for a continuous distribution; leave it out.")
    is_listed = isinstance(reference, Mapping) or any(
        hasattr(reference, k) for k in ("pmf", "log_prob")
    )
    if isinstance(reference, list | np.ndarray | jax.Array) and np.ndim(reference) == 1:
        values = np.asarray(reference)
        is_listed = (
            values.dtype.kind == "f"
            and values.min() >= 0
            and abs(values.sum() - 1) <= SUM_TOLERANCE
        )
    if not is_listed:
        return Ranks.of(reference)
    labels, mass, _ = listed_probabilities("reference", reference)
    return Listed(labels, np.cumsum(np.append(0, mass)))


def _numbered(count: int) -> tuple[str, ...]:
    return tuple(f"column {place}" for place in range(count)) if count > 1 else ("",)


def _as_rows(values: AnyArray, width: int) -> AnyArray:
    """A number is one draw, and so is a vector where there are several columns."""
    if values.ndim < 2 and (width == 1 or values.shape == (width,)):
        values = values.reshape(-1, width)
    if values.ndim != 2 or values.shape[1] != width:
        raise ValueError(
            f"batch has shape {values.shape}, but the reference has {width:,} "
            f"column{'s' * (width > 1)}; give a row for each draw."
        )
    return values


def _require_finite(values: AnyArray) -> AnyArray:
    message = "batch has the value {}; drop or fill the rows that are not finite."
    return xp.all(require(xp.isfinite(values), values, message.format))


@dataclass(frozen=True, eq=False)
class Quantiles:
    """A continuous distribution. A table serves any library's under ``jit``."""

    knots: Float[np.ndarray, "columns scores"]
    resolution: float
    turn: np.ndarray | None  # where the circle starts, for angles

    @classmethod
    def of(cls, reference: Any, resolution: float) -> "Quantiles":
        require_concrete("the reference cannot be traced; make the Monitor outside jit.", reference)
        with jax.core.eval_context():  # now, even inside a jit
            law = read_law("reference", reference, np.zeros(()))
            if len(law.shape) > 1:
                raise ValueError(
                    f"reference has shape {law.shape}; give one entry for each column."
                )
            wanted = LINKS["probit"].mean(SCORES).reshape(-1, *[1] * len(law.shape))
            # Bisection on the bits of a float, whose order is that of the numbers.
            low = np.full((len(SCORES), *law.shape), -(top := np.float64(1e38).view(np.int64)))
            high = np.full_like(low, top)
            for _ in range(64):
                middle = (low >> 1) + (high >> 1) + (low & high & 1)
                knots = np.copysign(abs(middle).view(np.float64), middle)
                with np.errstate(all="ignore"):
                    chances = np.asarray(law.cdf(knots))
                is_low = np.where(np.isnan(chances), knots < 0, chances < wanted)
                low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
        if not (abs(knots) < 1e37).all():
            raise ValueError(
                "reference has invalid parameters, or a CDF that does not reach 0 and 1."
            )
        is_angle = not np.array_equal(law.wrapped(far := knots + 100), far)
        return cls(
            knots.reshape(len(SCORES), -1).T, resolution, np.ravel(law.lower) if is_angle else None
        )

    @property
    def names(self) -> tuple[str, ...]:
        return _numbered(len(self.knots))

    @property
    def has_text(self) -> list[bool]:
        return [False] * len(self.knots)

    def read(self, batch: Any) -> tuple[list[AnyArray], AnyArray]:
        values = _as_rows(numeric("batch", batch).astype(float), len(self.knots))
        valid = _require_finite(values)
        return [*(values if self.turn is None else wrap(values, self.turn[None])).T], valid

    def place(self, columns: list[AnyArray]) -> tuple[Intervals, "Quantiles"]:
        def cdf(shift: float) -> AnyArray:
            scores = [
                xp.interp(x + shift, own, SCORES)
                for x, own in zip(columns, self.knots, strict=True)
            ]
            return LINKS["probit"].mean(xp.stack(scores, axis=1))

        return xp.stack([cdf(-self.resolution / 2), cdf(self.resolution / 2)]), self


@dataclass(frozen=True, eq=False)
class Listed:
    """A discrete distribution. A value that it does not list lies past all the others."""

    labels: np.ndarray
    cdf: Float[np.ndarray, "labels+1"]
    names = ("",)

    @property
    def has_text(self) -> list[bool]:
        return [self.labels.dtype.kind not in "iuf"]

    def read(self, batch: Any) -> tuple[list[AnyArray], AnyArray | bool]:
        """The place of each draw among the labels."""
        count = len(self.labels)
        if any(self.has_text):
            places = {label: place for place, label in enumerate(self.labels.tolist())}
            draws = _as_rows(label_array("batch", batch), 1)[:, 0].tolist()
            return [np.array([places.get(each, count) for each in draws], int)], True
        values, order = (
            _as_rows(numeric("batch", batch), 1)[:, 0].astype(float),
            np.argsort(self.labels),
        )
        known = self.labels[order].astype(float)
        nearest = xp.searchsorted((known[1:] + known[:-1]) / 2, values)
        is_known = abs(xp.take(known, nearest) - values) <= 1e-6 * xp.abs(values)
        return [xp.where(is_known, xp.take(order, nearest), count)], _require_finite(values)

    def place(self, columns: list[AnyArray]) -> tuple[Intervals, "Listed"]:
        ends = np.stack([self.cdf, np.append(self.cdf[1:], 1)])
        return xp.take(ends, columns[0], 1)[..., None], self


@dataclass(frozen=True, eq=False)
class Ranks:
    """A sample. Each draw is ranked among all earlier ones, which are kept in sorted runs of
    doubling lengths, so that adding one costs only a logarithm."""

    columns: tuple[Column, ...]
    is_named: bool
    dtypes: tuple[Any, ...]  # in which each column's values are compared
    may_lack: tuple[bool, ...]  # whether the sample had missing values
    runs: tuple[list[np.ndarray], ...]

    @classmethod
    def of(cls, sample: Any) -> "Ranks":
        sample = sample.array if isinstance(sample, Points) else sample
        require_concrete("a reference sample cannot be traced; use a distribution.", sample)
        values, columns, _ = read_columns("reference", sample, missing=True)
        with np.errstate(over="ignore"):  # rounded values then match in either precision
            is_short = [len(np.unique(x.astype("f4"))) == len(np.unique(x)) for x in values.T]
        dtypes = tuple(
            np.float32 if short and not c.is_time else float
            for short, c in zip(is_short, columns, strict=True)
        )
        empty = cls(
            columns, is_frame(sample), dtypes, tuple(np.isnan(each).any() for each in values.T), ()
        )
        return replace(empty, runs=([*map(np.sort, empty.read(sample)[0])],))

    @property
    def names(self) -> tuple[str, ...]:
        names = tuple(each.name for each in self.columns)
        return names if self.is_named else _numbered(len(names))

    @property
    def has_text(self) -> list[bool]:
        return [each.levels is not None for each in self.columns]

    def read(self, batch: Any) -> tuple[list[AnyArray], bool]:
        batch = in_memory(batch)
        require_concrete("a Monitor of a sample cannot be traced; use a distribution.", batch)
        if self.is_named and is_frame(batch):
            if lacking := {*self.names} - {*map(str, batch.columns)}:
                raise ValueError(
                    f"batch lacks the columns {sorted(lacking)}; give it the reference's."
                )
            parts = [batch[{str(k): k for k in batch.columns}[name]] for name in self.names]
        else:
            parts = [*_as_rows(np.asarray(batch), len(self.columns)).T]
        return [self._comparable(*each) for each in enumerate(parts)], True

    def _comparable(self, place: int, part: Any) -> np.ndarray:
        """Text is ranked in the alphabet's order, which the data cannot affect. A missing value
        comes first."""
        if not len(part):
            return np.zeros(0)
        known, name = (
            self.columns[place],
            f"batch[{self.names[place]!r}]" if self.is_named else "batch",
        )
        values, (column,), _ = read_columns(name, part, missing=self.may_lack[place])
        is_missing = np.isnan(values := np.asarray(values)[:, 0])
        kinds = ((each.levels is None, each.is_date) for each in (known, column))
        if len({*kinds}) > 1 and not is_missing.all():
            raise ValueError(f"{name} holds another kind of value than the reference; convert it.")
        if known.levels is None:
            return np.where(is_missing, -np.inf, values + (column.origin - known.origin)).astype(
                self.dtypes[place]
            )
        labels = ["", *(f"+{each}" for each in (column.levels.tolist() if column.levels else ()))]
        return np.array(labels)[np.where(is_missing, 0, values + 1).astype(int)]

    def place(self, columns: list[Any]) -> tuple[Intervals, "Ranks"]:
        count, ends = len(columns[0]), []
        for place, values in enumerate(columns):
            codes = np.unique(values, return_inverse=True)[1]
            is_earlier = np.tri(count, k=-1, dtype=bool)
            ends.append(
                [
                    sum(xp.searchsorted(run[place], values, side) for run in self.runs)
                    + (is_earlier & (codes[None] < codes[:, None] + step)).sum(axis=1)
                    + step
                    for step, side in enumerate(("left", "right"))
                ]
            )
        totals = sum(len(run[0]) for run in self.runs) + 1 + np.arange(count)
        runs = [*self.runs, [*map(np.sort, columns)]]
        while runs[1:] and len(runs[-2][0]) < 2 * len(runs[-1][0]):
            runs[-2:] = [
                [
                    np.sort(np.concatenate(pair), stable=True)
                    for pair in zip(*runs[-2:], strict=True)
                ]
            ]
        return np.moveaxis(np.array(ends) / totals, 0, -1), replace(self, runs=tuple(runs))

"""Read two tables of measurements, and give their columns coordinates in bounded memory."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jdistest.core.checks import numeric
from jdistest.core.data import Counts, encode
from jdistest.core.domains import common_batch
from jdistest.core.execution import AnyArray, to_numpy, xp
from jdistest.core.numerics import as_float, epsilon, float_dtype
from jdistest.core.points import Column, Columns, Points, read_columns, recentred
from jdistest.core.precision import matched
from jdistest.core.sorting import take_along
from jdistest.core.tables import is_frame
from jdistest.kernels.basis import positions_and_scores
from jdistest.two_sample.order import have_order

LEAST_ROWS, MAX_COLUMNS = 3, 20_000
CHUNK_CELLS = 2**21  # columns are worked on a few at a time
HUGE_CELLS = 2**26  # so many scores are kept in 16 bits; any rounding gives a valid test
# A data set fills a CPU's block: batched factorisations, run side by side, can deadlock its pool.
LEAST_CELLS = 2**18


class Frame(Protocol):
    """A pandas or Polars data frame."""

    @property
    def columns(self) -> Any: ...


def read_table(name: str, data: Any, *, missing: bool = True) -> Columns:
    """``Points``, a data frame, or bare samples, whose last axis is the draws."""
    if isinstance(data, Counts | Mapping):
        raise ValueError(
            f"{name} holds counts, which cannot be set beside measurements; pass its draws, as "
            "with numpy.repeat."
        )
    if isinstance(data, Points):
        data = data.array
    elif not is_frame(data) and np.ndim(data) > 1:
        data = numeric(name, data)
        if not np.issubdtype(data.dtype, np.integer) and data.dtype != bool:
            raise ValueError(
                f"{name} holds fractional numbers in the shape {data.shape}, which can mean two "
                f"things. For vectors of {data.shape[-1]:,} measurements, pass jdistest.Points("
                f"{name}); for separate data sets of {data.shape[-1]:,} draws, jdistest.Points("
                f"{name}[..., None]). If the values are labels, pass them as integers."
            )
        data = data[..., None]
    table = read_columns(name, data := to_numpy(data), batch=True, missing=missing)
    if len(table.columns) > MAX_COLUMNS:
        raise ValueError(
            f"{name} has {len(table.columns):,} columns, over the limit of {MAX_COLUMNS:,}; test a "
            "part of them, or if they are the observations, transpose it."
        )
    if isinstance(data, np.ndarray | jax.Array) and jnp.issubdtype(data.dtype, jnp.floating):
        table = table._replace(values=data.reshape(table.values.shape))  # in its own precision
    return table


def read_samples(data: Any, other: Any, *, missing: bool = True) -> list[Columns]:
    """Two tables with the same columns, in one order and precision, and with one set of levels."""
    first, second = (read_table(*x, missing=missing) for x in [("data", data), ("other", other)])
    names = [[each.name for each in table.columns] for table in (first, second)]
    both_named = all(
        is_frame(each.array if isinstance(each, Points) else each) for each in (data, other)
    )
    if both_named and set(names[0]) != set(names[1]):
        odd = sorted(set(names[0]) ^ set(names[1]))
        raise ValueError(f"only one of data and other has the columns {odd}; give both the same.")
    if len(names[0]) != len(names[1]):
        raise ValueError(
            f"data has {len(names[0]):,} columns but other has {len(names[1]):,}; make them equal."
        )
    if both_named and names[0] != names[1]:
        order = [names[1].index(name) for name in names[0]]
        reordered = tuple(second.columns[place] for place in order)
        second = second._replace(values=second.values[:, order], columns=reordered)

    pairs = enumerate(zip(first.columns, second.columns, strict=True))
    columns = [_merged(place, *pair, first.values, second.values) for place, pair in pairs]
    if names[0] == ["data"] and not both_named:
        columns[0] = columns[0]._replace(name="value")
    coarse = max((first.values, second.values), key=epsilon).dtype
    return [
        table._replace(values=_rounded(table.values, coarse), columns=tuple(columns))
        for table in (first, second)
    ]


def _merged(place: int, left: Column, right: Column, first: AnyArray, second: AnyArray) -> Column:
    """One column for both tables, whose values are changed to suit it."""
    if _kind(left) != _kind(right):
        for values, column in [(first, right), (second, left)]:
            if np.isnan(values[:, place]).all():
                return column
        raise ValueError(
            f"{left.name!r} holds {_kind(left)} in data and {_kind(right)} in other; "
            "convert one of them."
        )
    if left.origin != right.origin:
        np.asarray(second)[:, place] += right.origin - left.origin
    if not (left.levels and right.levels):
        return left
    order = _common_order(*(x.tolist() for x in (left.levels, right.levels) if x.is_ordered))
    levels, codes = encode(left.levels.values, right.levels.values, order=order)
    for values, new in zip(map(np.asarray, (first, second)), codes, strict=True):
        is_present = ~np.isnan(values[:, place])
        values[is_present, place] = new[values[is_present, place].astype(int)]
    return left._replace(levels=levels)


def _common_order(*orders: list[Any]) -> list[Any] | None:
    """An order of all the levels that agrees with each of these, if there is one."""
    sorter = TopologicalSorter({level: [] for order in orders for level in order})
    for earlier, later in (pair for order in orders for pair in pairwise(order)):
        sorter.add(later, earlier)
    with suppress(CycleError):
        return list(sorter.static_order())
    return None


def _kind(column: Column) -> str:
    return "labels" if column.levels else "dates" if column.is_date else "numbers"


def _rounded(values: AnyArray, dtype: np.dtype) -> AnyArray:
    """To this precision, where it has room for them."""
    if values.dtype == dtype:
        return values
    with np.errstate(over="ignore"):
        rounded = values.astype(dtype).astype(values.dtype)
    return xp.where(xp.isinf(rounded), values, rounded)


def broadcast(tables: list[Columns], names: str) -> tuple[list[Columns], AnyArray]:
    """The tables with common leading axes and 32 bits at least, and which data sets are valid."""
    batch = common_batch([table.values.shape[:-2] for table in tables], names)
    valid = xp.broadcast_to(tables[0].valid & tables[1].valid, batch)
    wide = (x.values if x.values.itemsize > 2 else x.values.astype(np.float32) for x in tables)
    values = (xp.broadcast_to(each, batch + each.shape[-2:]) for each in wide)
    return [table._replace(values=next(values)) for table in tables], valid


def settled(*tables: Columns) -> list[Columns]:
    """For the default views: with matching numbers made equal, and far origins taken off."""
    pairs = zip(tables, matched([table.values for table in tables]), strict=True)
    return recentred(*(table._replace(values=values) for table, values in pairs))


class Layout(NamedTuple):
    """What a test compiles for, beside the tables' shapes."""

    levels: tuple[int, ...]  # of each column; none if its values have an order
    gaps: tuple[int, ...]  # the columns that have missing values

    @classmethod
    def of(cls, *tables: Columns) -> "Layout":
        levels = (() if have_order(each.levels) else each.levels for each in tables[0].columns)
        known = (each.values for each in tables if isinstance(each.values, np.ndarray))
        sums = (values.sum(axis=tuple(range(values.ndim - 1))) for values in known)
        gaps = {int(column) for each in sums for column in np.flatnonzero(np.isnan(each))}
        return cls(tuple(len(each or ()) for each in levels), tuple(sorted(gaps)))

    @property
    def is_factor(self) -> tuple[bool, ...]:
        return tuple(map(bool, self.levels))

    def are_missing(self, tables: list[AnyArray]) -> Float[AnyArray, "rows gaps"]:
        """1 or 0, for the pooled rows."""
        gaps = [xp.isnan(table[:, np.array(self.gaps, int)]) for table in tables]
        return xp.concatenate(gaps).astype(float)


def crowded(columns: tuple[Column, ...], most: int) -> list[str]:
    """A sentence on the factors that have more levels than their views resolve."""
    names = [x.name for x in columns if not have_order(x.levels) and len(x.levels or ()) > most]
    listing = ", ".join(names[:3]) + " and others" * (len(names) > 3)
    advice = "; for a finer look, test one column of labels by itself"
    return [f"Among the many levels of {listing}, only gross patterns were sought{advice}."] * bool(
        names
    )


def require_rows(count: int, names: str) -> None:
    if count < LEAST_ROWS:
        raise ValueError(f"{names} have {count} rows; at least {LEAST_ROWS} are needed.")


def by_columns(function: Callable[[slice], Any], n_rows: int, n_columns: int) -> Any:
    """``function`` of a few columns at a time, with its arrays joined along their first axis."""
    step = max(1, CHUNK_CELLS // n_rows)
    parts = [function(slice(start, start + step)) for start in range(0, n_columns, step)]
    return jax.tree.map(lambda *leaves: xp.concatenate(leaves), *parts) if parts[1:] else parts[0]


def row_sums(function: Callable[[AnyArray, slice], AnyArray], table: AnyArray) -> AnyArray:
    """The total of ``function(some columns, which)``, which gives a number for each row."""
    parts = by_columns(lambda at: function(table[:, at].astype(float), at)[None], *table.shape)
    return parts.sum(axis=0)


def excess_kurtosis(directions: AnyArray, axis: int) -> AnyArray:
    """Of directions of unit length. It is large if a few rows make one, as at a rare level."""
    return xp.maximum(directions.shape[axis] * xp.square(xp.square(directions)).sum(axis) - 3, 0)


def damping(kurtosis: AnyArray) -> AnyArray:
    """A factor for scores with this excess kurtosis, whose tails would drown all the others."""
    return (1 + kurtosis) ** -0.25


def coordinates(
    tables: list[AnyArray], layout: Layout, *, positions: bool
) -> tuple[AnyArray | None, AnyArray]:
    """The positions, if wanted, and the scores of the tables' pooled rows, each ``(n, d)``.
    A missing value stands at its column's median."""
    n, d, is_factor = sum(map(len, tables)), len(layout.levels), layout.is_factor
    is_huge = n * d > HUGE_CELLS and not positions and isinstance(tables[0], np.ndarray)
    dtype = np.float16 if is_huge else float_dtype()

    def of(columns: slice) -> tuple[AnyArray | None, AnyArray]:
        pooled = xp.concatenate([table[:, columns].astype(float) for table in tables])
        if layout.gaps:
            gaps, ascending = xp.isnan(pooled), xp.sort(pooled.T)
            medians = take_along(ascending, (~gaps).sum(axis=0)[:, None] // 2).T
            pooled = xp.where(gaps, xp.nan_to_num(medians), pooled)
        position, score = xp.split(positions_and_scores(pooled, is_factor[columns]).T, 2)
        return as_float(position) if positions else None, score.astype(dtype)

    return jax.tree.map(xp.transpose, by_columns(of, n, d))

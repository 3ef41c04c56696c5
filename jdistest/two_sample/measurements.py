"""Read two tables of measurements, and give their columns coordinates in bounded memory."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import jax
import numpy as np

from jdistest.core.checks import numeric
from jdistest.core.data import Counts, Labels, factorize
from jdistest.core.domains import common_batch
from jdistest.core.execution import AnyArray, to_numpy, xp
from jdistest.core.numerics import as_float, float_dtype
from jdistest.core.points import Column, Columns, Points, read_columns
from jdistest.core.tables import is_frame
from jdistest.kernels.basis import positions_and_scores

LEAST_ROWS = 3
CHUNK_CELLS = 2**21  # columns are worked on a few at a time
HUGE_CELLS = 2**26  # so many scores are kept in 16 bits; any rounding gives a valid test
MAX_DETAILED = 64  # columns; of more, each shows only its location and spread
# A data set fills a CPU's block: batched factorisations, run side by side, can deadlock its pool.
LEAST_CELLS = 2**18


class Frame(Protocol):
    """A pandas or Polars data frame."""

    @property
    def columns(self) -> Any: ...


def read_table(name: str, data: Any) -> Columns:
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
    table = read_columns(name, data := to_numpy(data), batch=True)
    if isinstance(data, np.ndarray) and data.dtype == np.float32:  # a large one needs no copy
        table = table._replace(values=np.asarray(data).reshape(table.values.shape))
    return table


def read_samples(data: Any, other: Any) -> list[Columns]:
    """Two tables with the same columns, in one order and with one set of levels."""
    first, second = read_table("data", data), read_table("other", other)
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
        columns = tuple(second.columns[place] for place in order)
        second = second._replace(values=second.values[:, order], columns=columns)

    merged = list(first.columns)
    if names[0] == ["data"] and not both_named:
        merged[0] = merged[0]._replace(name="value")
    for place, (left, right) in enumerate(zip(first.columns, second.columns, strict=True)):
        if _kind(left) != _kind(right):
            raise ValueError(
                f"{left.name!r} holds {_kind(left)} in data and {_kind(right)} in other; "
                "convert one of them."
            )
        if left.levels and right.levels:
            levels, codes = factorize(left.levels.values, right.levels.values)
            merged[place] = merged[place]._replace(levels=Labels(levels))
            for table, new in zip((first, second), codes, strict=True):
                table.values[:, place] = new[table.values[:, place].astype(int)]
    return [table._replace(columns=tuple(merged)) for table in (first, second)]


def _kind(column: Column) -> str:
    return "labels" if column.levels else "dates" if column.is_date else "numbers"


def broadcast(tables: list[Columns], names: str) -> tuple[list[AnyArray], AnyArray]:
    """The tables' values with common leading axes, and which data sets are valid."""
    batch = common_batch([table.values.shape[:-2] for table in tables], names)
    values = [xp.broadcast_to(each.values, batch + each.values.shape[-2:]) for each in tables]
    return values, xp.broadcast_to(tables[0].valid & tables[1].valid, batch)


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
    tables: list[AnyArray], is_factor: tuple[bool, ...], *, positions: bool
) -> tuple[AnyArray | None, AnyArray]:
    """The positions, if wanted, and the scores of the tables' pooled rows, each ``(n, d)``."""
    n, d = sum(map(len, tables)), len(is_factor)
    is_huge = n * d > HUGE_CELLS and not positions and isinstance(tables[0], np.ndarray)
    dtype = np.float16 if is_huge else float_dtype()

    def of(columns: slice) -> tuple[AnyArray | None, AnyArray]:
        pooled = xp.concatenate([table[:, columns].astype(float) for table in tables])
        position, score = xp.split(positions_and_scores(pooled, is_factor[columns]).T, 2)
        return as_float(position) if positions else None, score.astype(dtype)

    return jax.tree.map(xp.transpose, by_columns(of, n, d))

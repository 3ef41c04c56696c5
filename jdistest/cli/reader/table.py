"""A user's table: columns by name, faults by row and column, and an account of dropped rows."""

import shutil
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple

import polars as pl

from jdistest.cli.reader import cells
from jdistest.cli.reader.formats import open_grid
from jdistest.cli.reader.header import HEAD_ROWS, position
from jdistest.cli.reader.totals import total_among_counts, total_below

MAX_ROWS = 50_000_000
FEW_CELLS = 10**6  # a table this small is read whole to look for totals
BLANK = ["", "```"]  # a table pasted from Markdown ends with its fence


class Reading(NamedTuple):
    """The user's answers to what a file leaves ambiguous."""

    sheet: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    encoding: str | None = None
    no_totals: bool = False


@contextmanager
def readable(is_open: bool) -> Iterator[None]:
    """Turn a library's failure to read a file into a ``ValueError``."""
    try:
        yield
    except UnicodeError:
        raise ValueError("it is not text in one encoding; save it as CSV in UTF-8.") from None
    except Exception as error:  # while opening, each format's library raises its own kinds
        is_ours = is_open and not isinstance(error, pl.exceptions.PolarsError)
        if is_ours or isinstance(error, ValueError) or getattr(error, "errno", None):
            raise
        cause = str(error).partition("\n")[0][:200]
        raise ValueError(f"it cannot be read ({cause}); save it again.") from None


class Table:
    """The table that has the wanted columns. They are read one at a time, so memory does not grow
    with the unused ones."""

    def __init__(self, path: Path, wanted: Sequence[str], reading: Reading) -> None:
        scratch = mkdtemp()
        weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
        grid = open_grid(path, wanted, reading.sheet, reading.encoding, Path(scratch, "csv"))
        self.names, self.encoding = grid.header.names, grid.encoding
        self._grid, self._reading, self._schema = grid, reading, grid.cells.collect_schema()
        if (count := _collect(grid.cells.select(pl.len())).item()) > MAX_ROWS:
            raise ValueError(f"it has {count:,} rows, over the limit of {MAX_ROWS:,}.")
        typed = [key for key, dtype in self._schema.items() if dtype == pl.String]
        filled = [~pl.col(key).str.strip_chars().fill_null("").is_in(BLANK) for key in typed]
        if len(typed) < len(self._schema):  # Parquet has no blank rows, only missing values
            filled = [pl.int_range(pl.len()) >= 0]
        # Files that were joined end to end repeat their header.
        named = [pl.col(str(i)).eq_missing(name) for i, name in enumerate(self.names) if name]
        repeats = pl.all_horizontal(named) if grid.separator and named[1:] else pl.lit(False)
        flags = _collect(grid.cells.select(a=pl.any_horizontal(filled) & ~repeats, b=filled[-1]))
        self.rows, overlong = flags["a"].arg_true(), flags["b"]
        if self.rows.is_empty():
            raise ValueError("there are no rows below the header.")
        if grid.separator and (overlong := overlong.gather(self.rows)).any():
            raise ValueError(
                f"row {self._row_number(overlong)} has more cells than the header; "
                f"put quotes around any value that contains {grid.separator!r}."
            )
        self.head = _collect(grid.cells.head(HEAD_ROWS).select(map(self._cell, typed)))
        self._likely = cells.likely_decimal(self.head, grid.separator)

    def labels(self, name: str, *, listed: Collection[Any] | None = None) -> pl.Series:
        """Labels, null where missing. If there is a list, one such as "10+" must be ``listed``, or
        it would be impossible; and one that is listed is never missing."""
        labels = self.typed(name, listed)
        words = set(cells.missing_words(labels, self._reading.date_format)).difference(listed or ())
        return labels.set(labels.is_in(list(words)), None) if words else labels

    def typed(self, name: str, listed: Collection[Any] | None = None) -> pl.Series:
        """Labels of which only the empty ones are missing."""
        return self._read(name, cells.to_labels, self._reading.decimal or self._likely, listed)

    def numbers(self, name: str) -> pl.Series:
        return self._read(name, cells.to_numbers, self._reading.decimal, self._likely)

    def values(self, name: str) -> pl.Series:
        reading = self._reading
        return self._read(name, cells.to_values, reading.date_format, reading.decimal, self._likely)

    def counts(self, name: str, *, signed: bool = False) -> pl.Series:
        """Whole numbers, from 0 up unless ``signed``."""
        likely = None if self._grid.separator else "."
        return self._read(name, cells.to_counts, self._reading.decimal, likely, signed)

    def complete(
        self,
        columns: list[pl.Series],
        counts: pl.Series | None = None,
        optional: Collection[str] = (),
    ) -> pl.DataFrame:
        """The rows in which only ``optional`` columns are missing, with the counts last. Totals
        are refused."""
        if not self._reading.no_totals and (total := self._total(columns, counts)).any():
            raise ValueError(
                f"row {self._row_number(total)} looks like totals, as it adds up the other rows. "
                "If so, delete every such row; if it is data, pass --no-totals."
            )
        every = {str(i): x for i, x in enumerate(columns if counts is None else [*columns, counts])}
        frame = pl.DataFrame(every).drop_nulls([k for k in every if every[k].name not in optional])
        if frame.is_empty():
            raise ValueError(f"every row has a missing value: {self.gaps([*every.values()])}.")
        return frame

    def gaps(self, columns: list[pl.Series]) -> str:
        """Which of these columns have missing values, written how, and where."""
        found = []
        for name, missing in {c.name: c.is_null() for c in columns if c.has_nulls()}.items():
            typed = self._read(name, pl.Series.filter, missing).cast(pl.String).fill_null("empty")
            cause, first = " or ".join(typed.unique().sort()), self._row_number(missing)
            found.append(f"{name!r} is {cause} in {len(typed):,} (first in row {first})")
        return "; ".join(found)

    def row_numbers(self) -> pl.Series:
        """As a spreadsheet would number them."""
        return self._grid.header.row + 2 + self.rows

    def _row_number(self, marked: pl.Series) -> int:
        return self.row_numbers().filter(marked)[0]

    def _total(self, columns: list[pl.Series], counts: pl.Series | None) -> pl.Series:
        if counts is not None:
            return total_among_counts(columns, counts)
        numbers = [column for column in columns if column.dtype.is_numeric()]
        if not numbers and 0 < len(self.rows) * self.head.width <= FEW_CELLS:
            every = (self._cell(key).cast(float, strict=False) for key in self.head.columns)
            numbers = _collect(self._grid.cells.select(every))[self.rows].get_columns()
        return total_below(numbers)

    def _read(self, name: str, convert: Callable[..., Any], *options: Any) -> pl.Series:
        index = position(self.names, name)
        column = _collect(self._grid.cells.select(self._cell(str(index)))).to_series()
        column = column if len(column) == len(self.rows) else column.gather(self.rows)
        try:
            if not self._grid.separator and column.dtype == pl.String:
                advice = "was never computed; open the workbook in a spreadsheet and save it."
                cells.refuse(column, column == cells.UNCOMPUTED, advice)
            return convert(column, *options).alias(name)
        except cells.BadCell as bad:
            where = f"row {self._row_number(bad.args[1])}, column {self.names[index]!r}"
            raise ValueError(f"{where}: {bad.args[0]}") from None

    def _cell(self, key: str) -> pl.Expr:
        if self._schema[key].is_numeric():
            return pl.col(key).fill_nan(None) if self._schema[key].is_float() else pl.col(key)
        text = pl.col(key).cast(pl.String).str.strip_chars()
        return pl.when(text != "").then(text).alias(key)


def _collect(frame: pl.LazyFrame) -> pl.DataFrame:
    return frame.collect(engine="streaming")

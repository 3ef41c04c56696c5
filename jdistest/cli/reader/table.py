"""A user's table: columns by name, faults by row and column, and a count of dropped rows."""

import csv
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, NoReturn

import polars as pl

from jdistest.cli.reader import cells
from jdistest.cli.reader.formats import Grid, open_grid
from jdistest.cli.reader.header import HEAD_ROWS, position

MAX_ROWS = 50_000_000
FOOTNOTES = 10  # rows
BLANK = ["", "```"]  # a table pasted from Markdown ends with its fence
TOTALS = r"(?i)^((grand |sub-?)?totals?|sum|gesamt|summe):?$"
MARGINS = TOTALS + "|^all$"  # pandas' word, which is also an ordinary label


@dataclass(frozen=True)
class Reading:
    """The user's answers to what a file leaves ambiguous."""

    sheet: str | None = None
    decimal: str | None = None
    date_format: str | None = None


@contextmanager
def open_table(
    path: Path, wanted: Sequence[str], reading: Reading, pipes: dict[Path, IO[bytes]]
) -> Iterator["Table"]:
    """Open the table that has the wanted columns. Errors inside the block name the file."""
    name = "standard input" if str(path) == "-" else path
    if reading.decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be . or , but is {reading.decimal!r}.")
    sheet = reading.sheet
    if "#" in path.name and not path.exists():
        book, _, sheet = path.name.rpartition("#")
        path = path.with_name(book)
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        try:
            yield Table(open_grid(path, wanted, sheet, Path(scratch), pipes), reading)
        except (pl.exceptions.PolarsError, csv.Error) as error:
            cause = str(error).partition("\n")[0][:200]
            advice = "Look for an unmatched quote, or save the file again."
            raise ValueError(f"{name} cannot be read ({cause}). {advice}") from None
        except UnicodeError:
            raise ValueError(f"{name} mixes text encodings; save it as UTF-8.") from None
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None


class Table:
    """Columns are read one at a time, so memory does not grow with the unused ones."""

    def __init__(self, grid: Grid, reading: Reading) -> None:
        self.names = grid.header.names
        self.dropped = 0
        self._grid, self._reading = grid, reading
        self._schema = grid.cells.collect_schema()
        if (count := _collect(grid.cells.select(pl.len())).item()) > MAX_ROWS:
            raise ValueError(f"it has {count:,} rows, over the limit of {MAX_ROWS:,}.")
        typed = [key for key, dtype in self._schema.items() if dtype == pl.String]
        filled = [~pl.col(key).str.strip_chars().fill_null("").is_in(BLANK) for key in typed]
        if len(typed) < len(self._schema):  # Parquet has no blank rows, only missing values
            filled = [pl.int_range(pl.len()) >= 0]
        is_data = pl.any_horizontal(filled) & ~self._repeats_header()
        flags = _collect(grid.cells.select(any=is_data, last=filled[-1]))
        self._rows = flags["any"].arg_true()
        if self._rows.is_empty():
            raise ValueError("there are no rows below the header.")
        if grid.separator and (overlong := flags["last"].gather(self._rows)).any():
            raise ValueError(
                f"row {self._row_number(overlong.arg_true()[0])} has more cells than the header; "
                f"put quotes around any value that contains {grid.separator!r}."
            )
        self._typed = typed
        self._refuse_last_totals()

    def labels(self, name: str, *, listed: Collection[Any] | None = None) -> pl.Series:
        """Labels as typed. One such as "10+" must be ``listed``, or it would be impossible."""

        def convert(text: pl.Series) -> pl.Series:
            labels = cells.to_labels(text)
            if listed is not None:
                texts = pl.Series(
                    [each for each in listed if isinstance(each, str)], dtype=pl.String
                )
                cells.refuse_ranges(labels, ~labels.is_in(texts.implode()))
            return labels

        return self._convert(name, convert)

    def numbers(self, name: str) -> pl.Series:
        return self._convert(name, lambda text: self._to_numbers(text, self._likely_decimal()))

    def values(self, name: str) -> pl.Series:
        """Dates, numbers or labels, whichever most of the cells are."""
        dates = self._convert(name, lambda text: cells.to_dates(text, self._reading.date_format))
        if dates is not None:
            return dates
        return self.numbers(name) if self._convert(name, cells.are_numbers) else self.labels(name)

    def counts(self, name: str, *, signed: bool = False) -> pl.Series:
        """Whole numbers, from 0 up unless ``signed``."""

        def convert(text: pl.Series) -> pl.Series:
            numbers = self._to_numbers(text, None if self._grid.separator else ".")
            cells.refuse(text, numbers != numbers.floor(), "is not a whole number.")
            cells.refuse(text, (numbers < 0) & (not signed), "is negative, so it is no count.")
            cells.refuse(text, numbers.abs() > 2**53, "is over the limit of 2**53.")
            return numbers.cast(pl.Int64)

        return self._convert(name, convert)

    def frequencies(self, name: str) -> pl.Series:
        """A frequency table's counts. Rows of totals are refused wherever they stand."""
        counts = self.counts(name)
        weights = counts.cast(pl.Float64)
        marks = [self._cell(key).str.contains(MARGINS).fill_null(False) for key in self._typed]
        for is_margin in _collect(self._grid.cells.select(marks)) if marks else ():
            is_margin = is_margin.gather(self._rows)
            if 2 * weights.filter(is_margin).sum() == weights.sum() > 0:
                self._refuse_totals(is_margin.arg_true()[0])
        return counts

    def is_prose(self, name: str) -> bool:
        """Whether no cell even resembles a number, as in a column of remarks."""
        return not self.labels(name).str.contains(r"^\W*\d").any()

    def complete(self, *columns: pl.Series) -> pl.DataFrame:
        """The rows in which none of the columns is missing."""
        frame = pl.DataFrame({str(i): column for i, column in enumerate(columns)}).drop_nulls()
        self.dropped = len(self._rows) - len(frame)
        if frame.is_empty():
            raise ValueError("every row has a missing value in the chosen columns.")
        return frame

    def _likely_decimal(self) -> str | None:
        """The mark that the kind of file suggests, unless its first rows show the other."""
        likely, other = (",", ".") if self._grid.separator == ";" else (".", ",")
        head = self._grid.cells.head(HEAD_ROWS).select(map(self._cell, self._typed))
        contradicted = any(cells.shows_decimal_mark(each, other) for each in _collect(head))
        return None if contradicted else likely

    def _repeats_header(self) -> pl.Expr:
        """Marks the further headers of files that were joined end to end."""
        named = [pl.col(str(i)).eq_missing(name) for i, name in enumerate(self.names) if name]
        return pl.all_horizontal(named) if self._grid.separator and named[1:] else pl.lit(False)

    def _to_numbers(self, text: pl.Series, likely: str | None) -> pl.Series:
        return cells.to_numbers(text, self._reading.decimal, likely)

    def _convert(self, name: str, convert: Callable[[pl.Series], Any]) -> Any:
        index = position(self.names, name)
        try:
            return convert(self._column(str(index)))
        except cells.BadCell as bad:
            where = f"row {self._row_number(bad.index)}, column {self.names[index]!r}"
            raise ValueError(f"{where}: {bad}") from None

    def _cell(self, key: str) -> pl.Expr:
        if self._schema[key].is_numeric():
            return pl.col(key).fill_nan(None) if self._schema[key].is_float() else pl.col(key)
        text = pl.col(key).cast(pl.String).str.strip_chars()
        return pl.when(text != "").then(text).alias(key)

    def _column(self, key: str) -> pl.Series:
        column = _collect(self._grid.cells.select(self._cell(key))).to_series()
        return column if len(column) == len(self._rows) else column.gather(self._rows)

    def _row_number(self, index: int) -> int:
        """The row as a spreadsheet would number it."""
        return self._grid.header.row + 2 + self._rows[index]

    def _refuse_last_totals(self) -> None:
        """Refuse a last row, footnotes aside, with a word such as Total that no other row has."""
        if len(self.names) == 1 or not self._typed:
            return
        first = max(len(self._rows) - FOOTNOTES - 1, 0)
        tail = self._grid.cells.slice(self._rows[first]).select(map(self._cell, self._typed))
        rows = _collect(tail)[self._rows[first:] - self._rows[first]].rows(named=True)
        for index, row in reversed([*enumerate(rows, first)]):
            words = {key: word for key, word in row.items() if word}
            for key, word in words.items():
                if re.match(TOTALS, word) and (self._column(key) == word).sum() == 1:
                    self._refuse_totals(index)
            if len(words) > 1 or self._grid.header.row < 0:
                return

    def _refuse_totals(self, index: int) -> NoReturn:
        raise ValueError(
            f"row {self._row_number(index)} looks like totals, not data; delete such rows, or "
            "change the label if they are data."
        )


def _collect(frame: pl.LazyFrame) -> pl.DataFrame:
    return frame.collect(engine="streaming")

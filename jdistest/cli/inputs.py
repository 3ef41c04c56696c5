"""From the command's files to the library's data and distributions."""

import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any

import numpy as np
import polars as pl

from jdistest.cli.distributions import SCIPY_CALL, from_call, from_table, is_prose, scipy_family
from jdistest.cli.labels import (
    are_measurements,
    as_label,
    label_array,
    near_twins,
    require_few_labels,
    require_one_spelling,
)
from jdistest.cli.reader.formats import MAX_BYTES
from jdistest.cli.reader.table import MAX_ROWS, Reading, Table, readable

MAX_COMPANIONS = 20  # columns searched for the other half of a frequency table


class Inputs:
    """Reads a command's files, and remembers what its output should say about them."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.rows_used = 0
        self.rows_dropped = 0
        self.dropped: list[str] = []  # which rows and why, a sentence for each sample
        self.notes: list[str] = []
        self._texts: list[pl.Series] = []  # the column names and the labels that were read
        self._pipes: dict[Path, IO[bytes]] = {}
        self._last: dict[Any, Table] = {}  # a command may look at a table before it reads it

    def tally(
        self,
        path: Path,
        column: str,
        count_column: str | None,
        read: Callable[[Table, str], pl.Series] = Table.labels,
    ) -> dict[Any, int]:
        """How often each value occurs, whether the file lists observations or frequencies."""
        return self.tallies(path, [(column, count_column)], read)[0]

    def tallies(
        self,
        path: Path,
        samples: list[tuple[str, str | None]],
        read: Callable[[Table, str], pl.Series] = Table.labels,
    ) -> list[dict[Any, int]]:
        """A tally for each pair of a column and its counts."""
        wanted = [name for sample in samples for name in sample if name is not None]
        with self._open(path, wanted) as table:
            return [self._tally(table, read(table, name), name, counts) for name, counts in samples]

    def _tally(
        self, table: Table, values: pl.Series, column: str, count_column: str | None
    ) -> dict[Any, int]:
        rows = self._complete(table, [values], count_column)
        weight = pl.col("1").cast(pl.Float64).sum() if count_column else pl.len()
        totals = rows.group_by("0").agg(weight).sort("0")
        require_few_labels(len(totals), column)
        if not count_column and len(totals) == len(rows) > 1 and len(table.names) > 1:
            self.notes.append(
                f"Each value of {column!r} occurs once. If this is a frequency table, "
                "name its counts with --count-column."
            )
        return {as_label(str(value)): int(count) for value, count in totals.iter_rows()}

    def require_observations(self, path: Path, column: str) -> None:
        """Ask about a table of names and abundances, if ``column`` is one of those two."""

        def holds(table: Table, name: str) -> str | None:
            with suppress(ValueError):
                if is_prose(table, name):
                    names = table.labels(name).drop_nulls()
                    fills_it = 2 * len(names) > len(table.rows)  # unlike a stray remark
                    return "names" if fills_it and names.is_unique().all() else None
                counts = table.counts(name).drop_nulls()
                return None if (counts.diff()[1:] == 1).all() else "counts"  # not row numbers
            return None

        with self._open(path, [column]) as table:
            if len(table.rows) < 2 or not (own := holds(table, column)):
                return
            for name in table.names[:MAX_COMPANIONS]:
                if name != column and (other := holds(table, name)) not in (None, own):
                    roles = {own: column, other: name}
                    raise ValueError(
                        f"is {roles['counts']!r} how often each {roles['names']!r} was seen? If "
                        f"so, pass --column {roles['names']!r} --count-column {roles['counts']!r}. "
                        "If each row is one observation, pass --observations."
                    )

    def tally_numbers(
        self, path: Path, column: str, count_column: str | None, *, signed: bool = False
    ) -> dict[int, int]:
        """A tally of whole numbers, from 0 up unless ``signed``."""
        return self.tally(path, column, count_column, partial(Table.counts, signed=signed))

    def tally_against(
        self, path: Path, column: str, count_column: str | None, distributions: Collection[Any]
    ) -> Any:
        """Data to compare with distributions: a tally of labels for tables and of whole numbers for
        SciPy's, or an array of measurements if any is continuous."""
        if any(hasattr(each, "pdf") for each in distributions):
            rows = self.columns(path, [column], numeric=[column], count_column=count_column)
            return rows[column].to_numpy()
        if not all(isinstance(each, dict) for each in distributions):
            return self.tally_numbers(path, column, count_column, signed=True)
        listed = {label for each in distributions for label in each}
        data = self.tally(path, column, count_column, partial(Table.labels, listed=listed))
        require_one_spelling(data, listed)
        return data

    def pairs(self, path: Path, x: str, y: str, count_column: str | None) -> list[np.ndarray]:
        """The distinct pairs of two columns' labels, as two arrays, and how often each occurs."""
        wanted = [x, y] if count_column is None else [x, y, count_column]
        with self._open(path, wanted) as table:
            rows = self._complete(table, [table.labels(x), table.labels(y)], count_column)
            weight = pl.len() if count_column is None else pl.col("2").sum()
            totals = rows.group_by("0", "1").agg(weight.alias("2")).sort("0", "1")
            labels = [label_array(totals[key], name) for key, name in (("0", x), ("1", y))]
        return [*labels, totals["2"].to_numpy()]

    def columns(
        self,
        path: Path,
        names: Sequence[str],
        *,
        numeric: Collection[str] = (),
        text: Collection[str] = (),
        count_column: str | None = None,
    ) -> pl.DataFrame:
        """The complete rows of these columns, each as numbers, dates or text.

        Those in ``numeric`` must be numbers, and those in ``text`` stay labels. Each row is
        repeated as often as ``count_column`` says.
        """
        return self.frames(path, [(names, count_column)], numeric=numeric, text=text)[0]

    def frames(
        self,
        path: Path,
        samples: Sequence[tuple[Sequence[str], str | None]],
        *,
        numeric: Collection[str] = (),
        text: Collection[str] = (),
    ) -> list[pl.DataFrame]:
        """``columns`` for several sets of columns of one file, each with its counts."""
        wanted = [name for names, counts in samples for name in [*names, counts] if name]
        readers = dict.fromkeys(text, Table.labels) | dict.fromkeys(numeric, Table.numbers)
        frames = []
        with self._open(path, wanted) as table:
            for names, count_column in samples:
                read = {name: readers.get(name, Table.values)(table, name) for name in names}
                rows = self._complete(table, list(read.values()), count_column)
                frame = pl.DataFrame(dict(zip(read, rows, strict=False)))
                frames.append(_repeated(frame, rows[:, -1]) if count_column else frame)
        return frames

    def holds_measurements(
        self,
        path: Path,
        column: str,
        beside: Sequence[str] = (),
        *,
        paired: str | None = None,
        by: str | None = None,
    ) -> bool:
        """Whether a column does, in the rows that have a ``paired`` value or in a group ``by``
        another column. The table is found as if the columns ``beside`` it were read too."""
        partner = by or paired or column
        with suppress(ValueError), self._open(path, [column, partner, *beside]) as table:
            if (values := table.values(column)).dtype == pl.String:
                return False
            labels = values if partner == column else table.labels(partner)
            rows = pl.DataFrame({"value": values, "partner": labels}).drop_nulls()
            # A third group is refused later.
            samples = [group for _, group in islice(rows.group_by("partner"), 2)] if by else [rows]
            return any(are_measurements(each["value"]) for each in samples if len(each))
        return False  # it is read as labels, which reports any fault

    def distributions(self, source: str, column: str) -> dict[str, Any]:
        """Named distributions from a SciPy call such as ``poisson(0.6)``, or from a table.

        The table has the labels in ``column``, or else in its first column, and one column of
        probabilities for each distribution. An empty cell is a probability of zero.
        """
        if SCIPY_CALL.fullmatch(source) and not Path(source).exists():
            return {source.strip(): from_call(source)}
        if not Path(source).exists() and (family := scipy_family(source.strip())):
            return {source.strip(): family}
        with self._open(Path(source), [column], sheet=None, no_totals=True) as table:
            return from_table(table, column)

    def reference(self, source: str, column: str) -> Any:
        found = self.distributions(source, column)
        if len(found) > 1:
            raise ValueError(f"{source} has the distributions {list(found)}; keep only one.")
        return next(iter(found.values()))

    def has_text(self, part: str) -> bool:
        """Whether it occurs in a column's name, or in a label that was read."""
        return any(each.str.contains(part, literal=True).any() for each in self._texts)

    @contextmanager
    def _open(self, path: Path, wanted: Sequence[str], **changes: Any) -> Iterator[Table]:
        """The table at a path, in a pipe or at ``book#sheet``. Errors in the block name it."""
        name, reading = (
            "standard input" if str(path) == "-" else path,
            self.reading._replace(**changes),
        )
        if str(path) == "-" or path.is_fifo():
            self._pipes[path] = self._pipes.get(path) or _spool(path)  # it can be read only once
            path = Path(self._pipes[path].name)
        elif "#" in path.name and not path.exists():
            book, _, sheet = path.name.rpartition("#")
            path, reading = path.with_name(book), reading._replace(sheet=sheet)
        try:
            if (request := (path, frozenset(wanted), reading)) not in self._last:
                with readable(is_open=False):
                    self._last = {request: Table(path, wanted, reading)}
                self._texts.append(pl.Series(self._last[request].names, dtype=pl.String))
            with readable(is_open=True):
                yield (table := self._last[request])
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
        note = f"{name} was read as {table.encoding}; if its labels look wrong, pass --encoding."
        if table.encoding and note not in self.notes:
            self.notes.append(note)

    def _complete(
        self, table: Table, columns: list[pl.Series], count_column: str | None = None
    ) -> pl.DataFrame:
        counts = None if count_column is None else table.counts(count_column)
        rows = table.complete(columns, counts)
        self.rows_used += len(rows)
        for column in (each.unique() for each in columns if each.dtype == pl.String):
            self._texts.append(column)
            if twins := near_twins(column):
                self.notes.append(f"{column.name!r} has both {twins}; they count as two labels.")
        if lost := len(table.rows) - len(rows):
            self.rows_dropped += lost
            gaps = table.gaps(columns if counts is None else [*columns, counts])
            self.dropped.append(f"Dropped {lost:,} of {len(table.rows):,} rows: {gaps}.")
        return rows


def _spool(path: Path) -> IO[bytes]:
    out = NamedTemporaryFile()  # noqa: SIM115
    with sys.stdin.buffer if str(path) == "-" else path.open("rb") as pipe:
        while out.tell() <= MAX_BYTES and (block := pipe.read(2**20)):
            out.write(block)
    out.flush()
    return out


def _repeated(frame: pl.DataFrame, counts: pl.Series) -> pl.DataFrame:
    if not 0 < (total := counts.cast(pl.Float64).sum()) <= MAX_ROWS:
        raise ValueError(f"the counts add up to {total:,.0f}; give 1 to {MAX_ROWS:,} measurements.")
    return frame[np.repeat(np.arange(len(frame)), counts)]

"""From the command's files to the library's data and distributions."""

import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any

import numpy as np
import polars as pl

from jdistest.cli.distributions import SCIPY_CALL, from_call, from_table, is_prose, scipy_family
from jdistest.cli.labels import (
    near_twins,
    require_few_labels,
    require_one_spelling,
    tally_of,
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
        with self._open(path, [*filter(None, [column, count_column])]) as table:
            rows = self._complete(table, [read(table, column)], count_column)
            return tally_of(self._totals(table, rows, [column]))

    def _totals(self, table: Table, rows: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
        """The distinct rows of labels, under these names, and last how often each occurs."""
        keys, counts = rows.columns[: len(names)], rows.columns[len(names) :]
        weight = pl.col(counts).cast(pl.Float64).sum() if counts else pl.len()
        totals = rows.group_by(keys).agg(weight).sort(keys)
        for name, labels in zip(names, totals, strict=False):
            require_few_labels(labels.n_unique(), name)
        if rows.width == 1 and len(totals) == len(rows) > 1 and len(table.names) > 1:
            self.notes.append(
                f"Each value of {names[0]!r} occurs once. If this is a frequency table, "
                "name its counts with --count-column."
            )
        totals.columns = [*names, " ".join([*names, "count"])]
        return totals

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
        optional: Collection[str] = (),
        are_tallied: bool = False,
    ) -> list[pl.DataFrame]:
        """``columns`` for several sets of columns of one file, each with its counts. A row may
        lack the ``optional`` ones. Rows that ``are_tallied`` are distinct labels and their counts.
        """
        wanted = [name for names, counts in samples for name in [*names, counts] if name]
        readers = dict.fromkeys(text, Table.labels) | dict.fromkeys(numeric, Table.numbers)
        usual = Table.labels if are_tallied else Table.values
        side_by_side = len({tuple(names) for names, _ in samples}) > 1
        frames = []
        with self._open(path, wanted) as table:
            for names, count_column in samples:
                read = {name: readers.get(name, usual)(table, name) for name in names}
                rows = self._complete(table, [*read.values()], count_column, optional, side_by_side)
                frame = pl.DataFrame(dict(zip(read, rows, strict=False)))
                if are_tallied:
                    frames.append(self._totals(table, rows, [*read]))
                else:
                    frames.append(_repeated(frame, rows[:, -1]) if count_column else frame)
        return frames

    def holds_measurements(self, path: Path, column: str, beside: Sequence[str]) -> bool:
        """Whether a column has fractions or dates. The table is found as if the columns ``beside``
        it were read too."""
        with suppress(ValueError), self._open(path, [column, *beside]) as table:
            values = table.values(column)
            return values.dtype.is_temporal() or (
                values.dtype.is_float() and (values % 1 > 0).any()
            )
        return False  # it is read as labels, which reports any fault

    def row_numbers(self, path: Path, names: Sequence[str], text: Collection[str]) -> np.ndarray:
        """Of the rows that have a value in each of these columns."""
        with self._open(path, names) as table:
            read = ((table.labels if name in text else table.values)(name) for name in names)
            are_there = (each.is_not_null() for each in read)
            return table.row_numbers().to_frame().filter(*are_there).to_series().to_numpy()

    def draws(self, path: Path, n: int) -> np.ndarray:
        """``(draws, n)``, from a column for each. One that numbers the rows is none."""
        with self._open(path, [], sheet=None, no_totals=True) as table:
            if len(table.rows) != n:
                raise ValueError(
                    f"it has {len(table.rows):,} rows below its header, but the data have {n:,} "
                    "complete ones; give each draw a column with a name."
                )
            columns = [table.numbers(name) for name in table.names if name]
            if any(each.has_nulls() for each in columns):
                raise ValueError(f"draws are missing: {table.gaps(columns)[:200]}.")
        return np.array([each.to_numpy() for each in columns if not _counts_up(each)])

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
        self,
        table: Table,
        columns: list[pl.Series],
        count_column: str | None,
        optional: Collection[str] = (),
        may_end_early: bool = False,
    ) -> pl.DataFrame:
        """Samples that stand side by side ``may_end_early``, and nothing is then missing."""
        counts = None if count_column is None else table.counts(count_column)
        rows = table.complete(columns, counts, optional)
        if lost := len(table.rows) - len(rows):
            self.rows_dropped += lost
            needed = [x for x in [*columns, counts] if x is not None and x.name not in optional]
            self.dropped.append(
                f"Dropped {lost:,} of {len(table.rows):,} rows: {table.gaps(needed)}."
            )
        if may_end_early and counts is None:
            rows = rows.filter(pl.any_horizontal(pl.all().is_not_null()).cum_sum(reverse=True) > 0)
        self.rows_used += len(rows)
        for column in (each.unique() for each in columns if each.dtype == pl.String):
            self._texts.append(column)
            if twins := near_twins(column):
                self.notes.append(f"{column.name!r} has both {twins}; they count as two labels.")
        return rows


def _counts_up(column: pl.Series) -> bool:
    return column[0] in (0, 1) and (column.diff()[1:] == 1).all()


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

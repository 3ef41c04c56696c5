"""Each file format as a lazy grid of cells below its header."""

import csv
import sys
import warnings
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any, NamedTuple
from zipfile import BadZipFile

import polars as pl
from charset_normalizer import from_bytes

from jdistest.cli.reader.header import HEAD_ROWS, Header, find_header, find_separator, has_columns
from jdistest.cli.reader.quotes import with_regular_quotes

MAX_BYTES = 4 * 10**9
MAX_WORKBOOK_BYTES = 200 * 10**6
MAX_COLUMNS = 20_000
SAMPLE_BYTES = 2**26  # decide the encoding from these; the library holds four copies
ENCODINGS = {"utf_8": "utf-8-sig", "utf_16": "utf-16", "cp1252": "cp1252"}  # strictest first


class Grid(NamedTuple):
    cells: pl.LazyFrame  # columns "0", "1", ...; for text, one more catches overlong rows
    header: Header
    separator: str | None  # None where numbers were stored as numbers


def open_grid(
    path: Path,
    wanted: Sequence[str],
    sheet: str | None,
    scratch: Path,
    pipes: dict[Path, IO[bytes]],
) -> Grid:
    """Open ``path``, or standard input for ``-``. The content decides the format."""
    if str(path) == "-" or path.is_fifo():
        pipes[path] = pipes.get(path) or _spool(path)  # a pipe can be read only once
        path = Path(pipes[path].name)
    _require_size(path, MAX_BYTES)
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == b"PAR1":
        return _parquet(path)
    if magic == b"PK\x03\x04":
        return _workbook(path, wanted, sheet, scratch / "table.csv")
    return _text(path, wanted, scratch / "table.csv")


def _spool(path: Path) -> IO[bytes]:
    out = NamedTemporaryFile()  # noqa: SIM115
    with sys.stdin.buffer if str(path) == "-" else path.open("rb") as pipe:
        while out.tell() <= MAX_BYTES and (block := pipe.read(2**20)):
            out.write(block)
    out.flush()
    return out


def _require_size(path: Path, limit: int) -> None:
    if path.stat().st_size > limit:
        raise ValueError(
            f"the file is over the limit of {limit // 10**6:,} MB for its format; keep only the "
            "columns you need, or give a frequency table."
        )


def _parquet(path: Path) -> Grid:
    frame = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    names = frame.collect_schema().names()
    cells = frame.select(pl.nth(index).alias(str(index)) for index in range(len(names)))
    return Grid(cells, Header(-1, names), None)


def _text(path: Path, wanted: Sequence[str], copy: Path) -> Grid:
    with path.open(encoding=_encoding(path)) as text:
        head = list(islice(text, HEAD_ROWS))
        separator, header = find_separator(head, wanted)
        with copy.open("w", encoding="utf-8", newline="") as out:
            out.writelines(with_regular_quotes(head, text, separator, len(header.names)))
    return Grid(_scan(copy, separator, header), header, separator)


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        sample = file.read(SAMPLE_BYTES) + file.readline(SAMPLE_BYTES)
    sample += b"\0" * (len(sample) % 2)  # a UTF-16 line ends on half a character
    # Tables are not prose, so the library's ranking by likeness to prose is switched off.
    matches = from_bytes(sample, cp_isolation=list(ENCODINGS), threshold=100)
    if not matches:
        raise ValueError("this is not CSV, TSV, xlsx or Parquet; save it as CSV in UTF-8.")
    return ENCODINGS[min((match.encoding for match in matches), key=list(ENCODINGS).index)]


def _workbook(path: Path, wanted: Sequence[str], sheet: str | None, copy: Path) -> Grid:
    from openpyxl import load_workbook

    _require_size(path, MAX_WORKBOOK_BYTES)
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            book = load_workbook(file, read_only=True, data_only=True)
        except (BadZipFile, KeyError, OSError):
            raise ValueError("this is a zip archive but no readable xlsx workbook.") from None
        name, header = _find_sheet({each.title: each for each in book.worksheets}, wanted, sheet)
        with copy.open("w", encoding="utf-8", newline="") as out:
            csv.writer(out, lineterminator="\n").writerows(_rows(book[name]))
    return Grid(_scan(copy, ",", header), header, None)


def _rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # some programs record a wrong extent
    for row in sheet.iter_rows(values_only=True):
        yield ["" if cell is None else str(cell) for cell in row]


def _find_sheet(
    sheets: dict[str, Any], wanted: Sequence[str], chosen: str | None
) -> tuple[str, Header]:
    if chosen is not None and chosen not in sheets:
        raise ValueError(f"there is no sheet {chosen!r}; the sheets are {list(sheets)}.")
    heads = {name: list(islice(_rows(sheets[name]), HEAD_ROWS)) for name in sheets}
    headers = {
        name: find_header(rows, wanted)
        for name, rows in heads.items()
        if chosen in (None, name) and any(map(any, rows))
    }
    if not headers:
        raise ValueError("the sheet is empty.")
    fitting = [name for name, header in headers.items() if has_columns(header.names, wanted)]
    if len(fitting) > 1:
        raise ValueError(f"the sheets {fitting} all fit; choose one with --sheet or as FILE#SHEET.")
    name = (fitting or list(headers))[0]
    return name, headers[name]


def _scan(path: Path, separator: str, header: Header) -> pl.LazyFrame:
    if len(header.names) > MAX_COLUMNS:
        raise ValueError(
            f"it has {len(header.names):,} columns, over the limit of {MAX_COLUMNS:,}."
        )
    return pl.scan_csv(
        path,
        has_header=False,
        separator=separator,
        skip_rows=header.row + 1,
        schema={str(index): pl.String for index in range(len(header.names) + 1)},
        truncate_ragged_lines=True,
        missing_columns="insert",
        extra_columns="ignore",
        raise_if_empty=False,
    )

"""Quotes as a spreadsheet reads them: one inside a cell is text, as in 15" screen."""

import csv
import io
from collections.abc import Iterator
from itertools import chain
from typing import TextIO

BLOCK = 2**20  # characters
END = "\x1e"  # follows the text, so a cell that ends with it was never closed


def with_regular_quotes(head: list[str], rest: TextIO, separator: str, width: int) -> Iterator[str]:
    """The text in blocks, requoted for Polars, which lets any quote open a cell."""
    block, n_lines = "".join(head), 0
    while block:
        if '"' in block:
            rows = _rows(io.StringIO(block).readlines(), rest, separator, width, n_lines)
            text = io.StringIO()
            csv.writer(text, delimiter=separator, lineterminator="\n").writerows(rows)
            block = text.getvalue()
        yield block
        n_lines += block.count("\n")
        block = rest.read(BLOCK) + rest.readline()


def _rows(
    lines: list[str], rest: TextIO, separator: str, width: int, n_earlier: int
) -> Iterator[list[str]]:
    """The rows that start in ``lines``; the last may run on into ``rest``."""
    reader = csv.reader(chain(lines, rest, [END]), delimiter=separator, skipinitialspace=True)
    while (start := reader.line_num) < len(lines):
        row = next(reader)
        if reader.line_num > start + 1 and any(_holds_rows(cell, separator, width) for cell in row):
            raise ValueError(
                f"a quote on line {n_earlier + start + 1:,} opens a cell that swallows the rows "
                "below it; remove that quote, or save the table as xlsx."
            )
        yield row


def _holds_rows(cell: str, separator: str, width: int) -> bool:
    full = [line.count(separator) >= width - 1 for line in cell.split("\n")[1:-1]]
    return (len(full) > 1 and all(full)) or cell.endswith(END)

"""Labels read from files: as Python values, and the checks on them."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import polars as pl

MAX_LABELS = 2_000_000


def as_label(text: str | None) -> int | float | str | None:
    """A number if that is how it would be typed, so that 10 sorts after 9 and 007 stays."""
    if text is None:
        return None
    if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text):
        return int(text)
    return float(text) if re.fullmatch(r"-?(0|[1-9]\d{0,14})(\.\d+|(\.\d+)?e-\d+)", text) else text


def tally_of(totals: pl.DataFrame) -> dict[Any, int]:
    """From a column of labels and one of their counts."""
    return {
        as_label(label): int(count)
        for label, count in totals.cast({totals.columns[0]: pl.String}).iter_rows()
    }


def require_few_labels(count: int, column: str) -> None:
    if count > MAX_LABELS:
        raise ValueError(f"{column!r} has {count:,} distinct values; the limit is {MAX_LABELS:,}.")


def are_measurements(tally: dict[Any, int]) -> bool:
    """The library's rule, for a tally of observations. A few words, as "<0.1", may stray in."""
    from jdistest.core.data import Observed
    from jdistest.core.points import looks_measured

    numbers = {label: count for label, count in tally.items() if isinstance(label, int | float)}
    if 2 * sum(numbers.values()) <= sum(tally.values()) - tally.get(None, 0):
        return False
    values = np.repeat(np.array([*numbers], float), [*numbers.values()])
    return bool(looks_measured(Observed(values, None, np.array(True), positional=False)))


def require_labels(tally: dict[Any, int], column: str) -> dict[Any, int]:
    """Refuse measurements where only labels make sense."""
    if are_measurements(tally):
        raise ValueError(
            f"{column!r} looks like measurements, as its fractional values seldom repeat, but this "
            "command is for labels. Round or bin the values first; or if each is a label, give a "
            "frequency table with --count-column."
        )
    return tally


def require_one_spelling(first: Collection[Any], second: Collection[Any]) -> None:
    """Refuse two sets of labels that overlap only if case is ignored, as TRUE and True do."""
    if set(first).isdisjoint(second):
        spellings = {str(label).casefold(): label for label in first}
        for label in second:
            if (twin := spellings.get(str(label).casefold())) is not None:
                raise ValueError(
                    f"one side has the label {twin!r} and the other {label!r}; spell them alike."
                )


def near_twins(labels: pl.Series) -> str | None:
    """Two labels that differ only in case, width or a final full stop."""
    distinct = labels.drop_nulls().unique().sort()
    plain = distinct.str.normalize("NFKC").str.to_lowercase().str.strip_suffix(".")
    if (repeated := plain.filter(plain.is_duplicated())).is_empty():
        return None
    return "{!r} and {!r}".format(*distinct.filter(plain == repeated[0]))

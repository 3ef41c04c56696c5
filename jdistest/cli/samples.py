"""The second sample of ``test closeness`` and ``estimate distance``."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from jdistest.cli.inputs import Inputs


class Samples(NamedTuple):
    first: Any  # a tally, or a Polars data frame of measurements
    second: Any
    names: tuple[Any, ...]


def two_samples(
    inputs: "Inputs",
    file: Path,
    column: str | Sequence[str],
    count_column: str | None,
    other: Path | None,
    other_column: str | Sequence[str] | None,
    other_count_column: str | None,
    by: str | None,
) -> Samples:
    """Two samples: from two files, two sets of columns, or the two groups of a column.

    A name as ``column`` gives two tallies. So does a list of one name, unless either sample holds
    measurements and neither has counts; those, and several columns, give two data frames.
    """
    from jdistest.cli.labels import require_one_spelling

    elsewhere = any([other, other_column, other_count_column])
    if elsewhere == (by is not None):
        raise ValueError(
            "name the second sample in one way: with --other FILE, --other-column or "
            "--other-count-column, or by a column of two groups with --by."
        )
    others = [other_column] if isinstance(other_column, str) else list(other_column or [])
    if not isinstance(column, str):
        sides = [(file, column[0]), (other or file, [*others, *column][0])]
        beside = [*column, *others] * (other is None)
        measured = (
            inputs.holds_measurements(*side, beside, by=by) for side in dict.fromkeys(sides)
        )
        if column[1:] or others[1:] or (not (count_column or other_count_column) and any(measured)):
            return _two_frames(
                inputs, file, column, count_column, other, others, other_count_column, by
            )
        column = column[0]
    other_column = next(iter(others), None)
    if by is not None:
        return _groups(inputs, file, column, count_column, by)
    columns = [(column, count_column), (other_column or column, other_count_column or count_column)]
    if other is None:
        first, second = inputs.tallies(file, columns)
        names = (column, other_column) if other_column else (count_column, other_count_column)
    else:
        first, second = inputs.tally(file, *columns[0]), inputs.tally(other, *columns[1])
        names = file.name, other.name
    require_one_spelling(first, second)
    return Samples(first, second, names)


def _two_frames(
    inputs: "Inputs",
    file: Path,
    columns: Sequence[str],
    count_column: str | None,
    other: Path | None,
    other_columns: Sequence[str] | None,
    other_count_column: str | None,
    by: str | None,
) -> Samples:
    """Two data frames with the same columns."""
    if by is not None:
        if by in columns:
            raise ValueError(f"--by {by} is also a --column; leave it out of the columns.")
        rows = inputs.columns(file, [by, *columns], text=[by], count_column=count_column)
        groups = rows.sort(by, maintain_order=True).partition_by(
            by, as_dict=True, include_key=False
        )
        return _two_groups(inputs, by, {name: group for (name,), group in groups.items()})
    if len(set(other_columns or columns)) != len(set(columns)):
        raise ValueError("give one --other-column for each --column, in the same order.")
    sides = [
        (columns, count_column),
        (other_columns or columns, other_count_column or count_column),
    ]
    names: tuple[Any, ...]
    if other is None:
        first, second = inputs.frames(file, sides)
        names = tuple(", ".join(side) if other_columns else counts for side, counts in sides)
    else:
        (first,), (second,) = inputs.frames(file, sides[:1]), inputs.frames(other, sides[1:])
        names = file.name, other.name
    second.columns = first.columns
    for name in first.columns:
        if first[name].dtype != second[name].dtype:
            raise ValueError(
                f"{name!r} holds values such as {first[name][0]} in the first sample and "
                f"{second[name][0]} in the second; give both numbers, dates or text."
            )
    return Samples(first, second, names)


def _groups(
    inputs: "Inputs", file: Path, column: str, count_column: str | None, by: str
) -> Samples:
    groups: dict[Any, dict[Any, int]] = {}
    for group, label, count in zip(*inputs.pairs(file, by, column, count_column), strict=True):
        groups.setdefault(group, {})[label] = int(count)
    return _two_groups(inputs, by, groups)


def _two_groups(inputs: "Inputs", by: str, groups: dict[Any, Any]) -> Samples:
    if len(groups) != 2:
        listed = ", ".join(map(repr, list(groups)[:5])) + ", ..." * (len(groups) > 5)
        raise ValueError(f"--by {by} must hold two groups, but it holds {len(groups):,}: {listed}.")
    inputs.notes.append("The first sample is group {!r} and the second is {!r}.".format(*groups))
    first, second = groups.values()
    return Samples(first, second, tuple(groups))

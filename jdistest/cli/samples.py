"""The second sample of ``test closeness`` and ``estimate distance``."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from jdistest.cli.inputs import Inputs


class Samples(NamedTuple):
    first: Any  # a tally, or a Polars data frame
    second: Any
    names: tuple[Any, ...]


def two_samples(
    inputs: "Inputs",
    file: Path,
    columns: Sequence[str],
    count_column: str | None,
    other: Path | None,
    other_columns: Sequence[str],
    other_count_column: str | None,
    by: str | None,
    *,
    as_labels: bool = False,
) -> Samples:
    """Two samples: from two files, two sets of columns, or the two groups of a column.

    Several columns give two data frames. So do fractions and dates, unless they have counts or are
    wanted ``as_labels``. Any other column gives two tallies.
    """
    from jdistest.cli.labels import as_label, require_one_spelling, tally_of

    if any([other, other_columns, other_count_column]) == (by is not None):
        raise ValueError(
            "name the second sample in one way: with --other FILE, --other-column or "
            "--other-count-column, or by a column of two groups with --by."
        )
    if by in columns:
        raise ValueError(f"--by {by} is also a --column; name another, which holds two groups.")
    if len(set(second := other_columns or columns)) != len(set(columns)):
        raise ValueError("give one --other-column for each --column, in the same order.")
    sides = [(columns, count_column), (second, other_count_column or count_column)]
    beside = [*columns, *second, *filter(None, [by])] * (other is None)
    places = dict.fromkeys([(file, columns[0]), (other or file, second[0])])
    as_labels = not columns[1:] and (
        as_labels
        or any([count_column, other_count_column])
        or not any(inputs.holds_measurements(*place, beside) for place in places)
    )
    options: dict[str, Any] = {"optional": [*columns, *second], "are_tallied": as_labels}
    names: tuple[Any, ...]
    if by is not None:
        (rows,) = inputs.frames(file, [([by, *columns], count_column)], text=[by], **options)
        rows = rows.sort(by, maintain_order=True)
        groups = rows.partition_by(by, as_dict=True, include_key=False)
        frames, names = [*groups.values()], tuple(as_label(name) for (name,) in groups)
        if len(names) != 2:
            listed = ", ".join(map(repr, names[:5])) + ", ..." * (len(names) > 5)
            raise ValueError(
                f"--by {by} must hold two groups, but it holds {len(names):,}: {listed}."
            )
        inputs.notes.append("The first sample is group {!r} and the second is {!r}.".format(*names))
    elif other is None:
        frames = inputs.frames(file, sides, **options)
        names = tuple(", ".join(side) if other_columns else counts for side, counts in sides)
    else:
        pairs = zip((file, other), sides, strict=True)
        frames = [inputs.frames(path, [side], **options)[0] for path, side in pairs]
        names = file.name, other.name
    if as_labels:
        require_one_spelling(*(tallies := list(map(tally_of, frames))))
        return Samples(tallies[0], tallies[1], names)
    frames[1].columns = frames[0].columns
    for one, another in zip(*([each.drop_nulls() for each in x] for x in frames), strict=True):
        if one.dtype != another.dtype and len(one) and len(another):
            raise ValueError(
                f"{one.name!r} holds values such as {one[0]} in the first sample and "
                f"{another[0]} in the second; give both numbers, dates or text."
            )
    return Samples(frames[0], frames[1], names)


def as_data(frame: Any) -> Any:
    """A single column by itself, as it would be passed in Python. Dates stay in their frame, where
    the result gives ranges of them."""
    is_bare = frame.width == 1 and not frame.dtypes[0].is_temporal()
    return frame.to_series() if is_bare else frame

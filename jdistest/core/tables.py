"""What a pandas or Polars object means as data. Both are recognised by their interfaces."""

import re
from typing import Any

import numpy as np

TALLY_NAMES = ("count", "proportion", "size", "len")  # as value_counts() and groupby() name theirs
SHORT = 100  # entries of a table typed by hand, which may be rounded and has no names


def is_frame(value: Any) -> bool:
    return hasattr(type(value), "columns")  # a Series has an attribute for each of its labels


def is_pandas_or_polars(value: Any) -> bool:
    return is_frame(value) or (hasattr(value, "to_numpy") and hasattr(value, "name"))


def in_memory(table: Any) -> Any:
    """A lazy frame, or a table of Arrow's, as one of Polars'."""
    if hasattr(type(table), "collect"):
        return table.collect()
    if hasattr(type(table), "column_names"):
        import polars

        return polars.DataFrame(table)
    return table


def in_numpy_time(column: Any) -> Any:
    """pandas' periods as their starts, and its times with a zone in UTC."""
    dtype = getattr(column, "dtype", None)
    if type(dtype).__name__ == "PeriodDtype":
        return getattr(column, "dt", column).to_timestamp()
    return np.asarray(column, dtype.base) if hasattr(dtype, "tz") else column  # type: ignore[union-attr]


def is_categorical(column: Any) -> bool:
    return type(getattr(column, "dtype", None)).__name__.startswith(("Categorical", "Enum"))


def own_order(column: Any) -> list[Any] | None:
    """The categories of an ordered categorical of pandas, or of an Enum of Polars."""
    is_ordered = is_categorical(column) and getattr(column.dtype, "ordered", None)
    is_enum = type(getattr(column, "dtype", None)).__name__ == "Enum"
    return column.dtype.categories.to_list() if is_ordered or is_enum else None


def require_samples(name: str, data: Any) -> None:
    """Refuse a data frame, or a Series that may be a table of counts or probabilities."""
    if is_frame(_unnested(data)):
        raise ValueError(
            f"{name} is a table; pass one of its columns, as in table['column'], or if it holds "
            f"counts, jdistest.Counts({name})."
        )
    if not hasattr(data, "index") or data.dtype.kind not in "iuf" or not _has_labels(data):
        return
    values = data.to_numpy(float, na_value=np.nan)
    if not (values >= 0).all():
        return
    first, otherwise = data.index[:1].tolist()[0], f"If they are samples, pass {name}.to_numpy()."
    is_whole, is_binary = (values == np.floor(values)).all(), np.ptp(values) == values.max() == 1
    if is_whole and not is_binary:
        raise ValueError(
            f"{name} has whole numbers under labels such as {first!r}, as value_counts() gives. "
            f"If they count those labels, pass jdistest.Counts({name}). {otherwise}"
        )
    rounding = 0.01 if len(values) <= SHORT else 1e-6
    if not is_whole and np.isclose(values.sum(), [1, 100], rtol=rounding).any():
        raise ValueError(
            f"{name} has the shares of labels such as {first!r}, which do not say how many draws "
            f"there were; pass counts, as in jdistest.Counts(column.value_counts()). {otherwise}"
        )


def _has_labels(series: Any) -> bool:
    """Whether the index says what each entry is of, and does not just number or date the rows."""
    index, is_tally = series.index, series.name in TALLY_NAMES
    if index.empty or not index.is_unique:
        return False
    if index.dtype.kind == "M":
        return is_tally or (series.name is None and index.name is not None)
    if index.dtype.kind not in "iu" or index.name is not None:
        return True
    if is_tally:
        return getattr(index, "start", None) != 0  # a RangeIndex from 0 numbers a frame's rows
    is_renumbered = not np.array_equal(index, np.arange(len(index)))
    return series.name is None and is_renumbered and len(index) <= min(SHORT, series.mean())


def counts_by_label(name: str, table: Any) -> Any:
    """Counts in a Series or a data frame, as a mapping, a labelled Series or a plain array."""
    table = _unnested(in_memory(table))
    columns = list(table.columns) if is_frame(table) else []
    if len(set(columns)) < len(columns):
        raise ValueError(f"{name} has two columns of one label; add them up.")
    if len(columns) == 1:
        return counts_by_label(name, table[columns[0]])
    if not columns:
        if hasattr(table, "index") and not table.index.is_unique:
            raise ValueError(f"{name} lists a label twice; add up with groupby(level=0).sum().")
        return table
    arrays = [table[column].to_numpy() for column in columns]
    is_long = columns[-1] in TALLY_NAMES or (
        len(columns) == 2 and arrays[0].dtype.kind not in "iuf"
    )
    if is_long and arrays[-1].dtype.kind in "iuf":
        keys = [table[column].to_list() for column in columns[:-1]]
        counts: dict[Any, Any] = {}
        labels = zip(*keys, strict=True) if keys[1:] else keys[0]
        for label, count in zip(labels, arrays[-1], strict=True):
            counts[label] = counts.get(label, 0) + count.item()
        return counts
    if all(column in (j, f"column_{j}") for j, column in enumerate(columns)):
        return table.to_numpy()  # no labels were given
    _require_wide(name, columns, arrays)
    return dict(zip(columns, arrays, strict=True))


def _require_wide(name: str, columns: list[Any], arrays: list[np.ndarray]) -> None:
    """Each row must be a data set, with a column of counts for each label."""
    is_text = all(isinstance(column, str) for column in columns)
    may_list_labels = is_text and len(columns) == 2 and len(set(arrays[0])) == len(arrays[0]) > 1
    if may_list_labels or any(array.dtype.kind not in "iuf" for array in arrays):
        raise ValueError(
            f"{name} has the columns {columns[:8]}. If one lists labels and another their counts, "
            "pass dict(zip(table[LABELS], table[COUNTS])). If each row is a data set, pass "
            "{label: table[label] for label in LABELS}."
        )
    if is_text and all(re.fullmatch(r"0|-?[1-9]\d*", column) for column in columns):
        raise ValueError(
            f"{name} has numbers as text for labels, such as {columns[0]!r}; pass "
            "{int(label): table[label] for label in table.columns}, or without int to keep text."
        )
    if len(columns) > 2 and len(arrays[0]) > 2 and np.array_equal(sum(arrays[:-1]), arrays[-1]):
        raise ValueError(f"{name} has totals in its column {columns[-1]!r}; leave them out.")


def _unnested(data: Any) -> Any:
    """Polars' value_counts() expression gives its table as one column of structs."""
    return data.struct.unnest() if str(getattr(data, "dtype", "")).startswith("Struct") else data

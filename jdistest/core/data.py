"""The one way to take data: samples, ``Counts`` or a mapping, with labels kept as given."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jdistest.core.checks import numeric, require, require_unmasked
from jdistest.core.execution import AnyArray, PyTree, is_traced, xp
from jdistest.core.tables import counts_by_label, is_pandas_or_polars, require_samples


class Counts(PyTree):
    """Marks an array as counts: ``array[..., x]`` is how often symbol ``x`` was seen.

    A pandas Series keeps its index as the labels, so ``Counts(column.value_counts())`` is safe.
    A data frame has a column for each label and a row for each data set, or else lists labels
    beside their counts, as Polars' ``value_counts()`` does.

    Args:
        array: whole counts ``(..., n)``, a Series or a data frame.
    """

    array: Any


# Samples (last axis = draws), Counts, or a mapping from label to count.
Data: TypeAlias = ArrayLike | Counts | Mapping[Any, Any]


@dataclass(frozen=True)
class Observed:
    """Checked data. Samples have ``symbols (..., m)``; counts add ``weights (..., w)`` to
    ``symbols (w,)``. Concrete arrays are NumPy, with whole numbers as int64."""

    symbols: AnyArray
    weights: AnyArray | None
    valid: AnyArray  # (...), False only for traced input
    positional: bool  # a Counts array, whose symbols are just its positions

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return (self.symbols if self.weights is None else self.weights).shape[:-1]

    @property
    def size(self) -> AnyArray:
        """The number of draws in each data set, as floats, which cannot overflow."""
        if self.weights is None:
            return np.full(self.batch_shape, float(self.symbols.shape[-1]))
        return self.weights.astype(float).sum(axis=-1)

    @property
    def is_known(self) -> bool:
        """Whether the values can be looked at, and not just their shape."""
        return not is_traced(self.symbols, self.weights)

    @property
    def known_size(self) -> AnyArray | None:
        """``size``, unless it is traced."""
        return None if is_traced(self.weights) else self.size


def is_labelled(value: Any) -> bool:
    """Whether ``value`` is a mapping or a pandas Series, whose index labels its entries."""
    return isinstance(value, Mapping) or (hasattr(value, "items") and np.ndim(value) == 1)


def split_labelled(name: str, value: Any) -> tuple[np.ndarray, AnyArray]:
    """The labels of a mapping, and its values along the last axis."""
    pairs = list(value.items())
    labels = key_array(name, (label for label, _ in pairs))
    entries = numeric(name, [entry for _, entry in pairs])
    return labels, xp.moveaxis(entries, 0, -1)


def read_data(data: Data, name: str = "data", *, fractional: bool = False) -> Observed:
    """Check ``data`` in any of its forms. ``fractional`` lets counts be real weights."""
    symbols: AnyArray
    if isinstance(data, Counts) and is_pandas_or_polars(data.array):
        data = Counts(counts_by_label(name, data.array))
    if isinstance(data, Counts) and not is_labelled(data.array):
        weights = numeric(name, data.array)
        _require_shape(name, weights)
        return _counted(name, np.arange(weights.shape[-1]), weights, fractional, positional=True)
    if isinstance(data, Counts | Mapping):
        symbols, weights = split_labelled(name, data.array if isinstance(data, Counts) else data)
        _require_shape(name, weights)
        return _counted(name, symbols, weights, fractional, positional=False)
    if isinstance(data, PyTree):
        raise ValueError(
            f"{name} is {type(data).__name__}, but labels are needed here; pass samples of labels "
            "(bin measurements, as with numpy.digitize), jdistest.Counts, or a mapping to counts."
        )
    if is_pandas_or_polars(data):
        require_samples(name, data)
    try:
        symbols = label_array(name, data)
    except jax.errors.TracerArrayConversionError:
        symbols = jnp.asarray(data)
    _require_shape(name, symbols)
    valid = ~jnp.isnan(symbols).any(-1) if is_traced(symbols) else np.ones(symbols.shape[:-1], bool)
    return Observed(symbols, None, valid & refuse_probabilities(name, symbols), positional=False)


def refuse_probabilities(name: str, symbols: AnyArray, rounding: float = 1e-6) -> AnyArray:
    """Whether samples are other than fractions whose sum is 1 in every data set, as they must."""
    if symbols.dtype.kind != "f":
        return np.array(True)
    are_fractions = (symbols.min() >= 0) & (symbols.max() < 1)
    are_draws = ~(are_fractions & (abs(symbols.sum(axis=-1) - 1) <= rounding).all())
    message = (
        f"{name} sums to 1, as probabilities do, but draws are needed here. Pass the counts "
        f"behind them as jdistest.Counts, or if these are draws, collections.Counter({name}). "
        "For the entropy of known probabilities, use scipy.stats.entropy."
    )
    return require(are_draws, are_draws, lambda _: message)


def _require_shape(name: str, array: AnyArray) -> None:
    if not array.ndim:
        raise ValueError(f"{name} must be a sequence, got the single value {array}; pass a list.")
    if not array.size:
        raise ValueError(f"{name} is empty (shape {array.shape}); at least one draw is needed.")


def _counted(
    name: str, symbols: AnyArray, weights: AnyArray, fractional: bool, *, positional: bool
) -> Observed:
    real = weights.astype(float)
    valid = require(
        (real >= 0) & (real <= 2.0**53),
        weights,
        lambda bad: f"{name} has the count {bad}; counts must be between 0 and 2**53.",
    )
    if not fractional:
        valid &= require(
            real == xp.floor(real),
            weights,
            lambda bad: f"{name} has the count {bad}; pass whole counts, not proportions.",
        )
    total = real.sum(axis=-1, keepdims=True)
    valid &= require(
        total > 0, total, lambda _: f"{name} has only zero counts; at least one draw is needed."
    )
    if not is_traced(weights):
        weights = real if fractional else weights.astype(np.int64)
    return Observed(symbols, weights, valid, positional)


@dataclass(frozen=True, eq=False)
class Labels:
    """The label of each code. Hashable, so a result can carry it as static data."""

    values: np.ndarray

    def __getitem__(self, code: Any) -> Any:
        return self.values.item(int(code))

    def __len__(self) -> int:
        return len(self.values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Labels) and np.array_equal(self.values, other.values)

    def __hash__(self) -> int:
        return len(self)

    def tolist(self) -> list[Any]:
        return self.values.tolist()


def label_of(labels: Labels | None, code: Any) -> Any:
    """A code's label; without labels a code stands for itself."""
    return int(code) if labels is None else labels[code]


def label_array(name: str, values: Any) -> np.ndarray:
    """Labels as int64 where all are whole numbers, otherwise as they came."""
    require_unmasked(name, values)
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(
            f"{name} has data sets of different sizes; pass them one at a time, or as Counts."
        ) from None
    # NumPy would merge 1 with "1", and round a list of 64-bit ids to floats.
    kind = "" if hasattr(values, "dtype") else array.dtype.kind
    if kind in ("U", "S") or (kind == "f" and np.any(abs(array) > np.float64(2**53))):
        array = np.asarray(values, dtype=object)
    return _narrow(name, array)


def key_array(name: str, keys: Iterable[Any]) -> np.ndarray:
    """The labels of a mapping, which may be tuples."""
    return _narrow(name, np.fromiter(keys, dtype=object))


def factorize(*arrays: AnyArray) -> tuple[np.ndarray, list[np.ndarray]]:
    """The distinct labels of concrete arrays, sorted, and each array as codes into them."""
    # NumPy brings times to one unit; as objects they would be dates, datetimes or integers.
    if len({array.dtype.kind if array.dtype.kind in "mM" else array.dtype for array in arrays}) > 1:
        arrays = tuple(array.astype(object) for array in arrays)
    flat = np.concatenate([array.ravel() for array in arrays])
    labels, codes = _unique(flat)
    pieces = np.split(codes.astype(np.int32), np.cumsum([array.size for array in arrays])[:-1])
    return labels, [piece.reshape(array.shape) for piece, array in zip(pieces, arrays, strict=True)]


def _unique(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if flat.dtype == object:
        items = flat.tolist()
        distinct = sorted(set(items), key=_sort_key)
        code = {label: index for index, label in enumerate(distinct)}
        return np.fromiter(distinct, object), np.fromiter(map(code.__getitem__, items), np.int32)
    if flat.dtype == np.int64 and flat.size and int(flat.max()) - int(flat.min()) < 4 * flat.size:
        offsets = flat - flat.min()  # a narrow range needs no sort
        seen = np.bincount(offsets) > 0
        return np.flatnonzero(seen) + flat.min(), (np.cumsum(seen, dtype=np.int32) - 1)[offsets]
    return np.unique(flat, return_inverse=True)


def _sort_key(label: Any) -> tuple[int, Any]:
    is_number = isinstance(label, int | float | np.integer | np.floating)
    return (0, label) if is_number else (1, repr(label))


def _narrow(name: str, array: np.ndarray) -> np.ndarray:
    kind = array.dtype.kind
    if kind == "O":
        try:
            distinct = set(array.ravel().tolist())
        except TypeError:
            raise ValueError(f"{name} holds lists or arrays where labels belong.") from None
        for label in filter(_is_missing, distinct):
            raise ValueError(_missing(name, label))
        if times := _as_times(distinct):
            return _narrow(name, np.array([times[x] for x in array.flat]).reshape(array.shape))
        return array.astype(np.int64) if all(map(_fits_int64, distinct)) else array
    if kind in "fmM":
        require(~np.isnan(array), array, lambda bad: _missing(name, bad))
    if kind in "mM" and np.datetime_data(array.dtype)[0] == "ns":
        coarser = array.astype(f"{kind}8[us]")  # prints as a time, not as an integer
        return coarser if np.array_equal(coarser, array) else array
    if kind == "f":
        is_whole = np.all(array == np.floor(array)) and np.all(abs(array) < np.float64(2**63))
        return array.astype(np.int64 if is_whole else np.float64)
    if kind in "bi" or (kind == "u" and array.max(initial=0) < 2**63):
        return array.astype(np.int64, copy=False)
    return array


def _as_times(labels: set[Any]) -> dict[Any, Any] | None:
    """Each label as NumPy's time or duration, if all are of one of these sorts and have no zone."""
    for python_type, numpy_type in [(date, np.datetime64), (timedelta, np.timedelta64)]:
        sorts = (python_type, numpy_type)
        if all(isinstance(x, sorts) and getattr(x, "tzinfo", None) is None for x in labels):
            return {x: numpy_type(getattr(x, "asm8", x)) for x in labels}  # pandas has nanoseconds
    return None


def _fits_int64(label: Any) -> bool:
    is_number = isinstance(label, int | float | np.integer | np.floating | np.bool_)
    return is_number and abs(label) < np.inf and label == int(label) and abs(int(label)) < 2**63


def _is_missing(label: Any) -> bool:
    # NaN is unequal to itself, and pandas' NA answers a comparison with NA.
    return label is None or str(label == label) != "True"


def _missing(name: str, value: Any) -> str:
    return f"{name} has a missing value ({value}); drop those entries or give them a label."

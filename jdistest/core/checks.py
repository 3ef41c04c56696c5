"""Argument checks. Concrete bad values raise; traced ones become NaN and ``valid=False``."""

from collections.abc import Callable, Collection
from decimal import Decimal
from functools import reduce
from numbers import Real
from operator import ge, gt, le, lt
from typing import Any, Literal, TypeAlias, TypedDict, Unpack, overload

import jax
import jax.numpy as jnp
import numpy as np

from jdistest.core.execution import AnyArray, Numeric, T, is_traced, xp

Key: TypeAlias = int | jax.Array
Scalar: TypeAlias = float | jax.Array  # a number that may be traced
THREEFRY = "threefry2x32"
_HOLDS: dict[str, Callable[..., Any]] = {"above": gt, "at_least": ge, "below": lt, "at_most": le}


class Bounds(TypedDict, total=False):
    above: float
    at_least: float
    below: float
    at_most: float


def require_unmasked(name: str, values: Any) -> None:
    """NumPy drops the masks of arrays that it stacks, so lists are searched too."""
    nested = (list, tuple, np.ma.MaskedArray)
    if not isinstance(values, list | tuple):
        if np.ma.is_masked(values):
            raise ValueError(f"{name} has masked entries; remove them first.")
    elif any(issubclass(kind, nested) for kind in set(map(type, values))):
        for item in values:
            require_unmasked(name, item)


def numeric(name: str, values: Any) -> AnyArray:
    """``values`` as an array of real numbers, in the precision they came in."""
    require_unmasked(name, values)
    try:
        array = np.asarray(values)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(values)
    except ValueError:
        raise ValueError(f"{name} has rows of different lengths; make them equal.") from None
    if array.dtype.kind in "biuf" or jnp.issubdtype(array.dtype, jnp.floating):
        return array
    real = (Real, Decimal, np.bool_)
    strangers = (repr(item) for item in array.astype(object).flat if not isinstance(item, real))
    if found := next(strangers, "" if array.dtype.kind == "O" else str(array.dtype)):
        raise ValueError(f"{name} must hold real numbers, but has {found}; convert it first.")
    return array.astype(np.float64)


def require(ok: Numeric, values: Numeric, message: Callable[[Any], str]) -> AnyArray:
    """Return ``ok`` reduced over its last axis, or raise about the first concrete offender."""
    if not is_traced(ok, values) and not np.all(ok):
        first = np.unravel_index(np.argmin(ok), np.shape(ok))
        offender = np.asarray(values)[first]
        raise ValueError(message(offender.item() if isinstance(offender, np.generic) else offender))
    return xp.all(ok, axis=-1 if np.ndim(ok) else None)


def require_concrete(message: str, *values: Any) -> None:
    if is_traced(values):
        raise ValueError(message)


def finite(name: str, values: AnyArray, *, missing: bool = False) -> tuple[AnyArray, AnyArray]:
    """``values`` as floats, and whether all along the last axis are finite. ``missing`` lets
    concrete ones be NaN."""
    # A view, since JAX remembers the precision at which it first met each NumPy array.
    values = values.astype(float, copy=False)[...]
    return values, require(
        ~np.isinf(values) if missing and not is_traced(values) else xp.isfinite(values),
        values,
        lambda bad: f"{name} has the value {bad}; drop or fill the rows that are not finite.",
    )


def read_tolerance(value: Any) -> Scalar | None:
    """A checked tolerance, or None where it is known to be zero."""
    tolerance = number("tolerance", value, at_least=0, below=1)
    return tolerance if is_traced(tolerance) or tolerance else None


@overload
def number(name: str, value: Any, *, static: Literal[True], **bounds: Unpack[Bounds]) -> float: ...
@overload
def number(name: str, value: Any, **bounds: Unpack[Bounds]) -> Scalar: ...
def number(name: str, value: Any, *, static: bool = False, **bounds: Unpack[Bounds]) -> Scalar:
    """A finite scalar within bounds: a Python float, or a tracer that is NaN when out of bounds."""
    wanted = " and".join(f" {kind.replace('_', ' ')} {bound:g}" for kind, bound in bounds.items())
    scalar = numeric(name, value)
    if scalar.ndim:
        raise ValueError(f"{name} must be one number{wanted}, got shape {scalar.shape}.")
    scalar = scalar.astype(float)
    ok = xp.isfinite(scalar)
    for kind, bound in bounds.items():
        ok &= _HOLDS[kind](scalar, bound)
    require(ok, scalar, lambda bad: f"{name} must be a finite number{wanted}, got {bad:g}.")
    if static:
        require_concrete(f"{name} cannot be traced; make it a static argument.", scalar)
    return poison(jnp.asarray(scalar), ok) if is_traced(scalar) else float(scalar)


def whole(name: str, value: Any, *, at_least: int = 1, at_most: int | None = None) -> int:
    """A concrete integer within bounds. It fixes shapes, so it cannot be traced."""
    require_concrete(
        f"{name} fixes a shape and cannot be traced; make it a static argument.", value
    )
    scalar = numeric(name, value)
    upper = np.inf if at_most is None else at_most
    in_range = not scalar.ndim and np.isfinite(scalar) and at_least <= scalar <= upper
    if not in_range or scalar.dtype == bool or scalar != int(scalar):
        wanted = f"of at least {at_least}" if at_most is None else f"from {at_least} to {at_most:,}"
        raise ValueError(f"{name} must be a whole number {wanted}, got {value!r}.")
    return int(scalar)


def one_of(name: str, value: T, options: Collection[str]) -> T:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}.")
    return value


def as_key(key: Any) -> jax.Array:
    """A typed Threefry key from any key or an integer seed. Other generators' draws would change
    under ``vmap``."""
    if isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        if key.ndim:
            raise ValueError(f"key must be one key, got shape {key.shape}; use jax.vmap for many.")
        if jax.random.key_impl(key) == THREEFRY:
            return key
        key = jax.random.key_data(key)
    if getattr(key, "shape", None) in [(2,), (4,)] and key.dtype == np.uint32:
        return reduce(jax.random.fold_in, key[2:], jax.random.wrap_key_data(key[:2], impl=THREEFRY))
    if is_traced(key):
        return jax.random.key(key, impl=THREEFRY)
    if key is None:
        raise ValueError("key is required because random numbers are drawn; pass key=0 or a key.")
    seed = whole("key", key, at_least=0, at_most=2**64 - 1)
    # jax.random.key(seed) gives this key too, but compiles, and drops high bits without x64.
    words: Any = np.array(divmod(seed, 2**32), np.uint32)
    return jax.random.wrap_key_data(words, impl=THREEFRY)


def poison(values: T, valid: Numeric) -> T:
    """Blank what came from invalid input: NaN for floats, -1 for integers, False for flags.

    ``valid`` matches the leading axes of every array in ``values``. Floats are multiplied by NaN,
    because ``where`` would hand a plausible zero gradient back.
    """

    def blank(leaf: AnyArray) -> AnyArray:
        leaf = xp.asarray(leaf, like=valid)
        ok = xp.reshape(valid, np.shape(valid) + (1,) * (leaf.ndim - np.ndim(valid)))
        if leaf.dtype == bool:
            return leaf & ok
        if jnp.issubdtype(leaf.dtype, jnp.integer):
            return xp.where(ok, leaf, -1)
        return leaf * xp.where(ok, 1.0, np.nan).astype(leaf.dtype)

    return values if not is_traced(valid) and np.all(valid) else jax.tree.map(blank, values)

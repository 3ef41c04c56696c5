"""Keep large arrays on an accelerator: reading them for the checks would copy them to the host."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp

from jdistest.core.checks import as_key
from jdistest.core.execution import P, T, is_traced, on_accelerator

LARGE = 2**16  # entries; fewer are copied sooner than a program for their exact shape is compiled


def stays_on_device(function: Callable[P, T]) -> Callable[P, T]:
    """On an accelerator, run a call on large device arrays under ``jit``, checks and all.

    Its other arguments must be JAX arrays, numbers or words. A call that turns out to be invalid
    is repeated from the host, which says why.
    """

    @partial(jax.jit, static_argnums=(1, 2))
    def compiled(arrays: list[Any], settings: tuple[Any, ...], tree: Any) -> tuple[T, jax.Array]:
        leaves = (
            setting if x is None else x for x, (_, setting) in zip(arrays, settings, strict=True)
        )
        args, kwargs = jax.tree.unflatten(tree, leaves)
        result: Any = function(*args, **kwargs)
        if hasattr(result, "valid"):
            return result, jnp.all(result.valid)
        is_blank = result == -1 if result.dtype.kind == "i" else jnp.isnan(result)  # by ``poison``
        return result, ~is_blank.any()

    @wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        if not on_accelerator() or not _is_resident(args, kwargs):
            return function(*args, **kwargs)
        seeded = {} if kwargs.get("key") is None else {"key": as_key(kwargs["key"])}
        leaves, tree = jax.tree.flatten((args, kwargs | seeded))
        arrays = [leaf if isinstance(leaf, jax.Array) else None for leaf in leaves]
        # With their types, since True, 1 and 1.0 are equal.
        settings = tuple((type(x), None if isinstance(x, jax.Array) else x) for x in leaves)
        try:
            result, is_valid = compiled(arrays, settings, tree)
        except jax.errors.JAXTypeError:  # a function of the user's needs concrete values
            return function(*args, **kwargs)
        return result if is_traced(is_valid) or is_valid else function(*args, **kwargs)

    return run


def _is_resident(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    leaves = jax.tree.leaves((*args, *kwargs.values()), lambda each: isinstance(each, dict | list))
    sizes = [leaf.size for leaf in leaves if isinstance(leaf, jax.Array)]
    is_plain = all(isinstance(leaf, jax.Array | int | float | str) for leaf in leaves)
    return is_plain and max(sizes, default=0) >= LARGE and not is_traced(leaves)

"""What every public function does on the way in and out."""

from collections.abc import Callable, Mapping
from copy import copy
from functools import partial, wraps
from inspect import isroutine
from typing import Any

import jax
import numpy as np
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

from jdistest.core.execution import P, PyTree, T, is_traced


def entry_point(function: Callable[P, T]) -> Callable[P, T]:
    """A public function. It returns JAX arrays, and lets the compiler place its work on a mesh
    with explicit axes; the result's batch axes are then sharded as the data's."""

    @wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        leaves = jax.tree.leaves((*args, *kwargs.values()), is_leaf=_is_users_data)
        types = [jax.typeof(leaf) for leaf in leaves if isinstance(leaf, jax.core.Tracer)]
        types = [each for each in types if each.sharding.mesh.explicit_axes]
        if not types:
            return _to_jax(function(*args, **kwargs))
        data = max(types, key=lambda each: any(each.sharding.spec))
        mesh = data.sharding.mesh
        automatic = mesh.update_axis_types(dict.fromkeys(mesh.explicit_axes, AxisType.Auto))

        def like_data(leaf: jax.Array) -> NamedSharding:
            depth = max(k for k in range(max(data.ndim, 1)) if leaf.shape[:k] == data.shape[:k])
            return NamedSharding(mesh, PartitionSpec(*data.sharding.spec[:depth]))

        with jax.sharding.use_abstract_mesh(automatic):
            result = jax.device_put(function(*_moved(args, mesh), **_moved(kwargs, mesh)))
        return jax.sharding.reshard(result, jax.tree.map(like_data, result))

    return run


def _moved(value: Any, mesh: AbstractMesh) -> Any:
    """``value`` on the current mesh. A user's function goes back to its own ``mesh`` to run, since
    the traced values that it closes over are there."""
    if isinstance(value, jax.core.Tracer):
        return jax.sharding.reshard(value, PartitionSpec())
    if isinstance(value, dict):  # JAX would sort its keys
        return {key: _moved(each, mesh) for key, each in value.items()}
    if isinstance(value, PyTree):  # its functions are static
        vars(moved := copy(value)).update(_moved(vars(value), mesh))
        return moved
    if not (isroutine(value) or isinstance(value, partial)):
        parts, tree = jax.tree.flatten(value, is_leaf=lambda part: part is not value)
        is_leaf = parts and parts[0] is value
        return value if is_leaf else tree.unflatten(_moved(part, mesh) for part in parts)

    @wraps(value)
    def run(*args: Any) -> Any:
        with jax.sharding.use_abstract_mesh(mesh):
            found = value(*_moved(args, mesh))
        return _moved(found, mesh)

    return run


def _to_jax(result: Any) -> Any:
    """``device_put`` takes half a millisecond for a result's small arrays. Where their shapes are
    always the same, it pays to compile the identity instead."""
    leaves, tree = jax.tree.flatten(result)
    is_fixed = getattr(result, "has_fixed_shapes", False) and not np.ndim(result.valid)
    if is_fixed and not is_traced(leaves):
        return jax.tree.unflatten(tree, _identity(leaves))
    return jax.device_put(result)


_identity = jax.jit(lambda leaves: leaves)


def _is_users_data(value: Any) -> bool:
    """Mappings must keep their order, and lists of numbers may be long."""
    return isinstance(value, Mapping) or (isinstance(value, list) and not is_traced(value[:1]))

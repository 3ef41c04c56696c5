"""Share work among the data sets of a batch, whether it comes as leading axes or from ``vmap``."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Float, Int

from jdistest.core.calibration import calibrate
from jdistest.core.execution import block_cells
from jdistest.core.numerics import map_blocks, while_loop
from jdistest.core.results import Calibrated

# (whatever it needs, the number of draws) -> statistics (n_resamples, s)
Null: TypeAlias = Callable[[Any, jax.Array], jax.Array]


def map_groups(
    function: Callable[[jax.Array], Any], batch: jax.Array, max_size: int, cells_per_set: int
) -> Any:
    """Apply a function of batches to equal groups of at most ``max_size``, in bounded memory."""
    count = len(batch)
    n_groups = -(-count // max_size)
    if n_groups == 1:
        return function(batch)
    size = -(-count // n_groups)
    groups = jnp.pad(batch, [(0, n_groups * size - count), (0, 0)], mode="edge")
    found = map_blocks(function, groups.reshape(n_groups, size, -1), size * cells_per_set)
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[:count], found)


def fold_vmap(function: Callable[[Any, Any], Any], cells: int) -> Callable[[Any, Any], Any]:
    """Make ``vmap`` lengthen the batch of ``function(shared, batch)``.

    Left alone, ``vmap`` would give every data set its own copy of the shared work. ``cells`` is the
    memory of one call, for when the shared arguments are mapped too.
    """
    folded = custom_vmap(function)

    @folded.def_vmap
    def rule(size: int, mapped: list[Any], shared: Any, batch: Any) -> tuple[Any, Any]:
        def spread(leaf: jax.Array, is_mapped: bool) -> jax.Array:
            return leaf if is_mapped else jnp.broadcast_to(leaf, (size, *leaf.shape))

        def pick(position: jax.Array) -> Any:
            return jax.tree.map(
                lambda leaf, is_mapped: leaf[position] if is_mapped else leaf,
                [shared, batch],
                list(mapped),
            )

        if any(jax.tree.leaves(mapped[0])):
            found = map_blocks(lambda position: function(*pick(position)), jnp.arange(size), cells)
        else:
            batch = jax.tree.map(spread, batch, mapped[1])
            flat = folded(shared, jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), batch))
            found = jax.tree.map(lambda leaf: leaf.reshape(size, -1, *leaf.shape[1:]), flat)
        return found, jax.tree.map(lambda _: True, found)

    return folded


def calibrate_by_size(
    null: Null, inputs: Any, observed: Float[Array, "... s"], sizes: Int[Array, "..."]
) -> Calibrated:
    """``calibrate`` each data set in ``null(inputs, its size)``; one size may serve them all."""
    if not sizes.ndim:
        return calibrate(observed, null(inputs, sizes))

    def next_size(state: tuple[jax.Array, Calibrated]) -> tuple[jax.Array, Calibrated]:
        done, results = state
        size = jnp.where(sizes > done, sizes, sizes.max()).min()

        def merge(new: jax.Array, old: jax.Array) -> jax.Array:
            return jnp.where(jnp.expand_dims(sizes == size, range(sizes.ndim, new.ndim)), new, old)

        return size, jax.tree.map(merge, at_size(size), results)

    at_size = jax.jit(lambda size: calibrate(observed, null(inputs, size)))
    none = jnp.zeros((), sizes.dtype)
    blank = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), at_size.eval_shape(none))
    return while_loop(lambda state: state[0] < sizes.max(), next_size, (none, blank))[1]


def calibrate_by_traced_size(
    null: Null, inputs: Any, observed: Float[Array, "... s"], sizes: Int[Array, "..."]
) -> Calibrated:
    """The same under ``vmap``, which by itself would hold every data set's null at once."""

    def run(inputs: Any, batch: tuple[jax.Array, jax.Array]) -> Calibrated:
        return calibrate_by_size(null, inputs, *batch)

    batch = observed.reshape(sizes.size, -1), sizes.ravel()
    found = fold_vmap(run, cells=block_cells())(inputs, batch)
    return jax.tree.map(lambda leaf: leaf.reshape(sizes.shape + leaf.shape[1:]), found)

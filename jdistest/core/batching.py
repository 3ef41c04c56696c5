"""Share work among the data sets of a batch, whether it comes as leading axes or from ``vmap``."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jax.tree_util import Partial
from jaxtyping import Float, Int

from jdistest.core.calibration import joint_test
from jdistest.core.execution import AnyArray, block_cells, stop_gradient
from jdistest.core.loops import map_blocks, where_rows, while_loop, zeros_of
from jdistest.core.results import Calibrated, Departure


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


def joint_test_by_size(
    key: jax.Array,
    null_at: Partial,
    observed: Float[AnyArray, "... s"],
    sizes: Int[AnyArray, "..."],
    departures: tuple[Departure, ...],
    n_resamples: int,
) -> Calibrated:
    """``joint_test`` of each data set in ``null_at(its size)``. Data sets of one size share their
    resamples, also under ``vmap``."""

    def size_by_size(source: Any, batch: tuple[jax.Array, jax.Array]) -> Calibrated:
        (key, null_at), (observed, sizes) = source, batch

        @jax.jit
        def at_size(size: jax.Array) -> Calibrated:
            # NaN is settled at the first look, so the other sizes cost no resamples.
            own = jnp.where((sizes == size)[:, None], observed, jnp.nan)
            return joint_test(key, null_at(size), own, departures, n_resamples)

        def next_size(state: tuple[jax.Array, Calibrated]) -> tuple[jax.Array, Calibrated]:
            size = jnp.where(sizes > state[0], sizes, sizes.max()).min()
            return size, where_rows(sizes == size, at_size(size), state[1])

        none = jnp.zeros((), sizes.dtype)
        start = none, zeros_of(at_size.eval_shape(none))
        return while_loop(lambda state: state[0] < sizes.max(), next_size, start)[1]

    shape = observed.shape[:-1]
    batch = observed.reshape(-1, observed.shape[-1]), jnp.broadcast_to(sizes, shape).ravel()
    found = fold_vmap(size_by_size, block_cells())((key, null_at), stop_gradient(batch))
    return jax.tree.map(lambda leaf: leaf.reshape(shape + leaf.shape[1:]), found)

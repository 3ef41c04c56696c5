"""The closest non-increasing sequence: the slopes of the least concave majorant of its sums."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jdistest.core.execution import AnyArray, primitive, xp
from jdistest.core.numerics import map_batch, while_loop

MAX_ROUNDS = 64  # each round quarters the area left to explain, so 64-bit floats need fewer

# Each cell's block as a start and a stop; whether any block split; the rounds so far.
_Blocks = tuple[jax.Array, jax.Array, jax.Array, jax.Array]


def non_increasing(masses: AnyArray) -> AnyArray:
    """The least-squares non-increasing fit along the last axis, which keeps the total.

    Of frequencies, this is Grenander's estimator. Trailing zeros do not change the fit of
    non-negative masses, so padding is harmless. Concrete input is fitted on the host, in float64.

    >>> non_increasing(np.array([3.0, 1.0, 2.0, 0.0])).tolist()
    [3.0, 1.5, 1.5, 0.0]
    """
    return _fit(masses)


def majorant_gap(masses: AnyArray, fit: AnyArray) -> AnyArray:
    """How far the least concave majorant rises above the running sum of ``masses``, at most."""
    return xp.cumsum(fit - masses, axis=-1).max(axis=-1)


def _by_splitting(masses: Float[Array, "n"]) -> Float[Array, "n"]:
    """Quickhull: every block splits at once, where the running sum is highest above its chord.

    Pooling adjacent violators would take n dependent steps; this takes about log n wide ones.
    """
    size = len(masses)
    cells = jnp.arange(size, dtype=jnp.int32)
    # Sums from the right keep the small masses of the tail from being rounded away.
    beyond = jnp.pad(jax.lax.cumsum(jax.lax.stop_gradient(masses), reverse=True), (0, 1))
    rounding = 2 * float(jnp.finfo(masses.dtype).eps)

    def chord(start: jax.Array, stop: jax.Array) -> jax.Array:
        return (beyond[start] - beyond[stop]) / (stop - start).astype(masses.dtype)

    def split(state: _Blocks) -> _Blocks:
        start, stop, _, rounds = state
        covered = beyond[start] - beyond[:-1]
        height = covered - chord(start, stop) * (cells - start).astype(masses.dtype)
        highest = jax.ops.segment_max(height, start, size, indices_are_sorted=True)[start]
        corner = (height == highest) & (height > rounding * covered)
        cut = jax.ops.segment_max(jnp.where(corner, cells, -1), start, size, True)[start]
        start = jnp.where((cut > start) & (cells >= cut), cut, start)
        return start, jnp.where(cells < cut, cut, stop), corner.any(), rounds + 1

    whole = (jnp.zeros_like(cells), jnp.full_like(cells, size), jnp.array(True), jnp.array(0))
    start, stop, _, _ = while_loop(lambda s: s[2] & (s[3] < MAX_ROUNDS), split, whole)
    level = chord(start, stop)
    excess = jax.ops.segment_sum(masses - level, start, size, indices_are_sorted=True)[start]
    fit = level + excess / (stop - start).astype(masses.dtype)
    # Rounding may leave a rise of one ulp between blocks.
    settled = jax.lax.stop_gradient(fit)
    return jax.lax.cummin(settled) + (fit - settled)


def _by_scipy(masses: np.ndarray) -> np.ndarray:
    from scipy.optimize import isotonic_regression

    return np.apply_along_axis(lambda row: isotonic_regression(row, increasing=False).x, -1, masses)


# The fit is unique. JAX has no routine for it, so ``_by_splitting`` stands in for SciPy's.
_fit = primitive(
    _by_scipy, lambda x: map_batch(_by_splitting, x.astype(float), x.shape[:-1], x.shape[-1])
)

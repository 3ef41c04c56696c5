"""Kernels made from a user's functions."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jdistest.core.execution import AnyArray, is_traced, static, to_numpy
from jdistest.core.numerics import X64_HINT, as_float, float_dtype, spaced
from jdistest.kernels.descent import SLACK
from jdistest.kernels.families import Gaussian, Kernel, Matern

PROBE_ROWS = 128


class Transformed(Kernel):
    """``kernel`` on the features ``function(params, x)``, as from a network: a deep kernel.

    Args:
        function: maps ``params`` and rows ``(n, d)`` to features ``(n, k)``, in ``jax.numpy``.
        params: any pytree; the test is differentiable in it.
        kernel: applied to the features.
    """

    function: Callable[[Any, jax.Array], jax.Array] = static()
    params: Any
    kernel: Kernel = Gaussian(1.0)

    def prepare(self, x: AnyArray) -> tuple[Kernel, AnyArray]:
        features = to_numpy(self.function(self.params, jnp.asarray(as_float(x))))
        return self.kernel.prepare(features.astype(float).reshape(len(x), -1))


class Custom(Kernel):
    function: Callable[[Any, Any], Any] = static()
    on_matrices: bool = static()

    def between(self, left: AnyArray, right: AnyArray) -> AnyArray:
        function = self.function
        if not self.on_matrices:
            function = jax.vmap(jax.vmap(function, (None, 0)), (0, None))
        gram = function(as_float(left), as_float(right)).reshape(len(left), len(right))
        return as_float(to_numpy(gram))


def read_kernel(kernel: Any, x: AnyArray) -> Kernel:
    """The default kernel, a built-in one, or a checked function of two points or two matrices."""
    if kernel is None:
        return Matern()
    if isinstance(kernel, Kernel):
        # Views, since JAX remembers the precision at which it first met each NumPy array.
        return jax.tree.map(lambda leaf: leaf[...] if type(leaf) is np.ndarray else leaf, kernel)
    if not callable(kernel) or isinstance(kernel, type):
        raise ValueError(
            f"kernel must be a function or a kernel such as jdistest.kernels.Gaussian(), "
            f"got {kernel!r}."
        )
    on_matrices = _output_shape(kernel, (2, x.shape[1]), (3, x.shape[1])) == (2, 3)
    if not on_matrices and _output_shape(kernel, x.shape[1:], x.shape[1:]) not in [(), (1,)]:
        raise ValueError(
            f"kernel={kernel!r} must be written with jax.numpy, and map two points of shape "
            f"{x.shape[1:]} to a number, or matrices (n, d) and (m, d) to a matrix (n, m)."
        )
    custom = Custom(kernel, on_matrices)
    probe = x[spaced(len(x), PROBE_ROWS)]
    if not is_traced(gram := custom.between(probe, probe)):
        _require_resolution(x)
        _require_positive_definite(gram)
    return custom


def _output_shape(function: Callable[..., Any], *shapes: tuple[int, ...]) -> tuple[int, ...] | None:
    arguments = (jax.ShapeDtypeStruct(shape, float_dtype()) for shape in shapes)
    try:
        return jax.eval_shape(lambda left, right: function(left, right), *arguments).shape
    except (TypeError, ValueError, IndexError):  # it is written for the other form
        return None


def _require_resolution(x: AnyArray) -> None:
    """A function sees x in its own units, so x cannot be centred before it is rounded."""
    lost = np.abs(as_float(x) - x).max(axis=0) > 1e-3 * np.ptp(x, axis=0)
    if (lost & (np.ptp(x, axis=0) > 0)).any():
        raise ValueError(
            f"x has values such as {x[0, lost.argmax()]:.10g} that float32 cannot tell apart for "
            f"your kernel; centre x, or {X64_HINT}."
        )


def _require_positive_definite(gram: AnyArray) -> None:
    size = np.trace(gram)
    sound = np.isfinite(gram).all() and size > 0
    sound = sound and np.abs(gram - gram.T).max() <= SLACK * size / len(gram)
    if not (sound and np.linalg.eigvalsh(gram)[0] >= -SLACK * size / len(gram)):
        raise ValueError(
            "kernel is not finite, symmetric and positive semi-definite on x; "
            "give a similarity such as exp(-distance), not a distance."
        )

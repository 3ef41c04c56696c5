"""Hypotheses that are densities."""

from collections.abc import Callable

import jax

from jdistest.core.execution import PyTree, static


class Density(PyTree):
    """A hypothesis: ``log_prob(points (m, d)) -> (m,)`` and ``sample(key, m) -> (m, d)``."""

    log_prob: Callable[[jax.Array], jax.Array] = static()
    sample: Callable[[jax.Array, int], jax.Array] = static()

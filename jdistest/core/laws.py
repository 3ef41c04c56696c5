"""A continuous distribution of single numbers, from any library, as a CDF on its support."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jdistest.core.execution import AnyArray, Numeric, xp
from jdistest.core.frozen import require_frozen, vectorised
from jdistest.core.jax_laws import is_discrete

TURN = 2 * np.pi
SLACK = 1e-5  # by which a CDF in float32, or one that is an integral, may leave [0, 1]


class Law(NamedTuple):
    name: str  # as the user would write it
    source: Any
    lower: AnyArray
    upper: AnyArray
    shape: tuple[int, ...]  # of its parameters
    dtype: np.dtype  # of its probabilities
    valid: AnyArray  # False if it is traced, and turns out to be discrete

    @property
    def is_shared(self) -> bool:
        """Whether the draws of a data set have one distribution."""
        return self.shape[-1:] in [(), (1,)]

    def cdf(self, values: AnyArray) -> AnyArray:
        return self.probability(self.source.cdf, values)

    def probability(self, function: Callable[..., Any], values: AnyArray) -> AnyArray:
        """``function``, which may be undefined outside the support. NaN if it is no probability."""
        found = _call(self.name, function, xp.clip(values, *self.ends(values))).astype(float)
        return xp.where(abs(found - 0.5) <= 0.5 + SLACK, xp.clip(found, 0, 1), np.nan)

    def ends(self, values: AnyArray) -> list[AnyArray]:
        """Those of the support, in the shape and type of ``values``."""
        return [xp.broadcast_to(end, values.shape).astype(values.dtype) for end in self[2:4]]

    def wrapped(self, values: AnyArray) -> AnyArray:
        """Angles, moved by whole turns into the support."""
        return wrap(values, self.ends(values)[0]) if is_circular(self.source) else values


def wrap(angles: AnyArray, start: Numeric) -> AnyArray:
    return angles - TURN * xp.floor((angles - start) / TURN)


def is_circular(source: Any) -> bool:
    """Whether its draws are angles, which the libraries wrap whatever its CDF and support say."""
    kind = type(getattr(source, "dist", source)).__name__.lower()
    return kind.startswith(("vonmises", "wrapcauchy")) and "fisher" not in kind


def read_law(name: str, source: Any, like: AnyArray) -> Law:
    """``like`` is a number of the type that the CDF will be given."""
    require_frozen(name, source := vectorised(source))
    if tuple(getattr(source, "event_shape", ())) or getattr(source, "dim", 1) != 1:
        raise ValueError(f"{name} draws vectors; test one coordinate against its marginal.")
    lower, upper = _support(name, source)
    probe = _call(name, source.cdf, xp.clip(like, lower, upper))
    valid = xp.logical_not(is_discrete(source))
    return Law(name, source, lower, upper, probe.shape, probe.dtype, valid)


def _support(name: str, source: Any) -> tuple[Any, Any]:
    support = getattr(source, "support", None)
    if hasattr(source, "pdf") and support:
        lower, upper = support()
    else:  # NumPyro's is an object
        lower, upper = getattr(support, "lower_bound", None), getattr(support, "upper_bound", None)
        # That of a mixture is its first part's, so an end counts only if the CDF ends there too.
        if lower is not None:
            lower = xp.where(_call(name, source.cdf, 1.0 * lower) > SLACK, -np.inf, lower)
        if upper is not None:
            upper = xp.where(_call(name, source.cdf, 1.0 * upper) < 1 - SLACK, np.inf, upper)
        lower, upper = -np.inf if lower is None else lower, np.inf if upper is None else upper
    if is_circular(source) and not np.all(np.isfinite(lower)):
        # The CDF starts opposite the mean, except in Distrax, and may go on round the circle.
        centre = 0 if type(source).__module__.startswith("distrax") else xp.asarray(source.mean())
        return centre - np.pi, centre + np.pi
    return lower, upper


def _call(name: str, function: Callable[..., Any], values: Numeric) -> AnyArray:
    try:
        with np.errstate(all="ignore"):
            return xp.asarray(function(xp.asarray(values)))
    except jax.errors.TracerArrayConversionError:
        raise ValueError(
            f"{name}.cdf works in NumPy, so data cannot be traced; call this outside jit, or "
            "give a distribution written in JAX, such as NumPyro's."
        ) from None
    except NotImplementedError:
        raise ValueError(
            f"{name} does not implement its cdf; give a distribution that does, or compare the "
            "data with its draws in closeness_test."
        ) from None
    except TypeError as error:
        raise ValueError(
            f"{name}.cdf cannot be called on an array ({error}); give a distribution with its "
            "parameters, as in stats.Normal(), or wrap the function in numpy.vectorize."
        ) from error

"""The null model: an orthonormal basis of its fits, and the residuals it leaves."""

from itertools import combinations_with_replacement
from math import comb, prod
from typing import Any, NamedTuple

import numpy as np

from jdistest.core.checks import finite, numeric, whole
from jdistest.core.execution import AnyArray, PyTree, dispatch, matmul, stop_gradient, xp
from jdistest.core.numerics import epsilon
from jdistest.core.points import read_columns
from jdistest.kernels.coordinates import centred
from jdistest.kernels.derivatives import tangent
from jdistest.kernels.spectrum import NullSpace

DEGREES = {"constant": 0, "linear": 1}
SHAPES = {0: "is constant", 1: "is linear in x", 2: "is quadratic in x", 3: "is cubic in x"}
MAX_TERMS = 1000

# Rows that decide the null fit among themselves hide their own noise from their residuals, and a
# bootstrap of those residuals rejects too often. Such rows are weighted down.
LEVERAGE_RATIO = 3  # times the mean leverage
HARMLESS_LEVERAGE = 0.02
REWEIGHTINGS = 4


class LinearModel(PyTree):
    """The null hypothesis that the mean of y is ``design @ beta`` for some ``beta``.

    ``design`` is ``(n, p)`` and may be rank-deficient. No intercept is added.
    """

    design: Any


class Hypothesis(NamedTuple):
    """The mean of y is ``known + design @ beta``."""

    design: AnyArray
    known: AnyArray | None
    has_intercept: bool
    words: str
    valid: AnyArray


class Residuals(NamedTuple):
    values: AnyArray  # (..., n), weighted, in multiples of ``unit``; zero for an exact fit
    unit: AnyArray  # (...)
    null_fit: AnyArray  # (..., n)


def read_null(null: Any, x: AnyArray, y_shape: tuple[int, ...]) -> Hypothesis:
    if isinstance(null, LinearModel):
        design, _, valid = read_columns("null.design", null.design)
        if len(design) != len(x):
            raise ValueError(
                f"null.design has {len(design)} rows but x has {len(x)}; give one for each."
            )
        return Hypothesis(design, None, False, "follows the linear model", valid)
    nothing = np.zeros((len(x), 1))
    if isinstance(null, str) and null == "zero":
        return Hypothesis(nothing, None, False, "is zero", True)
    if isinstance(null, str) and null not in DEGREES:
        raise ValueError(
            'null must be "zero", "constant", "linear", a polynomial degree, known values or a '
            f"jdistest.LinearModel, got {null!r}."
        )
    if callable(null):
        null = null(x[:, 0] if x.shape[1] == 1 else x)
    values = numeric("null", DEGREES[null] if isinstance(null, str) else null)
    if values.ndim:
        if values.shape not in (y_shape, y_shape[-1:]):
            raise ValueError(
                f"null has shape {values.shape} but y has shape {y_shape}; give a known value for "
                "each row, or wrap a design matrix in jdistest.LinearModel."
            )
        known, valid = finite("null", values)
        return Hypothesis(nothing, known, False, "equals the given values", valid)
    if values.dtype.kind not in "iu":
        raise ValueError(
            f"null={null!r} is neither a whole polynomial degree nor a value for each row; "
            "for a known constant, pass numpy.full(n, value)."
        )
    degree = whole("null", values, at_least=0)
    words = SHAPES.get(degree, f"is a polynomial of degree {degree} in x")
    return Hypothesis(_monomials(x, degree), None, True, words, True)


def _monomials(x: AnyArray, degree: int) -> AnyArray:
    """Every product of covariates up to a total degree."""
    terms = comb(x.shape[1] + degree, degree)
    if terms > MAX_TERMS:
        raise ValueError(
            f"null={degree} has {terms:,} terms, more than {MAX_TERMS:,}; lower the degree, or "
            "give the terms you need as a jdistest.LinearModel."
        )
    ones = np.ones(len(x))
    factors = [ones, *centred(x).T] if degree else []
    choices = combinations_with_replacement(factors, degree)
    columns = [prod(choice, start=ones) for choice in choices]
    return xp.stack(columns).T


@dispatch("bound_leverage", host=True)
def null_space(design: AnyArray, *, bound_leverage: bool) -> NullSpace:
    n = len(design)
    reach = abs(stop_gradient(design)).max(axis=0, keepdims=True)
    design = design / xp.where(reach > 0, reach, 1)
    left, sizes, right = xp.linalg.svd(stop_gradient(design), full_matrices=False)
    kept = (sizes > 64 * epsilon(design) * sizes[0]).astype(design.dtype)
    basis = left * kept[None]
    # An SVD has no derivative at equal singular values, but its span has.
    if (change := tangent(design)) is not None:
        moved = matmul(change, right.T * (kept / xp.where(kept, sizes, 1))[None])
        basis += moved - matmul(basis, matmul(basis.T, moved))

    row_scale = xp.ones(n, like=design)
    limit = xp.maximum(LEVERAGE_RATIO * kept.sum() / n, HARMLESS_LEVERAGE)
    for _ in range(REWEIGHTINGS if bound_leverage else 0):
        leverage = (basis**2).sum(axis=1)
        if change is None and leverage.max() <= limit:
            break
        shrink = xp.sqrt(limit / xp.maximum(leverage, limit))
        basis, row_scale = basis * shrink[:, None], row_scale * shrink
        factor = xp.linalg.cholesky(matmul(basis.T, basis) + xp.diag(1 - kept))
        basis = matmul(basis, xp.linalg.inv(factor).T)
    return NullSpace(basis, row_scale, n - kept.sum())


def residuals_of(y: AnyArray, rounding: float, null: Hypothesis, space: NullSpace) -> Residuals:
    """What the null fit leaves of ``y``, whose entries carry a relative ``rounding`` error."""
    departures = y if null.known is None else y - xp.broadcast_to(null.known, y.shape)
    if null.has_intercept:
        departures = departures - stop_gradient(departures)[..., :1]
    reach = abs(stop_gradient(departures)).max(axis=-1, keepdims=True)
    reach = xp.where(reach > 0, reach, 1)  # keeps squares within range
    scale = xp.broadcast_to(space.row_scale, y.shape)
    values = weighted = departures / reach * scale
    for _ in range(2):  # the second pass removes what the first one's rounding left
        values = values - matmul(matmul(values, space.basis), space.basis.T)

    def size(rows: AnyArray) -> AnyArray:
        return xp.sqrt(xp.square(stop_gradient(rows)).mean(axis=-1, keepdims=True))

    spread = size(values)
    exact = spread <= rounding * size(y / reach * scale) + 32 * epsilon(values) * size(weighted)
    null_fit = y - values * reach / scale
    spread = xp.where(exact, 1, spread)
    values = (values - xp.where(exact, stop_gradient(values), 0)) / spread
    return Residuals(values, (reach * spread)[..., 0], null_fit)

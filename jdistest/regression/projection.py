"""Project the null model out: an orthonormal basis of its fits, and the residuals that it leaves.

Projecting out the Jacobian linearises the refit, so no resample is ever fitted.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jdistest.core.checks import require
from jdistest.core.execution import AnyArray, dispatch, matmul, primitive, stop_gradient, xp
from jdistest.core.loops import fold, map_batch, one_at_a_time
from jdistest.core.numerics import X64_HINT, epsilon, float_dtype, inverse_cholesky, spaced
from jdistest.core.sorting import sort
from jdistest.kernels.derivatives import tangent
from jdistest.kernels.spectrum import NullSpace
from jdistest.regression.events import Events
from jdistest.regression.nulls import Fit

# Rows that decide the null fit among themselves hide their own noise from their residuals, and a
# bootstrap of those residuals rejects too often. Such rows are weighted down. The limits suit the
# lognormal designs of scripts/calibrations/regression.py.
LEVERAGE_RATIO = 3  # times the mean leverage
HARMLESS_LEVERAGE = 0.02
REWEIGHTINGS = 4
RESOLVED = 64  # roundings, from which a singular value counts
HARMLESS_BLUR = 0.05  # of the noise
TIE_ROWS = 4096
FIT_ROUNDING = 16 * float(np.finfo(np.float64).eps)  # of a mean that was summed from its terms


class Responses(NamedTuple):
    """Each has the responses' leading axes."""

    residuals: AnyArray  # (..., n), standardised, in multiples of ``unit``; zero for an exact fit
    unit: AnyArray
    null_fit: AnyArray  # (..., n)
    raw_residuals: AnyArray  # (..., n), y minus that
    index: AnyArray  # (..., n), the linear predictor, up to its units
    sd: AnyArray | None  # (..., n), what the residuals were divided by
    gain: AnyArray  # how much the link's scale moves a typical residual
    events: Events | None
    tie_rate: AnyArray
    is_sorted: AnyArray  # by y
    is_whole: AnyArray
    valid: AnyArray
    noise_std: AnyArray | None = None  # in multiples of ``unit``, if it is known


@dispatch("rounding", "bound_leverage", host=True, prepares=True)
def null_space(
    design: AnyArray, rounding: float, bound_leverage: bool
) -> tuple[NullSpace, AnyArray]:
    """With it comes how far the design's rounding blurs each direction: infinitely, if the design
    is so nearly collinear that a lost direction cannot be told from a redundant one."""
    n, rounding = len(design), max(rounding, epsilon(design))
    reach = abs(stop_gradient(design)).max(axis=0, keepdims=True)
    design = design / xp.where(reach > 0, reach, 1)
    left, sizes, right = _svd(stop_gradient(design))
    kept = (sizes > RESOLVED * rounding * sizes[0]).astype(design.dtype)
    inverses = kept / xp.where(kept, sizes, 1)
    blur = rounding * sizes[0] * inverses
    is_lost = (kept.sum() < (reach > 0).astype(kept.dtype).sum()) & (
        blur.max() > rounding ** (2 / 3)
    )
    blur = xp.where(is_lost, np.inf, xp.where(blur > RESOLVED * rounding, blur, 0))
    basis = left * kept[None]
    # An SVD has no derivative at equal singular values, but its span has.
    if (change := tangent(design)) is not None:
        moved = matmul(change, right.T * inverses[None])
        basis += moved - matmul(basis, matmul(basis.T, moved))

    limit = xp.maximum(LEVERAGE_RATIO * kept.sum() / n, HARMLESS_LEVERAGE)

    def reweighted(state: tuple[AnyArray, AnyArray], _: Any) -> tuple[AnyArray, AnyArray]:
        basis, row_scale = state
        leverage = (basis**2).sum(axis=1)
        if change is None and leverage.max() <= limit:
            return state
        shrink = xp.sqrt(limit / xp.maximum(leverage, limit))
        basis = basis * shrink[:, None]
        root = inverse_cholesky(matmul(basis.T, basis) + xp.diag(1 - kept))
        return matmul(basis, root.T), row_scale * shrink

    row_scale = xp.ones(n, like=design)
    if bound_leverage:
        basis, row_scale = fold(reweighted, (basis, row_scale), np.arange(REWEIGHTINGS))
    return NullSpace(basis, row_scale, n - kept.sum()), blur


def _tall_svd(design: jax.Array) -> tuple[jax.Array, ...]:
    """By way of QR, since a card batches the SVD only of small matrices."""
    basis, triangle = jnp.linalg.qr(design)
    left, sizes, right = jnp.linalg.svd(triangle, full_matrices=False)
    return matmul(basis, left), sizes, right


_svd = primitive(partial(np.linalg.svd, full_matrices=False), one_at_a_time(_tall_svd))


def project(
    fit: Fit, y: AnyArray, rounding: float, bound_leverage: bool
) -> tuple[NullSpace, Responses]:
    """``y`` has a relative ``rounding`` error. Where the Jacobian depends on y, each response has
    a space of its own, along the same leading axes."""
    departures = y - fit.mean
    spacing = xp.ldexp(xp.asarray(rounding / 2, y.dtype), xp.frexp(stop_gradient(y))[1]) * xp.sign(
        abs(stop_gradient(y))
    )
    if fit.link is None:
        space, blur = null_space(fit.design, fit.rounding, bound_leverage)
        residuals, unit, index, sound = _residuals(departures, spacing, space, blur)
        null_fit = y - residuals * unit[..., None] / xp.broadcast_to(space.row_scale, y.shape)
        sd, gain = None, xp.ones_like(unit)
    else:
        sd, gain = fit.link.sd, fit.link.slope / fit.link.sd
        spacing += FIT_ROUNDING * abs(stop_gradient(fit.mean))
        design = xp.broadcast_to(fit.design, y.shape + fit.design.shape[-1:])
        typical = xp.sqrt((gain**2).mean(axis=-1, keepdims=True))
        rows, gain = (design, gain / typical, departures / sd, spacing / sd), typical[..., 0]
        space, (residuals, unit, _, sound) = _each_alone(rows, fit.rounding, bound_leverage)
        null_fit, index = xp.broadcast_to(fit.mean, y.shape), fit.link.predictor
        index = index - stop_gradient(index)[..., :1]

    n, after, before = y.shape[-1], y[..., 1:], y[..., :-1]
    enough = require(
        (space.dof >= 2)[..., None],
        (n - space.dof)[..., None],
        lambda terms: (
            f"x has {n} rows, but a null of rank {terms:.0f} needs at least {terms + 2:.0f}; "
            "add rows or choose a simpler null."
        ),
    )
    limits = np.finfo(float_dtype())
    valid = fit.valid & enough & require_resolved(sound[..., None])
    require(
        ((unit > float(limits.tiny)) & (unit < float(limits.max)))[..., None],
        unit[..., None],
        lambda bad: (
            f"y varies by about {bad:.1g}, beyond {limits.dtype}; rescale y, or {X64_HINT}."
        ),
    )
    return space, Responses(
        residuals=residuals,
        unit=unit,
        null_fit=null_fit,
        raw_residuals=y - null_fit,
        index=index,
        sd=sd,
        gain=gain,
        events=fit.events,
        tie_rate=tie_rate(y) if bound_leverage else xp.zeros_like(unit),
        is_sorted=(after >= before).all(axis=-1) | (after <= before).all(axis=-1),
        is_whole=(xp.floor(y) == y).all(axis=-1),
        valid=xp.broadcast_to(valid, unit.shape),
    )


@dispatch("rounding", "bound_leverage", host=lambda rows, *_: rows[1].ndim == 1, prepares=True)
def _each_alone(rows: tuple[AnyArray, ...], rounding: float, bound_leverage: bool) -> Any:
    def one(rows: tuple[AnyArray, ...]) -> Any:
        design, gain, departures, spacing = rows
        space, blur = null_space(design * gain[:, None], rounding, bound_leverage)
        return space._replace(gain=gain), _residuals(departures, spacing, space, blur)

    return map_batch(one, rows, rows[1].shape[:-1], math.prod(rows[0].shape[-2:]))


def _residuals(
    departures: AnyArray, spacing: AnyArray, space: NullSpace, blur: AnyArray
) -> tuple[AnyArray, ...]:
    """The residuals, their unit, the fit up to its units, and whether rounding is harmless."""
    reach = abs(stop_gradient(departures)).max(axis=-1, keepdims=True)
    reach = xp.where(reach > 0, reach, 1)  # keeps squares within range
    scale = xp.broadcast_to(space.row_scale, departures.shape)
    weighted = departures / reach * scale
    coefficients = matmul(weighted, space.basis)
    fitted = matmul(coefficients, space.basis.T)
    values = weighted - fitted
    values -= matmul(
        matmul(values, space.basis), space.basis.T
    )  # what the first pass's rounding left

    def size(rows: AnyArray) -> AnyArray:
        return xp.sqrt(xp.square(stop_gradient(rows)).mean(axis=-1, keepdims=True))

    spread, index = size(values), fitted / scale
    exact = spread <= size(spacing / reach * scale) / 2 + 32 * epsilon(values) * size(weighted)
    blurred = matmul(coefficients**2, xp.minimum(blur, 1) ** 2) ** 0.5 / len(space.basis) ** 0.5
    sound = (
        xp.isfinite(blur).all() & (exact | (blurred[..., None] <= HARMLESS_BLUR * spread))[..., 0]
    )
    index = xp.where(xp.ptp(index, axis=-1, keepdims=True) > 1e-4 * size(weighted), index, 0)
    spread = xp.where(exact, 1, spread)
    values = (values - xp.where(exact, stop_gradient(values), 0)) / spread
    return values, (reach * spread)[..., 0], index, sound


def tie_rate(y: AnyArray) -> AnyArray:
    """Roughly the chance that two rows have one value of y, from evenly spaced quantiles."""
    n = y.shape[-1]
    ordered = sort(stop_gradient(y)[..., spaced(n, min(n, TIE_ROWS))])
    picked = ordered[..., spaced(ordered.shape[-1], count := min(n, 32))]
    equal = (picked[..., None] == picked[..., None, :]).sum(axis=(-1, -2)).astype(y.dtype)
    return (equal - count) / max(count * (count - 1), 1)


def require_resolved(sound: AnyArray) -> AnyArray:
    return require(
        sound,
        sound,
        lambda _: (
            "the null's terms are so nearly collinear that rounding changes the model; centre the "
            "covariates before taking powers, in float64, or lower the degree."
        ),
    )

"""From residuals to results: what is decomposed once, what for each response, and how far."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero

from jdistest.core.checks import poison
from jdistest.core.execution import (
    AnyArray,
    at_once_if_concrete,
    dispatch,
    is_prepared_on_host,
    primitive,
    xp,
)
from jdistest.core.loops import map_batch, one_at_a_time, only_if
from jdistest.core.threads import map_pieces
from jdistest.kernels.leading import leading_rank
from jdistest.kernels.spectrum import NullSpace
from jdistest.regression.bootstrap import Bootstrap
from jdistest.regression.design import Covariates, Design, decompose
from jdistest.regression.diagnosis import diagnose
from jdistest.regression.gaussian import EqualVariances
from jdistest.regression.projection import Responses
from jdistest.regression.result import RegressionResult
from jdistest.regression.single_kernel import assess

# Steps times the trace that a truncated kernel leaves out. It moves a z-score by under 0.005.
NEGLIGIBLE_FIT = 0.01
Resampling = Bootstrap | EqualVariances
CELLS_A_ROW = 32  # the room that a response needs on a design that it shares


def analyse(
    x: Covariates,
    space: NullSpace,
    responses: Responses,
    resampling: Resampling,
    *,
    shares_space: bool,
) -> RegressionResult:
    """Unless the responses share the null's space, it has their leading axes."""
    batch, cells = responses.unit.shape, CELLS_A_ROW * len(x.points)
    if not shares_space or x.sees_the_fit:
        shared, own = (space, None) if shares_space else (None, space)
        return map_pieces(_each_on_its_own, (x, shared, resampling), (own, responses), batch, cells)
    if not is_prepared_on_host((x, space), responses):
        return _on_a_new_design(x, space, responses, resampling)
    with at_once_if_concrete(x, space):
        design = decompose(x, space)
    if not isinstance(resampling, Bootstrap):  # the responses share their null distribution too
        return _on_one_design((x, design, resampling), responses)
    return map_pieces(_on_one_design, (x, design, resampling), responses, batch, cells)


# Of one concrete response, only the resampling is worth compiling.
@dispatch(host=lambda _, responses: not responses.unit.ndim)
def _on_one_design(
    shared: tuple[Covariates, Design, Any], responses: Responses
) -> RegressionResult:
    x, design, resampling = shared
    if x.basis is None:
        result = assess(design, responses, resampling)
    else:
        one = partial(diagnose, x, design, bootstrap=resampling)
        result = map_batch(one, responses, responses.unit.shape, design.cells)
    if x.values.shape[1] == 1:
        result = replace(result, covariate_pvalues=result.pvalue[..., None])
    return poison(result, responses.valid & ~xp.isnan(result.z_score) & (design.path[0] > 0))


@dispatch(host=lambda _, items: not items[1].unit.ndim)
def _each_on_its_own(
    shared: tuple[Covariates, Any, Resampling], items: tuple[NullSpace | None, Responses]
) -> RegressionResult:
    """Where the null's Jacobian or its fitted values depend on y, so does the design."""
    x, space, resampling = shared

    def one(item: tuple[NullSpace | None, Responses]) -> RegressionResult:
        return _on_a_new_design(x, item[0] or space, item[1], resampling)

    n = len(x.points)
    width = x.basis.width if x.basis else x.rank or n
    return map_batch(one, items, items[1].unit.shape, 4 * n * width)


@dispatch(host=True)
def _on_a_new_design(x: Covariates, space: NullSpace, *rest: Any) -> RegressionResult:
    """A traced kernel that is looked at only once is first tried on its leading directions."""
    n, is_one_step = len(x.points), x.basis is None and x.rule != "adaptive"
    if is_one_step and x.rank is None and n > 2 * leading_rank(n):
        return _at_one_step(x, space, *rest)
    return _in_full(x, space, *rest)


def _in_full(
    x: Covariates, space: NullSpace, responses: Responses, resampling: Resampling
) -> RegressionResult:
    design = decompose(x, space, responses.predictor if x.sees_the_fit else None)
    return _on_one_design((x, design, resampling), responses)


def _truncated_if_enough(
    x: Covariates, space: NullSpace, responses: Responses, resampling: Resampling
) -> RegressionResult:
    design = decompose(replace(x, is_truncated=True), space)
    if isinstance(resampling, Bootstrap):
        design = design._replace(directions=design.directions.dense())
    result = _on_one_design((x, design, resampling), responses)
    steps = xp.concatenate([design.path, *design.rules.values()]).max()
    is_short = steps.astype(float) * design.source.left_out > NEGLIGIBLE_FIT  # type: ignore[union-attr]
    arguments = is_short, result, x, space, responses, resampling
    return only_if(is_short, lambda: one_at_a_time(_redone)(*arguments), result)


def _redone(is_short: AnyArray, result: RegressionResult, *arguments: Any) -> RegressionResult:
    """Under ``vmap``, only for the designs that need it."""
    return only_if(is_short, lambda: _in_full(*arguments), result)


def _with_derivative_of(exact: Callable[..., Any], quick: Callable[..., Any]) -> Callable[..., Any]:
    """``quick``, unless it is differentiated. A derivative needs every direction."""

    def rule(primals: Any, tangents: Any) -> Any:
        leaves, tree = jax.tree.flatten(primals)
        slopes = jax.tree.leaves(tangents)
        moving = {k: slope for k, slope in enumerate(slopes) if type(slope) is not SymbolicZero}

        def of_moving(values: dict[int, jax.Array]) -> Any:
            return exact(*jax.tree.unflatten(tree, (values.get(*at) for at in enumerate(leaves))))

        return jax.jvp(of_moving, ({k: leaves[k] for k in moving},), (moving,))

    function = jax.custom_jvp(quick)
    function.defjvp(rule, symbolic_zeros=True)
    return function


_at_one_step = primitive(_in_full, _with_derivative_of(_in_full, _truncated_if_enough))

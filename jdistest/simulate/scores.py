"""How far a named procedure's answer lies from its scenario's truth."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jdistest.core.execution import matmul
from jdistest.core.numerics import as_float, pad
from jdistest.simulate.densities import Densities
from jdistest.simulate.populations import total_variation

# From the result, the scenario, the data and the procedure's arguments, to the outcomes.
Score = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], dict[str, Any]]


def regression(result: Any, facts: Any, data: tuple[Any, ...], _: Any) -> dict[str, Any]:
    error = jnp.square(result.null_fit + result.fitted - facts.mean(data[0], *data[2:])).mean()
    return {"reject": result, "squared_error": error, "steps": result.steps}


def learned(result: Any, facts: Any, *_: Any) -> dict[str, Any]:
    width = max(len(result.pmf), len(facts.truth))
    error = total_variation(pad(result.pmf, width), as_float(pad(facts.truth, width)))
    return {"error": error, "valid": result.valid}


def fitted_family(result: Any, facts: Any, *_: Any) -> dict[str, Any]:
    """The family's mass beyond the scenario's domain counts as one more value."""
    pmf = result.probability(np.arange(len(facts.truth)))
    error = total_variation(np.append(pmf, 1 - pmf.sum()), np.append(facts.truth, 0))
    return {"error": error, "valid": result.valid}


def selected(result: Any, facts: Any, _: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    return _picked(result, facts, arguments["hypotheses"])


def chosen(result: Any, facts: Any, _: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    return _picked(result, facts, [arguments["first"], arguments["second"]]) | {"tie": result.tie}


def blended(weights: jax.Array, facts: Any, _: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """The error of a hypothesis that is drawn by these weights, on average."""
    return {"error": matmul(weights, as_float(_errors(facts, arguments["hypotheses"])))}


def entropy(result: Any, facts: Any, *_: Any) -> dict[str, Any]:
    mass = facts.truth[facts.truth > 0]
    return _estimated(result, -mass @ np.log(mass))


def support(result: Any, facts: Any, *_: Any) -> dict[str, Any]:
    return _estimated(result, int(np.count_nonzero(facts.truth)))


def distance(result: Any, facts: Any, _: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    return _estimated(result, _errors(facts, [arguments.get("reference", facts.reference)])[0])


def _errors(facts: Any, hypotheses: Any) -> np.ndarray:
    if isinstance(facts, Densities):
        return facts.errors(hypotheses)
    return np.asarray(total_variation(np.asarray(hypotheses, float), facts.truth))


def _picked(result: Any, facts: Any, hypotheses: Any) -> dict[str, Any]:
    errors = _errors(facts, hypotheses)
    return {
        "error": jnp.asarray(errors)[result.index],
        "best": jnp.asarray(errors <= errors.min() + 1e-6)[result.index],
        "valid": result.valid,
    }


def _estimated(result: Any, truth: float) -> dict[str, Any]:
    truth = float(truth)
    slack = 1e-6 * max(1, abs(truth))  # an interval may end at the truth, as at log n
    return {
        "bias": result.estimate - truth,
        "error": abs(result.estimate - truth),
        "squared_error": jnp.square(result.estimate - truth),
        "covers": (result.lower <= truth + slack) & (truth - slack <= result.upper),
        "valid": result.valid,
    }

"""One replicate of one cell: its keys, its data, its analysis and its outcomes."""

import hashlib
import inspect
import json
import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jdistest.core.execution import AnyArray
from jdistest.core.results import Result, TestResult, rejects
from jdistest.simulate.intervals import LENIENT, PVALUE, STRICT, Z, tabulated
from jdistest.simulate.procedures import named_procedure, procedure_options
from jdistest.simulate.scenarios import SCENARIOS
from jdistest.simulate.settings import explain, require_known
from jdistest.simulate.staging import Staged, stage
from jdistest.simulate.study import Study

KEY_NAMES = ("key", "shared_key")
FEWEST_IN_TAIL = 10  # with fewer, one null says too little about the test to stand for all
NUMBERS = (jax.Array, np.ndarray, np.generic, int, float)
RESULT_FIELDS = ("estimate", "score", "tie", "valid")  # what is worth averaging in other results


def stage_cell(study: Study, settings: dict[str, Any]) -> Staged:
    """Check and trace the cell that has these grid settings. Nothing is simulated."""
    try:
        return _stage_cell(study, settings)
    except (ValueError, TypeError) as error:
        if callable(study.scenario) or callable(study.procedure):
            raise  # the traceback leads to the user's own code
        where = f" (in the cell {describe(settings)})" if settings else ""
        raise ValueError(explain(error) + where) from None


def describe(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in settings.items())


def _stage_cell(study: Study, settings: dict[str, Any]) -> Staged:
    settings = dict(settings)
    scenario, for_scenario = _chosen("scenario", study.scenario, settings)
    procedure, for_procedure = _chosen("procedure", study.procedure, settings)
    if not callable(scenario):
        require_known("scenario", scenario, SCENARIOS)
        draws_with = list(SCENARIOS[scenario].model_fields)
    else:
        draws_with = _keywords(scenario, settings)
    runs_with = (
        _keywords(procedure, settings) if callable(procedure) else procedure_options(procedure)
    )
    for name, value in settings.items():
        require_known("setting", name, {*draws_with, *runs_with} - {*KEY_NAMES})
        if name in for_scenario or name in for_procedure:
            raise ValueError(f"{name} is both fixed and varied; set it in one place.")
        if name in draws_with:
            for_scenario[name] = value
        if name in runs_with:
            for_procedure[name] = value

    facts = None if callable(scenario) else SCENARIOS[scenario](**for_scenario)
    draw = partial(scenario, **for_scenario) if facts is None else facts.draw
    if callable(procedure):
        analyse = partial(procedure, **for_procedure)
    else:
        analyse = named_procedure(procedure, for_procedure, facts)
    if "key" not in _keywords(draw):
        raise ValueError("the scenario needs a parameter named key, to draw each replicate with.")

    design = jax.random.wrap_key_data(_key_words([str(study.seed)]), impl="threefry2x32")

    def replicate(words: jax.Array, number: jax.Array) -> dict[str, jax.Array]:
        of_data, null, of_analysis = jax.random.wrap_key_data(words, impl="threefry2x32")
        data = _call(draw, (), jax.random.fold_in(of_data, number), design)
        data = data if type(data) is tuple else (data,)
        # Only a test may share its key, because only then can the intervals allow for it.
        if study.share_null and "key" in _keywords(analyse):
            named = by_name(_call(analyse, data, null, null))
            if can_share(named, study.level):
                return outcomes_of(named, study, shared=True)
        named = by_name(_call(analyse, data, jax.random.fold_in(of_analysis, number), null))
        return outcomes_of(named, study, shared="shared_key" in _keywords(analyse))

    # Cells that differ only in the procedure see the same data, which sharpens comparisons.
    cell = [for_scenario, for_procedure]
    roots: list[list[Any]] = [["data", for_scenario], ["null", cell], ["analysis", cell]]
    return stage(replicate, np.stack([_key_words([str(study.seed), *root]) for root in roots]))


def _chosen(role: str, given: Any, settings: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """A function or a name, which the grid may set, and its fixed options."""
    if callable(given):
        return given, {}
    options = dict(given)
    name = settings.pop(role, options.pop("name", None))
    if name is None:
        raise ValueError(f"the {role} has no name; add one to its table.")
    return name, options


def _keywords(function: Callable[..., Any], on_offer: Iterable[str] = ()) -> list[str]:
    """The names that a function takes; one with ``**`` also takes all that are on offer."""
    parameters = inspect.signature(function).parameters.values()
    named = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    return [*named, *on_offer] if any(p.kind is p.VAR_KEYWORD for p in parameters) else named


def _call(function: Callable[..., Any], data: tuple[Any, ...], *keys: jax.Array) -> Any:
    offered = dict(zip(KEY_NAMES, keys, strict=True))
    return function(*data, **{k: v for k, v in offered.items() if k in _keywords(function)})


def _key_words(identity: Any) -> AnyArray:
    """A key that depends on the settings' values, and not on their order or their place."""
    text = json.dumps(json.loads(json.dumps(identity), parse_int=float), sort_keys=True)
    return np.frombuffer(hashlib.sha256(text.encode()).digest()[:8], "<u4").astype(np.uint32)


def can_share(named: dict[str, Any], level: float) -> bool:
    """Whether there are tests, each with enough null draws beyond its critical value."""
    tests = [value for value in named.values() if isinstance(value, TestResult)]
    in_tail = [(test.n_resamples + 1) * level for test in tests if test.n_resamples]
    return bool(tests) and min(in_tail, default=math.inf) >= FEWEST_IN_TAIL * (1 - 1e-9)


def by_name(answer: Any) -> dict[str, Any]:
    if isinstance(answer, TestResult):
        return {"reject": answer}
    if isinstance(answer, Result):
        return {name: getattr(answer, name) for name in RESULT_FIELDS if hasattr(answer, name)}
    answer = answer._asdict() if hasattr(answer, "_asdict") else answer
    return dict(answer) if isinstance(answer, Mapping) else {"value": answer}


def outcomes_of(named: dict[str, Any], study: Study, shared: bool) -> dict[str, jax.Array]:
    """Named scalars. A test becomes its rejection, and anything not finite voids the replicate."""
    outcomes: dict[str, jax.Array] = {}
    valid = jnp.asarray(True)
    for name, value in named.items():
        if not isinstance(name, str) or not name.isidentifier():
            raise ValueError(f"the outcome {name!r} needs a name of letters, digits and _.")
        if isinstance(value, TestResult):
            outcomes |= _rejections(name, value, study.level, shared)
            valid &= value.valid
        elif not isinstance(value, NUMBERS) or jnp.ndim(value) or jnp.iscomplexobj(value):
            raise ValueError(
                f"the outcome {name!r} must be one real number, a flag or a test's result, got "
                f"{value!r}; return a dict with a name for each number."
            )
        elif name == "valid":
            valid &= jnp.asarray(value, bool)
        else:
            is_float = jnp.issubdtype(jnp.result_type(value), jnp.floating)
            outcomes[name] = jnp.asarray(value, float if is_float else None)
    if not outcomes:
        raise ValueError("the procedure gave no outcome; return a number or a dict of numbers.")
    for name in study.outcomes:
        require_known("outcome", name, tabulated(outcomes))
    if study.outcomes:
        outcomes = {k: v for k, v in outcomes.items() if k.partition(":")[0] in study.outcomes}
    for value in outcomes.values():
        valid &= jnp.isfinite(value)
    return outcomes | {"valid": valid}


def _rejections(name: str, test: TestResult, level: float, shared: bool) -> dict[str, jax.Array]:
    if jnp.ndim(test.pvalue):
        raise ValueError(f"the test got a batch of shape {test.pvalue.shape}; draw one data set.")
    if not test.can_reject(level):
        raise ValueError(
            f"n_resamples={test.n_resamples:,} is too few ever to reject at level {level:g}; "
            f"use {math.ceil(10 / level) - 1:,} or so."
        )
    levels = {name: level}
    if shared and test.n_resamples:
        # The true level of a critical value from B draws has the variance level (1 - level) / B.
        slack = Z * math.sqrt(level * (1 - level) / test.n_resamples)
        levels |= {name + STRICT: level - slack, name + LENIENT: level + slack}
    rejections = {field: rejects(test.pvalue, each) for field, each in levels.items()}
    return rejections | {name + PVALUE: test.pvalue}

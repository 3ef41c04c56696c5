"""Cells with a part that JAX cannot trace. That part runs in Python, one replicate at a time, and
the other still runs in batches on the device."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jdistest.core.execution import is_traced
from jdistest.simulate.programs import Program, reproducible_jit
from jdistest.simulate.source import mentions, reads, source_digest
from jdistest.simulate.staging import LEAST_CELLS, Staged, stage
from jdistest.simulate.trial import Trial, keywords

WIDEST = 256  # replicates in a batch
USE_RNG = (
    "To draw with NumPy or SciPy, name a parameter rng in place of key and use that generator, as "
    "in rng.normal(size=n) or rvs(n, random_state=rng)."
)


class Layout(NamedTuple):
    """One replicate's data as leaves, and which of them change between replicates."""

    tree: Any
    leaves: list[Any]
    varies: list[bool]

    @classmethod
    def of_draws(cls, data: Any, other: Any) -> Self:
        """Floats that two replicates share are taken for a fixed design."""
        leaves, tree = jax.tree.flatten(data)
        fixed = {source_digest(each) for each in jax.tree.leaves(other) if _kind(each) == "f"}
        return cls(tree, leaves, [source_digest(leaf) not in fixed for leaf in leaves])

    def filled(self, varying: Sequence[Any]) -> Any:
        new = iter(varying)
        pairs = zip(self.leaves, self.varies, strict=True)
        return self.tree.unflatten([next(new) if varies else leaf for leaf, varies in pairs])

    def varying(self, data: Any) -> list[np.ndarray] | None:
        """The changing leaves as the device takes them, or None if ``data`` does not fit."""
        leaves, tree = jax.tree.flatten(data)
        if tree != self.tree:
            return None
        arrays = []
        for leaf, model, varies in zip(leaves, self.leaves, self.varies, strict=True):
            if _kind(leaf) != _kind(model) or _kind(leaf) not in "biuf":
                return None
            array = np.asarray(leaf).astype(jax.dtypes.canonicalize_dtype(np.result_type(model)))
            fits = _kind(leaf) == "f" or np.array_equal(array, leaf)  # unlike 64-bit ids
            if not fits or array.shape != np.shape(model):
                return None
            if not varies and not np.array_equal(leaf, model):
                return None
            arrays += [array] * varies
        return arrays


@dataclass
class OnDevice:
    """The part of a cell that is traced, with the layout of the data that it gives or takes."""

    staged: Staged
    layout: Layout

    @cached_property
    def width(self) -> int:
        sizes = [np.size(leaf) for leaf in self.layout.leaves if _kind(leaf) != "O"]
        return min(WIDEST, max(1, LEAST_CELLS // max([self.staged.cells, *sizes])))

    @cached_property
    def _shared(self) -> list[jax.Array]:
        return _compiled(self.staged.shared)(*self.staged.arguments)

    def __call__(self, rows: list[list[Any]]) -> list[list[np.ndarray]]:
        """The outputs for each row of inputs. Batches are padded, so they compile once."""
        padded = rows + rows[:1] * (self.width - len(rows))
        columns = [np.stack(column) for column in zip(*padded, strict=True)]
        found = [np.array(each) for each in _batched(self.staged.each)(columns, self._shared)]
        return [[column[row] for column in found] for row in range(len(rows))]


@dataclass
class Hosted:
    """A cell whose scenario, procedure or both run on the host."""

    trial: Trial
    drawing: OnDevice | None = None
    analysis: OnDevice | None = None
    dtypes: dict[str, np.dtype] = field(init=False)

    def __post_init__(self) -> None:
        self.dtypes = self.analysis.staged.dtypes if self.analysis else self._first_dtypes()

    def _first_dtypes(self) -> dict[str, np.dtype]:
        with _global_generator_kept():
            found = self.trial.analyse_on_host(0, next(self._data(range(1))))
        # Python gives 0 in one replicate and 0.5 in the next.
        return {k: np.dtype(bool if v.dtype == bool else float) for k, v in found.items()}

    @property
    def nbytes(self) -> int:
        parts = [each for each in (self.drawing, self.analysis) if each]
        examples = (getattr(leaf, "nbytes", 0) for part in parts for leaf in part.layout.leaves)
        return sum(part.staged.nbytes for part in parts) + sum(examples)

    def digest(self) -> str:
        return source_digest([
            self.drawing.staged.digest() if self.drawing else self.trial.draw,
            self.analysis.staged.digest() if self.analysis else self.trial.analyse,
            self.drawing and self.drawing.layout.leaves,
        ])  # fmt: skip

    def compute(self, numbers: range) -> np.ndarray:
        """These replicates, as an array with a field for each outcome."""
        table = np.zeros(len(numbers), list(self.dtypes.items()))
        waiting: dict[int, list[Any]] = {}
        with _global_generator_kept():
            for row, (number, data) in enumerate(zip(numbers, self._data(numbers), strict=True)):
                if self.analysis and (leaves := self.analysis.layout.varying(data)) is not None:
                    waiting[row] = [np.uint32(number), *leaves]
                else:
                    table[row] = self._on_host(number, data)
                is_last = number == numbers[-1]
                if self.analysis and waiting and (is_last or len(waiting) == self.analysis.width):
                    table[list(waiting)] = [*self._on_device(self.analysis, [*waiting.values()])]
                    waiting.clear()
        return table

    def _data(self, numbers: range) -> Iterator[Any]:
        if self.drawing is None:
            yield from map(self.trial.draw_on_host, numbers)
            return
        for first in range(0, len(numbers), width := self.drawing.width):
            rows = [[np.uint32(number)] for number in numbers[first : first + width]]
            yield from map(self.drawing.layout.filled, self.drawing(rows))

    def _on_device(self, analysis: OnDevice, rows: list[list[Any]]) -> Iterator[tuple[Any, ...]]:
        """A replicate that is invalid when traced, as with labels from 1, is tried on the host."""
        for (number, *leaves), found in zip(rows, analysis(rows), strict=True):
            outcomes = tuple(found)
            if not dict(zip(self.dtypes, found, strict=True))["valid"]:
                with suppress(ValueError), np.errstate(all="ignore"):
                    outcomes = self._on_host(number, analysis.layout.filled(leaves))
            yield outcomes

    def _on_host(self, number: int, data: Any) -> tuple[Any, ...]:
        share = bool(self.analysis and self.trial.shares_null)
        found = self.trial.analyse_on_host(number, data, share)
        flags = [name for name, dtype in self.dtypes.items() if dtype.kind == "b"]
        if found.keys() != self.dtypes.keys() or (
            found["valid"] and any(found[name] not in (0, 1) for name in flags)
        ):
            raise ValueError(
                f"replicate {number:,} gave {found}, unlike the first; give every replicate the "
                f"outcomes {list(self.dtypes)}, with true or false for {flags}."
            )
        return tuple(found[name] for name in self.dtypes)


def place(trial: Trial) -> Staged | Hosted:
    """Trace as much of a cell as can be traced without freezing a random draw."""
    if drawing := _drawing(trial):
        if staged := _traced(trial.analyse, trial.stage):
            return staged
        return Hosted(trial, drawing=drawing)
    with _global_generator_kept(), _key_explained():
        first = jax.tree.map(_copied, trial.draw_on_host(0))
        if source_digest(first) != source_digest(jax.tree.map(_copied, trial.draw_on_host(0))):
            raise ValueError(
                "the scenario draws from a generator of its own, so its replicates could not be "
                f"repeated, resumed or shared between procedures. {USE_RNG}"
            )
        layout = Layout.of_draws(first, trial.draw_on_host(1))
    if (example := layout.varying(first)) is None:
        return Hosted(trial)
    staged = _traced(trial.analyse, lambda: trial.stage(layout.filled, example))
    return Hosted(trial, analysis=staged and OnDevice(staged, layout))


def _drawing(trial: Trial) -> OnDevice | None:
    layouts = []

    def draw(words: jax.Array, number: jax.Array) -> dict[str, Any]:
        leaves, tree = jax.tree.flatten(trial.draw_traced(words, number))
        varies = list(map(is_traced, leaves))
        layouts.append(Layout(tree, [None if is_traced(x) else x for x in leaves], varies))
        return {str(index): leaf for index, leaf in enumerate(leaves) if is_traced(leaf)}

    staged = _traced(trial.draw, lambda: stage(draw, trial.words))
    if staged is None or source_digest(layouts[0].leaves) != source_digest(layouts[1].leaves):
        return None
    if not staged.varies and _draws_without_key(trial.draw):
        raise ValueError(
            f"the scenario does not use key, so every replicate would be the same. {USE_RNG}"
        )
    return OnDevice(staged, layouts[0])


def _draws_without_key(draw: Callable[..., Any]) -> bool:
    """Unlike fixed data, or a scenario that needs no key in this cell, as where the noise is 0."""
    has_use = reads(draw, "key") or reads(draw, "shared_key")
    return not has_use and mentions(draw, r"(?i)random|rng|rvs|seed")


def _traced(function: Callable[..., Any], trace: Callable[[], Staged]) -> Staged | None:
    """The trace, unless there is none or it holds a draw from NumPy, which differs next time."""
    if "rng" in keywords(function):
        return None
    with _global_generator_kept(), suppress(Exception):  # a real fault shows again on the host
        staged, state = trace(), source_digest(np.random.get_state())  # noqa: NPY002
        if trace().digest() == staged.digest() and state == source_digest(np.random.get_state()):  # noqa: NPY002
            return staged
    return None


@contextmanager
def _global_generator_kept() -> Iterator[None]:
    state = np.random.get_state()  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(state)  # noqa: NPY002


@contextmanager
def _key_explained() -> Iterator[None]:
    """Say what to do where a JAX key was taken for NumPy's generator, or for its seed."""
    try:
        yield
    except (AttributeError, TypeError, ValueError) as error:
        is_about_key = re.search("PRNGKeyArray|key<fry>", str(error))
        if is_about_key and re.search("(?i)no attribute|seed", str(error)):
            raise ValueError(f"a JAX key was used as NumPy's generator. {USE_RNG}") from error
        raise


def _kind(leaf: Any) -> str:
    is_array = type(leaf) is np.ndarray or isinstance(leaf, np.generic | int | float)
    return np.asarray(leaf).dtype.kind if is_array else "O"


def _copied(leaf: Any) -> Any:
    """A scenario may fill one array again and again."""
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf


@lru_cache(maxsize=32)
def _compiled(program: Program) -> Any:
    return reproducible_jit(lambda *arguments: program(*arguments))


@lru_cache(maxsize=32)
def _batched(each: Program) -> Any:
    return reproducible_jit(jax.vmap(each.on_row, in_axes=(0, None)))

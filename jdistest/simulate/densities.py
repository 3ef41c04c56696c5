"""A scenario of measurements that come from one of several candidate densities."""

from functools import cached_property
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from jdistest.selection.densities import read_model
from jdistest.selection.line import Line, cut_line
from jdistest.simulate.scenarios import Scenario
from jdistest.simulate.settings import require_known


class Densities(Scenario):
    """Measurements from the first of several continuous distributions, for ``select``.

    Args:
        families: for each its ``scipy.stats`` name, its shapes, and if wanted loc and scale, as in
            ``[["gamma", 2], ["lognorm", 0.64, 0, 1.63]]``. Errors are measured from the first.
        outliers: the share of draws that is moved beyond every family's mass.
    """

    gives: ClassVar[str] = "measurements and candidate densities"
    resolution: ClassVar[float] = 0.0
    families: list[list[str | float]] = Field(min_length=2)
    outliers: float = Field(0.0, ge=0, lt=1)

    @cached_property
    def hypotheses(self) -> list[Any]:
        return [_frozen(*each or [""]) for each in self.families]

    @cached_property
    def _line(self) -> Line:
        pairs = zip(self.families, self.hypotheses, strict=True)
        return cut_line([read_model(f"the family {given}", law) for given, law in pairs])

    def errors(self, hypotheses: Any) -> np.ndarray:
        """The distance from the first family to each."""
        if hypotheses is not self.hypotheses:
            raise ValueError("this scenario's families are the hypotheses; set no others.")
        own, rival, _ = self._line.masses()
        return np.asarray(own[0] - rival[0])

    def draw(self, key: jax.Array, shared_key: jax.Array) -> jax.Array:
        edges, _, cdfs = self._line
        first, last = np.flatnonzero(np.diff(cdfs).any(axis=0))[[0, -1]]
        edges, cdf = edges[first : last + 2], cdfs[0, first : last + 2]
        levels, chances = jax.random.uniform(key, (2, self.samples))
        # SciPy cannot be traced, but its CDF is nearly straight within each of the line's cells.
        clean = jnp.interp(float(cdf[0]) + float(cdf[-1] - cdf[0]) * levels, cdf, edges)
        return jnp.where(chances < self.outliers, float(edges[-1] + np.ptp(edges)), clean)


def continuous_family(name: Any) -> Any:
    from scipy import stats

    known = {k: v for k, v in vars(stats).items() if isinstance(v, stats.rv_continuous)}
    require_known("continuous family", name, known)
    return known[name]


def _frozen(name: Any, *arguments: Any) -> Any:
    family = continuous_family(name)
    if not 0 <= len(arguments) - family.numargs <= 2 or str in map(type, arguments):
        wanted = ", ".join(filter(None, [family.shapes, "and if wanted loc and scale"]))
        raise ValueError(f"the family {[name, *arguments]} must list numbers for {wanted}.")
    return family(*arguments)

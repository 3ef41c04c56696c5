"""What a shape test found, and where."""

from enum import IntEnum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jdistest.core.execution import AnyArray, static
from jdistest.core.numerics import as_float
from jdistest.core.results import TestResult, hidden, names_at


class Evidence(IntEnum):
    NONE = 0
    TREND = 1  # a broad stretch runs the wrong way
    ONE_PAIR = 2  # one pair of adjacent blocks is too uneven
    MANY_PAIRS = 3  # many pairs of one width are a little too uneven
    BREAKS = 4  # sharp steps need too many breaks
    UNEVEN_PIECE = 5  # the best histogram has a piece that is not flat
    DISTANCE = 6  # held-out draws put the distribution beyond the tolerance


class Finding(NamedTuple):
    neg_log_pvalue: AnyArray
    evidence: AnyArray
    start: AnyArray
    stop: AnyArray
    width: AnyArray
    distance: AnyArray = None


def strongest(*shared: tuple[float, Finding]) -> Finding:
    """Bonferroni's combination of findings, each with its share of the level."""
    shares, findings = zip(*shared, strict=True)
    neg_log_pvalues = jnp.stack([found.neg_log_pvalue for found in findings]) + as_float(
        np.log(shares)
    )
    places = [[jnp.int32(item) for item in found[1:5]] for found in findings]
    return Finding(neg_log_pvalues.max(), *jnp.array(places)[jnp.argmax(neg_log_pvalues)])


class ShapeResult(TestResult):
    """``statistic`` is ``-log(pvalue)``, which goes on growing after the p-value underflows.

    The evidence lies in the values ``start..stop-1``, between blocks of ``width`` values. With a
    p-value of 1 there is none, and the range is the whole domain.
    """

    evidence: jax.Array  # an ``Evidence``
    start: jax.Array
    stop: jax.Array
    width: jax.Array
    distance: jax.Array | None = None  # the tolerant test's estimate, biased low
    profile: jax.Array = hidden()  # the share of draws in bins of ``bin_width`` values, for plots
    bin_width: int = static(hidden=True, default=1)
    domain_size: int = static(default=0)
    violation: str = static(hidden=True, default="")  # as in "the probabilities rise"

    def details(self) -> list[str]:
        if self.evidence == Evidence.NONE:
            return []
        blocks = "values" if self.width == 1 else f"blocks of {int(self.width):,} values"
        seen = {
            Evidence.TREND: f"{self.violation} over that stretch as a whole",
            Evidence.ONE_PAIR: f"{self.violation} between two adjacent {blocks}",
            Evidence.MANY_PAIRS: f"{self.violation} between too many adjacent {blocks}",
            Evidence.BREAKS: "it has too many sharp steps",
            Evidence.UNEVEN_PIECE: "the best-fitting histogram is flat there, and the data are not",
            Evidence.DISTANCE: f"{self.violation} among its {blocks}",
        }[Evidence(int(self.evidence))]
        where = f"{int(self.start):,} to {int(self.stop) - 1:,}"
        lines = [f"The strongest evidence lies in the values {where}: {seen}."]
        if self.distance is not None:
            lines.append(f"The distance is about {float(self.distance):.3g}, or more.")
        return lines

    def _entries(self) -> dict[str, Any]:
        names = (kind.name.lower() for kind in Evidence)
        return super()._entries() | {"evidence": names_at(names, self.evidence)}

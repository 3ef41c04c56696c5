"""Refuse at once a call whose ``k²`` pairs would not fit in memory or in time."""

import math

from jdistest.core.checks import number
from jdistest.core.execution import block_cells
from jdistest.core.memory import require_memory

# Work is counted in comparisons of two probabilities. The two weights are ratios of times on a CPU.
WORK_PER_CELL = 2**20  # of a device's block: 2.7e11 on a CPU, which is about a minute
SOFT_PAIR = 30  # the exponentials of one pair in soft_select
LOG_DENSITY = 50  # one evaluation of a simple log density
TABLE_COPIES = 4  # with padding, while a table is transposed and cropped


def require_table_memory(k: int, n_sets: int, itemsize: int, advice: str) -> None:
    """For ``own``, ``rival``, and ``empirical`` for each data set."""
    per_pair = TABLE_COPIES * itemsize * (2 + n_sets)
    require_memory(k, lambda k: per_pair * k * k, "hypotheses", advice)


def require_time(k: int, per_pair: float, max_work: float | None, advice: str) -> None:
    """The limit is on one data set, since a batch takes only as much longer as it is."""
    limit = WORK_PER_CELL * block_cells() if max_work is None else max_work
    if limit == math.inf:
        return
    limit = number("max_work", limit, above=0, static=True)
    if (work := k * k * per_pair) > limit:
        raise ValueError(
            f"{k:,} hypotheses need about {work:.2g} comparisons, and max_work is {limit:.2g}; use "
            f"at most {math.isqrt(int(limit / per_pair)):,}, or {advice}, or pass "
            "max_work=math.inf and wait."
        )

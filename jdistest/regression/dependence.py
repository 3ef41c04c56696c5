"""What may be assumed of the rows: clusters, an order in time, or one variance among a few."""

from typing import Any, Literal, NamedTuple

import numpy as np

from jdistest.core.checks import require
from jdistest.core.data import read_data
from jdistest.core.domains import sortable
from jdistest.core.execution import AnyArray, is_traced, segment_sum, stop_gradient, xp
from jdistest.core.loops import only_if
from jdistest.core.numerics import pad
from jdistest.core.points import Column, Columns
from jdistest.kernels.features import GROUPS
from jdistest.kernels.spectrum import Groups

Dependence = Literal["auto", "independent", "serial"]
LEAST_CLUSTERS = 6  # fewer have too few patterns of signs to reject at 5%
# The z-score of autocorrelation from which it is allowed for: in any order, and where a covariate
# rises from row to row, so that correlated noise would pass for a trend.
PLAIN_SIGN, FAINT_SIGN = 2.5, 0.5
YEARS = (1500, 2200)
# With so few residual degrees of freedom, or with that many in small sets of replicates, signs
# cannot show a departure, and the rows must share one variance.
FEW_DOF, FEW_REPLICATED_DOF, FEW_REPLICATES = 15, 40, 5
FEW_ROWS = 2 * FEW_REPLICATED_DOF  # more are taken to have more degrees of freedom


class Series(NamedTuple):
    """The rows as a series."""

    order: AnyArray
    threshold: AnyArray  # of the autocorrelation's z-score
    has_trend: AnyArray  # whether some covariate follows that order
    clock: AnyArray  # the covariate that is a time axis; for none, -1 if traced and else None


class Rows(NamedTuple):
    """None stands for what is known not to apply."""

    groups: Groups | None = None
    series: Series | None = None
    one_variance_to: AnyArray | None = None  # residual degrees of freedom
    n_clusters: AnyArray = np.int32(0)


def read_rows(x: Columns, groups: Any, dependence: Dependence, size: int) -> tuple[Rows, AnyArray]:
    """The assumptions, for arrays padded to ``size`` rows, and whether the groups are valid."""
    if groups is not None:
        if dependence == "serial":
            raise ValueError(
                'groups allow any dependence within a cluster; leave out dependence="serial".'
            )
        return _read_groups(groups, len(x.values), size)
    values, one_variance = stop_gradient(x.values), None
    if len(values) <= FEW_ROWS:
        replicates = (values[:, None] == values[None]).all(axis=-1).astype(float).sum(axis=1)
        is_replicated = ((1 / replicates).sum() <= len(values) / 2) & (
            replicates.mean() <= FEW_REPLICATES
        )
        one_variance = xp.where(is_replicated, FEW_REPLICATED_DOF, FEW_DOF).astype(float)
    series = (
        None
        if dependence == "independent"
        else _as_series(values, x.columns, dependence == "serial")
    )
    return Rows(None, series, one_variance), True


def _as_series(values: AnyArray, columns: tuple[Column, ...], always: bool) -> Series:
    dates = [j for j, column in enumerate(columns) if column.is_date]
    if dates:  # they give the order, whatever that of the rows
        return Series(
            np.argsort(values[:, dates[0]], stable=True),
            np.float64(-np.inf),
            np.True_,
            np.int32(dates[0]),
        )
    after, before = values.T[:, 1:], values.T[:, :-1]
    is_ordered = (after >= before).all(axis=1) ^ (after <= before).all(axis=1)

    def classify() -> tuple[AnyArray, AnyArray]:
        def share(flags: AnyArray) -> AnyArray:
            return flags.astype(values.dtype).mean(axis=1)

        steps = abs(after - before)
        mean_step = steps.mean(axis=1, keepdims=True)
        is_even = share(abs(steps - mean_step) < 0.5 * mean_step) > 0.7
        is_year = (values.min(axis=0) >= YEARS[0]) & (values.max(axis=0) <= YEARS[1])
        is_number = np.array([not column.levels for column in columns])
        is_clock = is_ordered & is_number & (is_even | (is_year & (values % 1 == 0).all(axis=0)))
        return is_clock, is_ordered & is_number & (share(steps > 0) > 0.5)

    none = np.zeros(len(columns), bool)
    is_clock, is_rising = only_if(is_ordered.any(), classify, (none, none))
    threshold = xp.where(is_rising.any(), FAINT_SIGN, PLAIN_SIGN)
    threshold = xp.where(is_clock.any() | always, -np.inf, threshold)
    clock = xp.where(is_clock.any(), is_clock.argmax(), -1).astype(np.int32)
    clock = clock if is_traced(clock) or clock >= 0 else None
    return Series(xp.arange(len(values), like=values), threshold, is_ordered.any(), clock)


def _read_groups(labels: Any, n: int, size: int) -> tuple[Rows, AnyArray]:
    observed = read_data(labels if not hasattr(labels, "to_numpy") else labels.to_numpy(), "groups")
    if observed.weights is not None or observed.symbols.shape != (n,):
        raise ValueError(
            f"groups has shape {observed.symbols.shape} but x has {n} rows; "
            "give a cluster's label for each."
        )
    symbols, _ = sortable(observed)
    ids = xp.searchsorted(xp.sort(symbols), symbols)
    ids = xp.cumsum(segment_sum(np.ones(n, np.int32), ids, n) > 0)[ids] - 1
    count = ids.max() + 1
    valid = observed.valid & require(
        count >= LEAST_CLUSTERS,
        count,
        lambda few: (
            f"groups has {few} clusters, and at least {LEAST_CLUSTERS} are needed to reject at "
            "5%; with so few, put them in the model as a factor."
        ),
    )
    # Sums of independent clusters are independent, so many can share a sign.
    groups = Groups(pad(ids % GROUPS, size), min(size, GROUPS))
    return Rows(groups, n_clusters=count.astype(np.int32)), valid

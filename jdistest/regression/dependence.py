"""What may be assumed of the rows: clusters, an order in time, or one variance among a few."""

from typing import Any, Literal, NamedTuple

import numpy as np

from jdistest.core.checks import require
from jdistest.core.data import read_data
from jdistest.core.domains import sortable
from jdistest.core.execution import AnyArray, is_traced, matmul, segment_sum, stop_gradient, xp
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
LEAST_RUN = 4  # rows, on average, in groups that can show the noise's correlation within them
FEW_VALUES = 10  # a number with more may count weeks or months
YEARS = (1500, 2200)
FEW_TIES = 0.1  # of the steps from row to row
# With so few residual degrees of freedom, or with that many in small sets of replicates, signs
# cannot show a departure, and the rows must share one variance.
FEW_DOF, FEW_REPLICATED_DOF, FEW_REPLICATES = 15, 40, 5
FEW_ROWS = 2 * FEW_REPLICATED_DOF  # more are taken to have more degrees of freedom
UNEVEN_SIGN = 2.0  # the z-score from which replicates show that their variances differ
ROUNDED_VARIANCE = 0.02  # times the pooled one; replicates may tie by rounding


class Series(NamedTuple):
    """The rows as a series."""

    order: AnyArray
    threshold: AnyArray  # of the autocorrelation's z-score
    has_trend: AnyArray  # whether some covariate follows that order
    clock: AnyArray  # the covariate that is a time axis; for none, -1 if traced and else None
    is_tied: AnyArray  # whether many times are equal; their order could then pass for a cycle
    runs: AnyArray  # each row's group, if the table lists one after another; else 0, or None
    by_unit: "Series | None" = None  # if they are a panel, one unit's rows after another's


class Replicates(NamedTuple):
    """Few rows, which may have to share one variance."""

    are_alike: AnyArray  # (n, n), 1 for rows with the same covariates

    def share_a_variance(self, residuals: AnyArray, dof: AnyArray) -> AnyArray:
        """Whether they must, and Bartlett's test lets them. For normal noise of one variance, it is
        independent of the evidence against the mean."""
        n, sizes = len(residuals), self.are_alike.sum(axis=1)
        is_replicated = ((1 / sizes).sum() <= n / 2) & (sizes.mean() <= FEW_REPLICATES)
        squares = (residuals - matmul(self.are_alike, residuals) / sizes) ** 2
        shares = 1 - 1 / sizes  # each row's part in its set's degrees of freedom
        pooled = squares.sum() / (shares.sum() + 1e-9) + 1e-12
        ratios = matmul(self.are_alike, squares) / xp.maximum(sizes - 1, 1) / pooled
        statistic = -(shares * xp.log(xp.maximum(ratios, ROUNDED_VARIANCE))).sum()
        others = xp.maximum((xp.sign(shares) / sizes).sum() - 1, 1)
        statistic /= 1 + (xp.sign(shares) / xp.maximum(sizes**2 - sizes, 1)).sum() / (3 * others)
        is_even = statistic < others + UNEVEN_SIGN * xp.sqrt(2 * others)
        return is_even & (dof <= xp.where(is_replicated, FEW_REPLICATED_DOF, FEW_DOF))


class Rows(NamedTuple):
    """None stands for what is known not to apply."""

    groups: Groups | None = None
    series: Series | None = None
    replicates: Replicates | None = None
    n_clusters: AnyArray = np.int32(0)


def read_rows(
    x: Columns, groups: Any, dependence: Dependence, size: int, times: np.ndarray | None = None
) -> tuple[Rows, AnyArray]:
    """The assumptions, for arrays padded to ``size`` rows, and whether the groups are valid.
    ``times`` date the rows, if a covariate does not."""
    if groups is not None:
        if dependence == "serial":
            raise ValueError(
                'groups allow any dependence within a cluster; leave out dependence="serial".'
            )
        return _read_groups(groups, len(x.values), size)
    values, replicates = stop_gradient(x.values), None
    if len(values) <= FEW_ROWS:
        replicates = Replicates((values[:, None] == values[None]).all(axis=-1).astype(float))
    if dependence == "independent":
        return Rows(replicates=replicates), True
    series = _as_series(values, x.columns, times, dependence == "serial")
    return Rows(series=series, replicates=replicates), True


def _as_series(
    values: AnyArray, columns: tuple[Column, ...], times: np.ndarray | None, always: bool
) -> Series:
    """Dates give the order, whatever that of the rows."""
    dates = [j for j, column in enumerate(columns) if column.is_date]
    given = xp.arange(len(values), like=values)
    times = values[:, dates[0]] if dates else times
    if times is None:
        series = _in_order(values, columns, given, always)
        if is_traced(values) or series.clock is None:
            return series
        times = values[:, series.clock]
    else:
        order = np.argsort(times, stable=True)
        series = _in_order(values[order], columns, order, always=True)

    is_tied = np.mean(np.diff(times[series.order]) == 0) > FEW_TIES
    series, steps = series._replace(is_tied=is_tied), np.diff(times)

    # A panel lists each unit's times in turn, or at each time its units in one order.
    if (steps >= 0).all() or (steps <= 0).all():
        if not is_tied:
            return series
        starts = np.maximum.accumulate(np.where(np.append(1, steps) != 0, given, 0))
        given = np.argsort(given - starts, stable=True)
    return series._replace(by_unit=_in_order(values[given], columns, given, always=True))


def _in_order(
    values: AnyArray, columns: tuple[Column, ...], order: AnyArray, always: bool
) -> Series:
    """``values`` are in that ``order`` already."""
    after, before = values.T[:, 1:], values.T[:, :-1]
    is_ordered = (after >= before).all(axis=1) ^ (after <= before).all(axis=1)

    def classify() -> tuple[AnyArray, AnyArray]:
        def share(flags: AnyArray) -> AnyArray:
            return flags.astype(values.dtype).mean(axis=1)

        steps = abs(after - before)
        mean_step = steps.mean(axis=1, keepdims=True)
        is_even = share(abs(steps - mean_step) < 0.5 * mean_step) > 0.7
        is_year = (values.min(axis=0) >= YEARS[0]) & (values.max(axis=0) <= YEARS[1])
        is_year &= (values % 1 == 0).all(axis=0)
        is_number, is_date = np.array([(not each.levels, each.is_date) for each in columns]).T
        is_clock = is_ordered & is_number & (is_even | is_year | is_date)
        return is_clock, xp.where(is_ordered & is_number, share(steps > 0), 0)

    none = np.zeros(len(columns), bool), np.zeros(len(columns), values.dtype)
    is_clock, rises = only_if(is_ordered.any(), classify, none)
    threshold = xp.where((rises > 0.5).any(), FAINT_SIGN, PLAIN_SIGN)
    threshold = xp.where(is_clock.any() | always, -np.inf, threshold)
    clock = xp.where(is_clock.any(), is_clock.argmax(), -1).astype(np.int32)
    is_tied = is_ordered.any() & (rises.max() < 1 - FEW_TIES)
    clock = clock if is_traced(clock) or clock >= 0 else None
    starts = _group_starts(after != before, is_ordered, columns) & (threshold > -np.inf)
    runs = xp.cumsum(xp.pad(starts, (1, 0)), dtype=np.int32)
    runs = runs if is_traced(runs) or runs[-1] else None
    return Series(order, threshold, is_ordered.any(), clock, is_tied, runs)


def _group_starts(changes: AnyArray, is_ordered: AnyArray, columns: tuple[Column, ...]) -> AnyArray:
    """Where the table turns to the next level of a factor, or of a number with few values."""
    n_runs = changes.sum(axis=1, dtype=np.int32) + 1
    n_levels = np.array([len(each.levels or ()) for each in columns], np.int32)
    is_grouped = (n_runs == n_levels) | (is_ordered & (n_runs <= FEW_VALUES))
    return (changes & (is_grouped & (n_runs * LEAST_RUN <= changes.shape[1] + 1))[:, None]).any(0)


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

"""Fit the classical count distributions, and say which describes the data best."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import jax
import numpy as np

from jdistest.core.checks import one_of, require, require_concrete
from jdistest.core.data import Data, Observed, read_data
from jdistest.core.domains import whole_symbols
from jdistest.core.numerics import as_float
from jdistest.learning.cells import (
    Frequencies,
    cell_of,
    find_bulk,
    find_edges,
    make_cells,
    positive_part,
)
from jdistest.learning.count_fit import CountFit, Ranking, pack_ranking
from jdistest.learning.families import FAMILIES, FAMILY_NAMES, Family
from jdistest.learning.grid_search import Found, Member, rank, refinements, settle

# Prices and precisions suit the simulated families of scripts/calibrations/learning.py.
LEAST_PRICE = 4.0  # the deviance that one more parameter must save: about a test at the 5% level
ROUGH, FINE = 0.35, 0.01  # over √draws: the precision of every family, and of the winner
OUTLIER_LEVEL = 1e-4  # how improbable a count must be to be pointed out
TIMES_EXPECTED = 5  # and how far above its expectation; smaller misfits are the test's concern
LEAST_EXPECTED = 5  # draws in a cell of Pearson's test


def fit_counts(data: Data, *, families: str | Iterable[str] | None = None) -> CountFit:
    """The count distribution that best describes whole numbers, even if some of them are wrong.

    Each family's grid is refined towards the least distance on Scheffé sets. Among families that
    tie in distance, the simplest wins unless another is clearly likelier. This runs on the host, so
    not under ``jit``.

    Args:
        data: samples ``(..., m)``, ``Counts``, or a mapping from label to count.
        families: the names of those to try; by default all of ``FAMILY_NAMES``.

    Returns:
        The winner's ``family``, ``params``, ``distance``, ``pvalue`` and ``outliers``, and a
        ``table``.

    Reference: Devroye and Lugosi, Combinatorial Methods in Density Estimation (2001). Nearest
    equivalent: ``scipy.stats.fit``.

    >>> fit = jd.fit_counts({0: 109, 1: 65, 2: 22, 3: 3, 4: 1, 9999: 4})
    >>> fit.family, round(fit.params["mu"], 2), fit.outliers
    ('poisson', 0.61, {9999: 4})
    """
    chosen = _read_families(families)
    observed = read_data(data)
    require_concrete(
        "data is traced, but the shape of fit_counts' answer depends on the values; call it "
        "outside jit and vmap, with leading axes for many data sets.",
        (observed.symbols, observed.weights),
    )
    fits = [_fit_one(table, chosen) for table in _tables(observed)]
    rankings, outliers, pvalues, draws, largest = zip(*fits, strict=True)
    width = max(len(table.values) for table in outliers)
    padded = np.zeros((len(fits), 2, width), np.int64)
    for rows, table in zip(padded, outliers, strict=True):
        rows[:, : len(table.values)] = table

    def batched(*items: Any) -> np.ndarray:
        return np.reshape(items, observed.batch_shape + np.shape(items[0]))

    ranking = jax.tree.map(batched, *rankings)
    return CountFit(
        distance=jax.device_put(as_float(ranking.distances[..., 0])),
        pvalue=jax.device_put(as_float(batched(*pvalues))),
        valid=jax.device_put(observed.valid),
        draws=batched(*draws),
        largest=batched(*largest),
        ranking=ranking,
        unexplained=batched(*padded),
    )


def _read_families(families: str | Iterable[str] | None) -> list[Family]:
    if families is None:
        return list(FAMILIES)
    listed = (
        families if isinstance(families, Iterable) and not isinstance(families, str) else [families]
    )
    names = {one_of("each of families", name, FAMILY_NAMES) for name in listed}
    if not names:
        raise ValueError(f"families is empty; name some of {', '.join(FAMILY_NAMES)}.")
    return [family for family in FAMILIES if family.name in names]


def _tables(observed: Observed) -> Iterator[Frequencies]:
    advice = "counts must be whole numbers from 0 to 2**63 - 1, so remove or correct it"
    symbols = whole_symbols(observed, advice=advice)
    require(symbols >= 0, symbols, lambda bad: f"data has the value {bad}; {advice}.")
    for index in np.ndindex(observed.batch_shape):
        if observed.weights is None:
            values, counts = np.unique(symbols[index], return_counts=True)
        else:
            values, position = np.unique(symbols, return_inverse=True)
            counts = np.bincount(position, observed.weights[index])
        yield Frequencies(values, counts.astype(float)).where(counts > 0)


def _fit_one(
    table: Frequencies, families: list[Family]
) -> tuple[Ranking, Frequencies, float, float, int]:
    edges = find_edges(table)
    ranked = _rank_families(table, edges, families)
    winner = ranked[0].member
    strange = unexplained(winner, table, edges)
    rest = table.where(~strange)
    pvalue = fit_pvalue(winner, int(_complexity(winner, table)), rest, edges)
    largest = rest.values.max(initial=0)
    return pack_ranking(ranked), table.where(strange), pvalue, table.counts.sum(), largest


def _rank_families(table: Frequencies, edges: np.ndarray, families: list[Family]) -> list[Found]:
    """The best member of each name, best first."""
    draws, cells = table.counts.sum(), make_cells(table, edges, keep_empty=False)
    bulks = list(dict.fromkeys([find_bulk(table), find_bulk(positive_part(table))]))
    searches = [refinements(family, cells, bulks) for family in families]
    found: list[Found] = []
    for search in searches:
        to_beat = min((each.distance for each in found), default=1)
        found.append(settle(search, next(search), ROUGH / np.sqrt(draws), to_beat))

    price = max(LEAST_PRICE, np.log(draws) * 2 / 3)  # so that more data name the family more surely

    @cache
    def has_outliers(member: Member) -> bool:
        return bool(unexplained(member, table, edges).any())

    def in_order() -> np.ndarray:
        distances = np.array([each.distance for each in found])
        costs = [each.deviance + price * _complexity(each.member, table) for each in found]
        # Rounding leaves exact ties to the order of the families.
        order = rank(distances, np.round(costs, 1), distances.min(), draws)
        if not has_outliers(found[order[0]].member):
            return order
        # The share of outliers is one more parameter, which a family that explains them saves.
        extra = [price * has_outliers(each.member) for each in found]
        return rank(distances, np.round(costs, 1) + extra, distances.min(), draws)

    fine = FINE / np.sqrt(draws)
    while found[leader := in_order()[0]].doubt > fine:
        found[leader] = settle(searches[leader], found[leader], fine)
    best_of_name: dict[str, Found] = {}
    for index in in_order():
        best_of_name.setdefault(families[index].name, found[index])
    return list(best_of_name.values())


def _complexity(member: Member, table: Frequencies) -> float:
    """The number of parameters. An end of the support that the data keep hitting counts as half."""
    family = member.family
    ends_at_top = family.bounded and table.counts[table.values == member.parameters[0]].sum() >= 3
    return len(member.parameters) + family.inflated + (family.from_one - int(ends_at_top)) / 2


def unexplained(member: Member, table: Frequencies, edges: np.ndarray) -> np.ndarray:
    """Flag values that pile up, and values in a cell that should have been nearly empty."""
    draws = table.counts.sum()
    cells = make_cells(table, edges, keep_empty=True)
    chances = np.exp(member.logpmf(table.values.astype(float)))
    # Sharing the level out by probability pays for looking at every possible value.
    piled = _too_many(table.counts, draws * chances, OUTLIER_LEVEL * chances)
    rest = np.bincount(cell_of(table.values, edges), table.counts * ~piled, len(cells.counts))
    stranded = _too_many(rest, draws * cells.masses(member.logpmf), OUTLIER_LEVEL)
    return piled | stranded[cell_of(table.values, edges)]


def fit_pvalue(member: Member, n_parameters: int, table: Frequencies, edges: np.ndarray) -> float:
    """Pearson's test, on neighbouring cells merged until each expects five draws.

    It is NaN when the draws are too few to make two cells, and at least one degree of freedom
    is always kept.
    """
    from scipy.special import chdtrc

    draws = table.counts.sum()
    cells = make_cells(table, edges, keep_empty=True)
    expected = np.append(0, np.cumsum(draws * cells.masses(member.logpmf)))
    seen = np.append(0, np.cumsum(cells.counts))
    cuts = [0]
    for cut, reached in enumerate(expected):
        if min(reached - expected[cuts[-1]], draws - reached) >= LEAST_EXPECTED:
            cuts.append(cut)
    if draws < 2 * LEAST_EXPECTED:
        return np.nan
    expected, seen = np.diff(expected[cuts], append=draws), np.diff(seen[cuts], append=draws)
    statistic = ((seen - expected) ** 2 / expected).sum()
    return float(chdtrc(max(len(cuts) - 1 - n_parameters, 1), statistic))


def _too_many(counts: np.ndarray, expected: np.ndarray, level: np.ndarray | float) -> np.ndarray:
    from scipy.special import gammainc

    return (counts > TIMES_EXPECTED * expected) & (gammainc(counts, expected) <= level)

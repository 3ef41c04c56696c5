"""What ``fit_counts`` returns."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from jdistest.core.checks import numeric
from jdistest.core.numerics import as_float, pad
from jdistest.core.results import Result, hidden
from jdistest.learning.families import FAMILIES
from jdistest.learning.grid_search import Found, Member

FIT_LEVEL = 0.01  # a smaller p-value means that the family does not fit
MOST_OUTLIERS = 0.15  # and so does a larger share of unexplained draws
NEGLIGIBLE = 1e-9  # the tail that ``pmf`` may omit
LONGEST_PMF, LONGEST_ZIPF, LONGEST_IN_DICT = 2**25, 2**20, 2**12
OUTLIERS_NAMED = 5


class Ranking(NamedTuple):
    """The families, best first. NumPy keeps parameters in float64 whatever JAX's precision."""

    families: np.ndarray  # (..., f), positions in FAMILIES
    parameters: np.ndarray  # (..., f, 3), filled up with NaN
    inflations: np.ndarray
    distances: np.ndarray


def pack_ranking(found: list[Found]) -> Ranking:
    members = [each.member for each in found]
    return Ranking(
        np.array([FAMILIES.index(member.family) for member in members]),
        np.array([pad(np.array(member.parameters), 3, value=np.nan) for member in members]),
        np.array([member.inflation for member in members]),
        np.array([each.distance for each in found]),
    )


class CountFit(Result):
    """For a batch, ``family``, ``params``, ``table`` and ``outliers`` are nested lists."""

    distance: jax.Array  # total variation from the winner to the data, on cells of values
    pvalue: jax.Array  # of Pearson's test of the winner without the outliers; approximate
    draws: np.ndarray = hidden()
    largest: np.ndarray = hidden()  # of the values that the winner explains
    ranking: Ranking = hidden()
    unexplained: np.ndarray = hidden()  # (..., 2, o): values over their counts, filled up with 0

    @property
    def family(self) -> Any:
        return self._each(lambda at: self._member(at).family.name)

    @property
    def params(self) -> Any:
        """The keywords of the winner's ``scipy.stats`` distribution, and any ``zero_inflation``."""
        return self._each(lambda at: _keywords(self._member(at)))

    @property
    def table(self) -> Any:
        """Each family's best member, best first: its ``family``, ``params`` and ``distance``."""

        def row(at: tuple[int, ...], place: int) -> dict[str, Any]:
            member, distance = self._member(at, place), float(self.ranking.distances[at][place])
            return {"family": member.family.name, "params": _keywords(member), "distance": distance}

        places = range(self.ranking.families.shape[-1])
        return self._each(lambda at: [row(at, place) for place in places])

    @property
    def outliers(self) -> Any:
        """How often each value occurs that the winner cannot explain."""
        return self._each(lambda at: {v: n for v, n in self.unexplained[at].T.tolist() if n})

    @property
    def fits(self) -> jax.Array:
        """False where there is evidence that even the winner is wrong, beyond a few outliers."""
        strays = np.asarray(self.unexplained)[..., 1, :].sum(axis=-1, dtype=float)
        rejected = np.asarray(self.pvalue) < FIT_LEVEL
        return jax.device_put(~rejected & (strays <= MOST_OUTLIERS * self.draws))

    def probability(self, values: Any) -> np.ndarray:
        """The winner's probability of each value, in float64: ``(*batch, *values.shape)``."""
        points = numeric("values", values).astype(float)
        possible = np.isfinite(points) & (points >= 0) & (points == np.floor(points))
        points = np.where(possible, points, 0)
        return np.array(self._each(lambda at: np.exp(self._member(at).logpmf(points)) * possible))

    @cached_property
    def pmf(self) -> jax.Array:
        """The winner over ``0, 1, 2, ...``, up to a tail of 1e-9; a Zipf law stops at 2**20."""
        rows = [self._listing(at) for at in np.ndindex(np.shape(self.valid))]
        width = max(map(len, rows))
        stacked = np.array([pad(row, width) for row in rows])
        return jax.device_put(stacked.reshape(*np.shape(self.valid), width))

    def _entries(self) -> dict[str, Any]:
        """``pmf`` is None where it would be a long list."""

        def short_pmf(at: tuple[int, ...]) -> list[float] | None:
            pmf, omitted = _list_pmf(self._member(at), LONGEST_IN_DICT)
            return pmf.tolist() if omitted < NEGLIGIBLE else None

        named = {name: getattr(self, name) for name in ["family", "params", "outliers", "table"]}
        extra = {"fits": self.fits.tolist(), "pmf": self._each(short_pmf)}
        return named | super()._entries() | extra

    def describe(self) -> str:
        winner = f"{self.family} ({_in_words(self.params)})"
        apart = ", apart from some outliers" * bool(self.outliers)
        test = f"p = {self.pvalue:.3g} (approximate{', without the outliers' * bool(apart)})"
        if not self.fits:
            verdict = f"None of the families fits. The closest is {winner}."
        elif np.isnan(self.pvalue):
            verdict = f"Best fit: {winner}, but so few draws cannot tell the families apart."
        else:
            verdict = (
                f"Best fit: {winner}. No evidence at the {FIT_LEVEL:.0%} level against it{apart}."
            )
        lines = [
            verdict,
            f"Distance to the data: {self.distance:.3f} in total variation, from "
            f"{self.draws:,.0f} draw{'s' * bool(self.draws != 1)}."
            + f" Goodness of fit: {test}."
            * (not np.isnan(self.pvalue)),
        ]
        if self.outliers:
            lines.append(f"It cannot explain these: {_name_outliers(self.outliers)}.")
        width = max(len(row["family"]) for row in self.table)
        rows = [
            f"{row['family']:<{width}}  {row['distance']:8.3f}  {_in_words(row['params'])}"
            for row in self.table
        ]
        return "\n".join([*lines, "", f"{'family':<{width}}  distance  parameters", *rows])

    def summarize(self) -> str:
        names, wins = np.unique(self.family, return_counts=True)
        winners = ", ".join(f"{names[at]} {wins[at]:,}" for at in np.argsort(-wins, kind="stable"))
        return f"Best fits of {wins.sum():,} data sets: {winners}."

    def _shown(self) -> dict[str, Any]:
        named = {} if np.ndim(self.valid) else {"family": self.family, "params": self.params}
        return named | super()._shown()

    def _each(self, read: Callable[[tuple[int, ...]], Any], at: tuple[int, ...] = ()) -> Any:
        shape = np.shape(self.valid)[len(at) :]
        return [self._each(read, (*at, i)) for i in range(shape[0])] if shape else read(at)

    def _member(self, at: tuple[int, ...], place: int = 0) -> Member:
        family, parameters, inflation, _ = (np.asarray(each)[at][place] for each in self.ranking)
        given = tuple(parameters[~np.isnan(parameters)].tolist())
        return Member(FAMILIES[family], given, float(inflation))

    def _listing(self, at: tuple[int, ...]) -> np.ndarray:
        member = self._member(at)
        if member.family.name == "zipf":
            return _list_pmf(member, LONGEST_ZIPF)[0]
        if np.asarray(self.largest)[at] > LONGEST_PMF / 2:
            raise ValueError(
                f"pmf would be too long to list for values above {LONGEST_PMF // 2:,}; call "
                "probability(values) for the values that you need."
            )
        return _list_pmf(member, LONGEST_PMF)[0]


def _list_pmf(member: Member, longest: int) -> tuple[np.ndarray, float]:
    """The pmf from 0 until little is left or it is too long, and the mass that is left."""
    blocks, start, omitted = [], 0, 1.0
    while omitted >= NEGLIGIBLE and start < longest:
        stop = start + min(max(start, 16), 2**16)
        block = np.exp(member.logpmf(np.arange(start, stop, dtype=float)))
        blocks.append(as_float(block))
        start, omitted = stop, omitted - block.sum()
    return np.concatenate(blocks), omitted


def _keywords(member: Member) -> dict[str, float]:
    inflation = {"zero_inflation": member.inflation} if member.family.inflated else {}
    return member.family.for_scipy(*member.parameters) | inflation


def _in_words(params: dict[str, float]) -> str:
    def digits(value: float) -> str:
        if isinstance(value, int) or 1000 <= value < 1e15:
            return f"{value:.0f}"
        return f"1 - {1 - value:.3g}" if 0.999 < value < 1 else f"{value:.4g}"

    return ", ".join(f"{name} = {digits(value)}" for name, value in params.items())


def _name_outliers(outliers: dict[int, int]) -> str:
    """Each value if they are few, or else the frequent ones and the range of the rest."""
    least = 0 if len(outliers) <= OUTLIERS_NAMED else sum(outliers.values()) / OUTLIERS_NAMED
    named = [value for value, count in outliers.items() if count >= least]
    others = [value for value, count in outliers.items() if count < least]
    phrases = [
        f"{outliers[value]:,} {'value equals' if outliers[value] == 1 else 'values equal'} {value}"
        for value in named
    ]
    if others:
        total = sum(outliers[value] for value in others)
        phrases.append(
            f"{total:,} {'more' if named else 'values'} lie in {others[0]}..{others[-1]}"
        )
    return ", ".join(phrases)

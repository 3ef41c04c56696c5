"""The identity test for labels that each have a reference of their own, as tokens do.

Each draw is pooled with fresh ones from its row, with which it is exchangeable, and a resample
picks another from the pool. The vocabulary is thus read once, however many resamples there are.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Key

from jdistest.core.data import Observed
from jdistest.core.distributions import read_rivals, row_of_each
from jdistest.core.domains import on_range
from jdistest.core.execution import AnyArray, PyTree, dispatch, static, stop_gradient, xp
from jdistest.core.loops import map_batch, map_blocks, sum_over
from jdistest.core.numerics import as_float, deviance, in_runs
from jdistest.core.results import Departure, Explanation, explain
from jdistest.core.samplers import key_for, random_words, unit_interval
from jdistest.goodness_of_fit.result import IdentityResult, by_kind, identity_result
from jdistest.kernels.views import Family, View, Views
from jdistest.search.engine import Scores, search
from jdistest.search.scale import Moments

# Each kind's share of the level, and the side that it looks at: above, below, or both.
KINDS = {
    Departure("too_surprising", "improbable values are drawn too often"): (0.35, 1),
    Departure("too_predictable", "probable values are drawn too often"): (0.35, -1),
    Departure("tails", "the values below some probability are drawn at the wrong rate"): (0.15, 0),
    Departure("labels", "some values are drawn too often, and others too seldom"): (0.15, 0),
    Departure("alternative", "the draws lean towards the alternative"): (0.5, 1),
}
CUTS = np.log(3) * np.arange(1, 13)  # of the surprisal
N_CLASSES = 61  # more labels are counted by their remainders
N_GROUPS = 64  # of rows, which pick from their pools together
MOST_POOLED, LEAST_POOLED, POOLED_CELLS = 256, 16, 2**24  # for each row, and in all
ZERO = -87.0  # the log of the least probability that float32 holds


def rowwise_identity(
    data: Observed, reference: Any, alternative: Any, key: jax.Array, n_resamples: int
) -> IdentityResult:
    tables, valid = read_rivals(reference, alternative)
    coded = on_range(data, tables[0].shape[-1])
    rows = row_of_each(data, tables[0].shape[:-1])
    valid = coded.valid & xp.take(valid.reshape(-1), rows).all(axis=-1)
    flat = [as_float(stop_gradient(each)).reshape(-1, coded.domain_size) for each in tables]
    result = _test(key, coded.symbols, rows, flat, valid, n_resamples)
    return replace(result, calibration="approximate")  # a row may depend on earlier draws


class Pools(PyTree):
    """The scheme that picks one candidate for each group of rows. The first is the data."""

    terms: Float[AnyArray, "groups candidates directions"]  # centred
    mean: Float[AnyArray, "directions"]  # of the features' totals
    variance: Float[AnyArray, "directions"]
    sides: tuple[int, ...] = static()

    @property
    def cells(self) -> int:
        return self.terms.size // self.terms.shape[1]

    def scores(self, picks: Int[AnyArray, "groups n"]) -> Scores:
        """The root of a scaled Poisson deviance, so that a rare feature takes only its share."""
        excess = self.terms[np.arange(len(picks))[:, None], picks].sum(axis=0)
        weight = (self.mean / self.variance)[None]
        squares = 2 * deviance(weight * excess, weight * self.mean[None])
        is_seen = (excess * as_float(self.sides)[None] >= 0) & (squares > 0)
        return Scores(jnp.sqrt(jnp.where(is_seen, squares, 0)).T)

    def draw(self, keys: Key[Array, "n"]) -> Scores:
        groups, candidates, _ = self.terms.shape
        return self.scores(random_words(keys[0], (groups, len(keys)))[0] % candidates)

    def moments(self, views: Views) -> Moments:
        return Moments.joined([*map(Moments.of, views.families)])


def features(
    labels: Int[Array, "..."], logs: list[Float[Array, "..."]], n_labels: int
) -> list[Float[Array, "... directions"]]:
    """Those of each kind, none negative, from the log probabilities of a label under the reference
    and any alternative."""
    surprisal, n_classes = -jnp.maximum(logs[0], ZERO)[..., None], min(n_labels, N_CLASSES)
    tails = surprisal > jnp.broadcast_to(as_float(CUTS), (*labels.shape, len(CUTS)))
    classes = jax.nn.one_hot(labels % n_classes, n_classes, dtype=surprisal.dtype)
    leanings = (jax.nn.sigmoid(other[..., None] + surprisal) for other in logs[1:])
    return [surprisal, surprisal, tails.astype(surprisal.dtype), classes, *leanings]


def _views(widths: list[int]) -> tuple[Views, tuple[int, ...]]:
    """A view for each kind, and each direction's side. Labels are also looked at all together."""
    families, sides = [], list[int]()
    for width, (kind, (share, side)) in zip(widths, KINDS.items(), strict=False):
        weights = np.vstack([np.eye(width), np.ones((int(kind.name == "labels"), width))])[None]
        shares = weights.sum(axis=2)
        family = Family(weights[:, -1], weights, shares, np.ones(shares.shape, np.int32))
        families.append(family.with_share(share * (1 + abs(side))))  # one side uses only half
        sides += [side] * width
    listed = tuple(View(kind.name) for kind in KINDS)[: len(widths)]
    return Views(tuple(families), listed), tuple(sides)


@dispatch("n_resamples")
def _test(
    key: jax.Array,
    labels: Int[AnyArray, "*batch draws"],
    rows: Int[AnyArray, "*batch draws"],
    tables: list[Float[AnyArray, "rows labels"]],
    valid: AnyArray,
    n_resamples: int,
) -> IdentityResult:
    size, n_labels = labels.shape[-1], tables[0].shape[-1]
    count = min(max(POOLED_CELLS // size, LEAST_POOLED), MOST_POOLED)
    kinds = tuple(KINDS)[: len(KINDS) - 2 + len(tables)]

    def one(item: tuple[jax.Array, jax.Array]) -> tuple[Any, Explanation]:
        labels, rows = item
        own_key = key_for(key, labels)

        def pool(draw: tuple[jax.Array, ...]) -> tuple[jax.Array, list[jax.Array]]:
            label, row, words = draw
            logs = [jax.nn.log_softmax(table[row]) for table in tables]
            # The running maximum keeps rounding from giving mass to a label that has none.
            below = jax.lax.cummax(jnp.where(logs[0] > ZERO, jnp.cumsum(jnp.exp(logs[0])), 0))
            fresh = jnp.searchsorted(below, unit_interval(words) * below[-1])
            pooled = fresh.at[0].set(label.astype(fresh.dtype))
            return pooled, [each[pooled] for each in logs]

        words = random_words(own_key, (size, count), stream=1)[0]
        pooled, logs = map_blocks(pool, (labels, rows, words), n_labels + count)
        groups = in_runs(np.arange(1, size + 1), min(N_GROUPS, size)) - 1  # -1 fills the last

        def totals(turn: Any) -> tuple[list[jax.Array], jax.Array]:
            places = jnp.asarray(groups)[turn]
            parts = features(pooled[places], [each[places] for each in logs], n_labels)
            parts = [jnp.where(places[:, None, None] >= 0, each, 0) for each in parts]
            # Differences keep their digits in a long sum.
            return [each - each[:, :1] for each in parts], jnp.dstack(parts).mean(axis=1).sum(0)

        parts, mean = sum_over(totals, len(groups), like=pooled)
        views, sides = _views([each.shape[-1] for each in parts])
        terms = jnp.dstack(parts) - jnp.dstack(parts).mean(axis=1, keepdims=True)
        scheme = Pools(terms, mean + 1e-6, terms.var(axis=1).sum(axis=0) + 1e-6, sides)
        scores = scheme.scores(np.zeros((len(terms), 1), np.int32))
        found = by_kind(views, search(own_key, views, scores, scheme, n_resamples))
        return found, _explained(labels, rows, tables[0], logs[0][:, 0] <= ZERO)

    found, explanation = map_batch(one, (labels, rows), labels.shape[:-1], 8 * size * count)
    return identity_result(found, kinds, explanation, valid, n_resamples)


def _explained(
    labels: jax.Array, rows: jax.Array, table: AnyArray, is_impossible: jax.Array
) -> Explanation:
    uses = jnp.bincount(rows, length=len(table)).astype(table.dtype)
    expected = (uses[:, None] * jax.nn.softmax(table)).sum(axis=0)
    strays, counts = (
        jnp.bincount(labels, each.astype(np.int32), length=len(expected))
        for each in (is_impossible, ~is_impossible)
    )
    novel = explain(strays, 0 * expected)
    return replace(explain(counts, expected), novel=novel.novel, novel_draws=novel.novel_draws)

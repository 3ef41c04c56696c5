"""Do two samples come from one distribution? Exact, by reassigning the pooled draws at random.

A symbol seen once says nothing by itself, and those symbols' total follows from the others'. So
only repeated symbols are drawn and scored; where labels have an order, so are runs of the others.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, UInt32

from jdistest.core.calibration import (
    check_resamples,
    permutation_test,
    require_affordable,
    simulate_null,
)
from jdistest.core.checks import Key, Scalar, as_key, read_tolerance
from jdistest.core.data import Counts, Data, Labels, read_data
from jdistest.core.domains import Pair, read_pair
from jdistest.core.execution import AnyArray, bucket, dispatch, entry_point, is_traced, xp
from jdistest.core.numerics import either, lookup, resized, while_loop
from jdistest.core.points import Points, looks_measured, require_labels
from jdistest.core.results import (
    N_NAMED,
    NOVELTY,
    Departure,
    Explanation,
    JointResult,
    TestResult,
    contrast,
)
from jdistest.core.samplers import (
    LANE_CELLS,
    Scores,
    Urn,
    fill_cells,
    key_for,
    random_words,
    reduced,
    split_key,
)
from jdistest.distance.tolerant import TolerantResult, tolerant_closeness
from jdistest.two_sample import order

if TYPE_CHECKING:
    from jdistest.kernels.families import Kernel
    from jdistest.two_sample.measurements import Frame
    from jdistest.two_sample.regions import MeasuredResult

# The rank weights and the damping suit the Zipf pairs of scripts/calibrations/twosample.py.
DEPARTURES = (
    Departure("scattered", "many symbols differ a little in frequency", 1),
    Departure("common_symbols", "the common symbols differ in frequency", 8),
    Departure("rare_symbols", "one sample has more of its draws on rare symbols", 6),
    Departure("single_symbol", "a single symbol differs in frequency", 8),
)
ORDER = Departure("order", "the values of one sample are larger, or more spread out", 6)
DAMPING = 2
RARE = 2  # the place of the statistic that also counts the symbols seen once
RUN = 1024  # symbols drawn one after another
FEW_DRAWS = 2048  # always permuted as bits, so that small samples compile one sampler
DRAWS_PER_CELL = 32  # permuting this many bits costs about one hypergeometric draw


class Drawn(NamedTuple):
    """The cells that a resample draws, and then zeros."""

    first: AnyArray
    totals: AnyArray
    is_symbol: AnyArray  # and not a run of symbols seen once
    scores: AnyArray  # (cells, k), of their order; k = 0 if they have none


class Pooled(NamedTuple):
    """The cells that matter, and the totals that count the others too."""

    cells: Pair
    drawn: Drawn
    first_draws: AnyArray
    draws: AnyArray
    new_draws: AnyArray  # of the first sample, on symbols that the second lacks
    valid: AnyArray


class Plan(NamedTuple):
    """Which samplers a call compiles."""

    cells: int  # the room that one resample needs
    n_words: int  # of the bit sets; 0 if no data set permutes its draws
    by_cells: bool


@overload
def closeness_test(
    data: "Points | Frame", other: "Points | Frame", *, key: Key, n_resamples: int = ...
) -> "MeasuredResult": ...
@overload
def closeness_test(
    data: "Data | Points", other: "Data | Points", *, key: Key, n_resamples: int = ...
) -> JointResult: ...
@overload
def closeness_test(
    data: "Data | Points | Frame",
    other: "Data | Points | Frame",
    *,
    key: Key,
    kernel: "Kernel | Callable[..., Any]",
    n_resamples: int = ...,
) -> "MeasuredResult": ...
@overload
def closeness_test(
    data: Data, other: Data, *, key: Key, tolerance: Scalar, n_resamples: int = ...
) -> TolerantResult: ...
@entry_point
def closeness_test(
    data: Any,
    other: Any,
    *,
    key: Key,
    tolerance: Scalar = 0.0,
    kernel: "Kernel | Callable[..., Any] | None" = None,
    n_resamples: int = 9999,
) -> TestResult:
    """Test whether two samples, of any sizes, come from the same distribution.

    The p-value is exact, by permutation. For labels with counts X and Y, T = X + Y and the first
    sample's share θ of the draws, the main statistic is

        Σ ((X - θT)² - (1 - θ)² X - θ² Y) / (T - 1 + 2 (1 - 2θ)²).

    It is calibrated jointly with three that watch the common symbols, the share of rare symbols,
    and the worst single symbol, and for numbers with one that watches their order. With
    ``tolerance``, the hypothesis is that the total variation distance is at most that much, and
    the p-value is conservative.

    For measurements, kernel descent fits the sample labels from each column, each pair of columns
    and all of them together, and the best fit is ranked among the permutations' best.

    Args:
        data, other: samples ``(..., m)``, ``Counts``, or mappings from label to count. Measurements
            are fractional samples ``(m,)``, ``Points`` of shape ``(..., m, d)``, or data frames.
        key: a JAX key or an integer seed.
        tolerance: the total variation distance that the hypothesis allows; only for labels.
        kernel: for measurements, one kernel on the rows in place of the default ones. The
            ``statistic`` is differentiable in its parameters and in the points.
        n_resamples: draws from the null; the p-value is at least 1 / (n_resamples + 1).

    Returns:
        ``pvalue``, the ``departure`` that carried the evidence, and an ``explanation``; for
        measurements also ``column_pvalues``, adjusted for the search.

    References: Chan, Diakonikolas, Valiant and Valiant, "Optimal algorithms for testing closeness
    of discrete distributions" (2014); Hagrass, Sriperumbudur and Li, "Spectral regularized kernel
    two-sample tests" (2024). Nearest equivalents: ``scipy.stats.chi2_contingency`` and
    ``scipy.stats.anderson_ksamp``.

    >>> result = jd.closeness_test({"a": 40, "b": 10}, {"a": 20, "b": 25, "c": 5}, key=0)
    >>> bool(result.pvalue < 0.001), result.explanation.entries("over")
    (True, [{'label': 'a', 'observed': 40, 'expected': 20.0}])
    """
    allowed, key, n_resamples = read_tolerance(tolerance), as_key(key), check_resamples(n_resamples)
    if allowed is not None:
        if kernel is not None:
            raise ValueError("tolerance is for labels and kernel for measurements; drop one.")
        for name, sample in [("data", data), ("other", other)]:
            require_labels(read_data(sample, name), "closeness_test with a tolerance", name)
        return tolerant_closeness(*read_pair(data, other), tolerance=allowed, key=key)
    if kernel is not None or are_measured(data=data, other=other):
        from jdistest.two_sample.differences import compare

        return compare(data, other, kernel, key, n_resamples)

    pair, labels = read_pair(data, other)
    ordered = have_order(labels)
    pooled, plan = _prepare(pair, n_resamples, ordered=ordered)
    departures = DEPARTURES + (ORDER,) * ordered
    result = permutation_test(_examine, key, pooled, departures, plan, n_resamples)
    hypothesis = "the two samples come from the same distribution"
    return result.worded("Closeness test", hypothesis, labels=labels, novelty=NOVELTY)


def are_measured(**samples: Any) -> bool:
    """Whether any is ``Points`` or a table, or if none is counted, fractional numbers that seldom
    repeat. Traced floats cannot be looked at, and are taken for measurements."""
    if any(isinstance(each, Points) or hasattr(each, "columns") for each in samples.values()):
        return True
    if any(isinstance(each, Counts | Mapping) for each in samples.values()):
        return False
    read = (read_data(each, name) for name, each in samples.items())
    return any(
        jnp.issubdtype(each.symbols.dtype, jnp.floating)
        and (is_traced(each.symbols) or looks_measured(each))
        for each in read
    )


def have_order(labels: Labels | None) -> bool:
    """Whether all labels are numbers or times. They are sorted, with any numbers first."""
    return labels is None or labels.values.dtype.kind in "mM" or isinstance(labels[-1], Real)


def _prepare(pair: Pair, n_resamples: int, *, ordered: bool) -> tuple[Pooled, Plan]:
    """Keep the repeated symbols and enough new ones to name, and choose the samplers."""
    codes, first, second, valid = pair
    totals = first + second
    drawn = [xp.where(totals > 1, each, 0) for each in (first, totals)] + [totals > 1]
    if ordered:
        own, size, places = order.lumps(first, totals)
        joined = zip([*drawn, order.midranks(totals)], [own, size, size < 0, places], strict=True)
        drawn = [xp.concatenate(each, axis=-1) for each in joined]
    draws, n_repeated = totals.sum(axis=-1), (drawn[1] > 0).sum(axis=-1)
    if is_traced(totals):
        width = totals.shape[-1]
        plan = Plan(width, max(FEW_DRAWS, DRAWS_PER_CELL * width) // 32 + 1, by_cells=True)
    else:
        require_affordable(n_repeated, n_resamples)
        by_draws = permutes_draws(draws, n_repeated)
        most_draws = int(np.where(by_draws, draws, 0).max())
        # One size fixes every shape, so that few calls compile.
        width = bucket(max(int(n_repeated.max()) + N_NAMED, -(-most_draws // 8)))
        plan = (
            Plan(width, width // 4, not by_draws.all())
            if most_draws
            else Plan(LANE_CELLS * n_runs(width), 0, True)
        )

    def front(arrays: list[AnyArray], keys: AnyArray) -> list[AnyArray]:
        places = xp.argsort(keys, axis=-1, stable=True)
        return [resized(xp.take_along_axis(each, places, -1), width) for each in arrays]

    cells = Pair._make([*front([codes, first, second], xp.where(totals > 1, 0, 2 - first)), valid])
    own, size, is_symbol, *ranks = front(drawn, drawn[1] == 0)
    scores = order.polynomials(ranks[0], size) if ordered else xp.zeros((*size.shape, 0), like=size)
    new_draws = xp.where(second == 0, first, 0).sum(axis=-1)
    sizes = first.sum(axis=-1), draws, new_draws
    return Pooled(cells, Drawn(own, size, is_symbol, scores), *sizes, valid), plan


@dispatch("plan", "n_resamples")
def _examine(
    key: jax.Array, pooled: Pooled, plan: Plan, n_resamples: int
) -> tuple[jax.Array, Explanation]:
    cells, drawn, taken, draws, new_draws, _ = pooled
    urn, key = Urn(drawn.totals, taken, draws), key_for(key, drawn.first)
    explanation = replace(contrast(cells, taken, draws), novel_draws=new_draws.astype(float))
    return statistics(key, drawn, urn, plan, n_resamples), explanation


def permutes_draws(draws: AnyArray, n_repeated: AnyArray) -> AnyArray:
    """Whether bit sets are quicker than a hypergeometric draw for each repeated symbol."""
    return (draws <= FEW_DRAWS) | (draws // DRAWS_PER_CELL < n_repeated)


def statistics(key: jax.Array, drawn: Drawn, urn: Urn, plan: Plan, n_resamples: int) -> jax.Array:
    """A row for the data, then one for each resample."""
    n_repeated = (urn.marked > 0).sum()
    uses_draws = permutes_draws(urn.total, n_repeated)

    def by_draws() -> jax.Array:
        return simulate_null(key, _by_draws(drawn, urn, plan.n_words), n_resamples, len(urn.marked))

    def by_cells() -> jax.Array:
        draw = _by_cells(drawn, urn, jnp.where(uses_draws, 0, n_repeated))
        return simulate_null(key, draw, n_resamples, LANE_CELLS * n_runs(len(urn.marked)))

    null = either(
        uses_draws, by_draws if plan.n_words else None, by_cells if plan.by_cells else None
    )
    return jnp.concatenate([_score(drawn.first, drawn, urn)[None], null])


def n_runs(n_cells: int) -> int:
    return -(-n_cells // RUN)


def _by_draws(drawn: Drawn, urn: Urn, n_words: int) -> Callable[[jax.Array], jax.Array]:
    """Line the draws up by symbol, and pick the first sample as a random subset."""
    ends = jnp.cumsum(urn.marked)
    # Under vmap this may run for a data set that does not use it; that one must still end.
    wanted = jnp.where(urn.total <= 32 * n_words, urn.taken, 0)

    def draw(key: jax.Array) -> jax.Array:
        before = count_before(random_subset(key, urn.total, wanted, n_words), ends)
        return _score(jnp.diff(before, prepend=0), drawn, urn)

    return draw


def _by_cells(drawn: Drawn, urn: Urn, n_cells: jax.Array) -> Callable[[jax.Array], jax.Array]:
    """Share the first sample out between runs of symbols, then within all runs side by side."""
    totals, runs = urn.marked, n_runs(len(urn.marked))
    ahead = urn.total - jnp.cumsum(totals) + totals
    # The last run in use also has the symbols seen once.
    starts, last = jnp.arange(runs) * RUN, jnp.maximum(n_cells - 1, 0) // RUN
    beyond = jnp.where(jnp.arange(runs) < last, ahead[starts + RUN], 0)

    def share_out(key: jax.Array) -> jax.Array:
        def urn_of(run: jax.Array, left: jax.Array) -> Urn:
            return Urn(ahead[run * RUN] - beyond[run], left[run], ahead[run * RUN])

        def record(run: jax.Array, left: jax.Array, count: jax.Array) -> jax.Array:
            later = jnp.where(jnp.arange(runs) > run, left - count, left)
            return jnp.where(jnp.arange(runs) == run, count, later)

        return fill_cells(key, last, jnp.full(runs, urn.taken), urn_of, record)

    def draw_run(
        key: jax.Array, start: jax.Array, taken: jax.Array, beyond: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        def urn_of(cell: jax.Array, state: tuple[jax.Array, Scores]) -> Urn:
            return Urn(totals[start + cell], state[0], ahead[start + cell] - beyond)

        def record(cell: jax.Array, state: tuple, count: jax.Array) -> tuple[jax.Array, Scores]:
            terms = _terms(count, Drawn._make(each[start + cell] for each in drawn), urn)
            return state[0] - count, state[1].add(terms)

        length = jnp.clip(n_cells - start, 0, RUN)
        scores = Scores.start(len(DEPARTURES) - 1 + drawn.scores.shape[1])
        left, scores = fill_cells(key, length, (taken, scores), urn_of, record)
        return scores.stacked(), left

    def draw(key: jax.Array) -> jax.Array:
        if runs == 1:
            return _finish(*draw_run(split_key(key, 1)[0], starts[0], urn.taken, beyond[0]), urn)
        shares = share_out(split_key(key, 1, 1)[0])
        scores, left = jax.vmap(draw_run)(split_key(key, runs), starts, shares, beyond)
        return _finish(reduced(list(scores.T)), left[last], urn)

    return draw


def _score(counts: jax.Array, drawn: Drawn, urn: Urn) -> jax.Array:
    return _finish(reduced(_terms(counts, drawn, urn)), urn.taken - counts.sum(), urn)


def _finish(sums: jax.Array, lone: jax.Array, urn: Urn) -> jax.Array:
    """The statistics, given that the first sample has ``lone`` of the draws that no cell holds."""
    rare = abs(sums[RARE] + urn._replace(marked=urn.total - urn.marked.sum()).excess(lone))
    of_order = [jnp.square(sums[RARE + 1 : -1]).sum()] * (len(sums) > len(DEPARTURES))
    return jnp.stack([*sums[:RARE], rare, sums[-1], *of_order])


def _terms(count: jax.Array, cell: Drawn, urn: Urn) -> list[jax.Array]:
    """Each cell's terms, as in ``DEPARTURES`` but with the scores of its order before the last."""
    urn = urn._replace(marked=cell.totals)
    total, share = urn.marked.astype(float), urn.taken.astype(float) / urn.total.astype(float)
    excess = urn.excess(count)
    own, other = count.astype(float), (urn.marked - count).astype(float)
    # Leaving out each draw's pairing with itself centres the square at any two sample sizes.
    square = excess**2 - (1 - share) ** 2 * own - share**2 * other
    # At unequal sizes a rare pair in the small sample would otherwise outweigh all the rest.
    damping = DAMPING * (1 - 2 * share) ** 2
    return [
        jnp.where(cell.is_symbol, square * (1 / (total - 1 + damping)), 0),
        jnp.where(cell.is_symbol, square * jax.lax.rsqrt(total), 0),
        excess / jnp.where(cell.is_symbol, total, 1),
        *(excess * score for score in cell.scores.T),
        jnp.where(cell.is_symbol, abs(urn.signed_deviance(count)), 0),
    ]


def random_subset(
    key: jax.Array, total: jax.Array, size: jax.Array, n_words: int
) -> UInt32[Array, "w"]:
    """``size`` of the first ``total`` bits, whatever room ``n_words`` leaves beyond them.

    This is quickselect on random binary fractions, revealed a digit at a time: the undecided
    items that draw a one are all taken if they fit, and are the only candidates left if not.
    """

    def halve(state: tuple) -> tuple:
        stream, chosen, undecided, wanted = state
        for coins in random_words(key, (n_words,), stream):
            ones = undecided & coins
            count = _ones(ones).sum(dtype=np.int32)
            fits = count <= wanted
            chosen |= jnp.where(fits, ones, 0)
            undecided = jnp.where(fits, undecided ^ ones, ones)
            wanted -= jnp.where(fits, count, 0)
        return stream + 1, chosen, undecided, wanted

    items = _lowest(jnp.clip(total.astype(np.int32) - 32 * np.arange(n_words, dtype="i4"), 0, 32))
    start = (jnp.uint32(0), jnp.zeros_like(items), items, size.astype(np.int32))
    return while_loop(lambda state: state[3] > 0, halve, start)[1]


def count_before(subset: UInt32[Array, "w"], places: Int[Array, "k"]) -> Int[Array, "k"]:
    """How many members lie before each place."""
    word = jnp.minimum(places >> 5, len(subset) - 1)
    later = lookup(subset, word) & ~_lowest(places - 32 * word)
    return (lookup(jnp.cumsum(_ones(subset)), word) - _ones(later)).astype(places.dtype)


def _ones(words: jax.Array) -> jax.Array:
    return jax.lax.population_count(words).astype(np.int32)


def _lowest(count: jax.Array) -> jax.Array:
    """Words whose lowest ``count`` bits are set; XLA shifts by 32 or more to zero."""
    return (np.uint32(1) << count.astype(np.uint32)) - np.uint32(1)

"""How far apart are two distributions? One core gives the tolerant tests and ``tv_distance``."""

from dataclasses import replace
from typing import Any, Self, cast

import jax
import jax.numpy as jnp
import numpy as np

from jdistest.core.checks import Key, Scalar, as_key, number, poison
from jdistest.core.data import Counts, Data, Labels, read_data
from jdistest.core.distributions import Distribution, align
from jdistest.core.domains import Coded, Pair, read_pair
from jdistest.core.entry import entry_point
from jdistest.core.execution import AnyArray, dispatch, static, to_numpy, xp
from jdistest.core.frozen import is_frozen
from jdistest.core.loops import map_batch
from jdistest.core.numerics import as_float
from jdistest.core.points import Points, looks_measured, require_labels
from jdistest.core.results import (
    LEVEL,
    NOVELTY,
    BoundResult,
    Explanation,
    Result,
    contrast,
    explain,
    hidden,
    names_at,
)
from jdistest.core.samplers import key_for
from jdistest.distance.comparison import Comparison, Known, against_reference, against_sample
from jdistest.distance.e_values import DEPARTURES, KIND_OF_BET, place_bets, settle_bets, winnings
from jdistest.distance.estimate import Repeats, above_plugin, estimates
from jdistest.distance.payoff import NO_DRAWS, Cells
from jdistest.distance.split import learning_share, split_test
from jdistest.distance.thinning import N_THINNINGS, plan_thinnings, sum_over_thinnings

SMALL = 256  # cells; optimising so small a program takes longer than hundreds of calls
TYPICAL_DISTANCE = 0.15  # sets the stakes, as a test's tolerance does; chosen by judgement
WIDE = 0.25  # an interval wider than this gets a warning
MAX_TAIL = 0.01


class TolerantResult(BoundResult):
    """Whether a total variation distance exceeds the tolerance.

    Attributes:
        statistic: the estimated distance.
        lower: a 95% lower confidence bound on it: the largest tolerance that these data reject.
        departure: the kind of difference seen, which ``to_dict`` names: ``"scattered"`` over many
            values, an ``"excess"`` or a ``"deficit"`` of some, or in the repeats of ``"sparse"``
            ones.
        explanation: the most over- and under-represented values.
    """

    lower: jax.Array
    departure: jax.Array
    explanation: Explanation
    upper: jax.Array = hidden()  # these two serve ``tv_distance``
    plugin: jax.Array = hidden()

    def details(self) -> list[str]:
        bound = f", and with {1 - LEVEL:.0%} confidence at least {float(self.lower):.3g}"
        lines = [f"The distance is about {float(self.statistic):.3g}{bound * bool(self.lower)}."]
        if self.rejects():
            lines.append(list(DEPARTURES.values())[self.departure])
        return lines + self.explanation.sentences(bool(self.rejects()))

    def _entries(self) -> dict[str, Any]:
        return super()._entries() | {"departure": names_at(DEPARTURES, self.departure)}

    def worded(self, method: str, hypothesis: str, **naming: Any) -> Self:
        explanation = replace(self.explanation, **naming)
        return replace(self, method=method, hypothesis=hypothesis, explanation=explanation)


def tolerant_identity(
    coded: Coded, probabilities: AnyArray, *, tolerance: Scalar, key: jax.Array
) -> TolerantResult:
    """Test TV(data, reference) ≤ ``tolerance``. Nothing is resampled; the key thins the data."""
    comparison, reference = against_reference(coded, probabilities)
    measured = measure(key, comparison, reference, as_float(tolerance), as_float(LEVEL))
    claim = f"the data come from a distribution within {_worded(tolerance)} of the reference"
    return measured.worded("Tolerant identity test", claim, labels=coded.labels)


def tolerant_closeness(
    pair: Pair, labels: Labels | None, *, tolerance: Scalar, key: jax.Array
) -> TolerantResult:
    """Test that two samples come from distributions at most ``tolerance`` apart."""
    measured = measure(key, against_sample(pair), None, as_float(tolerance), as_float(LEVEL))
    claim = f"the two samples come from distributions within {_worded(tolerance)} of each other"
    return measured.worded("Tolerant closeness test", claim, labels=labels, novelty=NOVELTY)


def _worded(tolerance: Scalar) -> str:
    is_known = isinstance(tolerance, float)
    return f"total variation distance {tolerance:g}" if is_known else "the tolerance"


@dispatch(small=lambda _, data, known, *__: max(data.codes.size, np.size(known)) <= SMALL)
def measure(
    key: jax.Array,
    comparison: Comparison,
    reference: AnyArray | None,
    tolerance: AnyArray,
    risk: AnyArray,
) -> TolerantResult:
    """The p-value of TV ≤ ``tolerance``, an estimate, and bounds that each fail with ``risk``.

    Without a reference the comparison has two samples.
    """
    reference, tolerance, risk = jax.lax.stop_gradient((reference, tolerance, risk))

    def one(comparison: Comparison) -> TolerantResult:
        known = None if reference is None else Known.of(comparison, reference)
        draws = comparison.counts.sum(axis=1).astype(float)
        # With the same bits for all data, a fixed key would favour the same values every time.
        own_key = key_for(key, *comparison.counts)
        thinnings = plan_thinnings(own_key, draws)
        shares = thinnings.dropped_shares
        if known:  # one more thinning picks the draws that the split test learns from
            shares = jnp.vstack([shares, 1 - learning_share(known.whole, draws, tolerance)])
        bets = place_bets(thinnings.rates, reference, tolerance)
        repeats = None if reference is None else Repeats.of(reference, thinnings.rates[0])

        def total(counts: Any, masses: jax.Array | None) -> jax.Array:
            cells = Cells.of(counts, thinnings.rates, masses)
            won = winnings(cells, bets)
            return jnp.append(won, repeats.winnings(cells)) if repeats else won

        listed = known and known.listed
        outcomes, learning = sum_over_thinnings(total, own_key, comparison.counts, listed, shares)
        log_values = jax.nn.logsumexp(outcomes + thinnings.log_weights[:, None], axis=0)
        log_values += total([NO_DRAWS], known.unseen) if known else 0

        e_value = settle_bets(log_values[: len(bets.stake)], bets)
        if known:
            split = split_test(comparison, learning[0, 0], known)
            rest = 1 - split.share
            pvalue = jnp.minimum(e_value.pvalue(tolerance) / rest, split.pvalue(tolerance))
            lower = jnp.maximum(e_value.lower_bound(risk * rest), split.lower_bound(risk))
        else:
            pvalue, lower = e_value.pvalue(tolerance), e_value.lower_bound(risk)

        estimate, plugin = estimates(comparison, known)
        upper = above_plugin(plugin, draws, risk * (1 - repeats.share if repeats else 1))
        if repeats:
            upper = jnp.minimum(upper, repeats.upper_bound(log_values[-1], risk))
        upper = jnp.clip(upper, 0, 1)
        lower = jnp.clip(lower, 0, upper)
        return TolerantResult(
            calibration="conservative",
            valid=comparison.valid,
            # The least positive number stands for a p-value that underflows.
            pvalue=jnp.clip(pvalue, jnp.finfo(pvalue.dtype).tiny, 1),
            departure=jnp.asarray(KIND_OF_BET)[e_value.plainest_winner(tolerance, risk)],
            statistic=jnp.clip(estimate, lower, upper),
            plugin=plugin,
            lower=lower,
            upper=upper,
            explanation=_explain(comparison, reference),
        )

    work = N_THINNINGS * comparison.codes.shape[-1] + (0 if reference is None else len(reference))
    measured = map_batch(one, comparison, comparison.valid.shape, len(KIND_OF_BET) * work)
    return poison(measured, comparison.valid & ~jnp.isnan(tolerance))


def _explain(comparison: Comparison, reference: AnyArray | None) -> Explanation:
    codes, counts, valid = comparison
    if reference is None:
        return contrast(Pair(codes, counts[0], counts[1], valid), counts[0].sum(), counts.sum())
    observed = jnp.zeros(len(reference), counts.dtype).at[codes].add(counts[0])
    return explain(observed, counts.sum().astype(float) * reference)


class DistanceResult(Result):
    """A total variation distance, with a confidence interval.

    Attributes:
        estimate: the distance, corrected for sampling noise.
        lower: a bound that fails with probability at most ``(1 - confidence) / 2``.
        upper: the same, from above.
        plugin: the distance between the empirical distributions, which overstates it.
        explanation: the most over- and under-represented values, and impossible or new ones.
        confidence: the interval's level.
    """

    estimate: jax.Array
    lower: jax.Array
    upper: jax.Array
    plugin: jax.Array
    explanation: Explanation
    confidence: float = static()

    def describe(self) -> str:
        lines = [
            f"The total variation distance is about {float(self.estimate):.3g}, and lies between "
            f"{float(self.lower):.3g} and {float(self.upper):.3g} with at least "
            f"{100 * self.confidence:.6g}% confidence."
        ]
        if (plugin := f"{float(self.plugin):.3g}") != f"{float(self.estimate):.3g}":
            lines.append(f"Without the correction for sampling noise it would be {plugin}.")
        if self.upper - self.lower > WIDE:
            lines.append("There are few draws for each value, so the estimate is only a guide.")
        return "\n".join(lines + self.explanation.sentences(bool(self.lower > 0)))

    def summarize(self) -> str:
        estimates = np.asarray(self.estimate)[np.asarray(self.valid)]
        spread = f", from {estimates.min():.3g} to {estimates.max():.3g}" if estimates.size else ""
        return f"Total variation distances of {np.size(self.valid):,} data sets{spread}."


@entry_point
def tv_distance(
    data: Data,
    reference: Distribution | Counts | None = None,
    *,
    other: Data | None = None,
    key: Key,
    confidence: float = 0.95,
) -> DistanceResult:
    """Estimate the total variation distance ½ Σ |p - q|, with an interval that always holds.

    Args:
        data: samples ``(..., m)``, ``Counts``, or a mapping from label to count.
        reference: a known distribution, or a second sample if it is ``Counts``.
        other: a second sample in any form, in place of ``reference``.
        key: a JAX key or an integer seed.
        confidence: the interval's level.

    Returns:
        ``estimate``, ``lower``, ``upper`` and an ``explanation``.

    Reference: Valiant and Valiant, "The power of linear estimators" (2011). Nearest equivalent:
    half of SciPy's ``spatial.distance.cityblock``, which is ``plugin``.

    >>> result = jd.tv_distance(jd.Counts([7000, 3000]), [0.5, 0.5], key=0)
    >>> [round(float(each), 2) for each in (result.lower, result.estimate, result.upper)]
    [0.19, 0.2, 0.21]
    """
    if (reference is None) == (other is None):
        raise ValueError(
            "give exactly one of reference, a known distribution, and other, a second sample."
        )
    confidence = number("confidence", confidence, above=0, below=1, static=True)
    tail = 0.0
    if (other := reference if isinstance(reference, Counts | Points) else other) is not None:
        # If only one sample's values repeat, the two barely overlap, which is a sound answer.
        is_measured = looks_measured(read_data(other, "other", missing=True))
        valid = require_labels(
            read_data(data, missing=True), "tv_distance", where=is_measured
        ).valid
        pair, labels = read_pair(data, other)
        pair = pair._replace(valid=pair.valid & xp.broadcast_to(valid, pair.valid.shape))
        comparison, known, novelty = against_sample(pair), None, NOVELTY
    else:
        observed = read_data(data)
        try:
            coded, probabilities = align(observed, cast(Distribution, reference))
        except ValueError as error:
            hint = " If reference is a second sample, pass it as other=."
            raise ValueError(f"{error}{hint * (not is_frozen(reference))}") from None
        tail = _checked_tail(float(probabilities[-1])) if is_frozen(reference) else 0.0
        comparison, known = against_reference(coded, probabilities)
        labels, novelty = coded.labels, "impossible"

    risk = as_float((1 - confidence) / 2)
    measured = measure(as_key(key), comparison, known, as_float(TYPICAL_DISTANCE), risk)
    return DistanceResult(
        valid=measured.valid,
        estimate=jnp.asarray(measured.statistic),
        lower=measured.lower,
        upper=xp.minimum(to_numpy(measured.upper) + tail, 1) if tail else measured.upper,
        plugin=measured.plugin,
        explanation=replace(measured.explanation, labels=labels, novelty=novelty),
        confidence=confidence,
    )


def _checked_tail(mass: float) -> float:
    """Values that share the far tail's cell can hide as much distance as they have mass."""
    if mass > MAX_TAIL:
        raise ValueError(
            f"reference has {mass:.2g} of its mass too far out to list, which could hide as much "
            "distance; give it as an array, or bin the data and give the bins' probabilities."
        )
    return mass

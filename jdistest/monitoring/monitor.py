"""Has the stream changed? One may ask after every draw."""

from copy import copy
from typing import Any, Self

import jax
import numpy as np

from jdistest.core.checks import Key, as_key, number
from jdistest.core.execution import AnyArray, bucket, dispatch, static, to_numpy, xp
from jdistest.core.numerics import as_float, float_dtype
from jdistest.core.points import Points
from jdistest.core.results import LEVEL, BoundResult, hidden
from jdistest.core.samplers import random_words, unit_interval
from jdistest.monitoring.bets import WORDS, Wealth
from jdistest.monitoring.references import Reference, read_reference
from jdistest.regression.links import LINKS

PIECE = 256  # draws that are ranked among each other, and whose gains are summed, at once


class Monitor(BoundResult):
    """Watch a stream for a change from a reference. Its p-value is valid however often one looks,
    and whenever one stops. ``update`` gives the next monitor, and leaves this one as it is.

    It bets on shifts, on changes of spread, tails and skew, and on finer ones, in each column and
    from each starting time. It does not see a change in how the columns depend on each other.

    Args:
        reference: a distribution, which may be continuous with an entry for each column; or a
            sample, as an array, ``Points`` or a data frame, which may have text and dates. Floats
            that sum to 1 are the probabilities of 0, 1, 2 and so on. With a distribution the
            monitor has a fixed size, and ``update`` works under ``jit`` and ``scan``.
        resolution: the step to which draws of a continuous distribution are rounded.
        key: a JAX key or an integer seed, for breaking ties.

    Attributes:
        pvalue: for the hypothesis that every draw so far is independent and follows the reference.
            It never rises.
        statistic: the log of the greatest wealth that any column's bets have had.
        column_pvalues: each column's, adjusted for their number.
        n_draws: how many have been seen.
        first_alarm: after how many the p-value reached 0.05, or 0.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> monitor = jd.Monitor(rng.normal(size=2000), key=0).update(rng.normal(size=3000))
        >>> bool(monitor.rejects()), bool(monitor.update(rng.normal(0.5, 1, 500)).rejects())
        (False, True)

    References:
        - Vovk, "Testing randomness online" (2021).
        - Shin, Ramdas and Rinaldo, "E-detectors" (2023).
    """

    column_pvalues: AnyArray
    n_draws: AnyArray
    first_alarm: AnyArray
    wealth: Wealth = hidden()
    key: AnyArray = hidden()
    reference: Reference = static(hidden=True)

    def __init__(self, reference: Any, *, resolution: float = 0, key: Key) -> None:
        step = number("resolution", resolution, static=True, at_least=0)
        known, zero = read_reference(reference, step), np.zeros((), np.int32)
        vars(self).update(
            dict.fromkeys(["n_resamples", "n_drawn", "null_quantiles"]),
            calibration="conservative",
            method="Monitor",
            hypothesis="the stream follows the reference",
            key=to_numpy(jax.random.key_data(as_key(key))),
        )
        self._set(known, Wealth.at_first(len(known.names)), zero, zero, np.array(True))

    @property
    def columns(self) -> tuple[str, ...]:
        """The names that go with ``column_pvalues``."""
        return self.reference.names

    def update(self, batch: Any) -> Self:
        """The monitor after these draws, in their order: one, an array or a data frame of them.

        Raises:
            ValueError: for the wrong columns, or values that are not finite. They may be missing
                where a reference sample's are. A traced batch gives ``valid=False`` instead.
        """
        reference, wealth, seen, alarm = (
            self.reference,
            *to_numpy((self.wealth, self.n_draws, self.first_alarm)),
        )
        batch = batch.array if isinstance(batch, Points) else batch
        columns, valid = reference.read(to_numpy(batch) if isinstance(batch, jax.Array) else batch)
        count, width = len(columns[0]), len(columns)
        for start in range(0, count, PIECE):
            ends, reference = reference.place([each[start : start + PIECE] for each in columns])
            size = ends.shape[1]
            jitter = to_numpy(_uniforms(self.key, seen, bucket(size, 1), width))[:size]
            chances = xp.clip(ends[0] + jitter * (ends[1] - ends[0]), 1e-6, 1 - 1e-6)
            wealth, path = wealth.after(LINKS["probit"].predictor(chances), seen)
            is_over = path.max(axis=1) >= np.log(width / LEVEL).item()
            first = seen + 1 + is_over.argmax().astype(np.int32)
            alarm, seen = xp.where((alarm == 0) & is_over.any(), first, alarm), seen + size
        following = copy(self)
        following._set(reference, wealth, seen, alarm, self.valid & valid)
        return following

    def _set(self, reference: Reference, wealth: Wealth, seen: Any, alarm: Any, valid: Any) -> None:
        """Ranks in different columns have different pasts, so the columns share the level."""
        peak = as_float(wealth.peak * xp.where(valid, 1.0, np.nan))
        least = float(np.finfo(float_dtype()).tiny)
        pvalues = xp.clip(len(peak) * xp.exp(-peak), least, 1)
        vars(self).update(
            valid=valid,
            statistic=peak.max(),
            pvalue=pvalues.min(),
            column_pvalues=pvalues,
            n_draws=seen,
            first_alarm=alarm,
            wealth=Wealth(as_float(wealth.bets), peak, wealth.leading),
            reference=reference,
        )

    def describe(self) -> str:
        numbers = (
            f"Monitor: {self.pvalue_text()} after {int(self.n_draws):,} draws, valid at any time."
        )
        if not self.rejects():
            return f"No evidence at the {LEVEL:.0%} level that the stream has changed.\n{numbers}"
        lines = [f"The stream has changed, as first showed at draw {int(self.first_alarm):,}."]
        for place in np.argsort(-self.wealth.peak)[:3]:
            if self.column_pvalues[place] <= LEVEL:
                name = self.columns[place]
                how = (
                    "in other proportions"
                    if self.reference.has_text[place]
                    else WORDS[self.wealth.leading[place]]
                )
                lines.append(f"{f'In {name}, the' if name else 'The'} values are {how}.")
        return "\n".join([*lines, numbers])

    def _entries(self) -> dict[str, Any]:
        return super()._entries() | {"columns": self.columns}


@dispatch("size", "width")
def _uniforms(key: AnyArray, start: AnyArray, size: int, width: int) -> jax.Array:
    """A draw's depend only on its place in the stream, and not on how that is cut into batches."""
    own = jax.random.wrap_key_data(jax.numpy.asarray(key), impl="threefry2x32")
    words = jax.vmap(lambda column: random_words(own, (size,), column, start)[0], out_axes=1)
    return unit_interval(words(np.arange(width, dtype=np.int32)))

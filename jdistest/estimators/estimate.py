"""What ``entropy`` and ``support_size`` return."""

from statistics import NormalDist
from typing import Any

import jax
import numpy as np

from jdistest.core.checks import number
from jdistest.core.execution import static
from jdistest.core.results import Result


def normal_quantile(confidence: Any) -> float:
    """How many standard errors each end of an interval at this confidence allows."""
    level = number("confidence", confidence, at_least=0.5, at_most=0.999, static=True)
    return NormalDist().inv_cdf((1 + level) / 2)


class Estimate(Result):
    """An estimate, with an interval for the true value that allows for bias."""

    estimate: jax.Array
    lower: jax.Array
    upper: jax.Array  # infinite where the data and the arguments set no limit
    draws: jax.Array
    seen: jax.Array  # distinct symbols
    method: str = static(default="")
    confidence: float = static(default=0.95)

    def _level(self) -> str:
        return f"{100 * self.confidence:g}%"

    def _source(self) -> str:
        return f"Method: {self.method}. Draws: {self.draws:,.0f}. Symbols seen: {self.seen:,.0f}."

    def _spread(self) -> str:
        """The range of a batch's valid estimates."""
        values = np.asarray(self.estimate)[np.asarray(self.valid)]
        span = f"{values.min():,.6g} to {values.max():,.6g}" if values.size else "none"
        return f"of {np.size(self.valid):,} data sets ({self.method}): {span}"


class EntropyEstimate(Estimate):
    """Entropy in nats."""

    domain_size: int | None = static(default=None)
    max_symbols: jax.Array  # what ``upper`` rests on: ``domain_size``, or else an assumption

    def describe(self) -> str:
        about = f"{self.estimate:.4g} nats ({self.estimate / np.log(2):.4g} bits)"
        if np.isinf(self.upper):
            lines = [
                f"The entropy is at least {self.lower:.4g} nats ({self._level()} confidence).",
                f"The repeats among rare symbols set no upper limit, so the estimate, {about}, "
                "may be far too low; more draws or a domain size would set one.",
            ]
        else:
            lines = [
                f"The entropy is about {about}.",
                f"{self._level()} interval, allowing for bias: "
                f"{self.lower:.4g} to {self.upper:.4g}.",
            ]
            if self.domain_size is None:
                rounded = float(f"{self.max_symbols:.2g}")
                lines += [f"Its upper end assumes at most about {rounded:,.0f} symbols."]
        return "\n".join([*lines, self._source()])

    def summarize(self) -> str:
        return f"Entropy in nats {self._spread()}."


class SupportEstimate(Estimate):
    """A number of symbols."""

    min_mass: jax.Array | None
    is_lower_bound: bool = static(default=False)  # no ``min_mass`` was given

    def describe(self) -> str:
        if self.is_lower_bound:
            lines = [
                f"The support has at least about {self.estimate:,.0f} symbols. This is a lower "
                "bound: without a smallest mass, any number of rarer symbols could be unseen.",
                f"With {self._level()} confidence it has at least {self.lower:,.0f}.",
            ]
        else:
            lines = [
                f"The support has about {self.estimate:,.0f} symbols, if none has a mass below "
                f"{self.min_mass:.3g}.",
                f"{self._level()} interval, allowing for bias: "
                f"{self.lower:,.0f} to {self.upper:,.0f}.",
            ]
        return "\n".join([*lines, self._source()])

    def summarize(self) -> str:
        subject = "Lower bounds on the support size" if self.is_lower_bound else "Support size"
        return f"{subject} {self._spread()}."

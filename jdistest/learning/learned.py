"""What the learners return."""

from jdistest.core.execution import AnyArray
from jdistest.core.results import Result

MAX_DOMAIN = 2**26  # a learner holds a few arrays of the domain's size


class Learned(Result):
    """A member of the learner's class.

    Attributes:
        pmf: ``(..., n)``, the probabilities of 0, 1, 2, ...
    """

    pmf: AnyArray

    def domain(self) -> str:
        return f"0..{self.pmf.shape[-1] - 1}"

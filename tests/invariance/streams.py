import jdistest as jd
from tests.invariance import Case, rejects


def _shifted(rng, has_effect):
    return rng.normal(size=(300, 2)), rng.normal([0, 1.5 * has_effect], 1, (300, 2))


def _is_far(a, b):
    """Beside the first sample's distance from itself, which is negative."""
    return jd.mmd(jd.Points(a), jd.Points(b)) > -10 * jd.mmd(jd.Points(a), jd.Points(a))


CASES = [
    Case("Monitor", _shifted, lambda a, b: rejects(jd.Monitor(a, key=0).update(b)), fixed=["jit"]),
    Case("mmd", _shifted, _is_far),
]

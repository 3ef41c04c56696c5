import jdistest as jd
from tests.invariance import OPTIONS, Case, rejects


def _spread(rng, has_effect, columns=3):
    first, second = rng.normal(size=(2, 200, columns))
    second[:, -1] *= 1 + 2 * has_effect
    return first, second


def _curve(rng, has_effect):
    x, noise = rng.normal(size=(2, 200))
    return x, has_effect * x**2 + noise


CASES = [
    Case(
        "closeness_test:columns",
        _spread,
        lambda a, b: rejects(jd.closeness_test(jd.Points(a), jd.Points(b), **OPTIONS)),
        limits=[{"columns": 6}, {"columns": 7}],
    ),
    Case(
        "independence_test:fractions",
        _curve,
        lambda x, y: rejects(jd.independence_test(x, y, **OPTIONS)),
        paired=True,
        fixed=["columns", "dtype"],
    ),
]

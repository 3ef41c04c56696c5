import jdistest as jd
from tests.invariance import OPTIONS, Case, rejects


def _product(rng, has_effect, columns=2, rows=200):
    x = rng.normal(size=(rows, columns))
    return x, x[:, 0] + 2 * has_effect * x[:, 0] * x[:, 1] + rng.normal(size=rows)


CASES = [
    Case(
        "regression_test:interaction",
        _product,
        lambda x, y: rejects(jd.regression_test(x, y, null="linear", **OPTIONS)),
        paired=True,
        limits=[{"rows": 2049}, *({"columns": count, "rows": 800} for count in (51, 129))],
    ),
]

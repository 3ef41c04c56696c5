import jax.numpy as jnp
import numpy as np

import jdistest as jd
from tests.catalog import Case

_rng = np.random.default_rng(0)
X = _rng.random((2, 24)).astype(np.float32)
Y = (np.sin(9 * X) + _rng.normal(size=X.shape)).astype(np.float32)
GRAMS = np.exp(-abs(X[:, :, None] - X[:, None]))
PLANE = _rng.random((24, 2))
COUNTS = _rng.poisson(np.exp(1 + PLANE[:, 0]), (2, 24)).astype(np.float32)
GROUPS = np.stack([np.arange(24) % 8, np.arange(24) // 2]).astype(np.int32)


def _decay(params, x):
    return params[0] * jnp.exp(-params[1] * x)


CASES = [
    Case(
        "regression_test",
        lambda x, y: jd.regression_test(x, y, null="linear", n_resamples=99, key=0),
        (X, Y),
    ),
    Case(
        "regression_test:gaussian, low rank",
        lambda y: jd.regression_test(
            PLANE, y, calibration="gaussian", rank=8, tail_bound=True, n_resamples=99, key=0
        ),
        (Y,),
    ),
    Case(
        "regression_test:GLM, columns, groups",
        lambda y, groups: jd.regression_test(
            PLANE, y, null=jd.GLM("poisson"), groups=groups, n_resamples=99, key=0
        ),
        (COUNTS, GROUPS),
    ),
    Case(
        "regression_test:NonlinearModel",
        lambda y: jd.regression_test(
            PLANE[:, 0], y, null=jd.NonlinearModel(_decay, [1, 0]), stop=30, calibration="normal"
        ),
        (COUNTS,),
    ),
    Case(
        "kernel_descent",
        lambda gram, y: jd.kernel_descent(gram, y, steps=5, step_size=1.0),
        (GRAMS, Y),
    ),
    Case("stopping_time", jd.stopping_time, (X / 24,)),
]

import numpy as np

import jdistest as jd
from tests.invariance import OPTIONS, Case


def _uneven(rng, has_effect, n=120):
    x = rng.random((n, 2))
    return x, rng.normal(x[:, 0], np.exp(4 * has_effect * x[:, 1]))


def _verdict(x, y):
    return jd.check_model(jd.GLM("gaussian"), y=y, x=x, **OPTIONS).pvalue < 0.02


CASES = [Case("check_model", _uneven, _verdict, paired=True, fixed=["jit"], limits=[{"n": 2100}])]

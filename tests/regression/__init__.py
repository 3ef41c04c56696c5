from functools import partial

import numpy as np

from jdistest.core.execution import QUICK_COMPILE, jit_with

# For programs that run once. tests/test_transforms.py checks the optimised ones.
quick_jit = partial(jit_with, QUICK_COMPILE)
DOSES = np.repeat([0, 0.1, 0.3, 1, 3, 10, 30, 100], 3)


def by_powers(params, dose):
    """The four-parameter logistic curve."""
    return params[0] + (params[1] - params[0]) / (1 + (dose / params[2]) ** params[3])

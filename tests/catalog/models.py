import distrax
import numpy as np

import jdistest as jd
from tests.catalog import Case

_rng = np.random.default_rng(0)
X = _rng.random(24).astype(np.float32)
Y = _rng.normal(X, size=(2, 24)).astype(np.float32)
GROUPS = np.arange(24, dtype=np.int32) % 8


def _of_a_distribution(y, means):
    model = distrax.Normal(means, 1.0)
    return jd.check_model(model, y=y, x=X, groups=GROUPS, n_resamples=39, key=0)


CASES = [Case("check_model", _of_a_distribution, (Y, np.stack([X, -X])))]

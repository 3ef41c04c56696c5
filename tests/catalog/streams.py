import numpy as np

import jdistest as jd
from tests.catalog import Case

_POINTS = np.random.default_rng(0).normal(size=(2, 2, 12, 3)).astype(np.float32)
CASES = [Case("mmd", lambda a, b: jd.mmd(jd.Points(a), jd.Points(b)), tuple(_POINTS))]

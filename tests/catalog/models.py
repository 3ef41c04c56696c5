import jax
import numpy as np

import jdistest as jd
from jdistest.core.execution import PyTree
from tests.catalog import Case

_rng = np.random.default_rng(0)
X = _rng.random(24).astype(np.float32)
Y = _rng.normal(X, size=(2, 24)).astype(np.float32)
GROUPS = np.arange(24, dtype=np.int32) % 8


class _Normal(PyTree):
    """With Distrax's interface, since the catalog also runs where that does not install."""

    means: jax.Array
    batch_shape, event_shape = X.shape, ()

    def sample(self, seed, sample_shape):
        return self.means[None] + jax.random.normal(seed, (*sample_shape, len(X)))

    def log_prob(self, y):
        return jax.scipy.stats.norm.logpdf(y, self.means)


def _of_a_distribution(y, means):
    return jd.check_model(_Normal(means), y=y, x=X, groups=GROUPS, n_resamples=39, key=0)


CASES = [Case("check_model", _of_a_distribution, (Y, np.stack([X, -X])))]

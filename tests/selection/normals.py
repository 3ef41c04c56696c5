import jax
from jax.tree_util import Partial

import jdistest as jd


def normal_density(mean, d=1):
    return jd.Density(
        Partial(lambda mean, x: jax.scipy.stats.norm.logpdf(x, mean).sum(axis=1), mean),
        Partial(lambda mean, key, m: mean + jax.random.normal(key, (m, d)), mean),
    )

import jax

import jdistest as jd


def normal_density(mean, d=1):
    return jd.Density(
        lambda x: jax.scipy.stats.norm.logpdf(x, mean).sum(axis=1),
        lambda key, m: mean + jax.random.normal(key, (m, d)),
    )

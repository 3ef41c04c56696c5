"""The joint Monte Carlo p-value, member by member."""

import numpy as np


def joint_pvalue(observed, null, rank_weights=1):
    pool = np.vstack([observed, null]).astype(float)
    ranks = (pool[None, :, :] >= pool[:, None, :]).sum(axis=1) * rank_weights
    best = ranks.min(axis=1)
    z = (pool - pool.mean(axis=0)) / np.maximum(pool.std(axis=0), 1e-300)
    z = np.where(ranks == best[:, None], z, -np.inf).max(axis=1)
    return np.mean((best < best[0]) | ((best == best[0]) & (z >= z[0] - 1e-9)))

"""The identity test's statistics, written plainly, and the faults that samplers have."""

import numpy as np
from scipy.special import xlogy


def departures(counts, probabilities):
    """The seven statistics of counts ``(..., n)``, in the units that results show."""
    size = counts.sum(axis=-1, keepdims=True)
    expected = size * probabilities
    found = []
    for weight in (expected ** (-2 / 3), 1, (expected + 0.5) ** -2):
        total = (weight * ((counts - expected) ** 2 - counts)).sum(axis=-1)
        found.append(total / np.sqrt(2 * ((weight * expected) ** 2).sum(axis=-1)))
    surprisal = (counts / size - probabilities) @ -np.log(probabilities)
    worst = (xlogy(counts, counts / expected) - counts + expected).max(axis=-1)
    past = np.arange(len(probabilities)) >= size / 4
    least = (np.sort(expected)[..., ::-1] * past).max(axis=-1)
    distance = abs(counts / size - probabilities).sum(axis=-1) / 2
    return np.stack([*found, distance, surprisal, -surprisal, np.maximum(worst, least)], axis=-1)


def normalised(weights):
    return weights / weights.sum(axis=-1, keepdims=True)


def zipf(size, exponent=1.0):
    return normalised(np.arange(1, size + 1) ** -float(exponent))


def faulty_samplers(reference):
    """Eight faults of a sampler for 50,000 symbols in order of falling probability."""
    rank = np.arange(len(reference))
    shuffled, merged, moved = (reference.copy() for _ in range(3))
    shuffled[35:] = np.random.default_rng(0).permutation(reference[35:])
    merged[1000::2] += merged[1001::2]
    merged[1001::2] = 0
    moved[:2] += [-0.02, 0.02]
    faults = {
        "only the top 5,000": reference * (rank < 5000),
        "only the top 20,000": reference * (rank < 20_000),
        "temperature 0.95": reference ** (1 / 0.95),
        "temperature 1.05": reference ** (1 / 1.05),
        "shuffled beyond rank 35": shuffled,
        "odd symbols merged into even": merged,
        "0.02 moved from first to second": moved,
        "sixth symbol never drawn": reference * (rank != 5),
    }
    return {name: normalised(weights) for name, weights in faults.items()}

"""The two-sample and independence statistics in plain float64, and their exact null laws."""

import itertools

import numpy as np
from scipy import special, stats
from scipy.spatial import distance


def zipf(size, power=1.0):
    weights = np.arange(1, size + 1.0) ** -power
    return weights / weights.sum()


def alternating(size, change):
    return (1 + change * (-1.0) ** np.arange(size)) / size


def emptied(size, share):
    """The uniform distribution with a share of its cells emptied into the last."""
    masses = np.full(size, 1 / size)
    masses[-1] += masses[: round(share * size)].sum()
    masses[: round(share * size)] = 0
    return masses


def panel_pair(size=5000):
    scales = np.where(np.arange(size) < 50, 1, size * alternating(size, 0.8))
    return zipf(size), zipf(size) * scales / (zipf(size) @ scales)


def closeness_statistics(first, second):
    first, second = np.asarray(first, float), np.asarray(second, float)
    share = first.sum() / (first.sum() + second.sum())
    seen = first + second > 0
    first, second = first[seen], second[seen]
    total = first + second
    excess = first - share * total
    square = excess**2 - (1 - share) ** 2 * first - share**2 * second
    deviance = special.rel_entr(first, share * total)
    deviance += special.rel_entr(second, (1 - share) * total)
    return np.array(
        [
            (square / (np.maximum(total - 1, 1) + 2 * (1 - 2 * share) ** 2)).sum(),
            (square / np.sqrt(total)).sum(),
            abs((excess / total).sum()),
            deviance[total > 1].max(initial=0),
        ]
    )


def independence_statistics(table):
    """USP, G / 2 and the worst cell's deviance."""
    table = np.asarray(table, float)
    draws = table.sum()
    mean = np.outer(table.sum(axis=1), table.sum(axis=0)) / draws
    deviance = special.kl_div(table, mean)
    usp = ((table - mean) ** 2).sum() - 4 / (draws - 2) * ((table - mean) * mean).sum()
    return np.array([usp, deviance.sum(), deviance.max()])


def tables_with(rows, columns):
    """Every table with these margins."""
    if len(rows) == 1:
        yield [list(columns)]
        return
    for top in itertools.product(*(range(min(total, rows[0]) + 1) for total in columns)):
        if sum(top) == rows[0]:
            for rest in tables_with(rows[1:], np.subtract(columns, top)):
                yield [list(top), *rest]


def exact_pvalues(table, statistics):
    """Each statistic's permutation p-value, by listing all tables with the same margins."""
    table = np.asarray(table)
    others = np.array(list(tables_with(table.sum(axis=1), table.sum(axis=0))))
    weights = special.softmax(-special.gammaln(others + 1).sum(axis=(1, 2)))
    return weights @ (np.array([statistics(each) for each in others]) >= statistics(table) - 1e-9)


def split_test_pvalues(rng, masses, reference, draws, tolerance, replicates):
    """Learn the Scheffé set on half of the draws, and test it exactly on the others."""
    learning, testing = rng.multinomial(draws // 2, masses, (2, replicates))
    chosen = learning / (draws // 2) > reference
    most = np.minimum(chosen @ reference + tolerance, 1)
    return special.bdtrc((testing * chosen).sum(axis=1) - 1, draws // 2, most)


def smooth_scores(values):
    ranks = (stats.rankdata(values) - 0.5) / len(values)
    normal = stats.tukeylambda.ppf(ranks, 0.14) * 0.14 * 4.91
    return ranks, np.c_[normal, normal**2, np.cos(np.pi * np.outer(ranks, np.arange(3, 17)))]


def order_statistic(first, second):
    """From the mean Bayes factor of smooth scores and bumps, each by itself."""
    pooled = np.repeat(np.tile(np.arange(len(first)), 2), np.concatenate([first, second]))
    ranks, scores = smooth_scores(pooled)
    for width, count in [(0.045, 20), (0.12, 8)]:
        centres = (np.arange(count) + 0.5) / count
        scores = np.c_[scores, np.exp(-(((ranks[:, None] - centres) / width) ** 2))]
    scores = (scores - scores.mean(axis=0)) / np.sqrt(scores.var(axis=0) + 1e-3)
    m, n = np.sum(first), len(pooled)
    squares = scores[:m].sum(axis=0) ** 2 * n / (m * (n - m))
    waves = 1 / np.arange(3, 17)
    shares = np.r_[0.25, 0.2, 0.15 * waves / waves.sum(), [0.4 / 28] * 28]
    return np.cbrt(0.01 + special.logsumexp(0.45 * squares, b=shares))


def orthonormal_scores(values):
    count = min(16, len(np.unique(values)) - 1)
    scores = np.c_[np.ones(len(values)), smooth_scores(values)[1][:, :count]]
    return np.linalg.qr(scores)[0][:, 1:]


def paired_order_statistic(table):
    """The same of the products of the first few scores of each side."""
    table = np.asarray(table)
    x, y = (np.repeat(each.ravel(), table.ravel()) for each in np.indices(table.shape))
    squares = len(x) * (orthonormal_scores(x).T @ orthonormal_scores(y)) ** 2
    is_used, factors = np.indices(squares.shape).min(axis=0) < 3, []
    for height, width in itertools.product([1, 2, 4, 8, 16], repeat=2):
        own = squares[:height, :width][is_used[:height, :width]]
        spread = np.sqrt(1 + 9 / np.sqrt(len(own)))
        ratios = stats.norm.logpdf(np.sqrt(own), 0, spread) - stats.norm.logpdf(np.sqrt(own))
        factors.append(
            np.array([ratios.sum(), -len(own) * np.log(spread)]) - np.log(height * width) / 2
        )
    found, least = special.logsumexp(factors, axis=0)
    return np.cbrt(0.01 + found - least)


def descent_matrices(gram, steps):
    """``W`` with ``|f_t|² = yᵀ W y`` after each number of descent steps, beside a constant."""
    n = len(gram)
    centre = np.eye(n) - 1 / n
    left = np.eye(n) - centre @ gram @ centre / np.trace(gram)
    fits = [np.eye(n) - np.linalg.matrix_power(left, step) for step in steps]
    return [fit @ fit for fit in fits]


def blobs(rng, size, correlation):
    noise = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], size)
    return 10 * rng.integers(3, size=(size, 2)) + noise


def with_bump(rng, size):
    return np.where(rng.random(size) < 0.12, rng.normal(0.5, 0.05, size), rng.normal(size=size))


# Each draws two samples of one size.
CONTINUOUS_PANEL = {
    "bump": lambda rng, m: (rng.normal(size=m), with_bump(rng, m)),
    "spread": lambda rng, m: (rng.normal(size=m), rng.normal(0, 1.25, m)),
    "one of ten shifted": lambda rng, m: (
        rng.normal(size=(m, 10)),
        rng.normal(0.4 * np.eye(10)[0], size=(m, 10)),
    ),
    "blobs": lambda rng, m: (blobs(rng, m, 0), blobs(rng, m, 0.7)),
}


def dependent_pairs(rng, shape, size):
    x, noise = rng.uniform(-1, 1, size), rng.normal(size=size)
    if shape == "ring":
        return np.cos(np.pi * x) + 0.35 * rng.normal(size=size), np.sin(np.pi * x) + 0.35 * noise
    if shape == "fan":
        return x, (1 + 0.45 * x) * noise
    curves = {"line": 0.5 * x, "parabola": 1.2 * x**2, "sine": 0.7 * np.sin(4 * np.pi * x)}
    return x, curves[shape] + noise


def energy_pvalue(rng, first, second, n_resamples):
    """Székely and Rizzo's energy test, with all permutations in one product."""
    pooled = np.concatenate([first, second]).reshape(len(first) + len(second), -1)
    signs = np.repeat([1 / len(first), -1 / len(second)], [len(first), len(second)])
    signs = np.vstack([signs, rng.permuted(np.tile(signs, (n_resamples, 1)), axis=1)])
    energies = -((signs @ distance.cdist(pooled, pooled)) * signs).sum(axis=1)
    return np.mean(energies >= energies[0])


def distance_correlation_pvalue(rng, x, y, n_resamples):
    centre = np.eye(len(x)) - 1 / len(x)
    left, right = (centre @ abs(each[:, None] - each) @ centre for each in (x, y))
    orders = [np.arange(len(x)), *(rng.permutation(len(x)) for _ in range(n_resamples))]
    covariances = np.array([(left * right[order][:, order]).sum() for order in orders])
    return np.mean(covariances >= covariances[0])

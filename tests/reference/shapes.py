"""Plain float64 versions of what the shape tests compute, and distributions to try them on."""

import itertools

import numpy as np


def normalised(weights):
    return weights / np.sum(weights, axis=-1, keepdims=True)


def geometric(size, rate):
    """Constant hazard, with the tail in the last cell."""
    alive = (1 - rate) ** np.arange(size)
    return np.append(alive[:-1] * rate, alive[-1])


def paired(base, rng, amount=0.8):
    """Each adjacent pair scaled by 1 + amount and 1 - amount, in random order."""
    signs = rng.choice([-1, 1], len(base) // 2)
    return normalised(base * (1 + amount * np.stack([signs, -signs], axis=1).ravel()))


def steps(size, heights, breaks):
    return normalised(np.asarray(heights, float)[np.searchsorted(breaks, np.arange(size) / size)])


def spike(size, cell, mass):
    return (1 - mass) / size + mass * (np.arange(size) == cell)


def nulls(size):
    """For each test, distributions that satisfy its hypothesis; histograms have 4 pieces."""
    uniform = np.full(size, 1 / size)
    return {
        "monotone": {
            "uniform": uniform,
            "Zipf(1)": normalised(1 / np.arange(1, size + 1)),
            "one step": steps(size, [3, 1], [0.3]),
            "spike, then flat": spike(size, 0, 0.3),
        },
        "hazard": {
            "geometric, rate 4/n": geometric(size, 4 / size),
            "geometric, rate 0.3": geometric(size, 0.3),
            "uniform": uniform,
        },
        "histogram": {
            "uniform": uniform,
            "four steps": steps(size, [4, 1, 6, 2], [0.21, 0.47, 0.83]),
            "spike": spike(size, size // 3, 0.3),
            "small steps": steps(size, [1.1, 0.9, 1.1, 0.9], [0.21, 0.47, 0.83]),
        },
    }


def alternatives(size, rng):
    uniform, place = np.full(size, 1 / size), np.arange(size) / size
    return {
        "monotone": {
            "paired uniform": paired(uniform, rng),
            "bump": steps(size, [1, 2.2, 1], [0.4, 0.6]),
        },
        "hazard": {
            "paired geometric": paired(geometric(size, 4 / size), rng),
            "mixture": (geometric(size, 4 / size) + geometric(size, 32 / size)) / 2,
        },
        "histogram": {
            "paired uniform": paired(uniform, rng),
            "sine": normalised(1 + 0.8 * np.sin(10 * np.pi * place)),
        },
    }


def majorant_gap(counts):
    """The greatest height of any chord above the running count."""
    running = np.append(0, np.cumsum(counts, dtype=float))
    return max(
        np.max(np.linspace(running[a], running[b], b - a + 1) - running[a : b + 1])
        for a, b in itertools.combinations(range(len(running)), 2)
    )


def stretch_depths(counts, n_parts):
    """``2 sag^2 / draws`` between each two quantiles, from the sorted draws less the last."""
    draws, depths = np.repeat(np.arange(len(counts)), counts), []
    for first, last in itertools.combinations(range(n_parts + 1), 2):
        start = draws[-(-first * len(draws) // n_parts) - 1] + 1 if first else 0
        stop = draws[last * len(draws) // n_parts] if last < n_parts else draws[-1] + 1
        inside = draws[:-1][(draws[:-1] >= start) & (draws[:-1] < stop)] - start
        sags = [len(inside) * x / (stop - start) - np.sum(inside < x) for x in range(stop - start)]
        depths.append(2 * max(sags, default=0) ** 2 / max(len(inside), 1))
    return np.array(depths)


def bartlett(lengths, size, group):
    """Half of Bartlett's statistic for blocks of ``group`` slices, each of ``size`` spacings."""
    blocks = lengths.reshape(len(lengths), -1, group).sum(axis=-1)
    return size * group * np.log(blocks.mean(axis=1, keepdims=True) / blocks).sum(axis=1)


def distance_to_monotone(pmf):
    """Total variation from the nearest non-increasing distribution, by linear programming."""
    from scipy.optimize import linprog

    size = len(pmf)
    one, rises = np.eye(size), np.diff(np.eye(size), axis=0)
    return linprog(
        np.repeat([0, 1], size),
        A_ub=np.block([[one, -one], [rises, 0 * rises]]),
        b_ub=np.append(pmf, np.zeros(size - 1)),
        A_eq=np.repeat([[1, 0]], size, axis=1),
        b_eq=[1],
    ).fun


def least_spacing_misfit(sizes, lengths, group, n_pieces):
    """Half of Bartlett's statistic over the best runs, trying every set of skipped slices."""

    def cost(run):
        size, length = (np.bincount(run // group, part[run]) for part in (sizes, lengths))
        size, length = size[size > 0], length[size > 0]
        return np.sum(size * np.log(length.sum() / max(size.sum(), 1) * size / length))

    return min(
        sum(cost(np.arange(a + 1, b)) for a, b in itertools.pairwise([-1, *skipped, len(sizes)]))
        for skipped in itertools.combinations(range(len(sizes)), n_pieces - 1)
    )


def score_sum_tail(totals, share, two_sided):
    """The exact ``P(S >= s)`` for s = 0, 1, ..., of the rounded scores of pairs with ``totals``."""
    from scipy.stats import binom

    pmf = np.ones(1)
    for total in totals:
        lead = 2 * np.arange(total + 1) - total
        lead = abs(lead) if two_sided else np.maximum(lead, 0)
        scores = np.round(lead**2 * (total - 1) / total**2).astype(int)
        pmf = np.convolve(pmf, np.bincount(scores, binom.pmf(np.arange(total + 1), total, share)))
    return np.cumsum(pmf[::-1])[::-1]


def uniform_gaps(rng, n_draws, n_replicates):
    """The largest gap, in draws, under the concave majorant of continuous uniform samples."""
    from scipy.optimize import isotonic_regression

    def gap(spacings):
        slopes = isotonic_regression(1 / spacings, weights=spacings, increasing=False).x
        return np.max(np.cumsum(slopes * spacings) - np.arange(n_draws + 1))

    return np.array([gap(row) for row in rng.exponential(size=(n_replicates, n_draws + 1))])


def at_distance(size, tolerance):
    """Distributions exactly ``tolerance`` from the nearest non-increasing one; ``size`` is even."""
    cells = np.arange(size)
    return {
        "comb": (1 + 2 * tolerance * (2 * (cells % 2) - 1)) / size,
        "rising step": (1 + 2 * tolerance * (2 * (cells >= size // 2) - 1)) / size,
        "last-cell spike": spike(size, size - 1, tolerance * size / (size - 1)),
    }


def rough_at_distance(size, tolerance):
    """Distributions within ``tolerance`` of a non-increasing one, with empty cells beside full
    ones: the bets on neighbours then see all of the distance. ``size`` is even."""
    cells = np.arange(size)
    rough = cells >= size - 2 * int(size * tolerance)
    beyond = (cells >= size // 2) & (cells % 2 == 1)
    return {
        "half of a stretch emptied": np.where(rough, 2 * (cells % 2), 1) / size,
        "a sparse tail": (1 - tolerance) * normalised(1.0 * (cells < size // 2))
        + tolerance * normalised(1.0 * beyond),
    }


def coin_pmf(chances, copies=1):
    """The heads among ``copies`` coins of each chance."""
    from scipy.stats import binom

    pmf, sure, n_coins = np.ones(1), 0, 0
    for chance, count in np.broadcast(chances, copies):
        masses = binom.pmf(np.arange(count + 1), count, chance)
        possible = np.flatnonzero(masses > 1e-30)
        pmf, sure, n_coins = np.convolve(pmf, masses[possible]), sure + possible[0], n_coins + count
    return normalised(np.pad(pmf, (sure, n_coins + 1 - sure - len(pmf))))


def coin_nulls(n_coins):
    half = n_coins // 2
    return {
        "fair": coin_pmf(0.5, n_coins),
        "spread": coin_pmf(np.linspace(0.01, 0.99, n_coins)),
        "near 0 and 1": coin_pmf([0.01, 0.99], [half, n_coins - half]),
        "rare": coin_pmf(1 / n_coins, n_coins),
        "half sure": coin_pmf([1, 0.3], [half, n_coins - half]),
    }


def coin_alternatives(n_coins, rng):
    from scipy.stats import betabinom

    values, fair = np.arange(n_coins + 1), coin_pmf(0.5, n_coins)
    narrow, distance = coin_pmf([0, 1, 0.5], [3 * n_coins // 8] * 2 + [n_coins // 4]), n_coins**0.5
    return {
        "variance 1.5 times the limit": normalised(betabinom.pmf(values, n_coins, *[n_coins] * 2)),
        "two humps": (
            np.roll(narrow, round(distance / 2.5)) + np.roll(narrow, -round(distance / 2.5))
        )
        / 2,
        "flat top": normalised(1.0 * (abs(values - n_coins / 2) <= distance / 2)),
        "even values only": normalised(fair * (values % 2 == 0)),
        "paired": np.append(paired(fair[:-1], rng), 0),
    }

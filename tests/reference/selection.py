"""Scheffé selection from its definitions, in float64, one pair at a time."""

import numpy as np
from scipy import stats
from scipy.special import logsumexp, softmax

TIE = 1e-12  # masses this close are equal in exact arithmetic


def tables(counts, hypotheses):
    """``own``, ``rival`` and ``empirical`` for one data set."""
    hypotheses = np.asarray(hypotheses, np.float64)
    frequencies = np.asarray(counts, np.float64) / np.sum(counts)
    own, rival, empirical = np.zeros((3, len(hypotheses), len(hypotheses)))
    for i, first in enumerate(hypotheses):
        sets = first[None] > hypotheses
        own[i], empirical[i] = sets @ first, sets @ frequencies
        rival[i] = (sets * hypotheses).sum(axis=1)
    return own, rival, empirical


def scores(counts, hypotheses):
    own, _, empirical = tables(counts, hypotheses)
    return abs(own - empirical).max(axis=1)


def first_least(values):
    return int(np.argmax(values <= values.min() + TIE))


def match(own, rival, empirical, epsilon):
    """0 if the first wins, 1 if the second does, and -1 for a tie."""
    return np.select(
        [
            own - rival <= 5 * epsilon + TIE,
            empirical > own - 1.5 * epsilon + TIE,
            empirical < rival + 1.5 * epsilon - TIE,
        ],
        [-1, 0, 1],
        default=-1,
    )


def survivors(counts, hypotheses, epsilon):
    outcomes = match(*tables(counts, hypotheses), epsilon)
    return ~(outcomes == 1).any(axis=1) & ~(outcomes == 0).any(axis=0)


def soft_weights(counts, hypotheses, temperature):
    hypotheses = np.asarray(hypotheses, np.float64)
    residuals = hypotheses - np.asarray(counts) / np.sum(counts)
    with np.errstate(all="ignore"):
        log_ratios = np.nan_to_num(np.log(hypotheses[:, None] / hypotheses[None]))
    ramp = np.clip(log_ratios, 0, temperature) / temperature
    errors = ((3 * ramp**2 - 2 * ramp**3) * residuals[:, None]).sum(axis=2)
    return softmax(-logsumexp(np.hstack([errors, -errors]) / temperature, axis=1))


def density_shares(points, log_densities):
    """``p(A_ij)`` for one data set, from a function for each hypothesis."""
    logs = [np.asarray(each(points), np.float64) for each in log_densities]
    return np.array([[np.mean(first > second) for second in logs] for first in logs])


def density_masses(laws, n=100_000):
    """``own`` and ``rival`` of SciPy's distributions, from ``n`` of each one's quantiles."""
    functions, levels = [law.logpdf for law in laws], (np.arange(n) + 0.5) / n
    shares = np.array([density_shares(law.ppf(levels), functions) for law in laws])
    return np.einsum("iij->ij", shares), np.einsum("jij->ij", shares)


def gamma_and_rivals():
    """The gamma of shape 2, then five rivals with its mean, and where they can its variance."""
    return {
        "gamma": stats.gamma(2),
        "lognormal": stats.lognorm(0.637, scale=1.633),
        "weibull": stats.weibull_min(1.435, scale=2.203),
        "normal": stats.norm(2, 2**0.5),
        "exponential": stats.expon(0, 2),
        "gamma of shape 3": stats.gamma(3, scale=2 / 3),
    }


def bell_grid(side, n):
    """Discretised normals on a grid of means and widths. Their tails underflow in float32."""
    means, widths = np.meshgrid(
        np.linspace(0.15 * n, 0.85 * n, side), np.linspace(n / 64, n / 6, side), indexing="ij"
    )
    bells = np.exp(-0.5 * ((np.arange(n) - means.reshape(-1, 1)) / widths.reshape(-1, 1)) ** 2)
    return bells / bells.sum(axis=1, keepdims=True)


def mirrored_pairs(rng, k, n):
    """Hypotheses equally far from the uniform. Only its mirror image shows how far each one is,
    so on uniform data no bound prunes."""
    signs = rng.permuted(np.tile([1.0, -1.0], (k // 2, n // 2)), axis=1)
    return (1 + 0.5 * np.vstack([signs, -signs])) / n

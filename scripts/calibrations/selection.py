"""How often the guarantees of Scheffé selection fail."""

from collections.abc import Iterator

import jax
import numpy as np
from scipy import stats

import jdistest as jd
from tests.reference.selection import bell_grid, gamma_and_rivals
from tests.selection.normals import normal_density

TRIALS = 2000


def _scenarios() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    grid, rng = bell_grid(8, 64), np.random.default_rng(0)
    coins = np.array([[0.5, 0.5], [0.99, 0.01]])
    yield "two coins, the fair one true", coins[0], coins
    yield "64 bells, one true", grid[28], grid
    yield "64 bells, 10% outliers", 0.9 * grid[28] + 0.1 * np.eye(64)[-1], grid
    truth, *others = rng.dirichlet(np.ones(64), 65)
    yield "64 random, none true", truth, np.array(others)


def minimum_distance() -> Iterator[str]:
    """Failures of 3·OPT + 2Δ and of the lower bound at δ = 0.05, from 1,000 draws."""
    rng = np.random.default_rng(1)
    for name, truth, hypotheses in _scenarios():
        distances = abs(hypotheses - truth).sum(axis=1) / 2
        found = jd.select(jd.Counts(rng.multinomial(1000, truth, TRIALS)), hypotheses)
        best, reached = distances.min(), distances[found.index]
        bound, error = np.asarray(found.lower_bound), np.asarray(found.sampling_error)
        yield (
            f"{name}: OPT {best:.3f}, mean distance {reached.mean():.3f}, "
            f"too far {np.mean(reached > 3 * best + 2 * error):.4f}, "
            f"bound above OPT {np.mean(bound > best):.4f}, misfit stated {np.mean(bound > 0):.4f}"
        )


def tournament() -> Iterator[str]:
    """Failures of 6ε at δ = 0.05, with the best coin exactly ε away and another just past 6ε."""
    rng, epsilon = np.random.default_rng(2), 0.02
    heads = 0.5 + epsilon * np.array([1, 6.001])
    draws = jd.selection_sample_size(2, epsilon=epsilon, method="tournament")
    for size in (draws, draws // 10, draws // 100):
        counts = jd.Counts(rng.multinomial(size, [0.5, 0.5], TRIALS))
        coins = np.column_stack([heads, 1 - heads])
        alive = np.asarray(jd.select(counts, coins, method="tournament", epsilon=epsilon).survivors)
        yield f"{size:,} of the {draws:,} draws needed: {np.mean(alive[:, 1] | ~alive[:, 0]):.4f}"


def _gamma_panels() -> dict[str, list]:
    """The truth comes first."""
    matched = gamma_and_rivals()
    others = [
        stats.gamma(2.4, scale=1 / 1.2),
        stats.lognorm(0.8, scale=1.53),
        stats.gamma(2, 0, 1.15),
    ]
    return {
        "rivals with its mean and variance": list(matched.values()),
        "the same, with a half-normal for the Weibull": list(
            (matched | {"weibull": stats.halfnorm(0, 2.507)}).values()
        ),
        "near gammas and a fitted lognormal": [
            matched["gamma"],
            *others,
            stats.expon(0, 2),
            matched["normal"],
        ],
    }


def gamma_among_rivals() -> Iterator[str]:
    """How often 1,000 gamma draws pick the truth among six (target: 0.9 with 2% outliers)."""
    rng, trials = np.random.default_rng(3), 1000
    clean = rng.gamma(2, size=(trials, 1000))
    wild = np.hstack([rng.uniform(20, 100, (trials, 20)), clean[:, 20:]])
    steps = (np.arange(1000) + 0.5) / 1000
    for name, laws in _gamma_panels().items():
        table = jd.scheffe_table(clean[0], laws)
        yield f"{name}; the nearest is {(table.own - table.rival)[0, 1:].min():.3f} away"
        for kind, x in [("clean", clean), ("2% outliers", wild)]:
            drawn = [
                jd.select(part, laws, key=key, n_draws=2**14).index
                for key, part in enumerate(np.split(x, 50))
            ]
            picks = {
                "from CDFs": jd.select(x, laws).index,
                "from draws": np.concatenate(drawn),
                "likelihood": np.argmax([law.logpdf(x).sum(axis=1) for law in laws], axis=0),
                "Kolmogorov": np.argmin(
                    [abs(law.cdf(np.sort(x)) - steps).max(axis=1) for law in laws], axis=0
                ),
            }
            yield f"  {kind}: " + ", ".join(f"{k} {np.mean(v == 0):.3f}" for k, v in picks.items())


def densities() -> Iterator[str]:
    """Failures of the guarantees at δ = 0.05, with fresh draws in every trial. The truth is a
    standard normal in five dimensions, and the hypotheses are shifts of it."""

    for shifts, n_draws in [((0, 0.1), 50), ((0, 0.1), 1000), ((0.3, -0.4, 1.5), 200)]:
        distances = 2 * stats.norm.cdf(np.abs(shifts) / 2) - 1

        def trial(key, shifts=shifts, n_draws=n_draws):
            of_data, of_draws = jax.random.split(key)
            x, laws = (
                jax.random.normal(of_data, (1000, 5)),
                [normal_density(each / 5**0.5, 5) for each in shifts],
            )
            return jd.select(x, laws, key=of_draws, n_draws=n_draws)

        for x64 in (False, True):
            with jax.enable_x64(x64):
                keys = jax.random.split(jax.random.key(4), TRIALS)
                found = jax.device_get(jax.lax.map(trial, keys, batch_size=100))
            best, error = distances.min(), found.sampling_error
            data_only = np.sqrt(error**2 - found.mass_error**2)
            yield (
                f"{len(shifts)} shifts, OPT {best:.3f}, n_draws {n_draws:,}, {error.dtype}: "
                f"too far {np.mean(distances[found.index] > 3 * best + 2 * error):.4f}, "
                f"bound above OPT {np.mean(found.lower_bound > best):.4f}, "
                f"and {np.mean(found.score - data_only > best):.4f} if the draws' error is left out"
            )

"""How accurate the count fits, the learners and the covers are."""

import numpy as np
from scipy import stats

import jdistest as jd
from scripts.harness import ROOT
from tests.reference import learning as reference

VALUES = np.arange(20_000)
TRUTHS = [
    ("poisson", {"mu": 0.6}),
    ("poisson", {"mu": 5}),
    ("geometric", {"p": 0.25, "loc": -1}),
    ("negative_binomial", {"n": 0.7, "p": 0.2}),
    ("negative_binomial", {"n": 20, "p": 0.8}),
    ("binomial", {"n": 12, "p": 0.3}),
    ("beta_binomial", {"n": 20, "a": 2, "b": 3}),
    ("zero_inflated_poisson", {"mu": 3, "zero_inflation": 0.2}),
    ("zero_inflated_negative_binomial", {"n": 4, "p": 0.4, "zero_inflation": 0.3}),
    ("log_series", {"p": 0.9}),
    ("zipf", {"a": 2.5}),
]
# Most radii are the smallest at which a grid of coins is still used.
COVERS = {
    2: [0.002, 0.01, 0.03, 0.0765, 0.1, 0.147, 0.331],
    3: [0.02, 0.052, 0.0867, 0.1, 0.147, 0.331],
    5: [0.052, 0.1, 0.147, 0.331],
    10: [0.1, 0.147, 0.331, 0.7],
    30: [0.147, 0.331, 0.7],
    100: [0.2, 0.331, 0.7],
}


def _draw(rng, pmf, shape):
    return rng.choice(len(pmf), shape, p=pmf / pmf.sum())


def _by_aic(samples):
    family, params = reference.lowest_aic(samples)
    return family, reference.scipy_pmf(family, params, VALUES)


def clean_fits(replicates=40):
    """400 clean draws: the mean error, and how often the family is named, against AIC."""
    rng = np.random.default_rng(1)
    for family, params in TRUTHS:
        truth = reference.scipy_pmf(family, params, VALUES)
        samples = _draw(rng, truth, (replicates, 400))
        ours = jd.fit_counts(samples)
        names, pmfs = zip(*map(_by_aic, samples), strict=True)
        error = reference.distance(ours.probability(VALUES), truth).mean()
        peer = reference.distance(np.array(pmfs), truth).mean()
        yield (
            f"{family} {params}: error {error:.4f}, AIC {peer:.4f} (ratio {error / peer:.2f}); "
            f"named {np.mean(np.array(ours.family) == family):.0%}, "
            f"AIC {np.mean(np.array(names) == family):.0%}"
        )


def false_alarms(replicates=100):
    """Clean draws: how often the family is named, said not to fit, or given an outlier."""
    rng = np.random.default_rng(2)
    for family, params in [TRUTHS[index] for index in (0, 1, 3, 6, 10)]:
        truth = reference.scipy_pmf(family, params, VALUES)
        for draws in [30, 400, 20_000]:
            fits = jd.fit_counts(_draw(rng, truth, (replicates, draws)))
            yield (
                f"{family} {params}, {draws} draws: "
                f"named {np.mean(np.array(fits.family) == family):.1%}, "
                f"rejected {1 - np.mean(fits.fits):.1%}, "
                f"outliers {np.mean(list(map(bool, fits.outliers))):.1%}"
            )


def _rejected(rng, pmf, draws, replicates, **options):
    counts = rng.multinomial(draws, pmf / pmf.sum(), replicates)
    return np.mean(np.asarray(jd.fit_counts(jd.Counts(counts), **options).pvalue) <= 0.05)


def fit_size(replicates=400):
    """Rejections of a true family, tried alone, at 30 / 100 / 5,000 draws. The fit is made in
    float64 whatever JAX's precision."""
    rng = np.random.default_rng(7)
    cut = [(TRUTHS[0], 1), (TRUTHS[1], 7), (TRUTHS[3], 1), (TRUTHS[10], 10)]
    rare, common = ("poisson", {"mu": 0.1}), ("poisson", {"mu": 1000})
    for (family, params), minimum in [(each, 0) for each in [rare, common, *TRUTHS]] + cut:
        truth = reference.scipy_pmf(family, params, VALUES) * (minimum <= VALUES)
        truth = np.trim_zeros(truth * (truth > 1e-12), "b")
        options = {"families": family, "minimum": minimum}
        rates = [_rejected(rng, truth, draws, replicates, **options) for draws in (30, 100, 5000)]
        yield f"{family} {params}, from {minimum}: " + " / ".join(f"{rate:.3f}" for rate in rates)


def fit_power(replicates=1000):
    """Rejections of the Poisson from 100 draws, beside Fisher's two-sided dispersion test."""
    rng = np.random.default_rng(8)
    for law in [stats.nbinom(4.85, 0.61), stats.nbinom(1, 0.6), stats.binom(8, 0.4)]:
        ours = _rejected(rng, law.pmf(VALUES[:100]), 100, replicates, families="poisson")
        samples = law.rvs((20 * replicates, 100), random_state=rng)
        tail = stats.chi2.sf(100 * samples.var(axis=1) / samples.mean(axis=1), 99)
        peer = np.mean(abs(tail - 0.5) >= 0.475)
        yield f"{law.dist.name}{law.args}: {ours:.3f}, Fisher {peer:.3f}"


def contaminated_fits(replicates=5):
    """How far the fit moves when 2% of real values are overwritten: the worst of 5 choices."""
    rng = np.random.default_rng(3)
    for name in ["horse_kicks", "doctor_visits"]:
        path = ROOT / "examples" / "data" / f"{name}.csv"
        clean = np.repeat(*np.loadtxt(path, int, delimiter=",", skiprows=1).T)
        ours, peer = jd.fit_counts(clean).probability(VALUES), _by_aic(clean)[1]
        for value in [50, 9999]:
            dirty = np.array([rng.permutation(clean) for _ in range(replicates)])
            dirty[:, : round(0.02 * len(clean))] = value
            moved = reference.distance(jd.fit_counts(dirty).probability(VALUES), ours).max()
            dragged = max(reference.distance(_by_aic(row)[1], peer) for row in dirty)
            yield f"{name}, set to {value}: {moved:.3f}, AIC {dragged:.3f}"


def poisson_binomial(replicates=400):
    """The learner's error: mean, 95th percentile and the share within the stated distance."""
    rng = np.random.default_rng(4)
    ten = np.repeat([0.05, 0.5, 0.9], [4, 2, 4])
    for name, n_coins, draws, goal in [("10 coins", 10, 5000, 0.025), ("200", 200, 1000, 0.03)]:
        coins = np.tile(ten, (replicates, 1)) if n_coins == 10 else rng.random((replicates, 200))
        truths = np.array([reference.poisson_binomial_pmf(row) for row in coins])
        counts = rng.multinomial(draws, truths)
        errors = reference.distance(
            jd.learn_poisson_binomial(jd.Counts(counts), n_coins).pmf, truths
        )
        yield (
            f"{name}, {draws} sums: {errors.mean():.4f}, {np.quantile(errors, 0.95):.4f}, "
            f"{np.mean(errors <= goal):.1%} within {goal}; "
            f"frequencies {reference.distance(counts / draws, truths).mean():.4f}"
        )


def shapes(replicates=3, size=10**6, draws=10_000):
    """Error on a million values from 10,000 draws, against an estimator that is told more."""
    from scipy.optimize import isotonic_regression

    rng, cells = np.random.default_rng(5), np.arange(size)

    def grenander(frequencies):
        return isotonic_regression(frequencies, increasing=False).x

    def known_mode(frequencies, mode=size // 3):
        return np.append(grenander(frequencies[:mode][::-1])[::-1], grenander(frequencies[mode:]))

    edges = np.array([0, 1000, size // 5, size // 2, size // 2 + 5000, size])
    studies = [
        ("monotone, Zipf", 1 / (1 + cells), jd.learn_monotone, "Grenander", grenander),
        ("monotone, linear", size - cells, jd.learn_monotone, "Grenander", grenander),
        (
            "unimodal, Laplace",
            stats.laplace.pdf(cells, size // 3, size / 20),
            jd.learn_unimodal,
            "known mode",
            known_mode,
        ),
        (
            "histogram, 5 pieces",
            np.repeat([50.0, 1, 2, 30, 0.5], np.diff(edges)),
            lambda data, domain_size: jd.learn_histogram(data, 5, domain_size=domain_size),
            "known pieces",
            lambda frequencies: reference.flattened(frequencies, edges),
        ),
    ]
    for name, weights, learn, peer_name, peer in studies:
        truth = weights / weights.sum()
        fits = [
            (learn(jd.Counts(counts), domain_size=size).pmf, peer(counts / draws))
            for counts in rng.multinomial(draws, truth, replicates)
        ]
        ours, theirs = reference.distance(np.array(fits), truth).mean(axis=0)
        yield f"{name}: {ours:.4f}, {peer_name} {theirs:.4f} (ratio {ours / theirs:.2f})"


def poisson_binomial_cover():
    """The worst-covered Poisson binomial that 30 random climbs find, as a share of epsilon."""
    rng = np.random.default_rng(6)
    for n_coins, radii in COVERS.items():
        covers = {radius: jd.covers.poisson_binomial(n_coins, radius) for radius in radii}
        yield f"{n_coins} coins: " + "; ".join(
            f"{radius}: {len(cover):,} rows, "
            f"{reference.worst_covered(cover, rng, 30, 60) / radius:.2f}"
            for radius, cover in covers.items()
        )

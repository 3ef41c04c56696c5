"""Size, power and coverage of the closeness, independence and tolerant tests."""

from collections.abc import Callable, Iterator

import jax
import numpy as np
from scipy import stats

import jdistest as jd
from tests.reference.twosample import (
    CONTINUOUS_PANEL,
    alternating,
    dependent_pairs,
    distance_correlation_pvalue,
    emptied,
    energy_pvalue,
    panel_pair,
    split_test_pvalues,
    zipf,
)


def _rates(pvalues: np.ndarray) -> str:
    return " / ".join(f"{np.mean(np.asarray(pvalues) <= a * 1.0001):.3f}" for a in (0.05, 0.01))


def _draws(rng: np.random.Generator, draws: int, masses: np.ndarray, count: int) -> jd.Counts:
    return jd.Counts(rng.multinomial(draws, masses, count))


def _in_batches(test: Callable, draw: Callable, is_null: bool) -> str:
    """True hypotheses run at the defaults and in both precisions, and others on 199 resamples."""
    found, options = [], {} if is_null else {"n_resamples": 199}
    for is_double in (False, True)[: 1 + is_null]:
        with jax.enable_x64(is_double):
            pvalues = [
                test(*draw(), key=key + 20 * is_double, **options).pvalue for key in range(20)
            ]
        found.append(f"float{32 << is_double} {_rates(np.array(pvalues))}")
    return ", ".join(found)


def closeness() -> Iterator[str]:
    """Rejections at 0.05 / 0.01 in 2,000 data sets."""
    rng, (base, changed) = np.random.default_rng(0), panel_pair()
    for name, masses, sizes in [
        ("null, Zipf on 5,000", (base, base), (5000, 200)),
        ("null, 3 symbols", (zipf(3), zipf(3)), (12, 7)),
        ("null, 10 symbols", (zipf(10), zipf(10)), (10**9, 10**9)),
        ("null, 10 symbols", (zipf(10, 9), zipf(10, 9)), (2 * 10**9, 1000)),
        ("panel", (base, changed), (1000, 1000)),
        ("panel", (base, changed), (5000, 200)),
        ("Zipf 1 against 1.08", (base, zipf(5000, 1.08)), (1000, 1000)),
    ]:

        def draw(sizes: tuple = sizes, masses: tuple = masses) -> list[jd.Counts]:
            return [_draws(rng, *pair, 100) for pair in zip(sizes, masses, strict=True)]

        rates = _in_batches(jd.closeness_test, draw, name.startswith("null"))
        yield f"{name}, {sizes[0]:,} against {sizes[1]:,}: {rates}"


def independence() -> Iterator[str]:
    """Rejections at 0.05 / 0.01 in 2,000 tables."""
    rng = np.random.default_rng(0)
    geometric = np.outer(*(0.5 ** np.arange(n) / (2 - 2 * 0.5**n) for n in (5, 8)))
    corner = np.pad([[1, -1], [-1, 1]], ((0, 3), (0, 6)))
    checkered = 1 + 0.5 * np.outer((-1) ** np.arange(6), (-1) ** np.arange(8))
    sparse = np.outer(zipf(60), zipf(60))
    for name, joint, draws in [
        ("null, 5 x 8 geometric", geometric, 100),
        ("null, 5 x 8 geometric", geometric, 2 * 10**9),
        ("null, 60 x 60 Zipf", sparse, 200),
        ("5 x 8 geometric, 0.04 moved in the top corner", geometric + 0.04 * corner, 100),
        ("6 x 8 uniform, checkered by 1 ± 0.5", checkered / 48, 100),
        ("60 x 60 Zipf, y copies x 10% of the time", 0.9 * sparse + 0.1 * np.diag(zipf(60)), 200),
    ]:

        def draw(joint: np.ndarray = joint, draws: int = draws) -> list[jd.Counts]:
            return [jd.Counts(rng.multinomial(draws, joint.ravel(), 100).reshape(-1, *joint.shape))]

        rates = _in_batches(jd.independence_test, draw, name.startswith("null"))
        yield f"{name}, {draws:,} pairs: {rates}"


def _measured(test: Callable, pairs: list, **options: object) -> np.ndarray:
    """The p-value of each pair of arrays, with a key of its own."""
    found = (
        test(*map(jd.Points, pair), key=key, n_resamples=499, **options)
        for key, pair in enumerate(pairs)
    )
    return np.array([each.pvalue for each in found])


def _power(pvalues: object) -> float:
    return float(np.mean(np.asarray(pvalues) <= 0.05001))


def continuous_panel() -> Iterator[str]:
    """Power at 0.05, beside the energy test's: 200 draws each, 400 data sets, 499 resamples."""
    rng = np.random.default_rng(0)
    scaled = {
        "128 columns scaled by 1.1": lambda rng, m: rng.normal(0, [[[1]], [[1.1]]], (2, m, 128))
    }
    for name, draw in (CONTINUOUS_PANEL | scaled).items():
        pairs = [draw(rng, 200) for _ in range(40 if name in scaled else 400)]
        energy = _power([energy_pvalue(rng, *pair, 199) for pair in pairs])
        yield f"{name}: {_power(_measured(jd.closeness_test, pairs)):.2f}, energy {energy:.2f}"


def one_column() -> Iterator[str]:
    """Power at 0.05 against a normal sample: 200 draws each, 500 data sets, 499 resamples."""
    rng = np.random.default_rng(1)
    for name, draw in {
        "shift 0.3": lambda: rng.normal(0.3, 1, 200),
        "sd 1.25": lambda: rng.normal(0, 1.25, 200),
        "t(3)": lambda: rng.standard_t(3, 200),
        "bump": lambda: CONTINUOUS_PANEL["bump"](rng, 200)[1],
    }.items():
        pairs = [(rng.normal(size=200), draw()) for _ in range(500)]
        smirnov = _power([stats.ks_2samp(*pair).pvalue for pair in pairs])
        darling = _power([stats.anderson_ksamp(pair, variant="midrank").pvalue for pair in pairs])
        ours = _power(_measured(jd.closeness_test, pairs))
        yield f"{name}: {ours:.2f}, KS {smirnov:.2f}, Anderson-Darling {darling:.2f}"


def whole_numbers() -> Iterator[str]:
    """Rejections at 0.05 of data times 30 and rounded, beside the same as fractions: 200 draws each
    or 100 pairs, 300 data sets, 499 resamples."""
    rng = np.random.default_rng(2)
    others = {
        "null": lambda: rng.normal(size=200),
        "shift 0.3": lambda: rng.normal(0.3, 1, 200),
        "sd 1.25": lambda: rng.normal(0, 1.25, 200),
        "bump": lambda: CONTINUOUS_PANEL["bump"](rng, 200)[1],
    }
    cases = [
        (name, jd.closeness_test, [(rng.normal(size=200), draw()) for _ in range(300)])
        for name, draw in others.items()
    ]
    for shape in ("line", "parabola", "sine", "ring", "fan"):
        pairs = [dependent_pairs(rng, shape, 100) for _ in range(300)]
        cases.append((shape, jd.independence_test, pairs))
    for name, test, pairs in cases:
        whole = np.round(30 * np.swapaxes(pairs, 0, 1)).astype(int)
        found = _power(test(*whole, key=0, n_resamples=499).pvalue)
        yield f"{name}: {found:.2f}, as fractions {_power(_measured(test, pairs)):.2f}"


def dependent_measurements() -> Iterator[str]:
    """Power at 0.05, beside distance correlation's: 100 pairs, 300 data sets, 499 resamples."""
    rng = np.random.default_rng(0)
    for shape in ("line", "parabola", "sine", "ring", "fan"):
        pairs = [dependent_pairs(rng, shape, 100) for _ in range(300)]
        theirs = _power([distance_correlation_pvalue(rng, *pair, 99) for pair in pairs])
        ours = _power(_measured(jd.independence_test, pairs))
        yield f"{shape}: {ours:.2f}, distance correlation {theirs:.2f}"


def measured_size() -> Iterator[str]:
    """Rejections at 0.05 / 0.01 of true nulls, in each precision: 1,000 data sets."""
    rng = np.random.default_rng(0)
    cauchy, closeness, independence = rng.standard_cauchy, jd.closeness_test, jd.independence_test

    def rare(*shape: int) -> np.ndarray:
        return rng.poisson(0.1, shape)

    for name, test, draw in [
        ("closeness, ties, 30 against 300", closeness, lambda: (rare(30), rare(300))),
        (
            "closeness, 3 Cauchy columns, 8 against 60",
            closeness,
            lambda: (cauchy((8, 3)), cauchy((60, 3))),
        ),
        (
            "closeness, sorted, 150 against 1,500",
            closeness,
            lambda: (np.sort(cauchy(150)), np.sort(cauchy(1500))),
        ),
        (
            "closeness, 60 tied columns, 20% missing, 40 against 100",
            closeness,
            lambda: [np.where(rng.random((m, 60)) < 0.2, np.nan, rare(m, 60)) for m in (40, 100)],
        ),
        (
            "independence, ties and Cauchy, 150 pairs",
            independence,
            lambda: (rare(150), cauchy(150)),
        ),
        (
            "independence, 3 Cauchy columns and 2 tied, 60 pairs",
            independence,
            lambda: (cauchy((60, 3)), rare(60, 2)),
        ),
    ]:
        rates = []
        for is_double in (False, True):
            with jax.enable_x64(is_double):
                rates.append(_rates(_measured(test, [draw() for _ in range(1000)])))
        yield f"{name}: float32 {rates[0]}, float64 {rates[1]}"


def _tolerant(rng: np.random.Generator, masses: np.ndarray, draws: int, count: int) -> float:
    size, data = len(masses), _draws(rng, draws, masses, count)
    key = int(rng.integers(2**31))
    result = jd.uniformity_test(data, domain_size=size, tolerance=0.1, key=key)
    return float(np.mean(np.asarray(result.pvalue) <= 0.05))


def tolerant() -> Iterator[str]:
    """Uniformity within 0.1 from 2,000 draws: rejections at 0.05 in 400 data sets."""
    rng = np.random.default_rng(0)
    for size in (50, 1000, 10_000):
        for name, masses in [
            ("null, 1 ± 0.2", alternating(size, 0.2)),
            ("null, 10% emptied", emptied(size, 0.1)),
            ("14% emptied", emptied(size, 0.14)),
            ("1 ± 0.8", alternating(size, 0.8)),
        ]:
            split = split_test_pvalues(rng, masses, alternating(size, 0), 2000, 0.1, 400)
            ours = _tolerant(rng, masses, 2000, 400)
            yield f"n = {size:,}, {name}: {ours:.3f}, split test {np.mean(split <= 0.05):.3f}"


def tolerant_rate() -> Iterator[str]:
    """Power on 1 ± 0.8 at tolerance 0.1 as the draws for each symbol fall: 20 data sets."""
    rng = np.random.default_rng(0)
    for size, draws in [(10**4, 2600), (10**5, 14_000), (10**6, 75_000)]:
        masses = alternating(size, 0.8)
        split = split_test_pvalues(rng, masses, alternating(size, 0), draws, 0.1, 20)
        ours = _tolerant(rng, masses, draws, 20)
        yield (
            f"n = {size:,}, {draws:,} draws = {draws * np.log(size) / size:.2f} n / log n: "
            f"{ours:.2f}, split test {np.mean(split <= 0.05):.2f}"
        )


def distance() -> Iterator[str]:
    """2,000 draws, 400 data sets: RMSE (the plug-in's), the mean 95% interval, and coverage."""
    rng = np.random.default_rng(0)
    for name, masses, reference in [
        ("uniform 50, itself", alternating(50, 0), alternating(50, 0)),
        ("uniform 50, 1 ± 0.2", alternating(50, 0.2), alternating(50, 0)),
        ("uniform 1,000, itself", alternating(1000, 0), alternating(1000, 0)),
        ("uniform 1,000, 1 ± 0.8", alternating(1000, 0.8), alternating(1000, 0)),
        ("Zipf 1,000, power 1.2", zipf(1000, 1.2), zipf(1000)),
        ("uniform 10,000, itself", alternating(10_000, 0), alternating(10_000, 0)),
        ("uniform 10,000, 1 ± 0.8", alternating(10_000, 0.8), alternating(10_000, 0)),
    ]:
        truth, data = abs(masses - reference).sum() / 2, _draws(rng, 2000, masses, 400)
        others = {"known": reference, "sample": _draws(rng, 2000, reference, 400)}
        for kind, other in others.items():
            found = jd.tv_distance(data, other, key=0).to_dict()
            estimate, plugin, lower, upper = (
                np.array(found[field]) for field in ("estimate", "plugin", "lower", "upper")
            )
            ours, plain = (np.sqrt(np.mean((each - truth) ** 2)) for each in (estimate, plugin))
            yield (
                f"{name}, {kind}, TV {truth:.3f}: RMSE {ours:.3f} ({plain:.3f}), "
                f"{lower.mean():.3f} to {upper.mean():.3f}, "
                f"covers {np.mean((lower <= truth) & (truth <= upper)):.3f}"
            )

"""Pick the bandwidth of a kernel density estimate on held-out data.

The estimates are fitted on one half of the data, and ``select`` compares them on the other. A few
wild values ruin the held-out likelihood, which widens the kernel until it reaches them.
Run it with ``python examples/choose_a_bandwidth.py``.
"""

import numpy as np
from scipy import stats

import jdistest as jd

TRUTH = stats.Mixture([stats.Normal(), stats.Normal(mu=2.5, sigma=0.25)], weights=[0.6, 0.4])


def distance_from_truth(estimate):
    grid = np.linspace(-12, 12, 2000)
    return np.trapezoid(abs(estimate.pdf(grid) - TRUTH.pdf(grid)), grid) / 2


def main():
    rng = np.random.default_rng(0)
    training, held_out = TRUTH.sample((2, 400), rng=rng)
    held_out[:4] = rng.uniform(10, 20, 4)
    estimates = {
        bandwidth: stats.gaussian_kde(training, bandwidth / training.std(ddof=1))
        for bandwidth in (0.02, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
    }
    selection = jd.select(held_out, estimates)
    print(selection, end="\n\n")

    likeliest = max(estimates, key=lambda bandwidth: estimates[bandwidth].logpdf(held_out).sum())
    for rule, estimate in [
        ("select", estimates[selection.name]),
        ("held-out likelihood", estimates[likeliest]),
        ("Scott's rule", stats.gaussian_kde(training)),
    ]:
        bandwidth, distance = estimate.covariance.item() ** 0.5, distance_from_truth(estimate)
        print(f"{rule}: bandwidth {bandwidth:.2f}, distance from the truth {distance:.3f}")


if __name__ == "__main__":
    main()

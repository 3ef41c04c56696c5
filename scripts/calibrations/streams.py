"""The monitor, which looks after every draw."""

from collections.abc import Callable, Iterator

import numpy as np

import jdistest as jd

Stream = Callable[[np.random.Generator], np.ndarray]
CHANGES: dict[str, tuple[int, Stream]] = {
    "shifted by 0.3": (0, lambda rng: rng.normal(0.3, 1, 500)),
    "scaled by 1.25": (0, lambda rng: rng.normal(0, 1.25, 500)),
    "t(3)": (0, lambda rng: rng.standard_t(3, 500)),
    "shifted by 0.3 after 3,000 draws": (3000, lambda rng: rng.normal(0.3, 1, 800)),
}


def delays(replicates: int = 300) -> Iterator[str]:
    """Draws until 80% were found, against a normal sample of 2,000; 300 replicates."""
    rng = np.random.default_rng(2029)
    for name, (start, changed) in CHANGES.items():
        streams = (np.append(rng.normal(size=start), changed(rng)) for _ in range(replicates))
        found = (jd.Monitor(rng.normal(size=2000), key=k).update(x) for k, x in enumerate(streams))
        alarms = np.array([each.first_alarm or np.inf for each in found]) - start
        yield f"| {name} | {np.quantile(alarms[alarms > 0], 0.8, method='higher'):.0f} |"


def false_alarms(replicates: int = 100) -> Iterator[str]:
    """At 0.05, in 100,000 counts against a sample of 2,000; 100 replicates."""
    streams = (np.random.default_rng(key).poisson(3, 102_000) for key in range(replicates))
    found = (jd.Monitor(x[:2000], key=key).update(x[2000:]) for key, x in enumerate(streams))
    yield f"{np.mean([each.rejects() for each in found]):.3f}"

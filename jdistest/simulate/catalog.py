"""The scenarios that a config can name."""

from jdistest.simulate.densities import Densities
from jdistest.simulate.measurements import Measurements, PairedMeasurements, TwoMeasurements
from jdistest.simulate.models import Clusters, GeneralisedLinear, Series
from jdistest.simulate.scenarios import (
    Candidates,
    Coins,
    Discrete,
    Family,
    Pairs,
    Regression,
    Scenario,
    TwoSamples,
)

SCENARIOS: dict[str, type[Scenario]] = {
    "discrete": Discrete,
    "two_samples": TwoSamples,
    "pairs": Pairs,
    "coins": Coins,
    "family": Family,
    "candidates": Candidates,
    "densities": Densities,
    "measurements": Measurements,
    "two_measurements": TwoMeasurements,
    "paired_measurements": PairedMeasurements,
    "regression": Regression,
    "glm": GeneralisedLinear,
    "series": Series,
    "clusters": Clusters,
}

"""The band around a fitted departure, against plain simulation."""

import numpy as np
import pytest

from jdistest.regression.profiles import BAND_LEVEL, band


@pytest.mark.parametrize("terms", [1, 3, 12])
def test_a_band_holds_whole_curves_as_often_as_it_says(rng, terms):
    to_curve = np.cos(np.pi * np.linspace(0.01, 0.99, 64)[:, None] * np.arange(1, terms + 1))
    root = np.eye(terms) + 0.2 * rng.normal(size=(terms, terms))
    curves = rng.normal(size=(40_000, terms)) @ root.T @ to_curve.T
    leaves = (abs(curves) > band(to_curve[None], (root @ root.T)[None])).any(axis=1)
    assert leaves.mean() == pytest.approx(BAND_LEVEL, rel=0.3)

"""A mixed linear model is least squares once each group is whitened by its fitted covariance."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jdistest.models.aspects import SPREAD
from jdistest.models.model import Model
from jdistest.regression.nulls import Fit, Link


def of_mixed(fitted: Any) -> Model:
    """The symmetric root of the covariance keeps each whitened row close to its own."""
    design = np.asarray(fitted.model.exog, float)
    mean = design @ np.asarray(fitted.fe_params)
    whitened = np.column_stack([fitted.model.endog - mean, design])
    for rows, _, effects in _groups(fitted):
        basis, sizes, _ = np.linalg.svd(effects, full_matrices=False)
        whitened[rows] -= basis * (1 - (1 + sizes**2) ** -0.5) @ (basis.T @ whitened[rows])

    def beside_effects(columns: np.ndarray) -> np.ndarray:
        columns = columns.T.astype(float)
        for rows, terms, _ in _groups(fitted):
            columns[rows] -= terms @ np.linalg.lstsq(terms, columns[rows])[0]
        return columns.T

    residuals, ones = whitened[:, 0], np.ones(len(mean))
    fit = Fit(mean, whitened[:, 1:], 0.0, True, Link(ones, ones, mean))
    scores = residuals / np.sqrt(fitted.scale)
    model = Model("mixed", "identity", mean + residuals, fit, scores, (SPREAD,))
    return model._replace(beside_effects=beside_effects)


def _groups(fitted: Any) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Each group's rows, the design of its random effects, and that design for independent
    effects with the variance of the noise."""
    model = fitted.model
    variances, axes = np.linalg.eigh(np.asarray(fitted.cov_re, float))
    root = axes * np.sqrt(np.maximum(variances, 0))
    for place, label in enumerate(model.group_labels):
        rows = model.row_indices[label]
        own = model.exog_re[rows] if model.k_re else np.zeros((len(rows), 0))
        # A component's design may be sparse.
        others = [each[place] @ np.eye(each[place].shape[1]) for each in model.exog_vc.mats]
        scaled = [each * np.sqrt(v) for each, v in zip(others, fitted.vcomp, strict=True)]
        yield rows, np.hstack([own, *others]), np.hstack([own @ root, *scaled]) / fitted.scale**0.5

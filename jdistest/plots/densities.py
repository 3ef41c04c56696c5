"""Measurements against a density."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jdistest.core.data import Data
from jdistest.core.points import Points
from jdistest.plots.bins import equal_bins
from jdistest.plots.canvas import DATA, MODEL, legend, literal, prepared, require_no_batch
from jdistest.selection.densities import AnyDensity, read_model
from jdistest.selection.measurements import read_measurements

FENCE = 3  # interquartile ranges beyond the quartiles: Tukey's "far out"
MAX_BINS, CURVE_POINTS = 80, 512


def density(
    data: Data | Points,
    hypothesis: AnyDensity,
    axis: Axes | None = None,
    *,
    name: Any = "value",
    label: Any = "hypothesis",
) -> Axes:
    """A histogram of single numbers under a density, such as the winner of `select`.

    Far outliers are counted and left out of view.

    Args:
        data: one sample of numbers.
        hypothesis: a density in any form that `select` takes.
        axis: where to draw; by default pyplot's current axis.
        name: the label of the horizontal axis.
        label: the density's name in the legend.

    Returns:
        The axis.
    """
    model = read_model("hypothesis", hypothesis)
    if model.shape not in [(), (1,)]:
        raise ValueError(f"hypothesis has points of shape {model.shape}; plot one dimension.")
    seen = read_measurements(data, [model])
    require_no_batch(seen.batch_shape)
    values, weights = np.asarray(seen.points[0, :, 0]), np.asarray(seen.weights[0])
    n_bins = MAX_BINS if model.is_discrete else min(2 * weights.sum() ** (1 / 3), MAX_BINS)
    step = int(model.is_discrete)
    edges = equal_bins(values, n_bins, weights=weights, step=step, tail=0.25, fence=FENCE)
    heights = np.histogram(values, edges, weights=weights)[0] / np.diff(edges) / weights.sum()

    grid = np.linspace(edges[0], edges[-1], CURVE_POINTS)
    grid = np.unique(grid[1:-1].round().astype(int)) if model.is_discrete else grid
    curve = np.exp(np.asarray(model.log_density(grid[:, None])))
    hidden = weights[(values < edges[0]) | (values > edges[-1])].sum()
    title = f"{weights.sum():,.0f} draws" + f", {hidden:,.0f} of them out of view" * bool(hidden)
    axis = prepared(axis, title, name, "probability" if model.is_discrete else "density")
    axis.stairs(heights, edges, fill=True, color=DATA, alpha=0.5, label="data")
    axis.plot(grid, curve, "o" if model.is_discrete else "-", color=MODEL, label=literal(label, 40))
    # A pole would flatten everything else.
    axis.set_ylim(0, 1.05 * np.clip(np.nanmax(curve), heights.max(), 2 * heights.max()))
    return legend(axis)

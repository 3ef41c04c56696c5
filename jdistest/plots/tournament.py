"""The matches of a Scheffé tournament."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from jdistest.core.checks import Key
from jdistest.core.data import Data
from jdistest.core.points import Points
from jdistest.plots.canvas import DATA, MODEL, literal, prepared, require_no_batch
from jdistest.selection.choose import read_epsilon, referee
from jdistest.selection.table import scheffe_table

MAX_NAMED, MAX_PLAYERS = 25, 4096


def matches(
    data: Data | Points,
    hypotheses: Any,
    axis: Axes | None = None,
    *,
    epsilon: float,
    key: Key | None = None,
    n_draws: int | None = None,
    resolution: float | None = None,
) -> Axes:
    """Who beats whom in a Scheffé tournament. A hypothesis whose row has no loss survives.

    Args:
        data: one data set, as for `select`.
        hypotheses: as for `select`; at most 4,096.
        axis: where to draw; by default pyplot's current axis.
        epsilon: the tournament's accuracy.
        key: for densities, the one that `select` had.
        n_draws: likewise.
        resolution: likewise.

    Returns:
        The axis.
    """
    if len(hypotheses) > MAX_PLAYERS:
        raise ValueError(f"hypotheses has {len(hypotheses):,} rows; plot at most {MAX_PLAYERS:,}.")
    table = scheffe_table(data, hypotheses, key=key, n_draws=n_draws, resolution=resolution)
    require_no_batch(table.valid.shape)
    played = referee(table.own - table.rival, table.own - table.empirical, read_epsilon(epsilon))
    first_wins, second_wins = map(np.asarray, played)
    beats = first_wins | second_wins.T
    outcomes = np.where(beats.T, -1, beats)

    survivors = np.count_nonzero(~beats.any(axis=0))
    title = f"Matches at ε = {epsilon:g}: {survivors:,} of {len(beats):,} never lose"
    axis = prepared(axis, title, "opponent", "hypothesis")
    colours = ListedColormap([MODEL, "#EEEEEE", DATA])
    image = axis.imshow(outcomes, cmap=colours, vmin=-1.5, vmax=1.5, interpolation="nearest")
    bar = axis.figure.colorbar(image, ax=axis, shrink=0.5, aspect=8)
    bar.set_ticks([-1, 0, 1], labels=["loses", "ties", "wins"])
    if len(beats) <= MAX_NAMED:
        names = range(len(beats)) if table.names is None else table.names.tolist()
        ticks = [literal(name, 20) for name in names]
        axis.set_xticks(range(len(ticks)), ticks, rotation=30, ha="right")
        axis.set_yticks(range(len(ticks)), ticks)
    return axis

"""Axes, colours and safe text for every plot."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import ScaledTranslation

# Okabe and Ito's palette, which colour-blind readers can tell apart.
DATA, MODEL, ACCENT, GUIDE = "#0072B2", "#D55E00", "#009E73", "#777777"
BAND: dict[str, Any] = {"color": GUIDE, "alpha": 0.25, "label": "95% band if the model is right"}
PANEL_INCHES = (5.6, 4.0)


def prepared(axis: Axes | None, title: str, xlabel: Any, ylabel: Any) -> Axes:
    """The given axis, or pyplot's current one, with its title and labels."""
    if axis is None:
        from matplotlib import pyplot

        axis = pyplot.gca()
    axis.set_title(title.replace("p <= ", "p ≤ "), loc="left", fontsize="medium")
    axis.set(xlabel=literal(xlabel, 60), ylabel=literal(ylabel, 60))
    axis.spines[["top", "right"]].set_visible(False)
    return axis


def literal(label: Any, width: int = 16) -> str:
    """A user's text, cut to ``width``, that Matplotlib will not read as mathematics."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(label))
    if len(text) > width:  # long labels often differ only at the end
        text = f"{text[: width - 1 - width // 3]}…{text[-(width // 3) :]}"
    return text.replace("$", r"\$")


def label_levels(axis: Axes, places: Any, levels: list[Any]) -> None:
    labels = [*map(literal, levels)]
    tilt, side = (45, "right") if sum(map(len, labels)) > 40 else (0, "center")
    axis.set_xticks(places, labels, rotation=tilt, ha=side, rotation_mode="anchor")


def legend(axis: Axes) -> Axes:
    """Put the legend below the axis and its labels, where it cannot hide data."""
    labels = axis.xaxis.get_tightbbox() or axis.bbox
    inches = (labels.y0 - axis.bbox.y0) / axis.figure.dpi
    below = axis.transAxes + ScaledTranslation(0, inches, axis.figure.dpi_scale_trans)
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below}
    axis.legend(frameon=False, fontsize="small", columnspacing=1.2, ncols=3, **place)  # type: ignore[call-overload]
    return axis


def require_one(result: Any) -> None:
    if getattr(result.valid, "ndim", 0):
        raise ValueError("result is a batch; plot one data set, as in result[0].")
    if not result.valid:
        raise ValueError("result has no answer to plot: its input was invalid.")


def require_no_batch(shape: tuple[int, ...]) -> None:
    if shape:
        raise ValueError(f"data is a batch of shape {shape}; plot one data set.")


def figure_options(n_panels: int) -> dict[str, Any]:
    width, height = PANEL_INCHES
    size = (width * min(n_panels, 2), height * -(-n_panels // 2))
    return {"figsize": size, "layout": "constrained"}


def arrange(panels: Sequence[Callable[[Axes], Any]], figure: Figure) -> Figure:
    """Draw each panel on its own axis, two to a row."""
    for place, draw in enumerate(panels, start=1):
        draw(figure.add_subplot(-(-len(panels) // 2), min(len(panels), 2), place))
    return figure


def save_panels(panels: Sequence[Callable[[Axes], Any]], path: Path) -> None:
    save(arrange(panels, Figure(**figure_options(len(panels)))), path, dpi=120)


def save(figure: Figure, target: Any, **options: Any) -> None:
    """A label in a script that the font lacks is drawn as boxes, without a warning."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(target, **options)

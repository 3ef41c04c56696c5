"""What every analysis command does around its own work: read, compute, draw, print."""

import inspect
import json
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from jdistest.cli import options
from jdistest.cli.runtime import start_jax
from jdistest.cli.terminal import following_resamples, progress_bar, wrapped

if TYPE_CHECKING:
    from jdistest.cli.inputs import Inputs
    from jdistest.core.results import Result

PLOT_SUFFIXES = (".png", ".svg", ".pdf")


@dataclass(frozen=True)
class Run:
    inputs: "Inputs"
    seed: int


class Finding(NamedTuple):
    result: "Result"
    advice: str  # what to do next
    panels: Iterable[Callable[[Any], Any]]  # each draws onto one axis


def analysis(work: Callable[..., Finding]) -> Callable[..., None]:
    """Make a command of ``work(run, ...)``, with the shared options in place of ``run``."""

    def command(
        *,
        seed: options.Seed = 0,
        as_json: options.Json = False,
        plot: options.Plot = None,
        sheet: options.Sheet = None,
        decimal: options.Decimal = None,
        date_format: options.DateFormat = None,
        encoding: options.Encoding = None,
        no_totals: options.NoTotals = False,
        **own: Any,
    ) -> None:
        if plot is not None and plot.suffix.lower() not in PLOT_SUFFIXES:
            raise ValueError(f"--plot {plot} must end in {', '.join(PLOT_SUFFIXES)}.")
        if plot is not None and not plot.parent.is_dir():
            raise ValueError(f"--plot {plot}: the folder {plot.parent} does not exist.")
        if plot is not None and plot in own.values():
            raise ValueError(f"--plot {plot} is also an input; choose another name.")
        with progress_bar() as update, following_resamples(update):
            from jdistest.cli.inputs import Inputs
            from jdistest.cli.reader.table import Reading

            device = start_jax()
            run = Run(Inputs(Reading(sheet, decimal, date_format, encoding, no_totals)), seed)
            try:
                finding = work(run, **own)
            except ValueError as error:
                raise ValueError(_in_options(str(error), own, run.inputs)) from None
            lines = [_in_options(line, own, run.inputs) for line in _described(finding.result)]
            if as_json:
                text = _as_json(finding.result, lines[0], run, device)
            else:
                text = _in_words(lines, _last_lines(finding.advice, plot), run, device)
            if plot is not None:
                update(None, "drawing")
                _draw(finding, plot)
        print(text)

    shared = list(inspect.signature(command).parameters.values())[:-1]
    parameters = [*list(inspect.signature(work).parameters.values())[1:], *shared]
    wraps(work, assigned=("__name__", "__doc__"))(command)
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command


def _in_options(text: str, given: dict[str, Any], inputs: "Inputs") -> str:
    """The library names Python arguments, but this user typed options: ``min_mass`` becomes
    ``--min-mass``, and ``resolution=0`` becomes ``--resolution 0``, if the command has them.

    What is in quotes, or also in the user's files or options, may be the user's own and stays."""
    quoted = r"""(?<!\w)(?:'[^']*'|"[^"]*")(?!\w)"""
    argument = rf"""(?<![\w'/(])({"|".join(given)})\b(?:=(["']?)([\w.]*\w)\2)?"""

    def option(found: re.Match[str]) -> str:
        name, _, value = found.groups()
        if not name or not (value or "_" in name):  # a plain word, such as "method"
            return found[0]
        if any(found[0] in str(each) for each in given.values()) or inputs.has_text(found[0]):
            return found[0]
        return f"--{name.replace('_', '-')}" + f" {value}" * bool(value)

    text = re.sub(f"{quoted}|{argument}", option, text)
    text = text.replace("; pass time= to", "; pass --time to")
    return text.replace("wrap them in jdistest.Counts", "name them with --count-column")


def _last_lines(advice: str, plot: Path | None) -> list[str]:
    if plot is None:
        return [f"Next: {advice}"]
    return [f"Wrote {plot}.", *[f"Next: {advice}"] * ("--plot" not in advice)]


def _described(result: "Result") -> list[str]:
    """A line for each sentence, with the verdict first."""
    import jax

    return (jax.device_get(result).describe() if result.valid else str(result)).split("\n")


def _in_words(found: list[str], last: list[str], run: Run, device: str) -> str:
    inputs = run.inputs
    dropped = f", {inputs.rows_dropped:,} dropped for missing values" * bool(inputs.rows_dropped)
    circumstances = f"Rows: {inputs.rows_used:,} used{dropped}. Seed: {run.seed}. Device: {device}."
    notes = [f"Note: {note}" for note in inputs.notes]
    verdict, *details = found
    lines = [verdict, *inputs.dropped, *details, *notes, circumstances, *last]
    return wrapped("\n".join(lines))


def _as_json(result: "Result", verdict: str, run: Run, device: str) -> str:
    fields = {"verdict": verdict, **result.to_dict()}
    fields |= {"rows_used": run.inputs.rows_used, "rows_dropped": run.inputs.rows_dropped}
    fields |= {
        "input_notes": run.inputs.dropped + run.inputs.notes,
        "seed": run.seed,
        "device": device,
    }
    return json.dumps(_finite(fields), allow_nan=False)


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _draw(finding: Finding, path: Path) -> None:
    from jdistest.plots.canvas import save_panels

    save_panels(list(finding.panels), path)

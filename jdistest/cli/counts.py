"""``jdistest select`` and ``jdistest fit``."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from typer import Option

import jdistest as jd
from jdistest.cli import options
from jdistest.cli.report import Finding, Run, analysis

HYPOTHESES_HELP = (
    "A table with a column of labels and a column of probabilities for each hypothesis, "
    "or a SciPy call such as 'poisson(0.6)' or 'gamma(2, scale=3)'. May be repeated."
)


@analysis
def select(
    run: Run,
    file: options.File,
    column: options.Column,
    hypotheses: Annotated[list[str], Option(help=HYPOTHESES_HELP)],
    count_column: options.CountColumn = None,
    method: Literal["minimum_distance", "tournament"] = "minimum_distance",
    epsilon: Annotated[float | None, Option(help="The tournament's accuracy.")] = None,
    delta: Annotated[float, Option(help="The chance that the guarantee fails.")] = 0.05,
    resolution: options.Resolution = None,
) -> Finding:
    """Pick the hypothesis that is closest to the data.

    Example: jdistest select examples/data/horse_kicks.csv --column deaths
    --count-column corps_years --hypotheses examples/data/kick_models.csv
    """
    candidates = {}
    for source in hypotheses:
        for name, distribution in run.inputs.distributions(source, column).items():
            candidates[f"{name} ({source})" if name in candidates else name] = distribution
    data = run.inputs.tally_against(file, column, count_column, candidates.values())
    given: dict[str, Any] = {"epsilon": epsilon, "key": run.seed, "resolution": resolution}
    result = jd.select(data, candidates, method=method, delta=delta, **given)
    winner = candidates[result.name]

    def against_winner(axis: Any) -> Any:
        if result.pmf is None:
            return jd.plots.density(data, winner, axis, name=column, label=result.name)
        return jd.plots.rootogram(data, winner, axis, name=column)

    panels: list[Callable[[Any], Any]] = [against_winner]
    if epsilon is not None and method == "tournament":
        panels.append(lambda axis: jd.plots.matches(data, candidates, axis, **given))
    return Finding(result, "check the winner itself with `jdistest test identity`.", panels)


@analysis
def fit(
    run: Run,
    file: options.File,
    column: options.Column,
    count_column: options.CountColumn = None,
    family: Annotated[
        list[str] | None, Option(help="Try only these, as in negative_binomial. May be repeated.")
    ] = None,
    minimum: Annotated[
        int | None,
        Option(
            help="Fit only values from this on: 1 if zeros go unrecorded, or a power law's start."
        ),
    ] = None,
) -> Finding:
    """Fit count families (Poisson, negative binomial, ...) in a way that outliers cannot drag.

    Example: jdistest fit examples/data/horse_kicks.csv --column deaths --count-column corps_years
    """
    from jdistest.core.checks import one_of
    from jdistest.learning.families import FAMILY_NAMES

    families = [one_of("--family", name, FAMILY_NAMES) for name in family or ()]
    data = run.inputs.tally_numbers(file, column, count_column)
    result = jd.fit_counts(data, families=families or None, minimum=minimum)
    advice = "see where the fit and the data differ with --plot fit.png."
    if result.suggested_minimum:
        advice = f"try --minimum {result.suggested_minimum}."
    return Finding(
        result, advice, [lambda axis: jd.plots.rootogram(data, result, axis, name=column)]
    )

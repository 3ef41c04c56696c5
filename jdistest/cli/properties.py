"""``jdistest test ...``."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option, Typer

import jdistest as jd
from jdistest.cli import options
from jdistest.cli.report import Finding, Run, analysis
from jdistest.cli.samples import as_data, two_samples

if TYPE_CHECKING:
    from jdistest.core.results import TestResult

MAX_NAMED = 30  # labels along a plot's axis
TRY_DISTANCE = "see how large the difference could be with `jdistest estimate distance`."

app = Typer(
    help="Test whether a distribution has a property.",
    epilog="Example: jdistest test uniformity examples/data/horse_kicks.csv --column deaths "
    "--count-column corps_years --domain-size 5",
    no_args_is_help=True,
)


@app.command()
@analysis
def identity(
    run: Run,
    file: options.File,
    column: options.Column,
    reference: Annotated[
        str, Option(help=f"{options.REFERENCE_HELP} A continuous family, such as norm, is fitted.")
    ],
    count_column: options.CountColumn = None,
    tolerance: options.Tolerance = 0.0,
    resolution: options.Resolution = None,
    known: Annotated[
        list[str] | None, Option(help="A family's parameter that is not fitted, as in loc=0.")
    ] = None,
    n_resamples: options.Resamples = 9999,
) -> Finding:
    """Do the data follow a given distribution, or some member of a family?

    Example: jdistest test identity examples/data/horse_kicks.csv --column deaths
    --count-column corps_years --reference 'poisson(0.6)'
    """
    from jdistest.cli.distributions import read_known
    from jdistest.core.frozen import is_continuous

    law = run.inputs.reference(reference, column)
    data = run.inputs.tally_against(file, column, count_column, [law])
    given: dict[str, Any] = {"tolerance": tolerance, "resolution": resolution}
    given["known"] = read_known(known) if known else None
    result = jd.identity_test(data, law, key=run.seed, n_resamples=n_resamples, **given)
    if is_continuous(law):
        return _finding(
            result, lambda axis: jd.plots.histogram(data, law, axis, result=result, name=column)
        )
    return _finding(
        result, lambda axis: jd.plots.comparison(data, law, axis, name=column), TRY_DISTANCE
    )


@app.command()
@analysis
def uniformity(
    run: Run,
    file: options.File,
    column: options.Column,
    domain_size: options.DomainSize,
    count_column: options.CountColumn = None,
    tolerance: options.Tolerance = 0.0,
    n_resamples: options.Resamples = 9999,
) -> Finding:
    """Are all values equally likely?

    Example: jdistest test uniformity examples/data/horse_kicks.csv --column deaths
    --count-column corps_years --domain-size 5
    """
    from jdistest.cli.labels import require_labels

    data = run.inputs.tally(file, column, count_column)
    if count_column is None:
        require_labels(data, column)
    result = jd.uniformity_test(
        data, domain_size=domain_size, key=run.seed, tolerance=tolerance, n_resamples=n_resamples
    )
    if len(data) == domain_size <= MAX_NAMED:
        uniform = dict.fromkeys(data, 1 / domain_size)
        return _finding(result, lambda axis: jd.plots.rootogram(data, uniform, axis, name=column))
    return _finding(
        result, lambda axis: jd.plots.ranked_counts(data, axis, domain_size=domain_size)
    )


@app.command()
@analysis
def closeness(
    run: Run,
    file: options.File,
    column: Annotated[list[str], Option(help="A column of observations. Repeat it for several.")],
    count_column: options.CountColumn = None,
    other: options.Other = None,
    other_column: Annotated[
        list[str] | None, Option(help="The second sample's column, one for each --column.")
    ] = None,
    other_count_column: options.OtherCounts = None,
    by: options.By = None,
    tolerance: options.Tolerance = 0.0,
    n_resamples: options.Resamples = 9999,
) -> Finding:
    """Do two samples come from the same distribution?

    Example: jdistest test closeness examples/data/titanic.csv --column class
    --count-column people --by survived
    """
    from jdistest.cli.labels import are_measurements

    second_sample = other, other_column or [], other_count_column, by
    first, second, names = two_samples(
        run.inputs, file, column, count_column, *second_sample, as_labels=bool(tolerance)
    )
    is_counted = count_column or other_count_column
    if tolerance and (
        column[1:] or (not is_counted and any(map(are_measurements, (first, second))))
    ):
        raise ValueError("--tolerance is for one column of labels; drop it, or bin the values.")
    if not isinstance(first, dict):
        first, second = as_data(first), as_data(second)
    result: Any = jd.closeness_test(
        first, second, key=run.seed, tolerance=tolerance, n_resamples=n_resamples
    )
    if hasattr(result, "columns"):
        return _finding(
            result, lambda axis: jd.plots.differences(result, first, second, axis, groups=names)
        )
    return _finding(
        result,
        lambda axis: jd.plots.two_samples(first, second, axis, name=column[0], groups=names),
        TRY_DISTANCE,
    )


@app.command()
@analysis
def independence(
    run: Run,
    file: options.File,
    x: Annotated[list[str], Option(help="A column of one variable. Repeat it for several.")],
    y: Annotated[list[str], Option(help="A column of the other. Repeat it for several.")],
    count_column: options.CountColumn = None,
    n_resamples: options.Resamples = 9999,
) -> Finding:
    """Are two variables independent?

    Example: jdistest test independence examples/data/titanic.csv --x class --y survived
    --count-column people
    """
    from jdistest.cli.labels import as_label

    measured = (run.inputs.holds_measurements(file, name, x + y) for name in x + y)
    are_labels = not (x[1:] or y[1:] or (count_column is None and any(measured)))
    (rows,) = run.inputs.frames(
        file, [(x + y, count_column)], optional=x + y, are_tallied=are_labels
    )
    first: Any
    second: Any
    counts = None
    if are_labels:
        first, second = ([*map(as_label, rows[name])] for name in x + y)
        counts = rows[:, -1].to_numpy()
    else:
        first, second = (as_data(rows[[*dict.fromkeys(names)]]) for names in (x, y))
    result: Any = jd.independence_test(
        first, second, counts=counts, key=run.seed, n_resamples=n_resamples
    )
    if hasattr(result, "columns"):
        return _finding(result, lambda axis: jd.plots.dependence(result, first, second, axis))
    return _finding(
        result,
        lambda axis: jd.plots.association(first, second, axis, counts=counts, names=(x[0], y[0])),
    )


@app.command()
@analysis
def monotone(
    run: Run,
    file: options.File,
    column: options.Column,
    domain_size: options.DomainSize,
    count_column: options.CountColumn = None,
    start: options.Start = 0,
    direction: Literal["decreasing", "increasing"] = "decreasing",
    tolerance: options.Tolerance = 0.0,
    n_resamples: options.Resamples = 9999,
) -> Finding:
    """Do the probabilities never rise (or never fall) from each value to the next?

    Example: jdistest test monotone examples/data/doctor_visits.csv --column visits
    --count-column people --domain-size 100
    """
    data = _ordered(run, file, column, count_column, start, domain_size)
    result = jd.monotonicity_test(
        data,
        domain_size=domain_size,
        direction=direction,
        key=run.seed,
        tolerance=tolerance,
        n_resamples=n_resamples,
    )
    return _shape_finding(result, column, start)


@app.command()
@analysis
def hazard(
    run: Run,
    file: options.File,
    column: options.Column,
    domain_size: options.DomainSize,
    count_column: options.CountColumn = None,
    start: options.Start = 0,
    n_resamples: options.Resamples = 9999,
) -> Finding:
    """Does the hazard rate never fall?

    Example: jdistest test hazard examples/data/doctor_visits.csv --column visits
    --count-column people --domain-size 100
    """
    data = _ordered(run, file, column, count_column, start, domain_size)
    result = jd.hazard_rate_test(
        data, domain_size=domain_size, key=run.seed, n_resamples=n_resamples
    )
    return _shape_finding(result, column, start)


@app.command()
@analysis
def histogram(
    run: Run,
    file: options.File,
    column: options.Column,
    n_pieces: Annotated[int, Option(help="The most flat pieces allowed.")],
    domain_size: options.DomainSize,
    count_column: options.CountColumn = None,
    start: options.Start = 0,
    n_resamples: options.Resamples = 9999,
) -> Finding:
    """Is the distribution made of a few flat pieces?

    Example: jdistest test histogram examples/data/saxony_boys.csv --column boys
    --count-column families --n-pieces 3 --domain-size 13
    """
    data = _ordered(run, file, column, count_column, start, domain_size)
    result = jd.histogram_test(
        data, n_pieces, domain_size=domain_size, key=run.seed, n_resamples=n_resamples
    )
    return _shape_finding(result, column, start)


@app.command("poisson-binomial")
@analysis
def poisson_binomial(
    run: Run,
    file: options.File,
    column: options.Column,
    n_coins: Annotated[int, Option(help="How many coins each value sums.")],
    count_column: options.CountColumn = None,
    n_resamples: options.Resamples = 9999,
) -> Finding:
    """Could each value be a sum of the same independent coins?

    Example: jdistest test poisson-binomial examples/data/saxony_boys.csv --column boys
    --count-column families --n-coins 12
    """
    data = run.inputs.tally_numbers(file, column, count_column)
    result = jd.poisson_binomial_test(data, n_coins, key=run.seed, n_resamples=n_resamples)
    return _shape_finding(result, column, 0)


def _ordered(
    run: Run, file: options.File, column: str, count_column: str | None, start: int, size: int
) -> dict[int, int]:
    """A tally of whole numbers, counted from ``start``."""
    data = run.inputs.tally_numbers(file, column, count_column, signed=True)
    for value in (min(data), max(data)):
        if size > 0 and not start <= value < start + size:
            raise ValueError(
                f"{column!r} has the value {value}, outside {start}..{start + size - 1}; "
                "change --start or --domain-size."
            )
    if not start and 0 not in data:
        run.inputs.notes.append("No value is 0. If 0 is impossible, say so with --start.")
    return {value - start: count for value, count in data.items()}


def _shape_finding(result: Any, column: str, start: int) -> Finding:
    shifted = replace(result, start=int(result.start) + start, stop=int(result.stop) + start)
    return _finding(shifted, lambda axis: jd.plots.shape(result, axis, name=column, start=start))


def _finding(result: "TestResult", picture: Any, advice: str | None = None) -> Finding:
    panels = [picture]
    if result.null_quantiles is not None:
        panels.append(lambda axis: jd.plots.null_distribution(result, axis))
    if advice is None:
        advice = (
            "see where the data depart with --plot test.png."
            if result.rejects()
            else "a departure may be too small for this sample; look at it with --plot test.png."
        )
    return Finding(result, advice, panels)

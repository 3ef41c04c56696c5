"""``jdistest estimate ...``."""

from typing import Annotated, Any

from typer import Option, Typer

import jdistest as jd
from jdistest.cli import options
from jdistest.cli.report import Finding, Run, analysis
from jdistest.cli.samples import two_samples

app = Typer(
    help="Estimate entropy, support size or distance, even when most values were never seen.",
    epilog="Example: jdistest estimate entropy examples/data/doctor_visits.csv --column visits "
    "--count-column people",
    no_args_is_help=True,
)

REFERENCE_HELP = (
    "A table of labels and probabilities, or a discrete SciPy call such as 'poisson(0.6)'."
)
Method = Annotated[
    str | None, Option(help="A classical estimator to compare with, such as plug_in or wu_yang.")
]
Fingerprint = Annotated[
    bool,
    Option(
        "--fingerprint",
        help="--column says how often a value was seen, --count-column how many values were.",
    ),
]
Observations = Annotated[
    bool, Option("--observations", help="Each row is one observation, whatever is beside it.")
]


@app.command()
@analysis
def entropy(
    run: Run,
    file: options.File,
    column: options.Column,
    count_column: options.CountColumn = None,
    domain_size: Annotated[int | None, Option(help="How many values are possible.")] = None,
    method: Method = None,
    fingerprint: Fingerprint = False,
    observations: Observations = False,
) -> Finding:
    """The entropy, in nats.

    Example: jdistest estimate entropy examples/data/doctor_visits.csv --column visits
    --count-column people
    """
    data = _counts(run, file, column, count_column, fingerprint, observations)
    result = jd.entropy(data, domain_size=domain_size, **_chosen(method))
    advice = (
        "compare with --method plug_in to see how much the unseen values matter."
        if domain_size
        else "if you know how many values are possible, --domain-size sharpens the estimate."
    )
    return Finding(result, advice, [lambda axis: jd.plots.ranked_counts(data, axis)])


@app.command()
@analysis
def support(
    run: Run,
    file: options.File,
    column: options.Column,
    count_column: options.CountColumn = None,
    min_mass: Annotated[float | None, Option(help="No value is rarer than this.")] = None,
    method: Method = None,
    fingerprint: Fingerprint = False,
    observations: Observations = False,
) -> Finding:
    """How many distinct values there are, seen or not.

    Example: jdistest estimate support examples/data/doctor_visits.csv --column visits
    --count-column people
    """
    data = _counts(run, file, column, count_column, fingerprint, observations)
    result = jd.support_size(data, min_mass=min_mass, **_chosen(method))
    advice = (
        "try other values of --min-mass to see how much the estimate rests on it."
        if min_mass
        else "give the smallest probability with --min-mass to get more than a lower bound."
    )
    return Finding(result, advice, [lambda axis: jd.plots.ranked_counts(data, axis)])


@app.command()
@analysis
def distance(
    run: Run,
    file: options.File,
    column: options.Column,
    count_column: options.CountColumn = None,
    reference: Annotated[str | None, Option(help=REFERENCE_HELP)] = None,
    other: options.Other = None,
    other_column: options.OtherColumn = None,
    other_count_column: options.OtherCounts = None,
    by: options.By = None,
) -> Finding:
    """The total variation distance to a known distribution or to a second sample.

    Example: jdistest estimate distance examples/data/doctor_visits.csv --column visits
    --count-column people --reference 'geom(0.26, -1)'
    """
    from jdistest.cli.labels import are_measurements, require_labels

    second_sample = other, [*filter(None, [other_column])], other_count_column, by
    if (reference is None) != any(second_sample):
        raise ValueError("give either --reference or a second sample (--other or --by).")
    if reference is None:
        data, second, names = two_samples(
            run.inputs, file, [column], count_column, *second_sample, as_labels=True
        )
        if not (count_column or other_count_column) and are_measurements(second):
            require_labels(data, column)
        result = jd.tv_distance(data, other=second, key=run.seed)
        advice = (
            "test against a distance that you can accept: `jdistest test closeness --tolerance`."
        )
        return Finding(
            result,
            advice,
            [lambda axis: jd.plots.two_samples(data, second, axis, name=column, groups=names)],
        )
    known = run.inputs.reference(reference, column)
    data = run.inputs.tally_against(file, column, count_column, [known])
    result = jd.tv_distance(data, known, key=run.seed)
    advice = "test against a distance that you can accept: `jdistest test identity --tolerance`."
    return Finding(
        result, advice, [lambda axis: jd.plots.comparison(data, known, axis, name=column)]
    )


def _counts(
    run: Run,
    file: options.File,
    column: str,
    count_column: str | None,
    fingerprint: bool,
    observations: bool,
) -> Any:
    from jdistest.cli.labels import require_labels

    if fingerprint:
        return jd.Fingerprint(run.inputs.tally_numbers(file, column, count_column))
    if count_column is not None:
        return run.inputs.tally(file, column, count_column)
    if not observations:
        run.inputs.require_observations(file, column)
    return require_labels(run.inputs.tally(file, column, None), column)


def _chosen(method: str | None) -> dict[str, Any]:
    return {} if method is None else {"method": method}

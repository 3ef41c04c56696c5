"""``jdistest regress``."""

from typing import Annotated, Any, Literal

from typer import Option

import jdistest as jd
from jdistest.cli import options
from jdistest.cli.report import Finding, Run, analysis


@analysis
def regress(
    run: Run,
    file: options.File,
    x: Annotated[list[str], Option(help="A covariate: numbers or dates. May be repeated.")],
    y: Annotated[str, Option(help="The response.")],
    null: Annotated[
        str, Option(help="zero, constant, linear or a polynomial degree.")
    ] = "constant",
    stop: Annotated[
        str, Option(help="adaptive, testing, estimation or a number of steps.")
    ] = "adaptive",
    calibration: Literal["bootstrap", "gaussian", "normal"] = "bootstrap",
    noise_std: Annotated[float | None, Option(help="The noise's size, if it is known.")] = None,
    n_resamples: options.Resamples = 9999,
) -> Finding:
    """Test whether a regression model misses structure in the data.

    Example: jdistest regress examples/data/nile.csv --x year --y volume --null constant
    """
    import numpy as np

    *covariates, response = run.inputs.measurements(file, x, y)
    result = jd.regression_test(
        np.column_stack([covariate.astype(float) for covariate in covariates]),
        response,
        null=_word_or_number(null),
        stop=_word_or_number(stop),
        calibration=calibration,
        noise_std=noise_std,
        n_resamples=n_resamples,
        key=run.seed,
    )
    advice = (
        "see the shape of what the model misses with --plot fit.png, or try a richer --null."
        if result.rejects()
        else "look at the residuals with --plot fit.png; more rows would show smaller departures."
    )
    panels = [
        lambda axis, name=name, values=values: jd.plots.departure(
            values, response, result, axis, names=(name, y), residuals=len(x) > 1
        )
        for name, values in zip(x, covariates, strict=True)
    ]
    return Finding(result, advice, [*panels, lambda axis: jd.plots.descent_path(result, axis)])


def _word_or_number(text: str) -> Any:
    return int(text) if text.isdecimal() else text

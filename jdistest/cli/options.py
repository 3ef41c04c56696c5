"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

OUTPUT, READING = "Output", "Reading the file"

File = Annotated[Path, Argument(help="CSV, TSV, Excel or Parquet; - for standard input.")]
Column = Annotated[str, Option(help="The column of observations.")]
CountColumn = Annotated[str | None, Option(help="For a frequency table, the column of counts.")]
Resamples = Annotated[int, Option("--n-resamples", help="The most resamples to draw.")]
Tolerance = Annotated[float, Option(help="A total variation distance that is close enough.")]
DomainSize = Annotated[int, Option(help="How many values are possible, seen or not.")]
Other = Annotated[Path | None, Option(help="The second sample's file. Default: the same file.")]
OtherColumn = Annotated[str | None, Option(help="The second sample's column of observations.")]
OtherCounts = Annotated[str | None, Option(help="The second sample's column of counts.")]
Offset = Annotated[
    str | None, Option(help="A column added to the GLM's predictor: the log of an exposure.")
]
Start = Annotated[int, Option(help="The smallest possible value.")]
By = Annotated[str | None, Option(help="A column that splits the rows into two samples.")]
Resolution = Annotated[float | None, Option(help="The step to which values were rounded.")]
REFERENCE_HELP = (
    "A table of labels and probabilities, or a SciPy call such as 'poisson(0.6)' or 'norm(0, 1)'."
)

Seed = Annotated[int, Option(min=0, help="Seed of the random draws.", rich_help_panel=OUTPUT)]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.", rich_help_panel=OUTPUT)]
Plot = Annotated[Path | None, Option(help="Draw to this PNG, SVG or PDF.", rich_help_panel=OUTPUT)]
Sheet = Annotated[str | None, Option(help="The sheet of a workbook.", rich_help_panel=READING)]
Decimal = Annotated[
    Literal[".", ","] | None, Option(help="The decimal mark: . or ,", rich_help_panel=READING)
]
Encoding = Annotated[
    str | None, Option(help="If not UTF-8, as in cp1251.", rich_help_panel=READING)
]
NoTotals = Annotated[
    bool,
    Option(
        "--no-totals",
        help="Every row is data, even if it adds up the others.",
        rich_help_panel=READING,
    ),
]
DateFormat = Annotated[str | None, Option(help="As in %d/%m/%Y.", rich_help_panel=READING)]

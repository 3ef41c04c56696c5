"""Mark the rows that add up other rows."""

import math

import polars as pl

ROUNDING = 1e-3  # of a total, for each of up to 20 decimals that were saved shorter than added
FINE = 100  # counts of this many common units seldom split in half by chance; 4, 2, 1, 1 does
WORDS = r"(?i)total|^(all|summe?|sum|gesamt):?$"  # they only settle a split that may be chance


def total_below(columns: list[pl.Series], fewest: int = 3) -> pl.Series:
    """The last row with a number, if it sums at least ``fewest`` above it in half the columns."""
    marks = [
        _sums_those_above(each.cast(float), fewest).cast(int) for each in columns if each.count()
    ]
    return 2 * sum(marks) >= len(marks) if marks else pl.Series([False])  # type: ignore[return-value]


def _sums_those_above(column: pl.Series, fewest: int) -> pl.Series:
    above, size = column.cum_sum() - column, column.abs()
    slack = size * ROUNDING * min(len(column), 20) * (column != column.floor()).any()
    sums = ((above - column).abs() <= slack) & ((column != 0).cum_sum() > fewest)
    grand = ((above - 2 * column).abs() <= slack) & sums.any()  # below subtotals
    is_last = column.cum_count() > 0.9 * column.count()  # a row of means may follow
    is_precise = ((above - column).abs() < 1e-9 * size) & (size.round(2) != size)  # so no chance
    stands_out = (largest := size == size.max()) & (largest.sum() == 1)
    return (is_last & (sums | grand) & (stands_out | is_precise)).fill_null(False)


def total_among_counts(labels: list[pl.Series], counts: pl.Series) -> pl.Series:
    """Totals anywhere in a frequency table: the rows of a label that has half of all counts."""
    if (labels[0].cast(float, strict=False).diff()[1:] == 1).fill_null(False).all():
        return pl.Series([False])  # the values run on through every row, so none is a total
    marked, weights = total_below([counts], fewest=2), counts.cast(float)
    is_fine = weights.sum() >= FINE * max(math.gcd(*counts.drop_nulls().unique()), 1)
    for label in (each.cast(pl.String).fill_null("total") for each in labels):
        held = pl.DataFrame({"n": weights, "label": label}).select(pl.sum("n").over("label"))["n"]
        alone = is_fine and label.n_unique() == len(label) > 2
        marked |= (2 * held == weights.sum()) & (held > 0) & (label.str.contains(WORDS) | alone)
    return marked

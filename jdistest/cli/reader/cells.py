"""Turn a column of typed text into numbers, dates or labels, and never guess between readings."""

import re

import polars as pl

MISSING = ["na", "n/a", "#n/a", "nan", "null", "none"]  # in numbers and dates, not in labels
DATE_FORMATS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", "%Y-%m", "%b %Y", "%b %d, %Y"),
    *(f"%{a}{mark}%{b}{mark}%{year}" for a, b in ("dm", "md") for mark in "/-" for year in "Yy"),
    *("%y-%m-%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%B %d, %Y"),
]
TIME_FORMATS = ["", " %H:%M", " %H:%M:%S%.f", " %H:%M:%S%.f%#z", " %I:%M %p", " %I:%M:%S %p"]


class BadCell(ValueError):
    """The first cell that ``faulty`` marks; the table adds its row and column."""

    def __init__(self, cells: pl.Series, faulty: pl.Series, problem: str) -> None:
        self.index = int(faulty.arg_true()[0])
        super().__init__(f"{str(cells[self.index])[:60]!r} {problem}")


def refuse(cells: pl.Series, faulty: pl.Series, problem: str) -> None:
    if faulty.any():
        raise BadCell(cells, faulty, problem)


def refuse_ranges(cells: pl.Series, suspect: pl.Series) -> None:
    """Refuse a frequency table's "10+", ">9" or "10-14" where single values are needed."""
    ranges = cells.str.contains(r"^([<>≤≥]=? ?\d+|\d+ ?(\+|or more|and over|[-–] ?\d+))$")
    advice = "give each value its own row, or compare with a table that has this very label."
    refuse(cells, suspect & ranges, f"stands for several values; {advice}")


def shows_decimal_mark(cells: pl.Series, mark: str) -> bool:
    """Whether some cell is a number in which ``mark`` cannot separate thousands."""
    number = rf"^[+-]?(0[{mark}]\d+|\d+[{mark}](\d{{1,2}}|\d{{4,}}))$"
    return cells.str.contains(number).any()


def are_numbers(cells: pl.Series) -> bool:
    """Whether most cells are numbers, or are distinct and start like one, as "5.2 kg" does."""
    if cells.dtype.is_numeric():
        return True
    text = _without_missing(cells).drop_nulls()
    plain = text.str.contains(r"^[-+−]?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?$").sum()
    return 2 * max(plain, text.filter(text.str.contains(r"^\W*\d")).n_unique()) > len(text)


def to_numbers(cells: pl.Series, decimal: str | None, likely: str | None) -> pl.Series:
    """Floats, with null for missing values.

    ``decimal`` is the user's decimal mark. ``likely`` is the mark that the kind of file makes
    safe to assume where a cell such as ``1.234`` reads both ways.
    """
    if cells.dtype.is_numeric():
        numbers = cells.cast(pl.Float64).fill_nan(None)
    else:
        numbers = cells.cast(pl.Float64, strict=False)
        plain = numbers.null_count() == cells.null_count() and (decimal or likely) == "."
        numbers = numbers.fill_nan(None) if plain else _localised(cells, decimal, likely)
    refuse(cells, numbers.is_infinite(), "is infinite; correct it or leave the cell empty.")
    return numbers


def _localised(cells: pl.Series, decimal: str | None, likely: str | None) -> pl.Series:
    text = _without_missing(cells).str.normalize("NFKC").str.replace("−", "-", literal=True)
    readings = {mark: _read_with(text, mark) for mark in decimal or ".,"}
    fewest = min(reading.null_count() for reading in readings.values())
    best = {mark: each for mark, each in readings.items() if each.null_count() == fewest}
    numbers = next(iter(best.values()))
    unread = numbers.is_null() & text.is_not_null()
    refuse_ranges(text, unread)
    refuse(cells, unread, "is not a number; correct it or leave the cell empty.")
    if len(best) == 2:
        differ = best["."] != best[","]
        if likely and text.filter(differ).str.contains(likely, literal=True).all():
            return best[likely]
        refuse(cells, differ, "may hold decimals or thousands; pass --decimal . or --decimal ,")
    return numbers


def _read_with(text: pl.Series, mark: str) -> pl.Series:
    group = "[, ']" if mark == "." else "[. ']"
    shape = rf"^[+-]?([1-9]\d{{0,2}}({group}\d{{3}})+|\d*)([{mark}]\d*)?([eE][+-]?\d+)?$"
    bare = pl.first().str.replace_all(group, "").str.replace(",", ".", literal=True)
    number = pl.when(pl.first().str.contains(shape)).then(bare.cast(pl.Float64, strict=False))
    return text.to_frame().lazy().select(number).collect(engine="streaming").to_series()


def to_dates(cells: pl.Series, date_format: str | None) -> pl.Series | None:
    """Times, with null for missing values, or None if the column does not start with one."""
    if cells.dtype.is_numeric():
        return None
    head = _without_missing(cells.drop_nulls().head(1000)).drop_nulls().head(1)
    if head.is_empty():
        return None
    looks_like_one = re.search(r"\d[-/.]\d.*[-/.]|^\d{4}-|[a-zA-Z]{3}.*\d\d", head[0])
    days = [date_format] if date_format else DATE_FORMATS if looks_like_one else []
    fitting = [day for day in days if not _read_dates(head, day).has_nulls()]
    if not fitting and date_format and looks_like_one:
        refuse(cells, cells == head[0], f"does not match --date-format {date_format}")
    if not fitting:
        return None
    text = _without_missing(cells)
    readings = {day: _read_dates(text, day) for day in fitting}
    day, *others = sorted(readings, key=lambda each: readings[each].null_count())
    best = readings[day]
    refuse(cells, best.is_null() & text.is_not_null(), "is not a date like those above it.")
    for other in (each for each in others if readings[each].null_count() == best.null_count()):
        advice = f"pass --date-format '{day}' or --date-format '{other}'"
        refuse(cells, best != readings[other], f"reads as two different dates; {advice}")
    if "%y" in day:
        _refuse_split_century(cells, best.dt.year())
    return best


def _refuse_split_century(cells: pl.Series, years: pl.Series) -> None:
    """Two digits are read as 1970 to 2069, which would put the year 69 a century after 70."""
    seen = years.drop_nulls().unique().sort().to_numpy()
    gaps = seen[1:] - seen[:-1]
    if gaps.size and gaps.max() >= 100 - (seen[-1] - seen[0]):
        refuse(cells, years == seen[-1], "may lie in either century; write years with four digits.")


def _read_dates(text: pl.Series, day_format: str) -> pl.Series:
    times = pl.repeat(None, len(text), dtype=pl.Datetime("us"), eager=True)
    for each in (day_format + time for time in TIME_FORMATS):
        spelled = text if "T" in each else text.str.replace(r"(\d)T(\d)", "$1 $2")
        read = spelled.str.to_datetime(each, strict=False, time_unit="us", time_zone="UTC")
        times = times.fill_null(read.dt.replace_time_zone(None))
        if times.null_count() == text.null_count():
            break
    return times.set(times.dt.year() < 1000, None)  # %Y would read the 24 of 01/02/24 as a year


def _without_missing(cells: pl.Series) -> pl.Series:
    return cells.set(cells.str.contains(f"(?i)^({'|'.join(MISSING)})$"), None)


def to_labels(cells: pl.Series) -> pl.Series:
    """Labels as typed, except that 3.0 is 3 in a column that was saved from floats."""
    text = cells.cast(pl.String).str.normalize("NFC")
    floats = rf"^(-?\d+\.\d+|(?i){'|'.join(MISSING)})$"
    return text.str.strip_suffix(".0") if text.str.contains(floats).all() else text


def as_label(text: str) -> int | str:
    """An integer if that is how it would be typed, so that 10 sorts after 9 and 007 stays."""
    return int(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) else text

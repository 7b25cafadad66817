"""Reads tables as people save them."""

import collections
import csv
import gzip
import itertools
import os
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

SUFFIXES = (".csv", ".tsv", ".txt", ".parquet")
_SEPARATORS = "\t;|,"  # a comma may also be part of a number, so it comes last
_PEEKED_LINES = 200
_MISSING = {"", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "<NA>", "NULL", "null"}
# Among words these may mean something. Among numbers they cannot.
_MISSING_NUMBER = {"-", "--", "–", "—", ".", "na", "none", "missing", "unknown"}
_NUMBER = r"[-+−]?(?:(?:0|[1-9]\d*|[1-9]\d{{0,2}}(?:[{group} '\xa0\u202f]\d{{3}})+)(?:[{point}]\d*)?|[{point}]\d+)"
_GROUP_MARKS = {".": ",", ",": "."}
# What a spreadsheet would run. Written with an apostrophe before it, which reading takes off again.
FORMULA = r"[=@\t\r]|[-+](?![-\d.,' ]*(?:[eE][-+]?\d+)?$)"


class Sheet(NamedTuple):
    """A table, and how its file spelled it."""

    frame: pd.DataFrame
    cells: pd.DataFrame | None = None
    separator: str = ","
    decimal: str = "."
    has_header: bool = True
    encoding: str = "utf-8"


def read_table(
    path: str | os.PathLike[str],
    *,
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    encoding: str = "utf-8-sig",
) -> pd.DataFrame:
    """A CSV or TSV file, which may be gzipped, or a Parquet file, as a frame of numbers, flags and text.

    Titles above the header, empty rows and spaces around cells are dropped. Gaps become missing values. Numbers
    with leading zeros, such as postcodes, stay text.

    Args:
        separator: By default whichever of tab, ";", "|" and "," gives rows of one length.
        decimal: "." or ",". By default the one that the file's numbers show.
        header: Whether the first row has names. By default it does unless it looks like the rest.
            Without them, columns are called `column_0`, `column_1` and so on.
    """
    return read_sheet(Path(path).expanduser(), separator, decimal, header, encoding).frame


def read_sheet(path: Path, separator: str | None, decimal: str | None, header: bool | None, encoding: str) -> Sheet:
    if path.suffix.lower() == ".parquet":
        frame = pd.read_parquet(path)
        return Sheet(frame.reset_index(drop=frame.index.names == [None]))
    if decimal not in (None, *_GROUP_MARKS):
        raise ValueError(f'`decimal` must be "." or ",". Received: decimal={decimal!r}')
    try:
        cells, separator = _cells(path, separator, encoding)
    except (UnicodeError, csv.Error, pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        raise ValueError(
            f"Cannot read {str(path)!r}: {str(error).strip()}. Check `encoding` and `separator`."
        ) from error
    names = [f"column_{number}" for number in range(cells.shape[1])]
    if cells.empty:
        raise ValueError(f"{str(path)!r} has no cells.")
    if header := _has_header(cells) if header is None else header:
        names, cells = [given or name for given, name in zip(cells.iloc[0], names, strict=True)], cells.iloc[1:]
    if repeated := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise ValueError(f"{str(path)!r} has several columns named {repeated}. Rename them, or pass `header=False`.")
    cells = cells.set_axis(names, axis=1).reset_index(drop=True)
    marks = {name: _decimal_marks(cells[name]) for name in names}
    decimal = decimal or _shown_decimal(cells, marks)
    frame = pd.DataFrame({name: _typed(cells[name], marks[name], decimal) for name in names})
    is_ascii = all(text.isascii() for name in names for text in (name, "".join(cells[name].unique())))
    # Excel reads other letters rightly only after a byte-order mark.
    return Sheet(frame, cells, separator, decimal, bool(header), "utf-8" if is_ascii else encoding)


def _cells(path: Path, separator: str | None, encoding: str) -> tuple[pd.DataFrame, str]:
    """As text, from the first row of the table proper, and the separator."""
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding=encoding, newline="") as file:
        lines = list(itertools.islice(file, _PEEKED_LINES))

    def commonest_width(mark: str) -> tuple[int, int]:
        widths = collections.Counter(len(row) for row in csv.reader(lines, delimiter=mark) if any(row))
        return max(((count, width) for width, count in widths.items() if width > 1), default=(0, 1))

    separator = separator or max(reversed(_SEPARATORS), key=lambda mark: (commonest_width(mark)[0], mark != ","))
    width, rows = commonest_width(separator)[1], list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    # A title is a short row or, from a spreadsheet, one cell padded with empty ones.
    is_title = [len(row) < width or sum(bool(cell.strip()) for cell in row) < min(width, 2) for row in rows]
    skipped = is_title.index(False) if False in is_title else 0
    cells = pd.read_csv(
        path,
        sep=separator,
        header=None,
        skiprows=skipped,
        dtype=str,
        na_filter=False,
        skipinitialspace=True,
        encoding=encoding,
    )
    cells = cells.fillna("").apply(lambda column: column.str.strip())
    for name in cells.columns[[cells[name].str.startswith("'").any() for name in cells]]:
        cells[name] = cells[name].str.replace(f"^'(?={FORMULA})", "", regex=True)
    return cells.loc[(cells != "").any(axis=1), (cells != "").any(axis=0)], separator


def _is_gap(values: pd.Series) -> pd.Series:
    return values.isin(_MISSING) | values.str.lower().isin(_MISSING_NUMBER)


def _decimal_marks(column: pd.Series) -> set[str]:
    """Those with which every value is a number."""
    values = column.drop_duplicates()
    values = values[~_is_gap(values)]
    patterns = {point: _NUMBER.format(point=point, group=group) for point, group in _GROUP_MARKS.items()}
    return {point for point, number in patterns.items() if values.str.fullmatch(number + r"(?:[eE][-+]?\d+)?").all()}


def _has_header(cells: pd.DataFrame) -> bool:
    first, rest = cells.iloc[0], cells.iloc[1 : _PEEKED_LINES + 1]
    if len(first) > 2 and list(first) == [str(number) for number in range(len(first))]:  # as pandas writes an array
        return True
    numeric = [name for name in cells if _decimal_marks(rest[name]) and not _is_gap(rest[name]).all()]
    if numeric:
        return any(not _decimal_marks(cells[name].iloc[:1]) for name in numeric)
    return not any((rest[name] == first[name]).any() for name in cells if first[name])


def _shown_decimal(cells: pd.DataFrame, marks: dict[str, set[str]]) -> str:
    shown = {mark for possible in marks.values() if len(possible) == 1 for mark in possible}
    if len(shown) == 1:
        return shown.pop()
    for name in (name for name, possible in marks.items() if len(possible) == 2):
        unclear = cells[name][cells[name].str.contains(r"\d[.,]\d" if shown else ",")]
        if len(unclear):
            raise ValueError(
                f"In the column {name!r}, {unclear.iloc[0]!r} could have a decimal mark or a thousands separator. "
                'Pass `decimal="."` or `decimal=","` to `read_table`.'
            )
    return "."


def _typed(column: pd.Series, marks: set[str], decimal: str) -> Any:
    if marks:
        point = decimal if decimal in marks else next(iter(marks))
        plain = str.maketrans(dict.fromkeys(_GROUP_MARKS[point] + " '\xa0\u202f") | {point: ".", "−": "-"})
        return pd.to_numeric(column.mask(_is_gap(column)).str.translate(plain))
    column = column.mask(column.isin(_MISSING))
    flags = column.str.lower().map({"true": True, "false": False})
    return flags.astype("boolean") if flags.notna().equals(column.notna()) else column

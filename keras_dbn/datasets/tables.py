"""Reads tables as people save them."""

import collections
import csv
import gzip
import itertools
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow.parquet

from keras_dbn.settings import log

SUFFIXES = (".csv", ".tsv", ".txt", ".parquet")
_SEPARATORS = "\t;|,"  # a comma may also be part of a number, so it comes last
_PEEKED_LINES = 200
_MISSING = {"", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "<NA>", "NULL", "null"}
# Among words these may mean something. Among numbers they cannot.
_MISSING_NUMBER = {"-", "--", "–", "—", ".", "na", "none", "missing", "unknown"}
_NUMBER = r"[-+−]?(?:(?:0|[1-9]\d*|[1-9]\d{{0,2}}(?:[{group} '\xa0\u202f]\d{{3}})+)(?:[{point}]\d*)?|[{point}]\d+)"
_PLAIN_NUMBER, _YEAR = re.compile(r"\s*[-+]?[\d.,]+\s*"), r"(?:19|20)\d\d"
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
        frame = pyarrow.parquet.read_table(path).to_pandas(integer_object_nulls=True)  # floats would round large ones
        objects = [name for name in frame if frame[name].dtype == object]
        whole = [name for name in objects if pd.api.types.infer_dtype(frame[name]) == "integer"]
        frame = frame.astype(dict.fromkeys(whole, "Int64"))
        return Sheet(frame.reset_index(drop=frame.index.equals(pd.RangeIndex(len(frame))) and not frame.index.name))
    if decimal not in (None, *_GROUP_MARKS):
        raise ValueError(f'`decimal` must be "." or ",". Received: decimal={decimal!r}')
    try:
        cells, separator = _cells(path, separator, encoding)
    except (UnicodeError, csv.Error, pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        reason = str(error).strip()
        raise ValueError(f"Cannot read {str(path)!r}: {reason}. Check `encoding` and `separator`.") from error
    names = [f"column_{number}" for number in range(cells.shape[1])]
    if cells.empty:
        raise ValueError(f"{str(path)!r} has no cells.")
    is_guessed, header = header is None, _has_header(cells) if header is None else header
    if header:
        names, cells = [given or name for given, name in zip(cells.iloc[0], names, strict=True)], cells.iloc[1:]
    elif is_guessed:
        log.warning("%r seems to have no header, so its first row is data.", str(path))
    if repeated := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise ValueError(f"{str(path)!r} has several columns named {repeated}. Rename them, or pass `header=False`.")
    cells = cells.set_axis(names, axis=1).reset_index(drop=True)
    marks = {name: _decimal_marks(cells[name]) for name in names}
    decimal = decimal or _shown_decimal(cells, marks)
    frame = pd.DataFrame({name: _typed(cells[name], marks[name], decimal) for name in names})
    is_ascii = all(text.isascii() for name in names for text in (name, "".join(cells[name].unique())))
    # Excel reads other letters rightly only after a byte-order mark.
    return Sheet(frame, cells, separator, decimal, header, "utf-8" if is_ascii else encoding)


def _cells(path: Path, separator: str | None, encoding: str) -> tuple[pd.DataFrame, str]:
    """As text, from the first row of the table proper, and the separator."""
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding=encoding, newline="") as file:
        lines = list(itertools.islice(file, _PEEKED_LINES))

    def commonest_width(mark: str) -> tuple[int, int]:
        widths = collections.Counter(len(row) for row in csv.reader(lines, delimiter=mark) if any(row))
        found = max(((count, width) for width, count in widths.items() if width > 1), default=(0, 1))
        return found if found[0] > 1 or widths[1] < 3 else (0, 1)

    separator = separator or max(reversed(_SEPARATORS), key=lambda mark: (commonest_width(mark)[0], mark != ","))
    width, rows = commonest_width(separator)[1], list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    skipped = next((number for number in range(len(rows)) if not _is_title(rows[number:], width)), 0)
    if titles := [cell for row in rows[:skipped] for cell in row if cell.strip()]:
        log.warning("%r starts with %s, which is read as a title and left out.", str(path), titles)
    is_short = bool(rows) and len(rows[skipped]) == width - 1
    as_text = {"header": None, "dtype": str, "na_filter": False, "skipinitialspace": True, "encoding": encoding}
    cells = pd.read_csv(path, sep=separator, names=range(width) if is_short else None, skiprows=skipped, **as_text)
    cells = cells.fillna("").apply(lambda column: column.str.strip())
    if is_short and (cells.iloc[:, -1] != "").any():  # as R writes it, with no name over the rows' names
        cells.iloc[0] = ["", *cells.iloc[0, :-1]]
    for name in cells.columns[[cells[name].str.startswith("'").any() for name in cells]]:
        cells[name] = cells[name].str.replace(f"^'(?={FORMULA})", "", regex=True)
    return cells.loc[(cells != "").any(axis=1), (cells != "").any(axis=0)], separator


def _is_title(rows: list[list[str]], width: int) -> bool:
    """Whether the first of these rows is empty, one piece of text, or text that has split into too few cells."""
    filled = [cell.strip() for cell in rows[0] if cell.strip()]
    if len(filled) <= 1:
        return not filled or (width > 1 and bool(rows[0][0].strip()) and not _PLAIN_NUMBER.fullmatch(filled[0]))
    has_numbers = [any(map(_PLAIN_NUMBER.fullmatch, row)) for row in rows[1:] if any(row)]
    return len(rows[0]) < width - 1 or (len(rows[0]) < width and has_numbers[:2] == [False, True])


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
    years = [name for name in numeric if re.fullmatch(_YEAR, first[name]) and not rest[name].str.fullmatch(_YEAR).any()]
    if len(years) > 1:
        return True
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
        text = column.mask(_is_gap(column)).str.translate(plain)
        if text.isna().any() and text.str.fullmatch(r"[-+]?\d{16,}").any():  # floats would round them
            return pd.to_numeric(text, dtype_backend="numpy_nullable")
        return pd.to_numeric(text)
    distinct = column.drop_duplicates()
    words = distinct[~distinct.isin(_MISSING)]
    if 0 < len(strays := words[~words.str.fullmatch(_PLAIN_NUMBER.pattern)]) < 0.1 * len(words):
        log.warning("The column %r is read as text, since it holds %s.", column.name, list(strays[:3]))
    is_codes = len(words) > 1 and words.str.fullmatch("[A-Z]{2}").all()  # among which NA is Namibia, or North America
    column = column.mask(column.isin(_MISSING - {"NA"} if is_codes else _MISSING))
    flags = column.str.lower().map({"true": True, "false": False})
    return flags.astype("boolean") if flags.notna().equals(column.notna()) else column

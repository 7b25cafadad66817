"""What kind each column of a frame is, and why."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from keras_dbn.data import MOST_DECIMALS, Column, Kind, Schema, as_pandas, known_cells, plain_label
from keras_dbn.settings import log

_FEWEST_TO_TELL = 12
_DAYS = ("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%d %b %Y", "%b %d, %Y")
_TIMES = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", "T%H:%M:%S", "T%H:%M:%SZ", "T%H:%M:%S.%f", "T%H:%M:%S.%fZ")
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|key))$|[a-z]I[Dd]$|^Unnamed: \d+$")


def find_schema(given: Any, kinds: Mapping[Any, Kind] | None = None, finds_ids: bool = False) -> Schema:
    """The schema of a pandas or Polars frame.

    Args:
        kinds: Overrides what the cells show.
        finds_ids: Whether to look for identifiers even if every column holds numbers.
    """
    frame, kinds = as_pandas(given), {str(name): kind for name, kind in (kinds or {}).items()}
    if unknown := [name for name in kinds if name not in map(str, frame)]:
        raise ValueError(f"`columns` names {unknown}, which the frame lacks. It has {list(frame)}.")
    finds_ids = finds_ids or any(dtype.kind not in "biuf" for dtype in frame.dtypes)
    columns = tuple(describe_column(frame[name], kinds.get(str(name)), finds_ids) for name in frame)
    schema = Schema(columns, polars=not isinstance(given, pd.DataFrame))
    if not schema.used:
        raise ValueError(
            f"There is nothing to learn from: each of the columns {list(frame)[:10]} is empty, an identifier or "
            'free text. To use one all the same, pass `columns={name: "category"}` or "number".'
        )
    if left_out := [one.name for one in columns if one.kind == "ignored" and str(one.name) not in kinds]:
        message = "The columns %s are empty, identifiers or free text, and are left out."
        log.warning(message, left_out)
    return schema


def describe_column(cells: pd.Series, kind: Kind | None = None, may_be_id: bool = True) -> Column:
    """The column of the `kind` that is given, or else of the one that its cells show."""
    name: Any = int(cells.name) if isinstance(cells.name, int | np.integer) else str(cells.name)
    if kind == "ignored":
        return Column(name, kind, reason="as given")
    if not all(map(pd.api.types.is_hashable, cells.dropna()[:100])) or (known := known_cells(cells)).empty:
        return Column(name, "ignored", reason="no single values")
    dtype = "date" if pd.api.types.infer_dtype(known) == "date" else str(known.dtype)
    date_format = _date_format(known) if kind in (None, "date") else ""
    kind, reason = (kind, "as given") if kind else _kind(known, bool(date_format) or dtype == "date", may_be_id)
    if kind == "ignored":
        return Column(name, kind, reason=reason)
    column = Column(name, kind, dtype, date_format=date_format, reason=reason)
    return _with_classes(column, known) if kind in ("category", "ordered") else _with_grid(column, known)


def _kind(known: pd.Series, reads_as_dates: bool, may_be_id: bool) -> tuple[Kind, str]:
    if reads_as_dates or known.dtype.kind in "mM":
        return "date", "dates or times"
    if isinstance(known.dtype, pd.CategoricalDtype):
        return "ordered" if known.cat.ordered else "category", "a categorical type"
    if known.dtype.kind in "iuf":
        is_key = may_be_id and len(known) >= _FEWEST_TO_TELL and known.is_unique and (known % 1 == 0).all()
        is_dense = is_key and float(known.max()) - float(known.min()) < 1.5 * len(known)
        if is_dense or (is_key and _ID_NAME.search(str(known.name))):
            return "ignored", "unique whole numbers, " + ("nearly consecutive" if is_dense else "named like an ID")
        return "number", "a numeric type"
    if known.dtype.kind == "c":
        raise ValueError(f"The column {known.name!r} must hold real numbers. Convert it first.")
    # Nothing can be learned about a class that occurs once.
    if len(known) >= _FEWEST_TO_TELL and (known.astype(str).value_counts() == 1).sum() > len(known) / 2:
        return "ignored", "text that is unique in most rows"
    return "category", "text or flags"


def _with_classes(column: Column, known: pd.Series) -> Column:
    is_categorical = isinstance(known.dtype, pd.CategoricalDtype)
    labels = known.cat.categories if is_categorical else known.drop_duplicates()
    classes = list(dict.fromkeys(map(plain_label, [False, True] if known.dtype.kind == "b" else labels)))
    classes = classes if is_categorical else sorted(classes, key=lambda one: (isinstance(one, str), one))
    return dataclasses.replace(column, classes=tuple(classes), bounds=(0.0, len(classes) - 1.0), step=1.0)


def _with_grid(column: Column, known: pd.Series) -> Column:
    """Adds the range of a number or date, and the step that all its values are multiples of."""
    values = np.unique(column.encode(known))
    if np.isinf(values).any():
        raise ValueError(f"The column {column.name!r} holds infinity. Remove those rows, or make those cells gaps.")
    steps = (86400, 3600, 60, 1) if column.kind == "date" else [float(f"1e-{n}") for n in range(MOST_DECIMALS + 1)]
    step = next((step for step in steps if _on_grid(values, step, known.dtype)), 0)
    return dataclasses.replace(column, bounds=(float(values[0]), float(values[-1])), step=float(step))


def _date_format(known: pd.Series) -> str:
    if pd.api.types.infer_dtype(known) != "string" or not re.search(r"\d{4}", known.iloc[0]):
        return ""

    def read(cells: pd.Series, form: str) -> pd.Series:
        return pd.to_datetime(cells, format=form, errors="coerce")

    cells = known.drop_duplicates()
    forms = [day + time for day in _DAYS for time in _TIMES if read(cells[:1], day + time).notna().all()]
    found = {form: dates for form in forms if (dates := read(cells, form)).notna().all()}
    if len({tuple(dates) for dates in found.values()}) > 1:
        raise ValueError(
            f"In the column {known.name!r}, {cells.iloc[0]!r} could have the day or the month first. Write the dates "
            'as 2024-12-31, convert them with `pandas.to_datetime`, or mark the column as "ignored".'
        )
    return next(iter(found), "")


def _on_grid(values: np.ndarray, step: float, dtype: Any) -> bool:
    rounding = 1e-7 if "32" in str(dtype) else 1e-14
    return np.allclose(values, np.round(values / step) * step, rtol=rounding, atol=0)

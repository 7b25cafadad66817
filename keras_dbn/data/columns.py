"""One column of a frame: what kind it is, and how its cells become numbers and come back."""

import dataclasses
import re
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from keras_dbn import settings

Kind = Literal["number", "date", "category", "ordered", "ignored"]
KINDS = get_args(Kind)

_FEWEST_TO_TELL = 12
_MOST_DECIMALS = 6
_EPOCH, _SECOND = pd.Timestamp(0).as_unit("us"), pd.Timedelta(seconds=1).as_unit("us")
_DAYS = ("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%d %b %Y", "%b %d, %Y")
_TIMES = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", "T%H:%M:%S", "T%H:%M:%SZ", "T%H:%M:%S.%f", "T%H:%M:%S.%fZ")
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|key))$|[a-z]I[Dd]$|^Unnamed: \d+$")


@settings.register
@dataclasses.dataclass(frozen=True)
class Column(settings.Component):
    """Numbers stay as they are, dates become seconds since 1970, and classes become their place in `classes`."""

    name: str | int
    kind: Kind
    dtype: str = "float64"
    """As pandas names it."""
    classes: tuple[Any, ...] = dataclasses.field(default=(), repr=False)
    bounds: tuple[float, float] = (0.0, 0.0)
    step: float = 0.0
    """Every value is a multiple of this; 0 if they have no such grid."""
    date_format: str = ""
    """Of dates that are held as text."""

    @classmethod
    def of(cls, cells: pd.Series, kind: Kind | None = None, may_be_id: bool = True) -> "Column":
        """Of the `kind` that is given, or else the one that the cells show."""
        name: Any = int(cells.name) if isinstance(cells.name, int | np.integer) else str(cells.name)
        if kind == "ignored" or not all(map(pd.api.types.is_hashable, cells.dropna()[:100])) or _known(cells).empty:
            return cls(name, "ignored")
        known = _known(cells)
        dtype = "date" if pd.api.types.infer_dtype(known) == "date" else str(known.dtype)
        date_format = _date_format(known) if kind in (None, "date") else ""
        kind = kind or ("date" if date_format or dtype == "date" else _kind(known, may_be_id))
        if kind in ("category", "ordered"):
            is_pandas = isinstance(known.dtype, pd.CategoricalDtype)
            labels = known.cat.categories if is_pandas else known.drop_duplicates()
            labels = [False, True] if known.dtype.kind == "b" else labels
            classes = list(dict.fromkeys(map(_plain, labels)))
            classes = classes if is_pandas else sorted(classes, key=lambda one: (isinstance(one, str), one))
            return cls(name, kind, dtype, tuple(classes), (0.0, len(classes) - 1.0), 1.0)
        if kind == "ignored":
            return cls(name, kind)
        column = cls(name, kind, dtype, date_format=date_format)
        values = np.unique(column.encode(known))
        if np.isinf(values).any():
            raise ValueError(f"The column {name!r} holds infinity. Remove those rows, or make those cells gaps.")
        steps = (86400, 3600, 60, 1) if kind == "date" else [float(f"1e-{n}") for n in range(_MOST_DECIMALS + 1)]
        step = next((step for step in steps if _on_grid(values, step, known.dtype)), 0)
        return dataclasses.replace(column, bounds=(float(values[0]), float(values[-1])), step=float(step))

    @property
    def is_plain(self) -> bool:
        """Whether the numbers that stand for its cells are those cells' values."""
        return self.kind == "number" or self.classes == (False, True)

    def encode(self, cells: pd.Series) -> np.ndarray:
        """NaN for a gap, and -1 for a class that this column does not have."""
        cells = cells.reset_index(drop=True)
        known, values = _known(cells), np.full(len(cells), np.nan)
        if self.classes:
            codes, labels = pd.factorize(known)
            # One file may hold as numbers the codes that another holds as text.
            places = {key(label): place for key in (_spelled, _plain) for place, label in enumerate(self.classes)}
            found = [places.get(_plain(label), places.get(_spelled(label), -1)) for label in labels]
            values[known.index] = np.array(found, float)[codes]
            return values
        try:
            values[known.index] = (self._seconds(known) if self.kind == "date" else pd.to_numeric(known)).to_numpy(
                float
            )
        except (ValueError, TypeError) as error:
            raise ValueError(f"The column {self.name!r} must hold {self.kind}s: {str(error).splitlines()[0]}") from None
        return values

    def _seconds(self, known: pd.Series) -> pd.Series:
        if known.dtype.kind == "m":
            return known / _SECOND
        return (
            pd.to_datetime(known, format=self.date_format or None, utc=True).dt.tz_localize(None) - _EPOCH
        ) / _SECOND

    def decode(self, values: np.ndarray) -> pd.Series:
        """The nearest valid cells."""
        values = np.asarray(values, "float64")
        values = np.round(values / self.step) * self.step if self.step else values
        values = np.clip(np.round(values, _MOST_DECIMALS) if self.step else values, *self.bounds)
        if self.classes:
            cells = pd.Series(pd.Categorical.from_codes(values.astype(int), self.classes, self.kind == "ordered"))
            return cells if self.dtype == "category" else cells.astype(object).astype(self.dtype)
        if self.kind == "number":
            return pd.Series(values).astype(self.dtype if self.dtype not in ("category", "object", "str") else float)
        cells = pd.Series(np.round(values * 1e6).astype("int64").astype("timedelta64[us]"))
        if self.dtype.startswith(("timedelta", "duration")):
            return cells.astype(self.dtype)
        cells = cells + _EPOCH
        if self.date_format:
            return cells.dt.strftime(self.date_format).astype(self.dtype)
        if self.dtype == "date":
            return cells.dt.date
        return (cells.dt.tz_localize("UTC") if "," in self.dtype else cells).astype(self.dtype)


def _known(cells: pd.Series) -> pd.Series:
    """Without gaps, and with a type that fits what is left."""
    known = cells.dropna()
    known = known.astype(object) if str(known.dtype).startswith("decimal") else known
    known = known[known != ""] if known.dtype.kind == "O" else known
    if known.dtype != object:
        return known
    return known.astype(float) if pd.api.types.infer_dtype(known) == "decimal" else known.infer_objects()


def _plain(label: Any) -> Any:
    """As a saved config can hold it."""
    label = label.item() if isinstance(label, np.generic) else label
    return label if isinstance(label, str | int | float) else str(label)


def _spelled(label: Any) -> str:
    return str(label).removesuffix(".0") if isinstance(label, float) else str(label)


def as_own(guesses: pd.Series, cells: pd.Series) -> pd.Series:
    """Classes as the objects that stand for them in `cells`, such as intervals or times."""
    own = cells.cat.categories if isinstance(cells.dtype, pd.CategoricalDtype) else cells.dropna().unique()
    originals = {_plain(label): label for label in own}
    return pd.Series([originals.get(guess, guess) for guess in guesses], guesses.index, object)


def _kind(known: pd.Series, may_be_id: bool) -> Kind:
    if isinstance(known.dtype, pd.CategoricalDtype):
        return "ordered" if known.cat.ordered else "category"
    if known.dtype.kind in "mM":
        return "date"
    if known.dtype.kind in "iuf":
        is_key = may_be_id and len(known) >= _FEWEST_TO_TELL and known.is_unique and (known % 1 == 0).all()
        is_dense = is_key and float(known.max()) - float(known.min()) < 1.5 * len(known)
        return "ignored" if is_dense or (is_key and _ID_NAME.search(str(known.name))) else "number"
    if known.dtype.kind == "c":
        raise ValueError(f"The column {known.name!r} must hold real numbers. Convert it first.")
    # Nothing can be learned about a class that occurs once.
    singles = (known.astype(str).value_counts() == 1).sum()
    return "ignored" if len(known) >= _FEWEST_TO_TELL and singles > len(known) / 2 else "category"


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

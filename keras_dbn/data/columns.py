"""One column of a frame: what kind it is, and how its cells become numbers and come back."""

import dataclasses
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from keras_dbn import settings

Kind = Literal["number", "date", "category", "ordered", "ignored"]
KINDS = get_args(Kind)

MOST_DECIMALS = 6
_EPOCH, _SECOND = pd.Timestamp(0).as_unit("us"), pd.Timedelta(seconds=1).as_unit("us")


@settings.component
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
    reason: str = dataclasses.field(default="", compare=False, repr=False)
    """Why it has this kind."""

    @property
    def is_plain(self) -> bool:
        """Whether the numbers that stand for its cells are those cells' values."""
        return self.kind == "number" or self.classes == (False, True)

    def encode(self, cells: pd.Series) -> np.ndarray:
        """NaN for a gap, and -1 for a class that this column does not have."""
        cells = cells.reset_index(drop=True)
        known, values = known_cells(cells), np.full(len(cells), np.nan)
        if self.classes:
            codes, labels = pd.factorize(known)
            # One file may hold as numbers the codes that another holds as text.
            places = {key(label): place for key in (_spelled, plain_label) for place, label in enumerate(self.classes)}
            found = [places.get(plain_label(label), places.get(_spelled(label), -1)) for label in labels]
            values[known.index] = np.array(found, float)[codes]
            return values
        try:
            numbers = self._seconds(known) if self.kind == "date" else pd.to_numeric(known)
            values[known.index] = numbers.to_numpy(float)
        except (ValueError, TypeError) as error:
            raise ValueError(f"The column {self.name!r} must hold {self.kind}s: {str(error).splitlines()[0]}") from None
        return values

    def _seconds(self, known: pd.Series) -> pd.Series:
        if known.dtype.kind == "m":
            return known / _SECOND
        dates = pd.to_datetime(known, format=self.date_format or None, utc=True)
        return (dates.dt.tz_localize(None) - _EPOCH) / _SECOND

    def widened(self, low: float, high: float) -> "Column":
        """With `bounds` that also take in these values, which may have been rounded to float32."""
        ends = np.round(np.array([low, high]) / self.step) * self.step if self.step else np.array([low, high])
        is_beyond = np.array([-1, 1]) * (ends - self.bounds) > 1e-6 * np.abs(ends)
        return dataclasses.replace(self, bounds=tuple(np.where(is_beyond, ends, self.bounds).tolist()))

    def decode(self, values: np.ndarray) -> pd.Series:
        """The nearest valid cells."""
        values = np.asarray(values, "float64")
        values = np.round(values / self.step) * self.step if self.step else values
        values = np.clip(np.round(values, MOST_DECIMALS) if self.step else values, *self.bounds)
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


def known_cells(cells: pd.Series) -> pd.Series:
    """The cells that are not gaps, in a type that fits them."""
    known = cells.dropna()
    known = known.astype(object) if str(known.dtype).startswith("decimal") else known
    known = known[known != ""] if known.dtype.kind == "O" else known
    if known.dtype != object:
        return known
    return known.astype(float) if pd.api.types.infer_dtype(known) == "decimal" else known.infer_objects()


def plain_label(label: Any) -> Any:
    """A class's label as a string or a number, which a saved config can hold."""
    label = label.item() if isinstance(label, np.generic) else label
    return label if isinstance(label, str | int | float) else str(label)


def _spelled(label: Any) -> str:
    return str(label).removesuffix(".0") if isinstance(label, float) else str(label)


def as_own(guesses: pd.Series, cells: pd.Series) -> pd.Series:
    """Classes as the objects that stand for them in `cells`, such as intervals or times."""
    own = cells.cat.categories if isinstance(cells.dtype, pd.CategoricalDtype) else cells.dropna().unique()
    originals = {plain_label(label): label for label in own}
    return pd.Series([originals.get(guess, guess) for guess in guesses], guesses.index, object)

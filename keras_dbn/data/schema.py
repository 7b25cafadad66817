"""A frame's columns, and the way from a pandas or Polars frame to numbers and back."""

import dataclasses
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from keras_dbn import settings
from keras_dbn.data.columns import KINDS, Column, Kind, as_own


def is_frame(x: Any) -> bool:
    return isinstance(x, pd.DataFrame) or _is_polars(x)


def _is_polars(x: Any) -> bool:
    return type(x).__module__.startswith("polars.") and type(x).__name__ == "DataFrame"


def as_pandas(frame: Any) -> pd.DataFrame:
    frame = frame.to_pandas(date_as_object=True) if _is_polars(frame) else frame
    if repeated := list(frame.columns[frame.columns.duplicated()].unique()):
        raise ValueError(f"The frame has several columns named {repeated}. Give each a name of its own.")
    return frame


def matched(wanted: list[Any], names: list[Any], labels: list[Any], owner: str) -> list[Any]:
    """For each of the `wanted` among the column `names`, its counterpart among another frame's `labels`.

    2020 matches "2020". Columns are matched by position only if one side has pandas's default names, 0, 1, 2 and so on.
    """
    found = {str(label): label for label in labels}
    if not (absent := [name for name in wanted if str(name) not in found]):
        exact = set(labels)
        return [name if name in exact else found[str(name)] for name in wanted]
    if len(labels) == len(names) and list(range(len(names))) in (labels, names):
        return list(map(dict(zip(names, labels, strict=True)).get, wanted))
    raise ValueError(f"{owner} lacks the columns {absent}. It has {labels[:20]}.")


def check_kinds(kinds: Mapping[Any, Kind]) -> dict[Any, Kind]:
    is_pairs = isinstance(kinds, list) and all(isinstance(pair, list) for pair in kinds)  # as a config holds them
    if not (is_pairs or isinstance(kinds, Mapping)) or not all(kind in KINDS for kind in dict(kinds).values()):
        raise ValueError(f"`columns` must map column names to any of {KINDS}. Received: columns={kinds!r}")
    return dict(kinds)


@settings.component
class Schema(settings.Component):
    """The columns of the frame that a model first learned from."""

    columns: tuple[Column, ...]
    polars: bool = False

    @classmethod
    def of_numbers(cls, given: Any) -> "Schema":
        """A schema that reads every column as a number, for a frame that is given to a model of arrays."""
        return cls(tuple(Column(name, "number", bounds=(-np.inf, np.inf)) for name in given.columns), _is_polars(given))

    def of_stream(self) -> "Schema":
        """The schema of a whole stream, given that this is its first batch's."""
        for one in self.columns:
            if one.kind == "ignored" or (one.classes and not one.is_plain and one.dtype != "category"):
                raise ValueError(
                    f"One batch cannot show what the column {one.name!r} holds. Drop it, give it a pandas "
                    "`CategoricalDtype` with all its classes, or first call `fit` with a frame of typical rows."
                )
        unbounded = {"bounds": (-sys.float_info.max, sys.float_info.max), "step": 0.0}
        columns = (one if one.classes else dataclasses.replace(one, **unbounded) for one in self.columns)  # type: ignore[arg-type]
        return dataclasses.replace(self, columns=tuple(columns))

    @property
    def used(self) -> tuple[Column, ...]:
        """Those that the model reads, in the order of its features."""
        return tuple(column for column in self.columns if column.kind != "ignored")

    @property
    def names(self) -> list[Any]:
        return [column.name for column in self.used]

    @property
    def is_plain(self) -> bool:
        """Whether the frame holds only numbers and flags, as an array could."""
        return all(column.is_plain for column in self.used)

    def labels_in(self, frame: Any) -> list[Any]:
        """The frame's own labels for the used columns."""
        return matched(self.names, [column.name for column in self.columns], list(frame.columns), "The frame")

    def widened(self, lows: np.ndarray, highs: np.ndarray) -> "Schema":
        """With bounds that also take in this range of each feature."""
        wider = {one.name: one.widened(*ends) for one, *ends in zip(self.used, lows, highs, strict=True)}
        return dataclasses.replace(self, columns=tuple(wider.get(one.name, one) for one in self.columns))

    def encode(self, given: Any, unseen: float = np.nan) -> np.ndarray:
        """A feature for each used column. A gap is NaN, and a class that training did not see is `unseen`."""
        frame = as_pandas(given)
        x = np.empty((len(frame), len(self.used)), order="F")
        for values, column, label in zip(x.T, self.used, self.labels_in(frame), strict=True):
            values[:] = column.encode(frame[label])
            if column.classes and np.isnan(unseen) and (new := values < 0).any():
                warning = "The column %r has classes that are new, such as %s. They count as gaps."
                settings.log.warning(warning, label, list(frame[label][new].unique()[:5]))
                values[new] = unseen
        return x

    def decode(self, x: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame({column.name: column.decode(values) for column, values in zip(self.used, x.T, strict=True)})

    def as_given(self, frame: pd.DataFrame, like: Any = None) -> Any:
        """In the library and with the index of the frame `like`; without one, in the library of the training frame."""
        if _is_polars(like) if is_frame(like) else self.polars:
            import polars

            return polars.from_pandas(frame.rename(columns=str))
        return frame.set_axis(like.index) if is_frame(like) else frame

    def filled(self, given: Any, x: np.ndarray, known: np.ndarray) -> Any:
        """A copy of the frame in which the cells that are not `known` come from `x`."""
        guesses, frame = self.decode(x), as_pandas(given).copy()
        for label, name, keep in zip(self.labels_in(frame), guesses, known.T, strict=True):
            if not keep.all():
                frame[label] = _merged(frame[label], guesses[name], keep)
                given = _merged_in_polars(given, frame[label], keep) if _is_polars(given) else given
        return given if _is_polars(given) else frame


def _merged(cells: pd.Series, guesses: pd.Series, keep: np.ndarray) -> pd.Series:
    """In the type of `cells`, if that can hold the guesses."""
    new, merged = guesses[~keep].astype(object), cells.astype(object).to_numpy(copy=True)
    new = as_own(new, cells) if cells.dtype.kind == "O" else new
    merged[~keep] = new
    found, dtype = pd.Series(merged, cells.index, object), cells.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        added = [one for one in new.unique() if one not in dtype.categories]
        return found.astype(cells.cat.add_categories(added).dtype)
    is_new_text = dtype.kind != "O" and pd.api.types.infer_dtype(new) == "string"
    fits = not (is_new_text or cells.isna().all() or (dtype.kind in "iu" and (new % 1 != 0).any()))
    return found.astype(dtype) if fits else found.infer_objects()


def _merged_in_polars(frame: Any, cells: pd.Series, keep: np.ndarray) -> Any:
    """Known cells come from Polars itself, since large integers beside gaps would not survive pandas."""
    import polars

    old, gaps = frame[cells.name], np.flatnonzero(~keep)
    if old.null_count() == len(old):
        return frame.with_columns(polars.Series(old.name, cells.tolist()))
    guesses = polars.Series(cells.iloc[gaps].tolist(), strict=False).cast(old.dtype)
    order = np.arange(len(old))
    order[gaps] = len(old) + np.arange(len(gaps))
    return frame.with_columns(polars.concat([old, guesses]).gather(order))

"""How the user's data maps to a model's flat rows, and back."""

import dataclasses
from typing import Any

import numpy as np

# Beyond this size, and this many spreads from zero, float32 would lose the differences between values.
_DISTANT = 1e4
_PEEKED_ROWS = 1000


@dataclasses.dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    """Of one row."""
    columns: tuple[str, ...] | None = None
    """A frame's column names, in the model's order."""
    origin: np.ndarray | None = None
    """Subtracted from each row before it is rounded to the model's type."""

    def arranged(self, x: Any) -> Any:
        """A frame's columns in the model's order. Anything else as it is."""
        names = self.columns and column_names(x)
        if not self.columns or names is None or names == self.columns:
            return x
        if absent := [name for name in self.columns if name not in names]:
            raise ValueError(f"The frame lacks the columns {absent}, which the model was trained with.")
        return x[list(self.columns)]

    def arranged_if_alike(self, y: Any) -> Any:
        """For targets and masks, which may be frames of other columns, such as labels."""
        return self.arranged(y) if self.columns and set(self.columns) <= set(getattr(y, "columns", ())) else y

    def restore(self, rows: np.ndarray) -> np.ndarray:
        """Flat rows, with any leading axes, in the data's shape and range."""
        rows = rows if self.origin is None else rows + self.origin.astype("float64")
        return rows.reshape(*rows.shape[:-1], *self.shape)


def column_names(x: Any) -> tuple[str, ...] | None:
    """None unless `x` is a frame whose columns all have names."""
    names = tuple(getattr(x, "columns", ()))
    if not names or not all(isinstance(name, str) for name in names):
        return None
    if len(set(names)) < len(names):
        repeated = sorted({name for name in names if names.count(name) > 1})
        raise ValueError(f"The frame has several columns named {repeated}. Give each a name of its own.")
    return names


def find_origin(x: Any, dtype: str, observed: np.ndarray | None = None) -> np.ndarray | None:
    """A typical value for each feature, such as a timestamp, that rounding to `dtype` would flatten; else 0."""
    if not isinstance(x, np.ndarray) or np.can_cast(x.dtype, dtype):
        return None
    peeked = slice(None, None, -(-len(x) // _PEEKED_ROWS))
    rows = np.where(True if observed is None else observed[peeked], x[peeked], np.nan).reshape(-1, x[0].size)
    if not (np.abs(rows) > _DISTANT).any():
        return None
    known = np.ma.masked_invalid(rows)
    middle = np.ma.median(known, axis=0)
    size, spread = np.abs(middle.filled(0)), np.ma.median(abs(known - middle), axis=0).filled(0)
    distant = (size > _DISTANT * np.maximum(spread, 1)) & (spread > 1e-13 * size) & (size < np.finfo(dtype).max)
    return np.where(distant, middle.filled(0), 0).astype(dtype) if distant.any() else None

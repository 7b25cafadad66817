"""How the user's data maps to a model's flat rows, and back."""

import dataclasses
from typing import Any

import numpy as np

from keras_dbn.data.schema import Schema, is_frame

# Beyond this size, and this many spreads from zero, float32 would lose the differences between values.
_DISTANT = 1e4
_PEEKED_ROWS = 1000


@dataclasses.dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    """Of one row."""
    schema: Schema | None = None
    """Of the frame that the rows came from."""
    origin: np.ndarray | None = None
    """Subtracted from each row before it is rounded to the model's type."""
    only_stored: bool = False
    """Whether a sparse matrix has gaps, not zeros, where it stores nothing."""

    def arranged(self, x: Any) -> Any:
        """A frame as numbers, in the model's order. Anything else as it is."""
        return self.schema.encode(x) if self.schema and is_frame(x) else x

    def arranged_if_alike(self, y: Any) -> Any:
        """For targets, which may be frames of other columns, such as labels."""
        return self.arranged(y) if self.schema and set(self.schema.names) <= set(getattr(y, "columns", ())) else y

    def for_user(self, rows: np.ndarray, like: Any = None) -> Any:
        """Flat rows as a frame of valid cells, if the model learned from a frame; otherwise as `restore` gives them."""
        rows = self.restore(rows)
        return self.schema.as_given(self.schema.decode(rows), like) if self.schema else rows

    def restore(self, rows: np.ndarray) -> np.ndarray:
        """Flat rows, with any leading axes, in the data's shape and range."""
        rows = rows if self.origin is None else rows + self.origin.astype("float64")
        return rows.reshape(*rows.shape[:-1], *self.shape)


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

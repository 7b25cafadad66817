"""The input adapter: how the user's data maps to a model's flat rows, and back."""

import dataclasses
import math
from typing import Any

import numpy as np

from keras_dbn.data.schema import Schema, is_frame

# Beyond this size, and this many standard deviations from zero, float32 would lose the differences between values.
_DISTANT = 1e4
_PEEKED_ROWS = 1000


@dataclasses.dataclass(slots=True)
class Adapter:
    """All that reading needs to know of a model's input. Inside the package, rows are flat and NaN marks a gap."""

    shape: tuple[int, ...] = ()
    """Of one row; empty while the model has no weights."""
    schema: Schema | None = None
    """Of the frame that the rows came from."""
    origin: np.ndarray | None = None
    """Subtracted from each row before it is rounded to the model's type."""
    absent: float = 0.0
    """What a sparse matrix means where it stores nothing: 0, or NaN for a gap."""

    @property
    def only_stored(self) -> bool:
        return math.isnan(self.absent)

    def names(self, features: np.ndarray) -> list[Any]:
        """What the user calls the first few of these features."""
        return [self.schema.names[feature] if self.schema else int(feature) for feature in features[:10]]

    def arranged(self, x: Any) -> Any:
        """A frame as numbers, in the model's order. Anything else as it is."""
        return self.schema.encode(x) if self.schema and is_frame(x) else x

    def arranged_if_alike(self, y: Any) -> Any:
        """For targets, which may be frames of other columns, such as labels."""
        is_alike = self.schema and {*map(str, self.schema.names)} <= {*map(str, getattr(y, "columns", ()))}
        return self.arranged(y) if is_alike else y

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
    size, deviation = np.abs(middle.filled(0)), np.ma.median(abs(known - middle), axis=0).filled(0)
    distant = (size > _DISTANT * np.maximum(deviation, 1)) & (deviation > 1e-13 * size) & (size < np.finfo(dtype).max)
    return np.where(distant, middle.filled(0), 0).astype(dtype) if distant.any() else None

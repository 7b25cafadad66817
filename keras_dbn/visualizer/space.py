"""The space that pictures lie in: the model's scaling of its input, and how the data fills it."""

import functools
import math

import keras
import numpy as np

from keras_dbn.backend import to_numpy
from keras_dbn.data import Rows, checks, principal_axes
from keras_dbn.models import Level

_AXIS_ROWS, _FEWEST_AXES = 1000, 100


class Space:
    """The space of inputs to the layer `first`, in which `rows` are typical. Arrays are flat, of `width` values."""

    def __init__(self, first: keras.Layer, rows: Rows | None, width: int) -> None:
        self._first, self._rows, self._width = first, rows, width

    def scaling(self) -> tuple[np.ndarray, np.ndarray]:
        """Offset and scale of the space in which lengths are measured: standardised, if the model does so."""
        first = self._first
        if isinstance(first, Level) and first.visible.one_unit_per_feature and first.visible.has_parameter("scale"):
            offset, scale = (first.level_weights().read(name).astype("float32") for name in ("offset", "scale"))
            return self.with_origin(offset).astype("float32"), scale
        return np.zeros(self._width, "float32"), np.ones(self._width, "float32")

    def with_origin(self, x: np.ndarray) -> np.ndarray:
        """Flat rows as a level gives them, in the data's own range."""
        origin = self._first.level_weights().origin()
        return x if origin is None or not (origin := to_numpy(origin)).any() else x + origin.astype("float64")

    def data(self, purpose: str) -> Rows:
        if self._rows is None or self._rows.endless:
            raise ValueError(f"{purpose} needs `data` with an end. Pass it to `FeatureVisualizer`.")
        takes_gaps = bool(getattr(self._first, "schema", None))
        return self._rows.checked(lambda chunk: checks.finite_range(chunk.x, takes_gaps))

    @functools.cached_property
    def extent(self) -> tuple[float, bool]:
        """The mean length of a row, and whether rows have negative values."""
        (offset, scale), first = self.scaling(), self._first
        if self._rows is None:
            standardized = bool(offset.any()) and isinstance(first, Level) and first.input_units.bounds is None
            return math.sqrt(self._width) / (1 if standardized else 3), standardized
        chunks = (np.nan_to_num((chunk.x - offset) / scale) for chunk in self.data("The default `norm`").chunks())
        lengths, lows = zip(*((np.sqrt(np.einsum("nf,nf->n", x, x)), x.min()) for x in chunks), strict=True)
        return float(np.concatenate(lengths).mean()), min(lows) < 0

    @functools.cached_property
    def axes(self) -> tuple[np.ndarray, np.ndarray]:
        """The data's standard deviations along its principal axes, largest first, and their directions."""
        x = self.data("`along_data`").gathered(_AXIS_ROWS).table.x / self.scaling()[1]  # type: ignore[union-attr]
        axes, stds = principal_axes(np.nan_to_num(x - np.nanmean(x, axis=0)), min(x.shape))
        return stds, axes.T

    def has_axes(self) -> bool:
        """Whether there are rows enough for a picture to survive `axes`."""
        if self._rows is None or self._rows.endless:
            return False
        return len(self.axes[0]) >= min(self._width, _FEWEST_AXES) and bool(self.axes[0].any())

"""Checks on data, and their messages."""

import math
from typing import Any

import numpy as np
import scipy.sparse
from keras import ops

from keras_dbn.backend import backend
from keras_dbn.data.schema import as_pandas, is_frame

_PEEKED_ROWS = 1000


def as_array(x: Any, name: str = "x") -> Any:
    """A numeric array or CSR matrix with the values of `x`. Arrays and memory maps are not copied."""
    if type(x) is np.ndarray and x.dtype.kind in "biuf":
        return x
    if scipy.sparse.issparse(x):
        x = x.tocsr(copy=not getattr(x, "has_canonical_format", True))
        x.sum_duplicates()
    elif is_frame(x):
        x = as_pandas(x)
        text = [str(column) for column, dtype in x.dtypes.items() if dtype.kind not in "biuf"]
        if text:
            raise ValueError(f"`{name}` has columns that are not numbers: {text}. Fit a new model on this frame.")
        x = x.to_numpy(dtype="float64", na_value=np.nan)
    elif np.ma.isMaskedArray(x):
        x = np.ma.filled(x.astype("float64"), np.nan)
    elif ops.is_tensor(x):
        x = backend.to_numpy(x)
    elif not isinstance(x, np.memmap):
        try:
            x = np.asarray(x)
            x = x.astype("float64") if x.dtype == object else x
        except (TypeError, ValueError) as error:
            raise ValueError(f"`{name}` must be numbers, in rows of one shape: {error}") from None
    if not np.can_cast(x.dtype, np.longdouble):
        raise ValueError(f"`{name}` must hold real numbers. Received: dtype={x.dtype}. Convert it first.")
    return x


def check_has_rows(shape: tuple[int, ...], name: str = "x") -> None:
    if 0 in shape:
        raise ValueError(f"`{name}` is empty: its shape is {shape}. Pass at least one row and one feature.")
    if len(shape) < 2:
        advice = "Use `x[None]` for a single row, or `x[:, None]` for a single feature."
        raise ValueError(f"`{name}` needs a batch axis and at least one more. Received: shape {shape}. {advice}")


def check_width(shape: tuple[int | None, ...], expected: tuple[int, ...], owner: str) -> None:
    """Flat rows may stand for images, but not rows with the same axes in another order."""
    if shape == expected:
        return
    sizes = [[size for size in row if size != 1] for row in (shape, expected)]
    reordered = min(map(len, sizes)) > 1 and sizes[0] != sizes[1]
    if None in shape or math.prod(sizes[0]) != math.prod(expected) or reordered:  # type: ignore[arg-type]
        raise ValueError(
            f"`{owner}` takes rows of shape {expected}, which is {math.prod(expected)} features. "
            f"Received: rows of shape {shape}. Reshape the data, or make a new model for it."
        )


def finite_range(x: np.ndarray, has_gaps: bool = False) -> tuple[float, float]:
    """The smallest and largest value, which must be finite. NaN is passed over if `has_gaps`."""
    smallest, largest = (np.fmin, np.fmax) if has_gaps else (np.minimum, np.maximum)
    low, high = float(smallest.reduce(x, axis=None)), float(largest.reduce(x, axis=None))
    if math.isinf(low) or math.isinf(high):
        raise ValueError(
            f"The data holds infinity, or a number too large for {x.dtype}, in feature "
            f"{np.isinf(x).any(0).argmax()}. Remove those rows or clip the values."
        )
    if math.isnan(low) and not has_gaps:
        raise ValueError(
            f"The data holds NaN in feature {np.isnan(x).any(0).argmax()}. Remove those rows or fill them "
            'in. To train on what is there, pass `observed="nan"` to `fit`.'
        )
    return low, high


def check_not_labels(x: Any, y: Any) -> None:
    """Raises if targets are one-hot rows that have nothing to do with `x`."""
    x, y = (rows[:_PEEKED_ROWS] for rows in (x, y))
    x, y = (np.reshape(r.toarray() if scipy.sparse.issparse(r) else r, (r.shape[0], -1)) for r in (x, y))
    is_one_hot = y.shape[1] > 1 and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all()
    if is_one_hot and np.mean(x.argmax(axis=1) == y.argmax(axis=1)) < 0.5 + 0.5 / y.shape[1]:
        raise ValueError(
            f"`y` looks like one-hot labels of {y.shape[1]} classes. It is as wide as `x`, so it would be taken "
            "for the target of the reconstruction. Leave it out: these models learn without labels."
        )


def as_weights(weight: Any, count: int) -> np.ndarray:
    weight = np.asarray(as_array(weight, "sample_weight"), "float64")
    if weight.shape not in [(count,), (count, 1)] or not (np.isfinite(weight) & (weight >= 0)).all():
        raise ValueError(
            f"`sample_weight` must hold one finite, non-negative number for each of the {count} rows. "
            f"Received: shape {weight.shape}, smallest value {weight.min(initial=np.inf):g}."
        )
    return weight.reshape(count)


def as_mask(observed: Any, shape: tuple[int, ...]) -> np.ndarray:
    """`observed` as booleans of the data's shape, from a mask for all entries or for one row."""
    mask = as_array(observed, "observed")
    mask = mask.toarray() if scipy.sparse.issparse(mask) else mask
    if mask.dtype != bool and not np.isin(mask, (0, 1)).all():
        raise ValueError("`observed` must be True or 1 where a value is known, and False or 0 elsewhere.")
    try:
        return np.broadcast_to(mask.astype(bool, copy=False), shape)
    except ValueError:
        raise ValueError(f"`observed` must broadcast to the data's shape {shape}. Received: {mask.shape}") from None

"""From what a source holds to training and test rows."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from keras_dbn.data import checks

MOST_VALUES = 2**31
_TEST_SHARE = 0.15


@dataclasses.dataclass(frozen=True)
class Data:
    """Training and test rows as float32 or frames, with any labels. Images were divided by `divisor`."""

    x_train: Any
    x_test: Any
    y_train: np.ndarray | None = None
    y_test: np.ndarray | None = None
    divisor: float = 1.0
    train_rows: np.ndarray | None = None
    """Each training row's number in the source or, for a folder, its file name."""
    test_rows: np.ndarray | None = None


class Split(NamedTuple):
    x: Any
    labels: np.ndarray | None = None
    names: np.ndarray | None = None


def check_size(shape: tuple[int, ...], source: str) -> None:
    if math.prod(shape) > MOST_VALUES:
        limit = f"more than the {MOST_VALUES:,} values that `load` takes"
        raise ValueError(f"{source} has the shape {shape}, which is {limit}. Give `fit` a memory map or a dataset.")


def _test_and_training_rows(count: int) -> list[np.ndarray]:
    if count < 3:
        raise ValueError(f"The data has {count} rows, too few to hold some out. Pass at least 3.")
    return np.split(np.random.default_rng(0).permutation(count), [max(1, round(count * _TEST_SHARE))])


def from_table(frame: pd.DataFrame) -> Data:
    if all(dtype.kind in "biuf" for dtype in frame.dtypes) and not frame.isna().any(axis=None):
        return as_data(Split(frame), None)
    test, train = _test_and_training_rows(len(frame))
    return Data(frame.iloc[train], frame.iloc[test], train_rows=train, test_rows=test)


def as_data(train: Split, test: Split | None, divisor: float | None = None) -> Data:
    """Holds out rows at random if there is no `test`. By default, images are divided by their largest value."""
    train, (low, high) = _checked(train, "the data")
    if divisor is None:
        divisor = high if low >= 0 and high > 1 and (train.x.ndim > 2 or high == 255) else 1.0
    if test is None:
        sides = _test_and_training_rows(len(train.x))
        test, train = (Split(*(None if one is None else one[rows] for one in train)) for rows in sides)
    test = _checked(test, "x_test")[0]
    checks.check_width(test.x.shape[1:], train.x.shape[1:], "x_train")
    x, x_test = (split.x.reshape(-1, *train.x.shape[1:]) for split in (train, test))
    x /= divisor
    return Data(x, x_test / divisor, train.labels, test.labels, divisor, train.names, test.names)


def _checked(split: Split, name: str) -> tuple[Split, tuple[float, float]]:
    x = np.array(checks.as_array(split.x, name), "float32")
    checks.check_has_rows(x.shape, name)
    names = np.arange(len(x)) if split.names is None else split.names
    return Split(x, _class_labels(split.labels, len(x)), names), checks.finite_range(x.reshape(len(x), -1))


def _class_labels(y: np.ndarray | None, count: int) -> np.ndarray | None:
    if y is None:
        return None
    if y.shape[:1] != (count,):
        raise ValueError(f"There are {count} rows, but the labels have shape {y.shape}. Give one for each row.")
    return y.reshape(count) if y.size == count else y.reshape(count, -1).argmax(axis=1)

"""Reads .npy and .npz files."""

import contextlib
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from keras_dbn.datasets.splits import Data, Split, as_data, check_size
from keras_dbn.settings import log


def _keys(split: str, kinds: tuple[str, ...]) -> list[str]:
    return [joint.join(pair) for kind in kinds for pair in [(kind, split), (split, kind)] for joint in ("_", "")]


_FEATURES, _LABELS = ("x", "images", "data"), ("y", "labels", "target")
_ROLES = [[*_keys("train", _FEATURES), "train", *_FEATURES], [*_keys("train", _LABELS), *_LABELS]]
_ROLES += [[*_keys("test", _FEATURES), "test"], _keys("test", _LABELS)]


def read_arrays(path: Path) -> Data:
    name = repr(str(path))
    with _reading(name):
        shapes = _shapes(path)
    stored = {key.lower(): key for key in shapes}
    chosen = [next((stored[key] for key in role if key in stored), None) for role in _ROLES]
    others = [key for key, shape in shapes.items() if len(shape) > 1 and key not in chosen]
    if chosen[0] is None:
        if len(others) != 1:
            raise ValueError(f"{name} holds the arrays {list(shapes)}. Name the training rows `x_train` or `x`.")
        chosen[0] = others.pop()
    if others:
        log.warning("%s also holds %s, which will not be used.", name, others)
    for key in filter(None, chosen):
        check_size(shapes[key], name)
    with _reading(name), path.open("rb") as file:
        loaded = np.load(file, allow_pickle=False)
        arrays = {"x": loaded} if isinstance(loaded, np.ndarray) else loaded
        x, y, x_test, y_test = (None if key is None else arrays[key] for key in chosen)
    assert x is not None
    return as_data(Split(x, y), None if x_test is None else Split(x_test, y_test))


def _shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """From the headers alone, so that a size can be refused before any memory is taken."""
    if not zipfile.is_zipfile(path):
        with path.open("rb") as file:
            return {"x": _shape(file)}
    with zipfile.ZipFile(path) as archive:
        return {name.removesuffix(".npy"): _shape(archive.open(name)) for name in archive.namelist()}


def _shape(file: Any) -> tuple[int, ...]:
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    return read_header(file)[0]


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"Cannot read {name} as an .npy or .npz file of plain arrays ({type(error).__name__}). "
            "Pickled objects are never loaded. Write the data with `numpy.save(path, x)`."
        ) from error

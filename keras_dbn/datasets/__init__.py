"""Loads data from a name, a file or a folder, ready to train on."""

import os
from pathlib import Path

from keras_dbn import settings
from keras_dbn.datasets.arrays import read_arrays
from keras_dbn.datasets.images import read_folder
from keras_dbn.datasets.named import fetch
from keras_dbn.datasets.patches import whitened_patches
from keras_dbn.datasets.sequences import read_fasta, sequence_weights
from keras_dbn.datasets.splits import Data, Split, as_data, from_table
from keras_dbn.datasets.tables import SUFFIXES, read_table

__all__ = ["Data", "load", "read_fasta", "read_table", "sequence_weights", "whitened_patches"]


def load(source: str | os.PathLike[str] = "digits", image_size: int | None = 32) -> Data:
    """Loads `source`, and holds out 15% at random unless it has a test split. Never unpickles.

    Args:
        source: "digits" for scikit-learn's bundled 8x8 set; an .npy file; an .npz file with one array, or
            with `x_train` or `x` and optionally `x_test` and labels; a table, as `read_table` reads it, which
            gives frames unless it is all numbers with no gaps; a folder of images, labelled by its
            subfolders, which may lie in `train` and `test`; or a TensorFlow Datasets name.
        image_size: A folder's images, and a named set's if their sizes differ, are shrunk
            until their longer side is at most this. None is 128, or 64 or 32 if that many images would pass 1 GiB.
    """
    path = Path(source).expanduser()
    if image_size is not None:
        settings.check_count("image_size", image_size)
    if path.is_dir():
        return read_folder(path, image_size)
    if path.is_file() and path.name.lower().removesuffix(".gz").endswith(SUFFIXES):
        return from_table(read_table(path))
    if path.is_file():
        return read_arrays(path)
    if source == "digits":
        from sklearn.datasets import load_digits

        digits = load_digits()
        return as_data(Split(digits.images, digits.target), None)
    if not isinstance(source, str) or path.suffix[1:].isalpha() or source.startswith((".", "/", "~")):
        raise FileNotFoundError(f"There is no file or folder {os.fspath(source)!r}. Check the path.")
    return fetch(source, image_size)

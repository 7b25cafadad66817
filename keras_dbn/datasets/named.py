"""Data sets by their TensorFlow Datasets name."""

from typing import Any

import keras
import numpy as np
from PIL import Image

from keras_dbn.backend import backend
from keras_dbn.datasets import images
from keras_dbn.datasets.splits import Data, Split, as_data, check_size


def fetch(name: str, image_size: int | None) -> Data:
    try:
        backend.keep_tensorflow_off_the_gpu()
        import tensorflow_datasets as tfds

        splits, info = tfds.load(name, with_info=True)
    except Exception as error:  # the library raises many unrelated types
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
        raise OSError(
            f"{name!r} is not a file or folder, and TensorFlow Datasets could not fetch it ({reason}). "
            "To work offline, pass a local .npy or .npz file or a folder of images, as in `--data mnist.npz`."
        ) from error
    keys, label = _keys(name, info)
    shape = info.features[keys[0]].shape
    has_sizes, side = None in shape, image_size or images.affordable_size(info.splits.total_num_examples)

    def read(split: str) -> tuple[list[Any], np.ndarray | None]:
        check_size((info.splits[split].num_examples, *(size or side for size in shape)), repr(name))
        wanted = splits[split].map(lambda row: {key: row[key] for key in (*keys, label) if key})
        rows, labels = [], []
        for batch in wanted.batch(1 if has_sizes else 1024).as_numpy_iterator():
            x = batch[keys[0]] if shape else np.stack([batch[key] for key in keys], axis=1)
            rows.append(_shrunk(x[0], side) if has_sizes else x)
            labels.append(batch.get(label))
        return rows, np.concatenate(labels) if label else None

    first = "train" if "train" in splits else max(splits, key=lambda split: info.splits[split].num_examples)
    rows, labels = read(first)
    # A test split often has its labels withheld, as -1.
    others = (read(split) for split in ("test", "validation") if split in splits and split != first)
    held_out = next((other for other in others if _is_labelled(other[1]) or not _is_labelled(labels)), None)
    x = (images.stacked if has_sizes else np.concatenate)(rows + (held_out[0] if held_out else []))
    count = info.splits[first].num_examples
    train = Split(x[:count], labels if _is_labelled(labels) else None)
    return as_data(train, held_out and Split(x[count:], None if train.labels is None else held_out[1]))


def _keys(name: str, info: Any) -> tuple[list[str], str | None]:
    """The features to use, which are one array or several numbers, and the label."""

    def is_usable(keys: list[Any]) -> bool:
        kinds = [info.features[key] for key in keys if key in info.features]
        if len(kinds) != len(keys) or not all(isinstance(kind.shape, tuple) for kind in kinds):
            return False
        is_image = type(kinds[0]).__name__ == "Image"
        whole = len(kinds) == 1 and kinds[0].shape != () and (is_image or None not in kinds[0].shape)
        numbers = len(kinds) > 1 and all(kind.shape == () for kind in kinds)
        return (whole or numbers) and all(np.dtype(kind.np_dtype).kind in "biuf" for kind in kinds)

    inputs, label = (info.supervised_keys or ("image", "label"))[:2]
    keys = next(filter(is_usable, [keras.tree.flatten(inputs), ["image"], ["features"]]), None)
    if keys is None:
        raise ValueError(f"{name!r} has no image or array of numbers, only {list(info.features)}. Save it as .npy.")
    has_label = isinstance(label, str) and label in info.features and info.features[label].shape == ()
    return keys, label if has_label else None


def _is_labelled(labels: np.ndarray | None) -> bool:
    return labels is not None and not np.all(labels == -1)


def _shrunk(pixels: np.ndarray, image_size: int) -> Image.Image:
    return images.shrunk(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), image_size)

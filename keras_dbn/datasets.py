"""Loads data from a name, a file or a folder, ready to train on."""

import dataclasses
import os
import statistics
import zipfile
from pathlib import Path

import numpy as np

from keras_dbn import parts
from keras_dbn.inputs import checks

__all__ = ["Data", "load", "whitened_patches"]

_IMAGE_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_FEATURE_KEYS, _LABEL_KEYS = ("x_train", "x", "images", "data"), ("y_train", "y", "labels", "target")
_TEST_SHARE = 0.15


@dataclasses.dataclass(frozen=True)
class Data:
    """Training and test rows as float32, with labels if there are any. Images were divided by `divisor`."""

    x_train: np.ndarray
    x_test: np.ndarray
    y_train: np.ndarray | None = None
    y_test: np.ndarray | None = None
    divisor: float = 1.0
    train_rows: np.ndarray | None = None
    """Each training row's number in the source or, for a folder, its file name."""
    test_rows: np.ndarray | None = None


def load(source: str | os.PathLike[str] = "digits", image_size: int = 32) -> Data:
    """Loads `source`, and holds out 15% at random unless it has a test split. Never unpickles.

    Args:
        source: "digits" for scikit-learn's bundled 8x8 set; an .npy file; an .npz file with one array, or
            with `x_train` or `x` and optionally `x_test` and labels; a folder of images, labelled by its
            subfolders; or a TensorFlow Datasets name.
        image_size: Images in a folder are shrunk until their longer side is at most this.
    """
    path = Path(source).expanduser()
    if path.is_dir():
        x, classes, names = _read_images(path, parts.check_count("image_size", image_size))
        return _split(x, classes, divisor=255, names=names)
    if path.is_file():
        return _split(*_read_arrays(path))
    if source == "digits":
        from sklearn.datasets import load_digits

        digits = load_digits()
        return _split(digits.images, digits.target)
    if not isinstance(source, str) or path.suffix[1:].isalpha() or source.startswith((".", "/", "~")):
        raise FileNotFoundError(f"There is no file or folder {os.fspath(source)!r}. Check the path.")
    return _download(source)


def _split(
    x: np.ndarray,
    y: np.ndarray | None,
    x_test: np.ndarray | None = None,
    y_test: np.ndarray | None = None,
    divisor: float | None = None,
    names: np.ndarray | None = None,
) -> Data:
    x = checks.as_array(x, "the data").astype("float32")
    checks.check_has_rows(x.shape, "the data")
    low, high = checks.finite_range(x.reshape(len(x), -1))
    if divisor is None:
        divisor = high if low >= 0 and high > 1 and (x.ndim > 2 or high == 255) else 1.0
    y = _class_labels(y, len(x))
    train, test = np.arange(len(x)), np.arange(0 if x_test is None else len(x_test))
    if x_test is None:
        if len(x) < 3:
            raise ValueError(f"The data has {len(x)} rows, too few to hold some out. Pass at least 3.")
        order = np.random.default_rng(0).permutation(len(x))
        test, train = np.split(order, [max(1, round(len(x) * _TEST_SHARE))])
        x, x_test = x[train], x[test]
        y, y_test = (None, None) if y is None else (y[train], y[test])
    x_test = checks.as_array(x_test, "x_test").astype("float32")
    checks.check_has_rows(x_test.shape, "x_test")
    checks.check_width(x_test.shape[1:], x.shape[1:], "x_train")
    checks.finite_range(x_test.reshape(len(x_test), -1))
    x /= divisor
    origins = (train, test) if names is None else (names[train], names[test])
    return Data(x, x_test.reshape(-1, *x.shape[1:]) / divisor, y, _class_labels(y_test, len(test)), divisor, *origins)


def _class_labels(y: np.ndarray | None, count: int) -> np.ndarray | None:
    if y is None:
        return None
    if y.shape[:1] != (count,):
        raise ValueError(f"There are {count} rows, but the labels have shape {y.shape}. Give one for each row.")
    return y.reshape(count) if y.size == count else y.reshape(count, -1).argmax(axis=1)


def _read_arrays(path: Path) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None, np.ndarray | None]:
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            arrays = {"x": loaded} if isinstance(loaded, np.ndarray) else {k.lower(): v for k, v in loaded.items()}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"Cannot read {str(path)!r} as an .npy or .npz file of plain arrays ({type(error).__name__}). "
            "Pickled objects are never loaded. Write the data with `numpy.save(path, x)`."
        ) from error
    features = [key for key in _FEATURE_KEYS if key in arrays] or [key for key in arrays if np.ndim(arrays[key]) > 1]
    if not features or (len(features) > 1 and features[0] not in _FEATURE_KEYS):
        raise ValueError(f"{str(path)!r} holds the arrays {list(arrays)}. Name the training rows `x_train` or `x`.")
    labels = next((arrays[key] for key in _LABEL_KEYS if key in arrays), None)
    return arrays[features[0]], labels, arrays.get("x_test"), arrays.get("y_test")


def _read_images(folder: Path, image_size: int) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
    """Images of other shapes are cropped about the centre to the commonest one."""
    from PIL import Image, ImageOps

    paths = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in _IMAGE_SUFFIXES
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    if not paths:
        raise ValueError(f"{str(folder)!r} holds no images. Expected files ending in {sorted(_IMAGE_SUFFIXES)}.")
    images = []
    for path in paths:
        try:
            with Image.open(path) as opened:
                image = ImageOps.exif_transpose(opened)
                if image.mode[0] in "IF":  # 16-bit or floating-point grey, which `convert` would clip
                    grey = np.asarray(image) / (1 if image.mode == "F" else 65535)
                    if not 0 <= grey.min() <= grey.max() <= 1:
                        raise ValueError("its values are neither 16-bit integers nor floats in [0, 1]")
                    image = Image.fromarray(np.round(grey * 255).astype("uint8"))
                flat = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise ValueError(f"Cannot read the image {str(path)!r}: {error}. Remove or replace it.") from error
        flat.thumbnail((image_size, image_size))
        images.append(flat.convert("RGB"))
    size = statistics.mode(image.size for image in images)
    x = np.stack([np.asarray(ImageOps.fit(image, size)) for image in images])
    classes = np.array([path.parent.relative_to(folder).as_posix() for path in paths])
    names = np.array([path.relative_to(folder).as_posix() for path in paths])
    return x[..., 0] if (x == x[..., :1]).all() else x, classes if len(set(classes)) > 1 else None, names


def _download(name: str) -> Data:
    try:
        import tensorflow_datasets as tfds

        splits = tfds.as_numpy(tfds.load(name, batch_size=-1))
    except Exception as error:  # the library raises many unrelated types
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
        raise OSError(
            f"{name!r} is not a file or folder, and TensorFlow Datasets could not fetch it ({reason}). "
            "To work offline, pass a local .npy or .npz file or a folder of images, as in `--data mnist.npz`."
        ) from error
    train, test = splits.get("train") or next(iter(splits.values())), splits.get("test", {})
    key = next((key for key in ("image", "features") if isinstance(train.get(key), np.ndarray)), None)
    if key is None:
        raise ValueError(f"{name!r} has no `image` or `features` array, only {list(train)}. Save it as an .npy file.")
    return _split(train[key], train.get("label"), test.get(key), test.get("label"))


def whitened_patches(photos: list[np.ndarray], count: int, size: int = 12, seed: int = 0) -> np.ndarray:
    """Random square patches of grey photographs, whitened (ZCA) to unit variance, as (count, size, size)."""
    rng, each = np.random.default_rng(seed), -(-parts.check_count("count", count, 2) // len(photos))
    patches = []
    for photo in photos:
        windows = np.lib.stride_tricks.sliding_window_view(photo / np.std(photo), (size, size))
        patches.append(windows[rng.integers(windows.shape[0], size=each), rng.integers(windows.shape[1], size=each)])
    x = rng.permutation(np.concatenate(patches))[:count].reshape(count, -1)
    x -= x.mean(axis=1, keepdims=True)
    x -= x.mean(axis=0)
    variances, directions = np.linalg.eigh(x.T @ x / count)
    # The floor keeps the finest detail, which is mostly sensor noise, from being amplified.
    x = x @ (directions / np.sqrt(variances + 0.1 * variances.mean())) @ directions.T
    return (x / x.std()).astype("float32").reshape(count, size, size)

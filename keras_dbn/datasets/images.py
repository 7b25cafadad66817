"""Reads folders of images, and brings images to one shape."""

import os
import statistics
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from PIL.Image import DecompressionBombWarning

from keras_dbn.data import RESIDENT_BYTES
from keras_dbn.datasets.splits import Data, Split, as_data, check_size
from keras_dbn.settings import log

MOST_PIXELS = 2**27
_SUFFIXES = ".avif .bmp .gif .jfif .jpe .jpeg .jpg .pbm .pgm .png .pnm .ppm .tif .tiff .webp"
_HELD_OUT_FOLDERS = ("test", "testing", "validation", "valid", "val")
_BIT_DEPTHS = (8, 10, 12, 14, 16)


def affordable_size(count: int) -> int:
    """The longest side at which this many colour images can stay on the device."""
    return next((size for size in (128, 64) if 12 * count * size**2 <= RESIDENT_BYTES), 32)


def read_folder(folder: Path, image_size: int | None) -> Data:
    files = _files(folder)
    names = [name for name in files if name.suffix.lower() in _SUFFIXES.split()]
    if not names:
        raise ValueError(f"{str(folder)!r} holds no images. Expected files ending in {_SUFFIXES}.")
    groups, depth = _users_split(names)
    used = [name for group in groups for name in group]
    if left_out := sorted({*files} - {*used}):
        example = str(left_out[0])
        log.warning("Left out %d files that are not images or lie in no split, such as %r.", len(left_out), example)
    image_size = image_size or affordable_size(len(used))
    check_size((len(used), image_size, image_size), repr(str(folder)))
    images, is_deep = zip(*(_read(folder / name, image_size) for name in used), strict=True)
    x, deep, divisor = stacked(images), np.array(is_deep), 255.0
    if deep.any():
        # Sensors of 10 to 14 bits write their values unscaled into 16-bit files.
        full = float(next(2**bits - 1 for bits in _BIT_DEPTHS if x[deep].max() < 2**bits))
        divisor = full if deep.all() else divisor
        x[deep] *= divisor / full
    labels = np.array([Path(*name.parts[depth:-1]).as_posix() for name in used])
    paths = np.array([name.as_posix() for name in used])
    sides = [slice(len(groups[0])), slice(len(groups[0]), None)]
    train, test = (Split(x[side], labels[side] if len(set(labels)) > 1 else None, paths[side]) for side in sides)
    return as_data(train, test if len(groups) > 1 else None, divisor)


def _files(folder: Path) -> list[Path]:
    """Relative paths, through linked folders but each folder once, without hidden ones."""
    found, seen = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        is_new = os.path.realpath(parent) not in seen
        seen.add(os.path.realpath(parent))
        folders[:] = sorted(name for name in folders if is_new and not name.startswith("."))
        found += [Path(parent, name).relative_to(folder) for name in files if is_new and not name.startswith(".")]
    return sorted(found)


def _users_split(names: list[Path]) -> tuple[list[list[Path]], int]:
    """Training images and any held-out ones, and how many leading folders name the split."""

    def under(top: str) -> list[Path]:
        return [name for name in names if len(name.parts) > 1 and name.parts[0].lower() == top]

    train, held_out = under("train") + under("training"), next(filter(None, map(under, _HELD_OUT_FOLDERS)), None)
    return ([train, held_out], 1) if train and held_out else ([names], 0)


def _read(path: Path, image_size: int) -> tuple[Image.Image, bool]:
    """A shrunk image with values up to 255 or, if it is deep, up to 65535."""
    try:
        with warnings.catch_warnings(action="ignore", category=DecompressionBombWarning), Image.open(path) as file:
            if file.width * file.height > MOST_PIXELS:
                raise ValueError(f"its {file.width}x{file.height} pixels are more than the limit of {MOST_PIXELS:,}")
            image = ImageOps.exif_transpose(file)
            if image.mode[0] not in "IF":
                return shrunk(image, image_size), False
            is_deep, grey = image.mode != "F", np.asarray(image, "float32")
            if not 0 <= grey.min() <= grey.max() <= (65535 if is_deep else 1):
                raise ValueError("its values are neither 16-bit integers nor floats in [0, 1]")
            return shrunk(Image.fromarray(grey if is_deep else grey * 255), image_size), is_deep
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"Cannot read the image {str(path)!r}: {error}. Remove or replace it.") from error


def shrunk(image: Image.Image, image_size: int) -> Image.Image:
    """In colour on white, unless it is floating-point grey."""
    if image.mode not in ("F", "L", "RGB") or image.has_transparency_data:
        image = image.convert("RGBA")
    image.thumbnail((image_size, image_size), _filter(image))
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image if image.mode == "F" else image.convert("RGB")


def _filter(image: Image.Image) -> Image.Resampling:
    """Floats are not clipped, so they need a filter that cannot overshoot."""
    return Image.Resampling.BILINEAR if image.mode == "F" else Image.Resampling.BICUBIC


def stacked(images: Sequence[Image.Image]) -> np.ndarray:
    """Cropped about the centre to the commonest shape. Without a channel axis if all are grey."""
    size = statistics.mode(image.size for image in images)
    x = np.empty((len(images), size[1], size[0], 3), "float32")
    for row, image in zip(x, images, strict=True):
        row[...] = np.atleast_3d(np.asarray(ImageOps.fit(image, size, _filter(image))))
    return x[..., 0] if (x == x[..., :1]).all() else x

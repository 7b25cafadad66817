"""Prepares TensorFlow Datasets' real builders from local files.

`python tests/named_data.py mnist.npz` makes `mnist` available without a network.
"""

import gzip
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds


def stay_offline(patch):
    patch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)


def prepare_mnist(arrays, folder, patch):
    module = sys.modules[tfds.builder_cls("mnist").__module__]
    for split, prefix in [("train", "train"), ("test", "t10k")]:
        for kind, name, header in [("x", "images-idx3", 16), ("y", "labels-idx1", 8)]:
            values = arrays[f"{kind}_{split}"].astype("uint8")
            (folder / f"{prefix}-{name}-ubyte.gz").write_bytes(gzip.compress(bytes(header) + values.tobytes(), 1))
        patch.setattr(module, f"_{split.upper()}_EXAMPLES", len(values))
    patch.setattr(module.MNIST, "URL", f"{folder}/")
    tfds.builder("mnist").download_and_prepare()


def prepare_penguins(text, folder, patch):
    (folder / "penguins_processed.csv").write_text(text)
    patch.setattr(sys.modules[tfds.builder_cls("penguins").__module__], "_PENGUINS_PATH", f"{folder}/")
    tfds.builder("penguins").download_and_prepare()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        stay_offline(patch)
        prepare_mnist(np.load(sys.argv[1]), Path(scratch), patch)

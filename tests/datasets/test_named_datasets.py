"""`datasets.load` through the real tensorflow-datasets. CI also runs this with only the declared dependencies."""

import named_data
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from support import BACKEND

from keras_dbn import datasets


@pytest.fixture(autouse=True)
def _private_store(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "store"))
    named_data.stay_offline(monkeypatch)


def store(name, splits, shape=(4, 4, 1)):
    """Each of `splits` is a list of (grey level, label, side)."""
    features = tfds.features.FeaturesDict(
        {"photo": tfds.features.Image(shape=shape), "kind": tfds.features.ClassLabel(num_classes=30)}
    )
    examples = {
        split: [
            (number, {"photo": np.full((side, side, shape[2]), grey, "uint8"), "kind": label})
            for number, (grey, label, side) in enumerate(rows)
        ]
        for split, rows in splits.items()
    }

    class Photos(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            return tfds.core.DatasetInfo(builder=self, features=features, supervised_keys=("photo", "kind"))

        def _split_generators(self, dl_manager):
            return {split: self._generate_examples(rows) for split, rows in examples.items()}

        def _generate_examples(self, rows):
            yield from rows

    Photos.name = name
    Photos().download_and_prepare()


def test_mnist(tmp_path, monkeypatch):
    x, y = np.random.default_rng(0).integers(256, size=(10, 28, 28)), np.arange(10)
    named_data.prepare_mnist(
        {"x_train": x[:7], "y_train": y[:7], "x_test": x[7:], "y_test": y[7:]}, tmp_path, monkeypatch
    )
    data = datasets.load("mnist")
    assert (sorted(data.y_train), sorted(data.y_test)) == ([*range(7)], [7, 8, 9])
    np.testing.assert_allclose(data.x_train[..., 0], x[data.y_train] / 255, atol=1e-6)
    np.testing.assert_allclose(data.x_test[..., 0], x[data.y_test] / 255, atol=1e-6)


def test_penguins_keep_their_labels(tmp_path, monkeypatch):
    header = "species,culmen_length_mm,culmen_depth_mm,flipper_length_mm,body_mass_g\n"
    named_data.prepare_penguins(
        header + "".join(f"{n % 3},{n % 3},.2,.3,.4\n" for n in range(20)), tmp_path, monkeypatch
    )
    data = datasets.load("penguins")
    assert (data.x_train.shape, data.x_test.shape) == ((17, 4), (3, 4))
    np.testing.assert_array_equal(data.y_train, data.x_train[:, 0])


def test_a_lone_test_split_gets_a_true_hold_out():
    store("lone", {"test": [(n, n, 4) for n in range(20)]})
    data = datasets.load("lone")
    assert sorted([*data.y_train, *data.y_test]) == [*range(20)]


def test_the_labelled_split_is_held_out():
    store("withheld", {"train": [(255, 0, 4)] * 5, "validation": [(51, 1, 4)] * 3, "test": [(0, -1, 4)] * 2})
    data = datasets.load("withheld")
    assert data.y_test.tolist() == [1, 1, 1]
    np.testing.assert_allclose(data.x_test, 0.2)


def test_images_of_several_sizes_are_resized_not_padded():
    store("sizes", {"train": [(255, 0, side) for side in (16, 20, 60)], "test": [(255, 1, 5)]}, (None, None, 3))
    data = datasets.load("sizes", image_size=8)
    np.testing.assert_array_equal(np.concatenate([data.x_train, data.x_test]), np.ones((4, 8, 8)))


def test_an_unknown_name_says_how_to_work_offline():
    with pytest.raises(OSError, match=r"not found.*pass a local \.npy"):
        datasets.load("no_such_set")


def test_another_backend_keeps_the_gpu_for_itself(monkeypatch):
    hidden = []
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda *args: hidden.append(args))
    store("small", {"train": [(1, 0, 4)] * 4})
    datasets.load("small")
    assert hidden == ([] if BACKEND == "tensorflow" else [([], "GPU")])

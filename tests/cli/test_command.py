"""`keras-dbn` and the data that it reads."""

import json
import pickle

import keras
import numpy as np
import pytest
import scipy.ndimage
from PIL import Image
from support import BACKEND, checked_on, only_on

from keras_dbn import cli, datasets


@pytest.mark.slow
@checked_on("tensorflow", "torch")
def test_the_main_job_writes_its_results(digits, tmp_path, capsys):
    np.savez(tmp_path / "data.npz", x=(digits[:100] * 255).astype("uint8"), y=np.arange(100) % 3)
    out = tmp_path / "out"
    out.mkdir()
    (out / "notes.txt").write_text("mine")
    (out / "summary.json").write_text("old")
    (out / "features_2.png").write_text("of a deeper model")
    (out / "saved_model").mkdir()
    arguments = ["--data", str(tmp_path / "data.npz"), "--out", str(out), "--layers", "8,2", "--epochs", "2", "--quiet"]
    assert cli.main(arguments) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert (out / "summary.json").read_text() == "old"

    assert cli.main([*arguments, "--pretrain-epochs", "1", "--overwrite"]) == 0
    pictures = {f"{name}.png" for name in ("codes", "curves", "reconstructions", "features_0", "features_1")}
    others = {"codes.npz", "model.keras", "notes.txt", "summary.json"} | (
        set() if BACKEND == "torch" else {"saved_model"}
    )
    assert {path.name for path in out.iterdir()} == pictures | others
    model, x_test = keras.saving.load_model(out / "model.keras"), datasets.load(tmp_path / "data.npz").x_test
    error = json.loads((out / "summary.json").read_text())["autoencoder_error"]
    assert error == pytest.approx(model.reconstruction_error(x_test).mean(), rel=1e-4)
    assert f"{error:.4g}" in capsys.readouterr().out
    with np.load(out / "codes.npz") as codes:
        np.testing.assert_allclose(codes["test"], model.encode(digits[codes["test_rows"]]), atol=0.02)


@only_on("torch")  # the one that does not compile each of these layers
def test_larger_images_keep_their_size_and_get_convolutions(tmp_path):
    (tmp_path / "photos").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(8, 35, 41, 3), dtype="uint8")):
        Image.fromarray(pixels).save(tmp_path / "photos" / f"{number}.png")
    paths = ["--data", str(tmp_path / "photos"), "--out", str(tmp_path / "out")]
    assert cli.main([*paths, "--layers", "2", "--epochs", "1", "--quiet"]) == 0
    model = keras.saving.load_model(tmp_path / "out" / "model.keras")
    assert model.row_shape == (35, 41, 3)
    assert [block.code_shape for block in model.blocks] == [(18, 21, 16), (9, 11, 32), (5, 6, 64), (2,)]


def test_unsuitable_test_rows_are_found_before_training(bits, tmp_path, capsys):
    np.savez(tmp_path / "data.npz", x_train=bits, x_test=bits * 200)
    assert cli.main(["--data", str(tmp_path / "data.npz"), "--out", str(tmp_path / "out")]) == 1
    printed = capsys.readouterr()
    assert ("from 0 to 200" in printed.err, printed.out, (tmp_path / "out").exists()) == (True, "", False)


def test_a_folder_as_people_keep_it(tmp_path):
    for name in ("cats", "dogs", ".cache"):
        (tmp_path / name).mkdir()
    Image.new("L", (40, 40), 100).save(tmp_path / "cats" / "a.PNG")
    Image.new("RGB", (90, 60), (100,) * 3).save(tmp_path / "cats" / "b.JPG")
    Image.new("RGBA", (40, 40), (100, 100, 100, 255)).save(tmp_path / "dogs" / "c.tiff")
    Image.fromarray(np.full((8, 8), 100 * 257, "uint16")).save(tmp_path / "dogs" / "d.png")
    Image.fromarray(np.full((8, 8), 100 / 255, "float32")).save(tmp_path / "dogs" / "f.tif")
    for stray in ("notes.txt", "cats/Thumbs.db", "cats/._a.PNG", ".cache/e.png"):
        (tmp_path / stray).write_text("not an image")
    data = datasets.load(tmp_path)
    np.testing.assert_allclose(np.concatenate([data.x_train, data.x_test]), np.full((5, 32, 32), 100 / 255), atol=1e-6)
    assert sorted([*data.y_train, *data.y_test]) == ["cats", "cats", "dogs", "dogs", "dogs"]
    assert [name[:4] for name in data.train_rows] == list(data.y_train)

    Image.new("RGB", (40, 40), "red").save(tmp_path / "dogs" / "e.webp")
    assert datasets.load(tmp_path, 16).x_train.shape[1:] == (16, 16, 3)
    (tmp_path / "dogs" / "broken.png").write_text("cut short")
    with pytest.raises(ValueError, match=r"broken\.png.*Remove or replace"):
        datasets.load(tmp_path)


def test_bad_files_are_named(tmp_path, capsys):
    (tmp_path / "pickle.npy").write_bytes(pickle.dumps(np.ones((9, 3))))
    (tmp_path / "empty.npz").touch()
    np.save(tmp_path / "objects.npy", np.array([{}], object))
    np.save(tmp_path / "nan.npy", np.full((9, 3), np.nan))
    np.savez(tmp_path / "two.npz", a=np.ones((9, 3)), b=np.ones((9, 3)))
    for name, message in {
        "absent.npz": "no file or folder",
        "pickle.npy": "never loaded",
        "objects.npy": "never loaded",
        "empty.npz": "Cannot read",
        "nan.npy": "NaN",
        "two.npz": "Name the training rows",
        ".": "holds no images",
    }.items():
        assert cli.main(["--data", str(tmp_path / name), "--out", str(tmp_path / "out")]) == 1
        assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def grey(folder, name, value, dtype="uint8"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.full((4, 4), value, dtype)).save(folder / name)


def test_a_folders_own_split_links_and_rarer_endings_are_followed(tmp_path, caplog):
    for name in ("set/train/a/1.png", "set/train/a/2.jfif", "elsewhere/3.png", "set/test/a/4.png"):
        grey(tmp_path, name, 100)
    (tmp_path / "set/train/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "set/train/a/loop").symlink_to(tmp_path / "set")
    (tmp_path / "set/train/a/5.heic").touch()
    data = datasets.load(tmp_path / "set")
    assert (data.y_train.tolist(), data.test_rows.tolist()) == (["a", "a", "b"], ["test/a/4.png"])
    assert "Left out 1 files" in caplog.text


def test_ten_bit_images_keep_every_level(tmp_path):
    for value in (0, 1, 2, 1023):
        grey(tmp_path, f"{value}.png", value, "uint16")
    data = datasets.load(tmp_path)
    np.testing.assert_allclose(np.unique([*data.x_train, *data.x_test]) * data.divisor, [0, 1, 2, 1023], atol=1e-3)
    assert data.divisor == 1023


@pytest.mark.parametrize("names", [("train", "test"), ("train_x", "test_x"), ("X_train", "X_test")])
def test_an_npz_files_test_split_is_used_and_the_rest_named(tmp_path, names, caplog):
    np.savez(tmp_path / "d.npz", **{names[0]: np.zeros((9, 3)), names[1]: np.ones((2, 3))}, valid=np.ones((4, 3)))
    assert datasets.load(tmp_path / "d.npz").x_test.tolist() == [[1] * 3] * 2
    assert "['valid']" in caplog.text


def test_oversized_and_corrupt_files_are_refused_by_name(tmp_path):
    with (tmp_path / "huge.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**9, 10**3)})
    with pytest.raises(ValueError, match=r"huge\.npy.*2,147,483,648 values"):
        datasets.load(tmp_path / "huge.npy")
    Image.new("1", (13000, 13000)).save(tmp_path / "a.png")
    with pytest.raises(ValueError, match=r"a\.png.*13000x13000.*limit"):
        datasets.load(tmp_path)
    Image.fromarray(np.random.default_rng(0).integers(256, size=(400, 400), dtype="uint8")).save(tmp_path / "a.png")
    head, _, tail = (tmp_path / "a.png").read_bytes().rpartition(b"IDAT")
    (tmp_path / "a.png").write_bytes(head + b"\0\1\2\3" + tail)
    with pytest.raises(ValueError, match=r"a\.png.*Remove or replace"):
        datasets.load(tmp_path)


def test_whitening_removes_the_correlation_of_neighbours():
    photo = scipy.ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(200, 200)), 0.6)
    assert np.corrcoef(photo[:, 1:].ravel(), photo[:, :-1].ravel())[0, 1] > 0.4
    patches = datasets.whitened_patches([photo], 3000, 6)
    assert patches.std() == pytest.approx(1, abs=1e-3)
    assert abs(np.corrcoef(patches[:, 2, 2], patches[:, 2, 3])[0, 1]) < 0.1

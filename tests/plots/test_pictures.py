import keras
import numpy as np
import pytest
from PIL import Image
from support import assert_same_weights, everywhere, make_rbm

import keras_dbn as kd


def test_signed_tiles_put_zero_at_mid_grey():
    tile = np.zeros((1, 8, 8))
    tile[0, 0, :2] = -4, 2
    picture = kd.plots.grid(tile).axes[0].images[0].get_array()
    np.testing.assert_allclose(picture[1, 1:4, 0], [0, 0.75, 0.5])


@pytest.mark.parametrize("shape", [(5, 64), (5, 6, 9), (5, 6, 6, 3), (5, 7)])
def test_any_row_shape_is_drawn(shape):
    x = np.random.default_rng(0).random(shape)
    for figure in (kd.plots.grid(x, labels=range(5)), kd.plots.reconstructions(x, x / 2)):
        assert figure._repr_png_().startswith(b"\x89PNG")


def test_labels_stay_text():
    labels = ["$\\bad{$", "_hidden", "$5 or $6"]
    figure = kd.plots.codes(np.eye(3), labels, title="$\\bad{$")
    assert figure._repr_png_()
    assert [text.get_text() for text in figure.legends[0].get_texts()] == sorted(labels)


def test_decoded_grid_and_curves():
    rbm = make_rbm(64, 2)
    assert kd.plots.decoded_grid(rbm, np.eye(2), size=3).axes[0].images[0].get_array().shape == (28, 28, 3)
    lines = kd.plots.curves({"loss": [4, 3, 2, 1], "val_loss": [5, 4]}).axes[0].lines
    assert [list(line.get_xdata()) for line in lines] == [[1, 2, 3, 4], [2, 4]]
    with pytest.raises(ValueError, match=r"logged: \['loss'\]"):
        kd.plots.curves({"loss": [1]}, "energy")


@pytest.mark.slow
@everywhere
def test_snapshots_write_files_and_leave_training_alone(digits, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    def pretrain(callbacks):
        layers = [kd.RBMLayer(6, name="low"), kd.DenoisingDense(4, name="a>b")]
        return kd.greedy_pretrain(layers, digits[:50], 3, callbacks=callbacks, seed=0, verbose=0)

    assert_same_weights(pretrain([kd.callbacks.FeatureSnapshots(tmp_path, 2, tensorboard=True)]), pretrain([]))
    kinds = ("features", "reconstructions", "samples")
    expected = {f"{kind}_000{epoch}.png" for kind in kinds for epoch in (2, 3)} | {"features.gif"}
    assert {path.name for path in (tmp_path / "low").iterdir()} == expected
    with Image.open(tmp_path / "a_b" / "features.gif") as animation:
        assert animation.n_frames == 2
    assert [event.step for event in EventAccumulator(str(tmp_path)).Reload().Images("low/samples")] == [2, 3]


@pytest.mark.slow
def test_snapshots_of_a_stock_model(digits, tmp_path):
    model = keras.Sequential([keras.Input((8, 8)), kd.RBMLayer(4), keras.layers.Dense(1)], name="head")
    model.compile("sgd", "mse")
    model.fit(digits[:40], np.zeros(40), callbacks=[kd.callbacks.FeatureSnapshots(tmp_path, layer=0)], verbose=0)
    assert {path.name for path in (tmp_path / "head").iterdir()} == {"features_0001.png", "features.gif"}

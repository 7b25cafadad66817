"""Files of every released format open whole, and train on as they would have."""

import json
import pickle
from pathlib import Path

import catalogue
import keras
import numpy as np
import pytest
from support import everywhere, people

import keras_dbn as kd
from keras_dbn.backend import to_numpy

FIXTURES = Path(__file__).parent / "fixtures"
MAIN_KINDS = ("rbm", "frame_rbm", "tied_autoencoder")
RECORDED = sorted(path for path in FIXTURES.glob("format_*/*") if path.suffix != ".json")


def test_every_kind_of_model_has_a_format_2_file():
    assert {name.replace(" ", "_") for name in catalogue.MODELS} <= {path.stem for path in FIXTURES.glob("format_2/*")}


@pytest.mark.slow
@pytest.mark.parametrize(
    "path",
    [pytest.param(path, marks=[everywhere] * (path.stem in MAIN_KINDS)) for path in RECORDED],
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_a_recorded_model_gives_the_same_results_and_trains_on_alike(path):
    model = pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else keras.saving.load_model(path)
    then = json.loads(path.with_suffix(".json").read_text())
    x = people(60)[:8] if then["x"] is None else np.array(then["x"])
    np.testing.assert_allclose(model.encode(x), then["encode"], atol=2e-5)
    np.testing.assert_allclose(model.anomaly_score(x), then["anomaly_score"], rtol=1e-4, atol=1e-4)
    if isinstance(model, kd.DeepBeliefNetwork):
        kd.greedy_pretrain(model.rbms, x, 1, batch_size=4, verbose=0)
    else:
        model.fit(x, batch_size=4, verbose=0)
    assert np.abs(np.subtract(then["trained_on"], then["encode"])).max() > 1e-4
    np.testing.assert_allclose(model.encode(x), then["trained_on"], atol=1e-4)


def test_a_newer_format_is_refused():
    with pytest.raises(ValueError, match="Upgrade keras_dbn"):
        kd.RBMLayer.from_config(kd.RBMLayer(2).get_config() | {"format_version": 99})


def recorded(name, version=1):
    return np.split(np.loadtxt(FIXTURES / f"format_{version}_{name}.csv", delimiter=","), 2)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rbm", "tempered", "gaussian", "denoising", "autoencoder", "real_autoencoder"])
def test_format_1_files_open_whole_and_train_on_as_the_release_did(name):
    model, (x, expected) = keras.saving.load_model(FIXTURES / f"format_1_{name}.keras"), recorded(name)
    np.testing.assert_allclose(model.reconstruct(x), expected, atol=1e-5)
    assert int(to_numpy(model.optimizer.iterations)) == 4
    model.fit(x, verbose=0)
    trained_on = np.loadtxt(FIXTURES / f"format_1_{name}_trained_on.csv", delimiter=",")
    np.testing.assert_allclose(model.reconstruct(x), trained_on, rtol=1e-4, atol=1e-4)


@pytest.mark.slow
def test_a_format_1_belief_network_opens_whole_and_trains_on():
    model, (x, expected) = keras.saving.load_model(FIXTURES / "format_1_dbn.keras"), recorded("dbn")
    np.testing.assert_allclose(model.reconstruct(x), expected, atol=1e-5)
    kd.greedy_pretrain(model.rbms, x, 30, verbose=0)
    assert model.reconstruction_error(x).mean() < ((x - expected) ** 2).sum(axis=1).mean()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sequential", "functional"])
def test_format_1_halves_open_tied_and_train_on(name):
    model, (x, expected) = keras.saving.load_model(FIXTURES / f"format_1_{name}.keras"), recorded(name)
    np.testing.assert_allclose(model.predict(x, verbose=0), expected, atol=1e-5)
    assert [tuple(weight.shape) for weight in model.weights if len(weight.shape) == 2] == [(12, 5), (5, 2)]
    loss = model.fit(x, x, epochs=2, verbose=0).history["loss"]
    assert (loss[1] < loss[0], int(to_numpy(model.optimizer.iterations))) == (True, 6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["weights_bits", "weights_real"])
def test_format_1_weights_open_whole_and_train_on(name):
    model, (x, expected) = kd.UnrolledAutoencoder([5, 2]), recorded(name)
    model.build(x.shape)
    model.compile()
    model.evaluate(x, verbose=0)  # builds the optimizer
    model.load_weights(FIXTURES / f"format_1_{name}.weights.h5")
    np.testing.assert_allclose(model.reconstruct(x), expected, atol=1e-5)
    model.fit(x, verbose=0)
    assert int(to_numpy(model.optimizer.iterations)) == 5


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tempering", "linear_path", "convolutional", "deep_machine"])
def test_format_2_files_open_whole_and_train_on(name):
    model, (x, expected) = keras.saving.load_model(FIXTURES / f"format_2_{name}.keras"), recorded(name, 2)
    np.testing.assert_allclose(model.reconstruct(x).reshape(x.shape), expected, atol=1e-4)
    assert ("log_gaps" in model.trainer.state.carried) == (name == "tempering")
    steps = int(to_numpy(model.optimizer.iterations))
    model.fit(x, verbose=0)
    assert int(to_numpy(model.optimizer.iterations)) == steps + 1 > 1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Skipping variable loading for optimizer")
def test_a_format_2_tables_weights_load_into_a_padded_model():
    rbm, frame = kd.RBMLayer(4), people(60)
    rbm.fit(frame, epochs=0, verbose=0)
    rbm.load_weights(FIXTURES / "format_2_frame_rbm.weights.h5")
    assert rbm.visible.unpadded_rows() is not None
    then = json.loads((FIXTURES / "format_2" / "frame_rbm.json").read_text())
    np.testing.assert_allclose(rbm.encode(frame[:8]), then["encode"], atol=2e-5)
    assert np.isfinite(rbm.fit(frame, verbose=0).history["loss"]).all()

import json

import keras
import numpy as np
import pytest
from catalogue import MODELS, train
from support import checked_on, make_rbm, only_on, run_python

import keras_dbn as kd
from keras_dbn.backend import to_numpy

WITHOUT_KERAS_DBN = """
import json, sys
sys.modules["keras_dbn"] = None
import numpy as np, tensorflow as tf
for path, endpoints in json.load(open(sys.argv[1])).items():
    model = tf.saved_model.load(path)
    for name, (given, expected) in endpoints.items():
        for rows in (1, 5):
            result = getattr(model, name)(tf.constant(given[:rows], "float32"))
            np.testing.assert_allclose(result, expected[:rows], atol=1e-4, rtol=1e-5)
"""


@pytest.fixture
def images(bits):
    return bits.reshape(-1, 3, 4)


@pytest.fixture
def autoencoder(images):
    return kd.greedy_pretrain([kd.RBMLayer(5, "gaussian"), 2], images, epochs=1, verbose=0)


@pytest.mark.slow
@only_on("tensorflow", "jax")
@checked_on("tensorflow")
def test_saved_models_answer_alike_without_this_package(images, autoencoder, tmp_path):
    autoencoder.fit(images, verbose=0)
    rbm, relu = kd.RBMLayer(3, "gaussian", "gaussian"), kd.RBMLayer(3, hidden="relu")
    for layer in (rbm, relu):
        layer.fit(images, verbose=0)
    rbm.save(tmp_path / "rbm.keras")
    models = {"autoencoder": autoencoder, "rbm": keras.saving.load_model(tmp_path / "rbm.keras"), "relu": relu}
    x, cases = images[:5], {}
    for name, model in models.items():
        model.export(tmp_path / name)
        np.testing.assert_array_equal(model.predict(x), model.predict(x))
        calls = {"serve": (x, model.predict), "decode": (model.encode(x), model.decode)}
        for endpoint in ["encode", "reconstruction_error"] + (["free_energy"] if name == "rbm" else []):
            calls[endpoint] = (x, getattr(model, endpoint))
        cases[str(tmp_path / name)] = {key: (a.tolist(), method(a).tolist()) for key, (a, method) in calls.items()}
    (tmp_path / "cases.json").write_text(json.dumps(cases))
    run_python("-c", WITHOUT_KERAS_DBN, tmp_path / "cases.json")


@pytest.mark.slow
@only_on("tensorflow")
def test_tfsm_layer(images, autoencoder, tmp_path):
    autoencoder.export(tmp_path / "whole")
    autoencoder.encoder.export(tmp_path / "half")
    for path, endpoint in [("whole", "encode"), ("half", "serve")]:
        layer = keras.layers.TFSMLayer(str(tmp_path / path), endpoint)
        np.testing.assert_allclose(layer(images), autoencoder.encode(images), atol=1e-5)


@pytest.mark.slow
@only_on("tensorflow")
def test_encoder_to_onnx(images, autoencoder, tmp_path):
    import onnxruntime

    autoencoder.encoder.export(tmp_path / "encoder.onnx", format="onnx", verbose=False)
    runtime = onnxruntime.InferenceSession(tmp_path / "encoder.onnx")
    codes = runtime.run(None, {runtime.get_inputs()[0].name: images})[0]
    np.testing.assert_allclose(codes, autoencoder.encode(images), atol=1e-5)


@only_on("tensorflow")
def test_a_bfloat16_model_exports_a_file_that_loads(bits, tmp_path):
    import onnxruntime

    rbm = make_rbm(12, 3, dtype="mixed_bfloat16")
    rbm.export(tmp_path / "rbm.onnx", format="onnx", verbose=False)
    runtime = onnxruntime.InferenceSession(tmp_path / "rbm.onnx")
    codes = runtime.run(None, {runtime.get_inputs()[0].name: bits})[0]
    np.testing.assert_allclose(codes, make_rbm(12, 3).predict(bits), atol=1e-5)
    assert rbm.compute_dtype == "bfloat16"


@only_on("tensorflow")
def test_encoder_to_litert(images, autoencoder, tmp_path):
    from ai_edge_litert.interpreter import Interpreter

    autoencoder.encoder.export(tmp_path / "encoder.tflite", format="litert", verbose=False)
    runner = Interpreter(str(tmp_path / "encoder.tflite")).get_signature_runner()
    (codes,) = runner(**dict.fromkeys(runner.get_input_details(), images)).values()
    np.testing.assert_allclose(codes, autoencoder.encode(images), atol=1e-5)


@only_on("torch")
def test_torch_says_how_to_get_a_saved_model(tmp_path):
    with pytest.raises(ValueError, match="load and export it there"):
        make_rbm(3, 2).export(tmp_path / "model")


@only_on("jax", "torch")
def test_trains_without_tensorflow():
    code = """
import sys
sys.modules["tensorflow"] = None
import numpy as np, keras_dbn as kd
assert kd.greedy_pretrain([2], np.eye(4), epochs=1, verbose=0).encoder.predict(np.eye(4)).shape == (4, 2)
"""
    run_python("-c", code)


@pytest.mark.slow
@only_on("tensorflow", "jax")
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[checked_on("tensorflow")] * (name != "rbm")) for name in MODELS]
)
def test_every_model_exports_alone_and_inside_a_larger_one(name, tmp_path):
    import tensorflow as tf

    make, x = MODELS[name]
    model = train(make(), x, epochs=0)
    outer = keras.Sequential([keras.Input(x.shape[1:]), model, keras.layers.Flatten(), keras.layers.Dense(2)])
    for number, exported in enumerate([model, outer]):
        expected = to_numpy(exported(x))
        exported.export(str(tmp_path / str(number)), verbose=False)
        loaded = tf.saved_model.load(tmp_path / str(number))
        for rows in (1, 7):
            np.testing.assert_allclose(loaded.serve(x[:rows]), expected[:rows], atol=1e-5)

"""Settings, metrics, callbacks and overrides act as they do in Keras, or are refused."""

import dataclasses

import keras
import numpy as np
import pytest
from sklearn.metrics import f1_score
from support import (
    assert_same_weights,
    checked_on,
    everywhere,
    finite_differences,
    gradient_of_one_step,
    make_rbm,
    parameters,
    sigmoid,
)

import keras_dbn as kd
from keras_dbn import settings
from keras_dbn.data import rows

MEAN_FIELD = kd.samplers.CD(sample_visible=False, sample_hidden=False)


@pytest.mark.slow
@checked_on("tensorflow", "torch")
@pytest.mark.parametrize(
    ("name", "value"),
    [("sampler", "pcd"), ("sparsity", 0.4), ("corruption", "masking"), ("dtype_policy", "mixed_bfloat16")],
)
def test_a_setting_changed_after_fit_takes_effect(bits, name, value):
    changed, kept = (kd.RBMLayer(4, sampler="cd", seed=0) for _ in range(2))
    for rbm in (changed, kept):
        rbm.fit(bits, verbose=0)
    setattr(changed, name, value)
    from_config = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(changed))
    from_config.set_weights(changed.get_weights())
    np.testing.assert_array_equal(changed.predict(bits), from_config.predict(bits))
    for rbm in (changed, kept):
        rbm.fit(bits, verbose=0)
    assert np.abs(changed.get_weights()[0] - kept.get_weights()[0]).max() > 1e-6


def test_a_setting_that_cannot_change_is_refused(bits):
    rbm = make_rbm(12, 3, sampler="pcd")
    for name, value in [("units", 5), ("visible", "spin"), ("seed", 1), ("kernel_regularizer", "l2")]:
        with pytest.raises(AttributeError, match="Make a new model"):
            setattr(rbm, name, value)
    with pytest.raises(ValueError, match="float32 weights"):
        rbm.dtype_policy = "float16"
    rbm.corruption = "masking"
    with pytest.raises(ValueError, match="never restarts"):
        rbm.fit(bits)


def test_an_autoencoders_precision_reaches_its_blocks():
    model = kd.UnrolledAutoencoder([3, 2])
    model.dtype_policy = "mixed_bfloat16"
    assert {block.compute_dtype for block in model.blocks} == {"bfloat16"}


@pytest.mark.slow
def test_weights_of_another_unit_type_give_the_same_model_or_a_refusal(bits, tmp_path):
    on_bits, on_reals = (kd.UnrolledAutoencoder([3], seed=0) for _ in range(2))
    on_bits.fit(bits, verbose=0)
    on_reals.fit(np.random.default_rng(0).normal(5, 2, bits.shape), verbose=0)
    on_reals.predict(bits)
    on_bits.save_weights(tmp_path / "bits.weights.h5")
    on_reals.load_weights(tmp_path / "bits.weights.h5")
    np.testing.assert_array_equal(on_reals.predict(bits), on_bits.predict(bits))
    make_rbm(12, 3, visible="gaussian").save_weights(tmp_path / "real.weights.h5")
    with pytest.raises(ValueError, match="same `visible`"):
        make_rbm(12, 3).load_weights(tmp_path / "real.weights.h5")


def test_two_checkpoints_loaded_in_a_users_from_config_stay_apart(tmp_path):
    model = kd.UnrolledAutoencoder([make_rbm(4, 2)])
    for value in (1, 2):
        model.blocks[0].kernel.assign(np.full((4, 2), value))
        model.save(tmp_path / f"{value}.keras")

    def from_config():
        return [keras.saving.load_model(tmp_path / f"{value}.keras") for value in (1, 2)]

    assert [loaded.get_weights()[0].mean() for loaded in from_config()] == [1, 2]


@settings.register
@dataclasses.dataclass(frozen=True)
class InTurn(kd.corruption.Corruption):
    members: tuple

    def __call__(self, x, noise, bounds):
        for member in self.members:
            x = member(x, noise, bounds)
        return x


@pytest.mark.slow
def test_a_component_that_holds_others_is_saved_whole(bits, tmp_path):
    layers = [kd.DenoisingDense(3, InTurn((kd.corruption.Masking(rate),)), seed=0) for rate in (0.1, 0.8, 0.1)]
    losses = [layer.fit(bits, verbose=0).history["loss"] for layer in layers]
    assert losses[0] == losses[2] != losses[1]
    layers[1].save(tmp_path / "layer.keras")
    assert keras.saving.load_model(tmp_path / "layer.keras").corruption == layers[1].corruption


@pytest.mark.parametrize("kind", ["rbm", "autoencoder"])
def test_an_activity_regularizer_adds_its_gradient_and_its_loss(bits, kind):
    def step(regularizer):
        model = make_rbm(12, 3, sampler=MEAN_FIELD, centered=False, activity_regularizer=regularizer)
        model = model if kind == "rbm" else kd.UnrolledAutoencoder([model], centered=False)
        return gradient_of_one_step(model, bits)[0], model.history.history["loss"][0]

    def penalty():
        return 0.3 * (sigmoid(bits @ kernel + c) ** 2).sum(axis=1).mean()

    kernel, _, c = parameters(make_rbm(12, 3))
    (gradient, loss), (plain_gradient, plain_loss) = step(keras.regularizers.L2(0.3)), step(None)
    np.testing.assert_allclose(gradient - plain_gradient, finite_differences(penalty, [kernel])[0], atol=1e-5)
    assert loss - plain_loss == pytest.approx(penalty(), abs=1e-4)


class Logging(kd.RBMLayer):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.ones = keras.metrics.Sum(name="ones")

    def train_step(self, data):
        x, y, weight = data
        self.ones.update_state(keras.ops.sum(x, axis=1) * weight)
        return super().train_step((x, y, weight)) | {"rows": keras.ops.sum(weight)}


@everywhere
def test_an_overridden_step_logs_its_own_values_and_metrics(bits):
    history = Logging(3).fit(bits, batch_size=25, epochs=2, verbose=0).history
    assert (history["rows"], history["ones"]) == ([10, 10], [bits.sum()] * 2)


@everywhere
def test_keras_metrics_keep_their_names_and_shapes(bits):
    model = kd.UnrolledAutoencoder([make_rbm(12, 4)])
    model.compile(metrics=["mse"], weighted_metrics=[keras.metrics.F1Score(threshold=0.5)])
    logs, rebuilt = model.evaluate(bits, batch_size=25, verbose=0, return_dict=True), model.predict(bits)
    assert logs["mse"] == pytest.approx(((rebuilt - bits) ** 2).mean(), rel=1e-5)
    np.testing.assert_allclose(logs["f1_score"], f1_score(bits, rebuilt > 0.5, average=None), atol=1e-5)
    model.compile()
    assert list(model.evaluate(bits, verbose=0, return_dict=True)) == ["loss", "reconstruction_error"]


@pytest.mark.slow
@pytest.mark.parametrize("monitor", ["val_reconstruction_error", "val_mse"])
def test_a_stock_callback_minimises_an_error(bits, monitor):
    model, stop = kd.UnrolledAutoencoder([4], seed=0), keras.callbacks.EarlyStopping(monitor)
    model.compile(metrics=["mse"])
    history = model.fit(bits, validation_data=bits, epochs=3, callbacks=[stop], verbose=0).history
    assert (len(history[monitor]), stop.best) == (3, min(history[monitor]))


def test_a_layer_inside_a_wrapper_is_found_by_name():
    dense = keras.layers.Dense(3, "relu", name="inner")
    model = keras.Sequential([keras.Input((5,)), keras.layers.SpectralNormalization(dense), keras.layers.Dense(1)])
    kernel = dense.get_weights()[0]
    found = kd.FeatureVisualizer(model).maximize("inner", restarts=1, norm=1)
    np.testing.assert_allclose(found, (kernel / np.linalg.norm(kernel, axis=0)).T, atol=0.01)


def test_a_generator_may_refill_one_buffer(bits):
    def batches():
        buffer = np.empty((10, 12), "float32")
        for batch in np.split(bits, 6):
            buffer[:] = batch
            yield buffer

    rbm = make_rbm(12, 3)
    np.testing.assert_array_equal(rbm.predict(batches), rbm.predict(bits))


def test_an_endless_generator_shows_progress_and_is_stopped(bits, monkeypatch, caplog):
    def endless():
        while True:
            yield bits

    monkeypatch.setattr(rows, "MOST_BATCHES", 1000)
    monkeypatch.setattr(rows, "_SECONDS_BETWEEN_REPORTS", 0)
    rbm = make_rbm(12, 3)
    for method in (rbm.fit, rbm.predict, rbm.evaluate):
        with pytest.raises(ValueError, match=r"1,000 batches without ending.*steps_per_epoch"):
            method(endless)
    assert "rows so far" in caplog.text


def test_steps_per_epoch_carries_on_through_the_rows(bits):
    stepped, whole = (make_rbm(12, 3, sampler=MEAN_FIELD) for _ in range(2))
    for rbm, options in [(stepped, {"epochs": 3, "steps_per_epoch": 4}), (whole, {"epochs": 2})]:
        rbm.compile("sgd")
        rbm.fit(bits, batch_size=10, shuffle=False, verbose=0, **options)
    assert_same_weights(stepped, whole, 1e-6)

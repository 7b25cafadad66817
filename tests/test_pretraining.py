import keras
import numpy as np
import pytest
from support import assert_same_weights, checked_on, make_rbm, run_python

import keras_dbn as kd
from keras_dbn.backend import to_numpy


@pytest.mark.slow
def test_a_mixed_stack_unrolls_to_its_layers_composed(bits, capsys):
    x = bits.reshape(-1, 3, 4)
    layers = [kd.DenoisingDense(8, activation="relu", name="low"), kd.RBMLayer(5, "gaussian", name="mid"), 2]
    model = kd.greedy_pretrain(layers, x, epochs=[1, 2, 3], validation_split=0.2, seed=0, verbose=2)
    low, mid, top = model.pretraining.layers
    assert [low, mid] == layers[:2]
    assert "Layer 2/3: mid" in capsys.readouterr().out
    assert [len(history["val_loss"]) for history in model.pretraining.histories.values()] == [1, 2, 3]
    codes = top.predict(mid.predict(low.predict(x)))
    np.testing.assert_allclose(model.encoder.predict(x), codes, atol=1e-5)
    np.testing.assert_allclose(
        model.decoder.predict(codes), low.decode(mid.decode(top.decode(codes)).clip(0)), atol=1e-5
    )
    np.testing.assert_allclose(model.reconstruction_error(x), ((model.predict(x) - x) ** 2).sum(axis=(1, 2)), atol=1e-5)

    before = low.get_weights()
    model.fit(x, verbose=0)
    assert_same_weights(low, before)
    assert model.compiled
    assert not low.compiled


@pytest.mark.slow
def test_each_layer_is_trained_on_the_codes_below(bits):
    by_hand = [kd.RBMLayer(5, seed=1), kd.RBMLayer(3, "bernoulli", seed=2, draws_input=True)]
    for layer in by_hand:
        layer.compile(keras.optimizers.SGD(0.3))
    by_hand[0].fit(bits, epochs=2, verbose=0)
    by_hand[1].fit(by_hand[0].predict(bits), epochs=2, verbose=0)
    layers = [kd.RBMLayer(5, seed=1), kd.RBMLayer(3, seed=2)]
    kd.greedy_pretrain(layers, bits, 2, optimizer=keras.optimizers.SGD(0.3), verbose=0)
    for layer, expected in zip(layers, by_hand, strict=True):
        assert_same_weights(layer, expected, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("tied", [True, False])
def test_fine_tuning_changes_all_but_the_frozen_kernels(bits, tied):
    model = kd.UnrolledAutoencoder([make_rbm(12, 6), make_rbm(6, 4), make_rbm(4, 2)], tied)
    model.compile()
    model.blocks[1].trainable = False
    kernels = [weight for weight in model.weights if weight.name.endswith("kernel")]
    before = [to_numpy(kernel) for kernel in kernels]
    model.train_on_batch(bits)
    changed = [not np.array_equal(old, to_numpy(kernel)) for old, kernel in zip(before, kernels, strict=True)]
    assert changed == np.repeat([True, False, True], 1 if tied else 2).tolist()


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (lambda: [], "list of widths"),
        (lambda: [4, 0], r"layers\[1\]"),
        (lambda: [keras.layers.Dense(3)], r"layers\[0\]"),
        (lambda: [4, make_rbm(5, 2)], r"do not chain.*\(4,\).*\(5,\)"),
        (lambda: [kd.RBMLayer(4, hidden="relu"), kd.RBMLayer(2, "bernoulli")], 'visible="gaussian"'),
        (lambda: [kd.RBMLayer(4, dtype="float64"), kd.RBMLayer(2)], "same `dtype`"),
        (lambda: [kd.RBMLayer(12)] * 2, "appear once"),
    ],
)
def test_bad_stacks_are_refused(bits, layers, message):
    with pytest.raises(ValueError, match=message):
        kd.greedy_pretrain(layers(), bits)


@pytest.mark.slow
def test_callback_state_does_not_leak_between_layers(bits, tmp_path):
    callbacks = [
        keras.callbacks.EarlyStopping("loss", min_delta=1e3, patience=2),
        keras.callbacks.ModelCheckpoint(tmp_path / "best.keras", "loss", save_best_only=True),
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
    ]
    # The second layer is far wider, so its loss never beats the first one's best.
    model = kd.greedy_pretrain([200, 2], bits, 9, callbacks=callbacks, verbose=0)
    assert [len(history["loss"]) for history in model.pretraining.histories.values()] == [3, 3]
    assert keras.saving.load_model(tmp_path / "layer_1_best.keras").units == 2
    assert len((tmp_path / "layer_0_log.csv").read_text().splitlines()) == 4


RESUMABLE = """
import os, sys
import keras, numpy as np, keras_dbn as kd

def pretrain(folder, die=False):
    class Killer(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            seen.append((self.model.units, epoch))
            if die and seen[-1] == (4, 2):
                os._exit(9)

    seen, x = [], np.random.default_rng(0).random((50, 8))
    callbacks = [keras.callbacks.BackupAndRestore(str(folder)), Killer()]
    layers = [kd.DenoisingDense(6), kd.RBMLayer(4)]
    return kd.greedy_pretrain(layers, x, 4, callbacks=callbacks, seed=0, verbose=0), seen
"""


@checked_on("tensorflow", "torch")
@pytest.mark.slow
def test_a_killed_run_resumes_exactly(tmp_path):
    killed = run_python("-c", RESUMABLE + "pretrain(sys.argv[1], die=True)", tmp_path / "killed", check=False)
    assert killed.returncode == 9, killed.stderr
    scope = {}
    exec(RESUMABLE, scope)
    resumed, seen = scope["pretrain"](tmp_path / "killed")
    assert seen == [(4, 2), (4, 3)]
    assert_same_weights(resumed, scope["pretrain"](tmp_path / "whole")[0])
    assert not list(tmp_path.iterdir())


def test_an_upper_rbm_learns_from_draws_of_the_layer_below():
    """Trained on faint means, its kernel would shrink. Draws of them vary as bits do, so it stays as it is."""
    x = np.random.default_rng(0).random((400, 6)) < 0.5
    lower = make_rbm(6, 8, 0.01, trainable=False, name="lower")
    upper = kd.RBMLayer(8, sampler="cd", kernel_initializer=keras.initializers.Identity(), bias_initializer="zeros")
    kd.greedy_pretrain([lower, upper], x, 2, batch_size=50, optimizer=keras.optimizers.SGD(1.0), seed=0, verbose=0)
    assert np.diag(upper.get_weights()[0]).mean() > 0.8


def test_relu_units_rectify_on_the_way_down_but_not_in_format_1(tmp_path):
    model, x = kd.UnrolledAutoencoder([kd.DenoisingDense(5, activation="relu"), 2], seed=0), np.eye(3, dtype="float32")
    model.build(x.shape)
    for block in model.blocks:
        block.kernel.assign(np.random.default_rng(0).normal(size=tuple(block.kernel.shape)))
    old = type(model).from_config({name: value for name, value in model.get_config().items() if name != "rectifies"})
    old.build(x.shape)
    old.set_weights(model.get_weights())
    lower, upper = (block.get_weights()[0] for block in model.blocks)
    middle = model.encode(x) @ upper.T
    np.testing.assert_allclose(model.reconstruct(x), middle.clip(0) @ lower.T, atol=1e-4)
    old.save_weights(tmp_path / "old.weights.h5")
    model.load_weights(tmp_path / "old.weights.h5")
    for linear in (old, model):
        np.testing.assert_allclose(linear.reconstruct(x), middle @ lower.T, atol=1e-4)


def test_an_upper_layer_is_scaled_by_all_kinds_of_row_whatever_their_order(monkeypatch):
    monkeypatch.setattr(kd.pretraining, "_SAMPLED_VALUES", 400)
    x = np.arange(200)[:, None] % 2 + np.random.default_rng(0).normal(0, 0.02, (200, 3))
    lower, upper = kd.DenoisingDense(4, activation="linear"), kd.DenoisingDense(2)
    kd.greedy_pretrain([lower, upper], x, 0, seed=0)
    codes = lower.predict(x)
    assert (abs(to_numpy(upper.visible_offset) - codes.mean(axis=0)) < 0.3 * codes.std(axis=0)).all()

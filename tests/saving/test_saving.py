"""Saving, cloning and nesting keep models whole and tied."""

import copy
import pickle
from pathlib import Path

import keras
import numpy as np
import pytest
from support import make_rbm

import keras_dbn as kd
from keras_dbn.backend import to_numpy

FIXTURES = Path(__file__).parent / "fixtures"


def reloaded(model, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras")


def cloned(model, folder):
    clone = keras.models.clone_model(model)
    if not clone.built:
        clone.build((None, *model.row_shape))
    clone.set_weights(model.get_weights())
    return clone


COPIES = [reloaded, cloned, lambda model, _: pickle.loads(pickle.dumps(model)), lambda model, _: copy.deepcopy(model)]


def autoencoder():
    return kd.UnrolledAutoencoder([make_rbm(12, 5), make_rbm(5, 2, hidden="gaussian")])


def functional(body, width=12):
    x = keras.Input((width,))
    return keras.Model(x, body(x))


@keras.saving.register_keras_serializable("tests")
class Pair(keras.Model):
    def __init__(self, first, second, **kwargs):
        super().__init__(**kwargs)
        self.first, self.second, self.row_shape = first, second, (12,)

    def build(self, input_shape):
        self.second(self.first(keras.ops.zeros((1, 12))))

    def call(self, x, training=False):
        return self.second(self.first(x, training=training), training=training)

    def get_config(self):
        return {name: keras.saving.serialize_keras_object(getattr(self, name)) for name in ("first", "second")}

    @classmethod
    def from_config(cls, config):
        return cls(**keras.saving.deserialize_keras_object(config))


NESTINGS = {
    "whole": lambda ae: keras.Sequential([keras.Input((12,)), ae]),
    "sequential": lambda ae: keras.Sequential([keras.Input((12,)), ae.encoder, keras.layers.Identity(), ae.decoder]),
    "functional": lambda ae: functional(lambda x: ae.decoder(ae.encoder(x))),
    "nested functional": lambda ae: functional(lambda x: functional(ae.decoder, 2)(functional(ae.encoder)(x))),
    "nested in sequential": lambda ae: keras.Sequential([keras.Input((12,)), functional(ae.encoder), ae.decoder]),
    "nested sequential": lambda ae: functional(
        lambda x: ae.decoder(keras.Sequential([keras.Input((12,)), ae.encoder])(x))
    ),
    "subclassed": lambda ae: Pair(ae.encoder, ae.decoder),
}


@pytest.mark.slow
@pytest.mark.parametrize("nesting", NESTINGS)
def test_nested_halves_stay_tied(bits, nesting, tmp_path):
    inner = autoencoder()
    inner.fit(bits, verbose=0)
    model = NESTINGS[nesting](inner)
    model.compile("sgd", "mse")
    model.fit(bits, bits, verbose=0)
    model.summary(expand_nested=True, print_fn=lambda *args, **kwargs: None)
    for make_copy in COPIES:
        twin = make_copy(make_copy(model, tmp_path), tmp_path)
        assert twin.count_params() == inner.count_params()
        np.testing.assert_allclose(to_numpy(twin(bits)), inner.predict(bits), atol=1e-6)
        assert not {id(weight) for weight in twin.weights} & {id(weight) for weight in inner.weights}


def test_tied_kernels_serve_both_directions_after_a_further_step(bits, tmp_path):
    model = cloned(reloaded(autoencoder(), tmp_path), tmp_path)
    model.fit(bits, verbose=0)
    assert [tuple(weight.shape) for weight in model.weights if len(weight.shape) == 2] == [(12, 5), (5, 2)]
    model.blocks[0].kernel.assign(np.zeros((12, 5)))
    assert np.ptp(model.encoder.predict(bits), axis=0).max() < 1e-6
    assert np.ptp(model.decoder.predict(bits[:, :2]), axis=0).max() < 1e-6


@pytest.mark.slow
def test_reconstruction_and_classifier_heads_together(bits, tmp_path):
    inner, labels = autoencoder(), bits[:, bits.var(axis=0).argmax()]
    model = functional(lambda x: [inner(x), keras.layers.Dense(1, "sigmoid")(inner.encoder(x))])
    model.compile(keras.optimizers.Adam(0.05), ["binary_crossentropy"] * 2)
    loss = model.fit(bits, [bits, labels], epochs=10, verbose=0).history["loss"]
    assert loss[-1] < 0.7 * loss[0]
    for make_copy in COPIES:
        assert make_copy(model, tmp_path).count_params() == inner.count_params() + 3


def test_halves_copied_apart_never_share(bits, tmp_path):
    inner = autoencoder()
    clones = [keras.models.clone_model(half) for half in (inner.encoder, inner.decoder)]
    decoder, encoder = reloaded(inner.decoder, tmp_path), reloaded(inner.encoder, tmp_path)
    assert len({id(half.weights[0]) for half in (*clones, decoder, encoder, inner)}) == 5
    np.testing.assert_array_equal(decoder.predict(encoder.predict(bits)), inner.decode(inner.encode(bits)))


@pytest.mark.slow
@pytest.mark.parametrize("frozen", [False, True])
def test_layers_work_behind_a_convolution_and_under_a_head(digits, frozen, tmp_path):
    x, y = digits[:64, ..., None], np.arange(64) % 2
    front = keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Conv2D(2, 3, activation="sigmoid")])
    rbm, denoising = kd.RBMLayer(6, "gaussian"), kd.DenoisingDense(4)
    rbm.fit(front.predict(x, verbose=0), verbose=0)
    rbm.trainable = not frozen
    model = keras.Sequential([keras.Input((8, 8, 1)), front, rbm, denoising, keras.layers.Dense(1)])
    model.compile("adam", "mse")
    before = to_numpy(rbm.kernel), to_numpy(front.weights[0])
    assert list(model.fit(x, y, verbose=0).history) == ["loss"]
    assert np.array_equal(before[0], to_numpy(rbm.kernel)) == frozen
    assert not np.array_equal(before[1], to_numpy(front.weights[0]))
    for make_copy in COPIES:
        np.testing.assert_allclose(to_numpy(make_copy(model, tmp_path)(x)), to_numpy(model(x)), atol=1e-6)


def test_a_half_follows_its_autoencoder():
    model = kd.UnrolledAutoencoder([3])
    encoder = model.encoder
    model.build((None, 12))
    encoder.trainable = False
    assert encoder.built
    assert not model.trainable_weights
    model.trainable = True
    assert encoder.trainable_weights


def test_chains_are_not_parameters():
    assert make_rbm(12, 5).count_params() == 12 * 5 + 12 + 5


@pytest.mark.slow
def test_a_belief_network_saves_and_samples_alike(tmp_path):
    dbn = kd.DeepBeliefNetwork([make_rbm(12, 5), make_rbm(5, 4)])
    np.testing.assert_array_equal(reloaded(dbn, tmp_path).sample(9, 5), dbn.sample(9, 5))

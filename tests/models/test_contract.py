"""Each Keras way to copy, save, load, nest, freeze, export and resume gives the same function, for every model."""

import copy
import errno
import functools
import pickle
import re
import zipfile

import catalogue
import keras
import numpy as np
import pytest
from catalogue import MODELS, train
from support import TESTS, assert_same_weights, everywhere

import keras_dbn as kd
from keras_dbn.backend import to_numpy

# Two models go through all of it on every backend. The others only vary them, and PyTorch compiles nothing.
MARKS = dict.fromkeys(MODELS, pytest.mark.slow)
MARKS |= {"rbm": everywhere, "tied autoencoder": [everywhere, pytest.mark.slow]}
pytestmark = pytest.mark.parametrize("name", [pytest.param(name, marks=marks) for name, marks in MARKS.items()])


@functools.cache
def _trained(name):
    make, x = MODELS[name]
    return train(make(), x), x


@pytest.fixture
def model(name):
    """Shared between tests, which must leave it alone."""
    return _trained(name)[0]


@pytest.fixture
def x(name):
    return MODELS[name][1]


def built(name):
    make, x = MODELS[name]
    model = make()
    model.build(x.shape)
    return model


def with_weights(twin, model):
    if not twin.built:
        twin.build((None, *model.row_shape))
    twin.set_weights(model.get_weights())
    return twin


def reloaded(model, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras")


COPIES = {
    "load_model": reloaded,
    "clone_model": lambda model, _: with_weights(keras.models.clone_model(model), model),
    "from_config": lambda model, _: with_weights(type(model).from_config(model.get_config()), model),
    "pickle": lambda model, _: pickle.loads(pickle.dumps(model)),
    "deepcopy": lambda model, _: copy.deepcopy(model),
}


def assert_same_function(twin, model, x):
    for part in ("encode", "reconstruct"):
        np.testing.assert_array_equal(to_numpy(twin(x, part=part)), to_numpy(model(x, part=part)))
    assert twin.input_units == model.input_units
    assert not {id(weight) for weight in twin.weights} & {id(weight) for weight in model.weights}


def nested(model, x):
    inputs = keras.Input(x.shape[1:])
    return keras.Model(inputs, keras.layers.Dense(2)(keras.layers.Flatten()(keras.Sequential([model])(inputs))))


def test_only_documented_names_are_public(name, model):
    assert catalogue.public_model_classes() == {type(make()) for make, _ in MODELS.values()}
    stock = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    stock.compile("sgd", "mse")
    documented = set(re.findall(r"`(\w+)`", (TESTS.parent / "docs" / "api.md").read_text()))
    assert {name for name in dir(model) if name[0] != "_"} - {*dir(stock), "history", *documented} == set()


def test_copies(model, x, tmp_path):
    for make_copy in COPIES.values():
        twin = make_copy(model, tmp_path)
        assert twin.get_config() | {"identity": 0} == model.get_config() | {"identity": 0}
        assert_same_function(twin, model, x)


def test_weights_carry_everything_into_a_new_model(name, model, x, tmp_path):
    assert_same_function(with_weights(built(name), model), model, x)
    model.save_weights(tmp_path / "only.weights.h5")
    twin = built(name)
    twin.load_weights(tmp_path / "only.weights.h5")
    assert_same_function(twin, model, x)


def test_every_way_to_predict_agrees_row_by_row(model, x):
    expected = model.predict(x)
    np.testing.assert_allclose(model.predict_on_batch(x[:1]), expected[:1], atol=1e-5)
    np.testing.assert_allclose(to_numpy(model(x)), expected, atol=1e-5)


def test_a_loaded_model_trains_on_exactly(name, x, tmp_path):
    model = train(MODELS[name][0](), x)
    assert_same_weights(train(reloaded(model, tmp_path), x), train(model, x))


@pytest.mark.parametrize("steps_per_epoch", [None, 3])
def test_a_crashed_run_resumes_exactly(name, x, steps_per_epoch, tmp_path):
    def crash(epoch, logs):
        if epoch == 1:
            raise KeyboardInterrupt

    def run(folder, *callbacks):
        callbacks = [keras.callbacks.BackupAndRestore(str(tmp_path / folder)), *callbacks]
        return train(MODELS[name][0](), x, 3, steps_per_epoch=steps_per_epoch, callbacks=callbacks)

    with pytest.raises(KeyboardInterrupt):
        run("crashed", keras.callbacks.LambdaCallback(on_epoch_begin=crash))
    assert_same_weights(run("crashed"), run("whole"))


@pytest.mark.parametrize("frozen", [False, True])
def test_nested_in_a_larger_model(model, x, frozen, tmp_path):
    inner = COPIES["clone_model"](model, tmp_path)
    inner.trainable = not frozen
    outer = nested(inner, x)
    outer.compile("sgd", "mse", jit_compile=False)
    assert list(outer.fit(x, np.ones((len(x), 2)), verbose=0).history) == ["loss"]
    assert np.array_equal(inner.get_weights()[0], model.get_weights()[0]) == frozen
    for way in ("load_model", "clone_model"):
        twin = COPIES[way](outer, tmp_path)
        np.testing.assert_allclose(to_numpy(twin(x)), to_numpy(outer(x)), atol=1e-6)
        assert len(twin.trainable_weights) == len(outer.trainable_weights)


def test_a_full_disk_keeps_the_earlier_file(model, tmp_path, monkeypatch):
    def full(*args, **kwargs):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "model.keras"
    for _ in range(2):
        model.save(path)
    before = path.read_bytes()
    monkeypatch.setattr(zipfile.ZipFile, "open", full)
    with pytest.raises(OSError, match="No space"):
        model.save(path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_fit_trains_or_says_what_to_call(name, x):
    model = built(name)
    if isinstance(model, kd.DeepBeliefNetwork):
        with pytest.raises(ValueError, match=r"greedy_pretrain\(dbn.rbms"):
            model.fit(x)
    else:
        model.compile(weighted_metrics=None, loss_weights=None)
        options = {"class_weight": None, "validation_data": x, "validation_freq": np.int64(2)}
        untrained = model.evaluate(x, verbose=0, return_dict=True)["loss"]
        history = model.fit(x, epochs=4, verbose=0, **options).history
        # Masked prediction hides other cells in each epoch, and the same ones in each evaluation.
        losses = [untrained, *history["val_loss"]] if name in ("table rbm", "ratings rbm") else history["loss"]
        assert (len(history["val_loss"]), losses[-1] < losses[0]) == (2, True)

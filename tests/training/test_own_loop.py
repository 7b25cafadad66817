"""`train_step` outside `fit`, and the rest of Keras's conventions for training."""

import inspect

import keras
import numpy as np
import pytest
from catalogue import MODELS, train
from support import assert_same_weights, checked_on, everywhere, make_rbm, only_on

import keras_dbn as kd


@pytest.mark.slow
@pytest.mark.parametrize("name", [pytest.param("rbm", marks=everywhere), "table rbm", "tied autoencoder"])
def test_train_step_after_compile_is_one_update(name):
    make, x = MODELS[name]
    stepped, batched = make(), make()
    stepped.compile()
    for rows in (x[:20], x[20:27]):
        logs, expected = stepped.train_step(rows), batched.train_on_batch(rows, return_dict=True)
        assert float(logs["loss"]) == pytest.approx(expected["loss"], rel=1e-4)
        stepped.reset_metrics()
    assert_same_weights(stepped, batched, 1e-5)
    assert float(stepped.test_step(x)["loss"]) == pytest.approx(
        batched.test_on_batch(x, return_dict=True)["loss"], rel=1e-4
    )


@pytest.mark.slow
@only_on("tensorflow")
@pytest.mark.parametrize("name", ["gaussian rbm", "tempered rbm", "table rbm", "convolutional autoencoder"])
def test_train_step_runs_in_a_users_tf_function_with_any_batch_size(name):
    import tensorflow as tf

    make, x = MODELS[name]
    traced, plain, x = make(), make(), x.astype("float32")
    for model in (traced, plain):
        model.fit(x, epochs=0, verbose=0)
    step = tf.function(traced.train_step, input_signature=[tf.TensorSpec((None, *x.shape[1:]))])
    for rows in (x[:20], x[20:27]):
        step(rows)
        plain.train_on_batch(rows)
    assert_same_weights(traced, plain, 1e-4)


@pytest.mark.slow
@only_on("tensorflow")
def test_a_model_that_is_only_built_steps_in_a_tf_function_and_an_unbuilt_one_says_why_not(bits):
    import tensorflow as tf

    rbm = make_rbm(12, 3)
    rbm.compile()
    before = rbm.get_weights()[0]
    tf.function(rbm.train_step, jit_compile=True)((bits, np.arange(60)))
    assert (rbm.trainer.state.step_count(), np.array_equal(before, rbm.get_weights()[0])) == (1, False)
    with pytest.raises(ValueError, match="no weights yet"):
        tf.function(kd.RBMLayer(3).train_step)(bits)


@only_on("jax")
def test_jax_jit_is_refused(bits):
    import jax

    with pytest.raises(ValueError, match="train_on_batch"):
        jax.jit(make_rbm(12, 3).train_step)(bits)


@pytest.mark.parametrize("method", ["compile", "fit", "evaluate", "predict", "train_on_batch", "test_on_batch"])
def test_arguments_come_in_the_order_of_keras(method):
    ours, theirs = (list(inspect.signature(getattr(kind, method)).parameters) for kind in (kd.RBMLayer, keras.Model))
    theirs = [name for name in theirs if name != "kwargs"]
    assert ours[: len(theirs)] == theirs


@pytest.mark.slow
@pytest.mark.parametrize("epochs", [5, "auto"])
def test_the_limits_in_keras_config_hold(bits, epochs, request):
    request.addfinalizer(lambda: (keras.config.set_max_epochs(None), keras.config.set_max_steps_per_epoch(None)))
    keras.config.set_max_epochs(2)
    keras.config.set_max_steps_per_epoch(3)
    layer = kd.DenoisingDense(3, seed=0)
    assert (len(layer.fit(bits, epochs=epochs, verbose=0).epoch), layer.trainer.state.step_count()) == (2, 6)


STARTS = {
    "rbm": MODELS["rbm"][0],
    "autoencoder": MODELS["tied autoencoder"][0],
    "unrolled copies": lambda: kd.UnrolledAutoencoder([make_rbm(12, 4)], seed=0),
    "joined copies": lambda: kd.DeepBoltzmannMachine([make_rbm(12, 4), make_rbm(4, 3)], seed=0),
}


@pytest.mark.parametrize("name", [pytest.param(one, marks=everywhere if one == "rbm" else ()) for one in STARTS])
def test_training_goes_on_exactly_from_a_state_tree(name):
    model = train(STARTS[name](), x := MODELS["rbm"][1])
    twin = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(model))
    twin.set_state_tree(model.get_state_tree("numpy_array"))
    assert_same_weights(train(twin, x), train(model, x))


@checked_on("tensorflow")
@only_on("tensorflow", "jax")
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # Orbax leaves an event loop behind
@pytest.mark.parametrize("pretrained", [False, True])
def test_an_orbax_checkpoint_resumes_exactly(bits, pretrained, tmp_path):
    pytest.importorskip("orbax.checkpoint")
    model = kd.greedy_pretrain([4, 2], bits, 1, seed=0, verbose=0) if pretrained else kd.RBMLayer(4, seed=0)
    train(model, bits, callbacks=[keras.callbacks.OrbaxCheckpoint(str(tmp_path), save_on_background=False)])
    loaded = keras.saving.load_model(str(tmp_path))
    assert loaded.plan == model.plan
    assert_same_weights(train(loaded, bits), train(model, bits))


def test_a_users_regularizer_and_step_see_no_padding_in_a_single_batch(bits):
    class Counting(kd.DenoisingDense):
        def train_step(self, data):
            return super().train_step(data) | {"ones": keras.ops.sum(data[0])}

    def of_means(h):
        return 60 * keras.ops.sum(keras.ops.mean(h, axis=0))

    plain, regularized = (make_rbm(12, 3, activity_regularizer=one) for one in (None, of_means))
    penalty = regularized.evaluate(bits, verbose=0) - plain.evaluate(bits, verbose=0)
    assert penalty == pytest.approx(plain.predict(bits).mean(axis=0).sum(), rel=1e-4)
    assert Counting(3).train_on_batch(bits, return_dict=True)["ones"] == bits.sum()


def test_a_state_tree_with_other_names_is_refused():
    saved = make_rbm(3, 2, name="saved")
    saved.compile()
    with pytest.raises(ValueError, match=r"has no .*saved/kernel"):
        make_rbm(3, 2, name="other").set_state_tree(saved.get_state_tree())

import functools

import keras
import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer
from support import (
    BACKEND,
    assert_same_weights,
    checked_on,
    everywhere,
    make_rbm,
    only_on,
    parameters,
    pca_error,
    run_python,
    sigmoid,
)

import keras_dbn as kd
from keras_dbn.backend import to_numpy

MODELS = {
    "rbm": lambda **options: kd.RBMLayer(8, seed=0, **options),
    "denoising": lambda **options: kd.DenoisingDense(8, seed=0, **options),
    "autoencoder": lambda **options: kd.UnrolledAutoencoder([8, 3], seed=0, **options),
}
each_model = pytest.mark.parametrize("make", MODELS.values(), ids=list(MODELS))


@pytest.mark.slow
@checked_on("tensorflow")
def test_defaults_beat_pca_on_digits(digits):
    x = np.random.default_rng(0).permutation(digits.reshape(-1, 64))
    model = kd.greedy_pretrain([128, 64, 6], x[:1500], epochs=5, seed=0, verbose=0)
    model.fit(x[:1500], epochs=12, verbose=0)
    assert model.reconstruction_error(x[1500:]).mean() < 0.8 * pca_error(x[:1500], x[1500:], 6)


@pytest.mark.slow
@checked_on("tensorflow")
def test_defaults_beat_pca_on_a_table_of_mixed_scales():
    x = np.random.default_rng(0).permutation(load_breast_cancer().data)  # spreads from 0.003 to 570
    model = kd.greedy_pretrain([64, 32, 2], x[:450], seed=0, verbose=0)
    model.fit(x[:450], epochs=30, verbose=0)
    spread = x[:450].std(axis=0)
    error = (((model.predict(x[450:]) - x[450:]) / spread) ** 2).sum(axis=1).mean()
    assert error < pca_error(x[:450] / spread, x[450:] / spread, 2)


@pytest.mark.slow
def test_gaussian_units_do_not_care_for_offset_or_scale():
    z = np.random.default_rng(0).normal(size=(200, 1)) + np.random.default_rng(1).normal(0, 0.3, (200, 4))
    z[:, 3] = 0
    scale, offset = np.array([0.01, 1, 100, 1]), np.array([0, -5, 1e4, 7])
    plain, shifted = (kd.RBMLayer(4, "gaussian", seed=0) for _ in range(2))
    plain.fit(z, epochs=5, verbose=0)
    shifted.fit(z * scale + offset, epochs=5, verbose=0)
    np.testing.assert_allclose(
        (shifted.reconstruct(z * scale + offset) - offset) / scale, plain.reconstruct(z), atol=0.01
    )
    assert 0.04 < np.exp(to_numpy(shifted.visible_log_std)).min() < 1


@pytest.mark.parametrize("rows", [13, 3])
def test_short_batches_average_each_phase_over_its_own_count(rows):
    rbm = kd.RBMLayer(2, sampler=kd.samplers.PCD(num_chains=7), centered=False, kernel_initializer="zeros")
    rbm.build((None, 4))
    rbm.visible_bias.assign(np.full(4, -40.0))  # the chains stay at 0, so each step adds the data's mean
    rbm.kernel.trainable = False
    rbm.compile(keras.optimizers.SGD(1.0))
    rbm.fit(np.ones((rows, 4)), batch_size=10, verbose=0)
    np.testing.assert_allclose(to_numpy(rbm.visible_bias), -40 + np.ceil(rows / 10), atol=1e-4)
    assert not to_numpy(rbm.kernel).any()


def test_two_hidden_units_at_a_high_rate_stay_finite(bits):
    for seed in range(3):
        rbm = kd.RBMLayer(2, seed=seed)
        rbm.compile(keras.optimizers.SGD(0.1), metrics=["free_energy", "free_energy_gap"])
        assert np.isfinite(list(rbm.fit(bits, epochs=5, verbose=0).history.values())).all()


@pytest.mark.slow
def test_epoch_metrics_are_row_weighted_means(bits):
    rbm, weight = make_rbm(12, 4), np.linspace(0, 2, 60)
    kernel, b, c = parameters(rbm)
    p = sigmoid(sigmoid(bits @ kernel + c) @ kernel.T + b)
    expected = {
        "loss": -np.log(np.where(bits, p, 1 - p)).sum(axis=1),
        "reconstruction_error": ((p - bits) ** 2).sum(axis=1),
        "free_energy": rbm.free_energy(bits),
        "mean_absolute_error": abs(p - bits).mean(axis=1),
    }
    rbm.compile(keras.optimizers.SGD(0.0), metrics=["reconstruction_error", "free_energy", "mean_absolute_error"])
    history = rbm.fit(
        bits, sample_weight=weight, validation_data=(bits, None, weight), batch_size=25, verbose=0
    ).history
    for name, values in expected.items():
        np.testing.assert_allclose(
            [history[name], history[f"val_{name}"]], np.average(values, weights=weight), rtol=1e-4
        )


@pytest.mark.slow
def test_a_large_layers_loss_estimates_the_whole_batch(digits):
    rbm = make_rbm(64, 1100, 0.05)
    rbm.compile(keras.optimizers.SGD(0.0))
    history = rbm.fit(digits, batch_size=100, validation_data=digits, verbose=0).history
    assert history["loss"][0] == pytest.approx(history["val_loss"][0], rel=0.03)


@pytest.mark.slow
def test_weights_act_as_repeated_rows(bits):
    weight = np.arange(60) % 3
    weighted, repeated = (MODELS["autoencoder"]() for _ in range(2))
    weighted.fit(bits, sample_weight=weight, batch_size=60, epochs=3, verbose=0)
    repeated.fit(np.repeat(bits, weight, axis=0), batch_size=60, epochs=3, verbose=0)
    assert_same_weights(weighted, repeated, 1e-4)


@pytest.mark.slow
@checked_on("tensorflow", "torch")
@each_model
def test_result_does_not_depend_on_how_steps_are_run(bits, make):
    runs = []
    for options in [{}, {"steps_per_execution": 3, "jit_compile": False}, {"run_eagerly": True, "jit_compile": False}]:
        model = make()
        model.compile(keras.optimizers.SGD(0.1), **options)
        model.fit(bits, batch_size=16, epochs=2, verbose=0)
        runs.append(model)
    assert_same_weights(runs[0], runs[1], 1e-5)
    assert_same_weights(runs[0], runs[2], 1e-5)


@pytest.mark.slow
@only_on("tensorflow", "jax")
@each_model
def test_xla_is_the_default_and_traces_once(bits, make):
    model, traces = make(), []
    step = model.train_step
    model.train_step = lambda data: traces.append(1) or step(data)
    for _ in range(2):
        model.fit(bits, batch_size=7, epochs=2, verbose=0)
    assert model.jit_compile is True
    assert len(traces) == 1


@checked_on("tensorflow")
@pytest.mark.slow
@only_on("tensorflow", "jax")
def test_an_accelerators_fixed_length_loops_compile_and_agree(bits, request):
    """On a GPU, loop lengths are constants, so that no step waits for the host. All of these run under XLA."""

    def every_hot_loop():
        rbm = kd.RBMLayer(4, sampler=kd.samplers.ParallelTempering(2, 4, 3), seed=0)
        rbm.compile(steps_per_execution=3)
        rbm.fit(bits, batch_size=16, verbose=0)
        return [
            *rbm.get_weights(),
            rbm.sample(4, 5, mean=True),
            rbm.impute(bits[:2], np.arange(12) < 6, steps=4),
            kd.likelihood.ais(rbm, bits, steps=5, num_chains=4, verbose=0).value,
            kd.FeatureVisualizer(rbm).maximize(0, restarts=1, steps=3),
        ]

    on_cpu = every_hot_loop()
    request.getfixturevalue("accelerator")
    assert_same_weights(every_hot_loop(), on_cpu, 1e-4)


@pytest.mark.slow
@everywhere
def test_consecutive_steps_draw_different_noise(bits):
    layer = kd.DenoisingDense(4, kernel_initializer="he_normal", seed=0)
    layer.compile(keras.optimizers.SGD(0.0))
    assert len(set(layer.fit(bits, batch_size=60, shuffle=False, epochs=4, verbose=0).history["loss"])) == 4


def test_validation_in_any_form_leaves_training_alone(bits):
    train, held_out, plain = bits[:45], bits[45:], MODELS["rbm"]()
    plain.fit(train, epochs=2, verbose=0)
    for options in [
        {"x": train, "validation_data": held_out},
        {"x": train, "validation_data": (held_out, np.arange(15))},
        {"x": train, "validation_data": (lambda: iter([held_out[:10], held_out[10:]]),)},
        {"x": bits, "validation_split": 0.25},
    ]:
        rbm = MODELS["rbm"]()
        history = rbm.fit(**options, epochs=2, verbose=0).history
        assert_same_weights(rbm, plain)
        assert history["val_loss"][-1] == pytest.approx(plain.evaluate(held_out, verbose=0), rel=1e-5)


@pytest.mark.slow
def test_user_schedule_constraint_and_sparsity_are_honoured(digits):
    rbm = kd.RBMLayer(16, sparsity=0.1, kernel_constraint="non_neg", kernel_initializer="random_uniform", seed=0)
    rbm.compile(keras.optimizers.RMSprop(keras.optimizers.schedules.CosineDecay(0.02, 600)))
    rbm.fit(digits, epochs=5, verbose=0)
    assert to_numpy(rbm.kernel).min() == 0
    assert rbm.predict(digits).mean() == pytest.approx(0.1, abs=0.03)


@pytest.mark.slow
def test_a_given_loss_replaces_the_default(bits):
    model = MODELS["autoencoder"]()
    model.compile("adam", loss="mse")
    model.fit(bits, bits, verbose=0)
    loss, error = model.evaluate(bits, verbose=0)
    assert loss == pytest.approx(error / 12) == pytest.approx(((model.predict(bits) - bits) ** 2).mean(), rel=1e-5)
    with pytest.raises(ValueError, match="takes no `loss`"):
        kd.RBMLayer(2).compile(loss="mse")


def test_batch_callbacks_see_every_batch(bits):
    seen = []
    watcher = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: seen.append(batch))
    MODELS["rbm"]().fit(bits, batch_size=20, callbacks=[watcher], verbose=0)
    assert seen == [0, 1, 2]


def test_stock_callbacks_work_with_the_default_schedule(bits):
    rbm = MODELS["rbm"]()
    rbm.compile()
    peak = float(to_numpy(rbm.optimizer.learning_rate))
    callbacks = [
        keras.callbacks.ReduceLROnPlateau(factor=0.5, patience=1, min_delta=100),
        keras.callbacks.EarlyStopping(patience=2, min_delta=100, restore_best_weights=True),
    ]
    history = rbm.fit(bits, validation_data=bits, epochs=20, callbacks=callbacks, verbose=0).history
    assert len(history["loss"]) == 3
    assert float(to_numpy(rbm.optimizer.learning_rate)) == pytest.approx(peak / 4)
    assert rbm.evaluate(bits, verbose=0) == pytest.approx(history["val_loss"][0])


def test_divergence_keeps_the_last_good_weights(digits):
    rbm = kd.RBMLayer(16, "gaussian", "gaussian", seed=0)
    rbm.compile(keras.optimizers.SGD(5.0), steps_per_execution=2)
    with pytest.raises(FloatingPointError, match=r"diverged.*learning rate"):
        rbm.fit(digits, epochs=3, verbose=0)
    assert all(np.isfinite(weight).all() for weight in rbm.get_weights())


@pytest.mark.slow
def test_train_on_batch_learns(bits):
    rbm = MODELS["rbm"]()
    losses = [rbm.train_on_batch(bits) for _ in range(80)]
    assert rbm.test_on_batch(bits) < 0.9 * losses[0]


@pytest.mark.slow
def test_sampling_continues_a_seeded_sequence():
    first, second = make_rbm(20, 4), make_rbm(20, 4)
    draws = [first.sample(5, 3), first.sample(5, 3)]
    assert not np.array_equal(*draws)
    np.testing.assert_array_equal(draws, [second.sample(5, 3), second.sample(5, 3)])
    np.testing.assert_array_equal(first.sample(5, 3, seed=1), first.sample(5, 3, seed=1))


@pytest.mark.slow
@each_model
def test_other_precisions_reach_the_float32_loss(digits, make, request):
    def final_loss(dtype):
        model = make(dtype=dtype)
        model.fit(digits[:400], epochs=4, batch_size=20, verbose=0)
        assert model.predict(digits[:2]).dtype == model.variable_dtype
        return model.evaluate(digits[:400], verbose=0, return_dict=True)["loss"]

    reference = final_loss("float32")
    if BACKEND == "torch":  # where Keras otherwise computes in 32 bits whatever the layer's type
        request.addfinalizer(functools.partial(keras.config.set_x64_mode, keras.config.x64_mode()))
        keras.config.set_x64_mode("explicit_x64")
    for dtype in ["mixed_bfloat16", "mixed_float16"] + (["float64"] if BACKEND != "jax" else []):
        assert final_loss(dtype) == pytest.approx(reference, rel=0.01)


@only_on("jax")
def test_float64_on_jax():
    code = """
import keras, numpy as np, keras_dbn as kd
keras.config.set_x64_mode("explicit_x64")
x = np.eye(6)[np.arange(60) % 6]
model = kd.greedy_pretrain([kd.RBMLayer(4, dtype="float64")], x, verbose=0)
loss = model.fit(x, epochs=5, verbose=0).history["loss"]
assert loss[-1] < loss[0] and model.predict(x).dtype == "float64"
"""
    run_python("-c", code, JAX_ENABLE_X64="1")


@pytest.mark.slow
@pytest.mark.parametrize("on_accelerator", [False, True])
def test_a_large_rbm_logs_the_loss_of_its_current_weights_in_every_epoch(on_accelerator, request):
    if on_accelerator:
        request.getfixturevalue("accelerator")
    x = np.tile(np.arange(300) % 3 == 0, (48, 1))
    rbm = kd.RBMLayer(300, bias_initializer="zeros", seed=0)
    rbm.compile(keras.optimizers.SGD(0.002))
    history = rbm.fit(x, batch_size=16, epochs=4, validation_data=x, verbose=0).history
    # All rows are the same, so an epoch's loss lies between the validation losses before and after it.
    loss, after = np.array(history["loss"]), np.array(history["val_loss"])
    assert (loss > after).all()
    assert (loss[1:] <= after[:-1] + 1e-3).all()


def test_a_large_rbm_measures_the_same_batches_in_every_epoch():
    x = np.random.default_rng(0).random((100, 260)) < np.linspace(0.05, 0.6, 100)[:, None]
    rbm = kd.RBMLayer(256, seed=0)
    rbm.compile(keras.optimizers.SGD(0.0), steps_per_execution=3)
    losses = rbm.fit(x, batch_size=10, epochs=3, shuffle=False, verbose=0).history["loss"]
    np.testing.assert_allclose(losses, rbm.evaluate(np.r_[x[:10], x[80:90]], verbose=0), rtol=1e-4)


@pytest.mark.slow
def test_loops_draw_the_same_noise_traced_or_run(bits):
    runs = []
    for options in [{}, {"run_eagerly": True, "jit_compile": False}]:
        rbm = kd.RBMLayer(4, sampler=kd.samplers.CD(3), seed=0)
        rbm.compile(**options)
        rbm.fit(bits, observed=np.indices(bits.shape).sum(axis=0) % 4 > 0, batch_size=30, verbose=0)
        runs.append(rbm)
    assert_same_weights(*runs, 1e-5)

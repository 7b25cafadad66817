"""What the data looks like decides the model, and no slip in it does."""

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_sample_images
from sklearn.feature_extraction.image import extract_patches_2d
from support import assert_same_weights, checked_on, low_rank, pca_error

import keras_dbn as kd
from keras_dbn.backend import to_numpy
from keras_dbn.units import Bernoulli, Gaussian, Rescaled


def autoencoder(x, widths=(32, 8), epochs=5, **options):
    model = kd.UnrolledAutoencoder(widths, seed=0)
    model.fit(x, epochs=epochs, verbose=0, **options)
    return model


@pytest.fixture
def x(digits):
    return np.random.default_rng(0).permutation(digits.reshape(-1, 64))[:600]


def test_units_follow_what_the_values_look_like(x):
    rng = np.random.default_rng(0)
    counts = rng.poisson(2, (200, 50))
    for data, expected in [
        (x, Bernoulli()),
        (x.round(), Bernoulli()),
        ((x * 255).astype("uint8"), Rescaled()),
        (2 * x.round() - 1, Rescaled()),
        (x * 16, Gaussian()),
        (0.5 + 0.03 * low_rank(rng, 200, 20, 2), Gaussian()),
        (counts / counts.sum(axis=1, keepdims=True), Gaussian()),
        (rng.integers(256, size=(200, 6, 6), dtype="uint8"), Gaussian()),
    ]:
        for model in (kd.RBMLayer(2), kd.DenoisingDense(2), kd.UnrolledAutoencoder([2])):
            model.fit(data, epochs=0, verbose=0)
            assert model.input_units == expected


@pytest.mark.slow
def test_raw_pixels_give_the_model_of_scaled_ones(x):
    pixels = (x * 255).round().astype("uint8")
    np.testing.assert_allclose(
        autoencoder(pixels, epochs=1).predict(pixels),
        255 * autoencoder(pixels / 255, epochs=1).predict(pixels / 255),
        atol=0.5,
    )
    rbm = kd.RBMLayer(4, seed=0)
    rbm.fit(pixels, verbose=0)
    assert set(np.unique(rbm.sample(5, 5))) == {0, 255}


@pytest.mark.slow
def test_an_rbm_that_is_compiled_first_gets_the_rate_of_its_units(x):
    early, late = (kd.RBMLayer(4, seed=0) for _ in range(2))
    early.compile()
    for rbm in (early, late):
        rbm.fit(16 * x, verbose=0)
    assert_same_weights(early, late)


@pytest.mark.slow
def test_timestamps_keep_their_seconds():
    seconds = 30 * low_rank(np.random.default_rng(0), 300, 6, 2)
    times = 1.7e9 + seconds  # float32 would round these to 128 seconds
    model = kd.greedy_pretrain([8, 2], times, 1, seed=0, verbose=0)
    model.fit(times, verbose=0)
    assert model.reconstruction_error(times).mean() < 1.05 * pca_error(seconds, seconds, 2)
    assert np.abs(model.reconstruct(times) - times).max() < 20
    np.testing.assert_allclose(to_numpy(model(times.astype("float32"))), times, atol=300)
    assert abs(model.pretraining.layers[0].sample(50, 5).mean() - 1.7e9) < 50


@pytest.mark.slow
@checked_on("tensorflow")
@pytest.mark.parametrize("scale", [1, 16])
@pytest.mark.parametrize("value", [-0.001, 1e6])
def test_one_cell_does_not_decide_the_model(x, scale, value):
    spoiled = scale * x
    spoiled[0, [0, 20][value > 1]] = value
    clean, model = autoencoder(scale * x), autoencoder(spoiled)
    assert model.input_units == clean.input_units
    assert model.reconstruction_error(scale * x).mean() < 1.1 * clean.reconstruction_error(scale * x).mean()


@pytest.mark.slow
def test_wild_cells_are_reported_and_the_data_is_left_alone(x, caplog):
    x[3, 20] = 1e6
    kd.RBMLayer(2).fit(x, verbose=0)
    assert ("features [20]" in caplog.text, x[3, 20]) == (True, 1e6)


def test_rounding_noise_is_not_scaled_up():
    rng = np.random.default_rng(0)
    x = (low_rank(rng, 200, 4, 1) * [1, 100, 1e4, 0]).astype("float32")
    x[:, 3] = np.nextafter(np.float32(7), rng.choice([0, 9], 200).astype("float32"))
    assert to_numpy(autoencoder(x, [1], 0).blocks[0].visible_scale)[3] > 1


@pytest.mark.slow
def test_colour_patches_do_as_well_as_pca():
    patches = [
        extract_patches_2d(photo, (6, 6), max_patches=400, random_state=0) for photo in load_sample_images().images
    ]
    train, test = np.split(np.random.default_rng(0).permutation(np.concatenate(patches)) / 255, [600])
    model = kd.greedy_pretrain([32, 8], train, 2, seed=0, verbose=0)
    model.fit(train, epochs=5, verbose=0)
    assert model.reconstruction_error(test).mean() < 1.02 * pca_error(train, test, 8)


def test_a_sorted_memory_map_is_scaled_as_a_whole(tmp_path):
    x = np.sort(np.random.default_rng(0).normal(size=(500, 3)), axis=0).astype("float32")
    np.save(tmp_path / "x.npy", x)
    model = autoencoder(np.load(tmp_path / "x.npy", mmap_mode="r"), [2], 1, steps_per_epoch=2)
    np.testing.assert_allclose(to_numpy(model.blocks[0].visible_offset), x.mean(axis=0), atol=1e-5)


@pytest.mark.slow
@checked_on("tensorflow")
def test_a_sorted_stream_is_shuffled_unless_told_not_to(digits):
    x = digits.reshape(-1, 64)[np.argsort(digits.reshape(-1, 64)[:, [20, 36, 43]] @ [1, 2, 4])]

    def error(data, **options):
        return autoencoder(data, batch_size=20, **options).reconstruction_error(x).mean()

    def stream():
        return iter(np.array_split(x, 90))

    assert error(stream) < 1.05 * error(x) < error(stream, shuffle=False)


def test_one_hot_labels_are_not_taken_for_a_target(bits):
    labels = np.eye(12)[np.arange(60) % 12]
    with pytest.raises(ValueError, match="one-hot labels of 12 classes"):
        autoencoder(bits, y=labels)
    noisy = labels + np.random.default_rng(0).normal(0, 0.1, labels.shape)
    assert autoencoder(noisy, [3], 1, y=labels).input_units == Bernoulli()


@pytest.mark.slow
def test_columns_are_matched_by_name(tmp_path):
    frame = pd.DataFrame(low_rank(np.random.default_rng(0), 80, 3, 1) * [1, 10, 1000], columns=["a", "b", "c"])
    mixed = frame[["c", "a", "b"]].assign(note="unused")
    model = kd.greedy_pretrain([2], frame, 1, validation_data=mixed, seed=0, verbose=0)
    in_order = kd.greedy_pretrain([2], frame, 1, validation_data=frame, seed=0, verbose=0)
    assert [*model.pretraining.histories.values()] == [*in_order.pretraining.histories.values()]
    assert model.fit(mixed, verbose=0).history == in_order.fit(frame, verbose=0).history
    model.save(tmp_path / "model.keras")
    for one in (model, keras.saving.load_model(tmp_path / "model.keras")):
        np.testing.assert_array_equal(one.encode(mixed), model.encode(frame.to_numpy()))
        with pytest.raises(ValueError, match=r"lacks the columns \['b'\]"):
            one.encode(frame.drop(columns="b"))
    with pytest.raises(ValueError, match=r"several columns named \['a'\]"):
        model.encode(frame.set_axis(["a", "a", "c"], axis=1))


def test_sizes_past_the_limits_are_refused_at_once(bits):
    with pytest.raises(ValueError, match="limit is 1,073,741,824"):
        kd.RBMLayer(10**9).fit(bits)
    rbm = kd.RBMLayer(2)
    rbm.build(bits.shape)
    for call in (rbm.sample, kd.DeepBeliefNetwork([rbm]).sample, lambda count: rbm.impute(bits, num_samples=count)):
        with pytest.raises(ValueError, match="several calls"):
            call(10**9)


@pytest.mark.slow
def test_a_further_fit_on_a_few_rows_keeps_what_was_learned(x):
    model = autoencoder(16 * x)
    copy = kd.UnrolledAutoencoder([32, 8])
    copy.build(x.shape)
    copy.set_weights(model.get_weights())
    for one in (model, copy):
        before = one.get_weights()
        one.compile(keras.optimizers.SGD(0.0))
        one.fit(16 * x[:8], verbose=0)
        assert_same_weights(one, before, 1e-5)


@pytest.mark.slow
def test_the_pca_start_follows_weights_and_takes_pairs():
    rng = np.random.default_rng(0)
    heavy, light = rng.normal(size=(2, 200, 1)) * np.array([[[1, 1, 1, 0, 0, 0]], [[0, 0, 0, 2, 2, 2]]])
    model = autoencoder(np.r_[heavy, light], [8, 1], 2, sample_weight=np.repeat([1, 1e-4], 200))
    assert model.reconstruction_error(heavy).mean() < 0.05
    model = autoencoder(lambda: iter([(heavy, heavy.copy())]), [8, 1], 2)
    assert model.reconstruction_error(heavy).mean() < 1e-6


@pytest.mark.slow
def test_labels_in_a_frame_are_ignored(bits):
    frame = pd.DataFrame(bits).add_prefix("c")
    models = [autoencoder(frame, [2], 1, y=y, validation_split=0.2) for y in (None, pd.DataFrame({"label": range(60)}))]
    assert_same_weights(*models)


@pytest.mark.slow
def test_values_under_a_mask_do_not_choose_the_origin():
    rng = np.random.default_rng(0)
    x, observed, models = 1.7e9 + rng.normal(0, 20, (100, 2)), rng.random((100, 2)) < 0.4, []
    for filler in (np.nan, 0):
        models.append(kd.RBMLayer(2, seed=0))
        models[-1].fit(np.where(observed, x, filler), observed=observed, verbose=0)
    assert_same_weights(*models)
